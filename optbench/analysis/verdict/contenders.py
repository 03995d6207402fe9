"""A job's runs, sorted out by workload and entry, with each entry's chosen configuration."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from optbench.analysis.verdict.minima import merits
from optbench.analysis.verdict.scores import (
    best_first,
    grouped,
    mean_of_all,
    score,
    scores,
    scores_by_seed,
    survivors,
    with_results,
)
from optbench.analysis.verdict.statistics import sample
from optbench.results.jobs import LIVE, JobRun
from optbench.spec.entries import PlannedEntry
from optbench.spec.metrics import Metric, selection_metric
from optbench.spec.plan import Plan
from optbench.spec.workloads import PlannedWorkload, require_metric

# In standard errors of its paired gap to the best.
CLEARLY_WORSE = 4


@dataclass(frozen=True)
class Contender:
    """One entry on one workload."""

    entry: PlannedEntry
    runs: list[JobRun]
    """Of every phase and state."""
    tried: dict[str, list[JobRun]]
    """The configurations that the choice was made among, the best first, without their race."""
    finalists: dict[str, list[JobRun]]
    """The best few of a search, on the seeds that all of them have. The chosen one is first."""
    selected_on: Metric
    chosen: JobRun | None
    """Any run of the chosen configuration."""
    results: list[JobRun]
    """The chosen configuration's final runs that have a result, by seed."""
    missing: int
    """Its planned final runs that have no result, and its search runs that have yet to end."""

    @property
    def label(self) -> str:
        return self.entry.label

    @property
    def is_tuned(self) -> bool:
        return any(run.phase == "search" for run in self.runs)

    @property
    def seconds_per_pass(self) -> float | None:
        """Of the chosen configuration when it trains alone, the optimizer's own work included."""
        config = self.chosen and self.chosen.config
        timed = (run for run in self.runs if run.phase == "timing" and run.config == config)
        return next(iter(survivors(run.summary.get("seconds_per_pass") for run in timed)), None)

    @property
    def comparable(self) -> dict[str, list[JobRun]]:
        """Those tried at the chosen configuration's length, the best first."""
        steps = self.chosen and self.chosen.workload.steps
        return {name: runs for name, runs in self.tried.items() if runs[0].workload.steps == steps}

    @cached_property
    def in_contention(self) -> int:
        """How many of its configurations other seeds might have chosen."""
        best, *others = (scores_by_seed(runs, self.selected_on) for runs in self.tried.values())
        return 1 + sum(_is_close(best, other) for other in others)


@dataclass(frozen=True)
class Contest:
    """All the entries on one workload."""

    index: int
    planned: PlannedWorkload
    metric: Metric
    selected_on: Metric
    tuned: bool
    seeds: list[int]
    """Those that the verdict rests on."""
    contenders: list[Contender]
    paced_by: str | None = None
    """The baseline that trains at further lengths."""
    blown_up: frozenset[str] = frozenset()
    """The ids of results that did. Only a verdict looks for them: it takes reading series."""

    @property
    def exact(self) -> bool:
        return self.planned.workload.is_exact

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return self.planned.workload.metrics

    def entry(self, label: str | None) -> Contender | None:
        return next((each for each in self.contenders if each.label == label), None)

    def broke(self, run: JobRun) -> bool:
        """It diverged; or it blew up, and the metric has no bound that would contain that."""
        blew_up = run.id in self.blown_up and not self.metric.is_fraction
        return blew_up or score(run, self.metric) is None

    @property
    def runs(self) -> list[JobRun]:
        return [run for contender in self.contenders for run in contender.runs]

    @property
    def results(self) -> list[JobRun]:
        return [run for contender in self.contenders for run in contender.results]


def contests(plan: Plan, runs: Sequence[JobRun], metric: str | None = None) -> Iterator[Contest]:
    by_entry = grouped(runs, lambda run: (run.workload_index, run.label))
    tuned = plan.spec.tune is not None
    paced_by = plan.spec.baseline if plan.spec.speedup else None
    for index, planned in enumerate(plan.workloads):
        compared_on = require_metric(planned.workload, metric or planned.metric, "metric")
        metrics = planned.workload.metrics
        # A search has already chosen, whichever metric is asked about afterwards.
        selected_on = selection_metric(metrics, metrics[planned.metric] if tuned else compared_on)
        entries = [(entry, by_entry.get((index, entry.label), [])) for entry in plan.entries]
        seeds = _completed(plan.seeds_for(planned.workload, "final"), (own for _, own in entries))
        contest = Contest(index, planned, compared_on, selected_on, tuned, seeds, [], paced_by)
        raced = set(plan.race_seeds(planned.workload))
        contest.contenders.extend(_contender(contest, *each, raced) for each in entries)
        yield contest


def mean_passes(runs: Sequence[JobRun]) -> float | None:
    return mean_of_all([run.cost.forward + run.cost.backward for run in runs])


def _completed(seeds: list[int], entries: Iterable[list[JobRun]]) -> list[int]:
    """After a cancellation, the seeds that every entry completed, if there are any."""
    finals = (run for runs in entries for run in runs if run.phase == "final")
    cut = {run.seed for run in finals if run.state == "cancelled"}
    return [seed for seed in seeds if seed not in cut] or seeds


def _contender(
    contest: Contest, entry: PlannedEntry, runs: list[JobRun], raced: set[int]
) -> Contender:
    seeds = set(contest.seeds)
    finals = [run for run in runs if run.phase == "final" and run.seed in seeds]
    candidates = [run for run in runs if run.phase == "search"] if contest.tuned else finals
    by_config = grouped(
        (run for run in candidates if run.seed not in raced), lambda run: run.config
    )
    order = best_first(by_config, contest.selected_on)
    if contest.exact:
        merit = merits(by_config[name][0] for name in order)
        order.sort(key=lambda name: (merit[by_config[name][0].id], mean_passes(by_config[name])))
    # A short run says less than one of full length, unless that one diverged.
    order.sort(key=lambda name: _standing(by_config[name], contest))
    tried = {name: by_config[name] for name in order}
    race = [run for run in candidates if run.seed in raced]
    finalists = _finalists(contest, tried, race, entry.finalists if contest.tuned else 1)
    chosen = next((own[0] for own in finalists.values()), None)
    ended = with_results(finals, contest.metric)
    results = [run for run in ended if chosen and run.config == chosen.config]
    if contest.tuned:
        searching = sum(run.state in LIVE for run in candidates)
        missing = searching + max(0, len(contest.seeds) - len(results))
    else:
        missing = max(0, len(contest.seeds) * entry.configurations - len(ended))
    return Contender(entry, runs, tried, finalists, contest.selected_on, chosen, results, missing)


def _finalists(
    contest: Contest, tried: dict[str, list[JobRun]], race: list[JobRun], count: int
) -> dict[str, list[JobRun]]:
    """One that diverged, or trained for less long than the best, has already lost."""
    best = dict(itertools.islice(tried.items(), count))
    standings = [_standing(runs, contest) for runs in best.values()]
    rivals = 1 if not best or standings[0][0] else standings.count(standings[0])
    best = dict(itertools.islice(best.items(), rivals))
    by_seed = grouped(with_results(race, contest.selected_on), lambda run: run.seed)
    whole = [runs for runs in by_seed.values() if best.keys() <= {run.config for run in runs}]
    if not whole:
        return best
    more = grouped(itertools.chain(*whole), lambda run: run.config)
    best = {name: runs + more[name] for name, runs in best.items()}
    return {name: best[name] for name in best_first(best, contest.selected_on)}


def _standing(runs: list[JobRun], contest: Contest) -> tuple[bool, int]:
    return None in scores(runs, contest.selected_on), -runs[0].workload.steps


def _is_close(best: dict[int, float | None], other: dict[int, float | None]) -> bool:
    both = [(value, other[seed]) for seed, value in best.items() if seed in other]
    gaps = [a - b for a, b in both if a is not None and b is not None]
    if not gaps or len(gaps) < len(both):
        return False
    found = sample(gaps)
    return abs(found.mean) <= CLEARLY_WORSE * found.error
