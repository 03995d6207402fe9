"""From a job's runs to its verdict. docs/verdict.md explains the method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from optbench.analysis.series import ReadSeries
from optbench.analysis.verdict.blowups import blown_up
from optbench.analysis.verdict.contenders import Contender, Contest, contests, mean_passes
from optbench.analysis.verdict.findings import findings
from optbench.analysis.verdict.headline import (
    job_verdict,
    speedup_verdict,
    winner_of,
    workload_verdict,
)
from optbench.analysis.verdict.line_searches import line_search_limits
from optbench.analysis.verdict.merger import merged
from optbench.analysis.verdict.minima import merits
from optbench.analysis.verdict.overall import overall
from optbench.analysis.verdict.pairs import pairs
from optbench.analysis.verdict.robustness import robustness, spread
from optbench.analysis.verdict.scores import (
    badness,
    mean_of_all,
    over_seeds,
    ranks,
    scores,
)
from optbench.analysis.verdict.speedups import speedups
from optbench.analysis.verdict.targets import costs_to_target, profiles
from optbench.analysis.verdict.transfers import transfers
from optbench.results.comparison import (
    Comparison,
    Pair,
    Robustness,
    Standing,
    TargetCost,
    WorkloadComparison,
)
from optbench.results.jobs import LIVE, JobRun
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan


def compare(
    plan: Plan,
    runs: Sequence[JobRun],
    read: ReadSeries,
    metric: str | None = None,
    baseline: str | None = None,
) -> Comparison:
    """The verdict on what has finished. `metric` and `baseline` default to the job's own."""
    return _comparison(list(contests(plan, runs, metric)), read, baseline or plan.spec.baseline)


def compare_jobs(
    jobs: Mapping[str, tuple[Plan, Sequence[JobRun]]],
    read: ReadSeries,
    metric: str | None = None,
    baseline: str | None = None,
) -> Comparison:
    """As if the jobs, given by id, had been one. `baseline` defaults to one that all name."""
    named = {plan.spec.baseline for plan, _ in jobs.values()}
    held = merged({job: contests(plan, runs, metric) for job, (plan, runs) in jobs.items()})
    return _comparison(held, read, baseline or (named.pop() if len(named) == 1 else None))


def _comparison(held: list[Contest], read: ReadSeries, baseline: str | None) -> Comparison:
    labels = list(dict.fromkeys(each.label for contest in held for each in contest.contenders))
    if baseline is not None and baseline not in labels:
        raise SpecError("baseline", unknown("label", baseline, labels))
    held = [replace(each, blown_up=blown_up(each.results, read)) for each in held]
    workloads = [
        _workload_comparison(contest, baseline if contest.entry(baseline) else None, read)
        for contest in held
    ]
    winners = {workload.winner for workload in workloads}
    live = any(run.state in LIVE for contest in held for run in contest.runs)
    several = list(zip(held, workloads, strict=True)) if len(held) > 1 else []
    judged = [(each.ranking, _all_pairs(contest, each, baseline)) for contest, each in several]
    ranking = overall(labels, judged) if judged else []
    return Comparison(
        verdict=job_verdict(workloads, ranking, live),
        winner=winners.pop() if len(winners) == 1 else None,
        baseline=baseline,
        tuned=all(contest.tuned for contest in held),
        complete=all(map(_is_complete, held)),
        workloads=workloads,
        profiles=profiles(labels, workloads),
        overall=ranking,
        transfers=transfers(labels, workloads, baseline) if several else [],
    )


def _all_pairs(contest: Contest, compared: WorkloadComparison, baseline: str | None) -> list[Pair]:
    if baseline is None:
        return compared.pairs
    by_label = {each.label: each for each in contest.contenders}
    return pairs(contest, [by_label[row.label] for row in compared.ranking], None)


def _workload_comparison(
    contest: Contest, baseline: str | None, read: ReadSeries
) -> WorkloadComparison:
    merit = _merits(contest)
    ranked = sorted(
        contest.contenders, key=lambda each: (merit[each.label], mean_passes(each.results) or 0)
    )
    tuning = {each.label: robustness(contest, each) for each in contest.contenders}
    costs = costs_to_target(contest, read)
    ranking = [
        _standing(contest, each, rank, tuning[each.label], costs.get(each.label))
        for each, rank in zip(ranked, ranks([merit[each.label] for each in ranked]), strict=True)
    ]
    judged = pairs(contest, ranked, baseline)
    pacer = contest.entry(contest.paced_by)
    faster = speedups(contest, ranked, pacer) if pacer else []
    return WorkloadComparison(
        label=contest.planned.label,
        workload=contest.planned.workload,
        metric=contest.metric.name,
        selected_on=contest.selected_on.name,
        target=contest.planned.target,
        verdict=workload_verdict(contest, ranking, judged, baseline)
        + speedup_verdict(contest, faster),
        speedups=faster,
        winner=winner_of(ranking, judged),
        ranking=ranking,
        pairs=judged,
        findings=findings(contest, judged, read),
        robustness=list(tuning.values()),
        line_searches=line_search_limits(contest, read),
    )


def _is_complete(contest: Contest) -> bool:
    cancelled = any(run.state == "cancelled" and run.phase == "final" for run in contest.runs)
    return not cancelled and not any(each.missing for each in contest.contenders)


def _merits(contest: Contest) -> dict[str, tuple[float, float]]:
    exact = merits(contest.results) if contest.exact else {}
    return {
        each.label: exact[each.results[0].id]
        if contest.exact and each.results
        else badness(scores(each.results, contest.metric), contest.metric)
        for each in contest.contenders
    }


def _standing(
    contest: Contest, contender: Contender, rank: int, tuning: Robustness, cost: TargetCost | None
) -> Standing:
    chosen, results = contender.chosen, contender.results
    measured = contest.metrics.values()
    return Standing(
        **over_seeds(results, contest.metric),
        rank=rank if results else None,
        label=contender.label,
        optimizer=contender.entry.optimizer,
        config=chosen.config if chosen else None,
        varied=chosen.varied if chosen else {},
        hyperparameters=chosen.hyperparameters if chosen else {},
        configuration=chosen.configuration if chosen else None,
        means={metric.name: mean_of_all(scores(results, metric)) for metric in measured},
        steps=mean_of_all([run.steps for run in results]),
        passes=mean_passes(results),
        budget=len(contender.tried),
        search_passes=sum(
            run.cost.forward + run.cost.backward for run in contender.runs if run.phase == "search"
        ),
        spread=spread(tuning.configurations),
        to_target=cost,
    )
