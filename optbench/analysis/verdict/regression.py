"""A gate for CI: has anything become worse since an earlier report of the same spec?"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from optbench.analysis.reports.wording import counted, gap_text, listed, value_text
from optbench.analysis.verdict.scores import grouped, scores, survivors
from optbench.analysis.verdict.statistics import mean, sample
from optbench.results.comparison import Regression, Report
from optbench.results.jobs import JobRun
from optbench.spec.errors import SpecError
from optbench.spec.metrics import Metric

# What rounding alone can do to one seed, when it trains at another stack width.
FRACTION_DRIFT = 0.02
RELATIVE_DRIFT = 0.05
NEGLIGIBLE_LOSS = 1e-12
STANDARD_ERRORS = 3
# A plugin's part of a workload changes with its code, and changed code is what the gate is for.
_FOLLOWS_THE_CODE: dict[str, Any] = {
    "model": {"source"},
    "dataset": {"source"},
    "problem": {"source"},
    "outline": {"metrics"},
    "parameters": True,
}


class Record(NamedTuple):
    """One entry on one workload, in one report."""

    workload: str
    label: str
    metric: Metric
    chosen: list[JobRun]
    runs: list[JobRun]


def regressions(old: Report, new: Report, tolerance: float | None) -> list[Regression]:
    """`tolerance` is in the metric's own units. By default it allows for rounding and seeds."""
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise SpecError("tolerance", "give a number from 0 up, in the metric's own units")
    before = {key: record for key, record in _records(old) if record.chosen}
    matched = [
        (before[key], record)
        for key, record in _records(new)
        if key in before and scores(before[key].chosen, record.metric)
    ]
    if not matched:
        raise SpecError(
            "against",
            "the old report has no result for any of this spec's entries on the same workload; "
            "write a new one with `optbench run SPEC --json`",
        )
    return [found for was, now in matched for found in _regressions(was, now, tolerance)]


def _records(report: Report) -> Iterator[tuple[tuple[str, str], Record]]:
    by_entry = grouped(report.runs, lambda run: (run.workload_index, run.label))
    for index, compared in enumerate(report.comparison.workloads):
        task = compared.workload.model_dump_json(exclude=_FOLLOWS_THE_CODE)
        for row in compared.ranking:
            runs = [run for run in by_entry.get((index, row.label), []) if run.phase != "timing"]
            ids = set(row.run_ids)
            chosen = [run for run in runs if run.id in ids and run.phase == "final"]
            yield (
                (task, row.label),
                Record(compared.label, row.label, compared.measure, chosen, runs),
            )


def _regressions(old: Record, new: Record, tolerance: float | None) -> Iterator[Regression]:
    def regression(kind: str, what: str) -> Regression:
        message = f"{new.label} on {new.workload} {what}."
        return Regression.model_validate(
            {"kind": kind, "workload": new.workload, "label": new.label, "message": message}
        )

    if not new.chosen:
        yield regression("no_result", "has no result now")
        return
    was, now = _on_shared_seeds(old, new)
    if configs := _newly_diverged(old, new):
        where = "" if configs == [new.label] else f", as {listed(configs)}"
        yield regression("diverged", f"now diverges{where}")
    elif now.count(None) * len(was) > was.count(None) * len(now):
        yield regression("diverged", f"now diverges on {counted(now.count(None), 'seed')}")
    if (before := survivors(was)) and (after := survivors(now)):
        allowed = _default_tolerance(before, new.metric) if tolerance is None else tolerance
        if new.metric.as_loss(mean(after) - mean(before)) > allowed:
            ends = [value_text(mean(values), new.metric) for values in (before, after)]
            yield regression(
                "worse",
                f"went from a {new.metric.title} of {ends[0]} to {ends[1]}, "
                f"past the tolerance of {gap_text(allowed, new.metric)}",
            )


def _on_shared_seeds(old: Record, new: Record) -> list[list[float | None]]:
    """Or on all of their seeds, if they share none."""
    shared = {run.seed for run in old.chosen} & {run.seed for run in new.chosen}
    return [
        scores((run for run in record.chosen if run.seed in shared or not shared), new.metric)
        for record in (old, new)
    ]


def _newly_diverged(old: Record, new: Record) -> list[str]:
    sound = {(run.config, run.seed) for run in old.runs if run.state == "succeeded"}
    broken = (
        run for run in new.runs if run.state == "diverged" and (run.config, run.seed) in sound
    )
    return list(dict.fromkeys(run.config for run in broken))


def _default_tolerance(old: list[float], metric: Metric) -> float:
    size, centre, std, *_ = sample(old)
    drift = FRACTION_DRIFT if metric.is_fraction else RELATIVE_DRIFT * abs(centre)
    # At worst, other rounding acts as other seeds would: on both means, hence the √2.
    noise = STANDARD_ERRORS * math.sqrt(2) * (std or 0)
    return max(drift, noise, NEGLIGIBLE_LOSS) / math.sqrt(size)
