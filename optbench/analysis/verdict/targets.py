"""What it costs to reach a target, and performance profiles of that cost across workloads."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

import numpy as np

from optbench.analysis.series import PASSES_A_STEP, ReadSeries, learning_curves
from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import survivors
from optbench.analysis.verdict.statistics import finite
from optbench.results.comparison import Profile, TargetCost, WorkloadComparison
from optbench.results.progress import Points

# AlgoPerf's r_max: an entry this many times slower than the fastest scores nothing.
WORST_RATIO = 4.0


def costs_to_target(contest: Contest, read: ReadSeries) -> dict[str, TargetCost]:
    """By label. Empty where the workload has no target."""
    if not contest.planned.target:
        return {}
    [(name, target)] = contest.planned.target.items()
    metric = contest.metrics[name]
    reached_at: dict[str, int] = {}
    for run_id, (step, value) in learning_curves(contest.results, metric, read).items():
        met = value >= target if metric.higher_is_better else value <= target
        if (met := met & np.isfinite(value)).any():
            reached_at[run_id] = int(step[met.argmax()])
    passes = read(list(reached_at), "passes") if reached_at else {}
    return {
        contender.label: _cost(contender, reached_at, passes)
        for contender in contest.contenders
        if contender.results
    }


def _cost(
    contender: Contender, reached_at: dict[str, int], passes: dict[str, Points]
) -> TargetCost:
    reached = [run.id for run in contender.results if run.id in reached_at]
    missed = [math.inf] * (len(contender.results) - len(reached))
    steps = [reached_at[each] for each in reached]
    spent = [_passes_until(reached_at[each], passes.get(each)) for each in reached]
    typical, pace = finite(median([*spent, *missed])), contender.seconds_per_pass
    return TargetCost(
        reached=len(reached),
        steps=finite(median([*steps, *missed])),
        passes=typical,
        seconds=None if typical is None or pace is None else typical * pace,
    )


def _passes_until(step: int, passes: Points | None) -> float:
    if passes is None:
        return PASSES_A_STEP * step
    return float(passes.value[: np.searchsorted(passes.step, step, "right")].sum(dtype=np.float64))


def profiles(labels: Sequence[str], workloads: Sequence[WorkloadComparison]) -> list[Profile]:
    """By passes; and by seconds, once every entry that reached a target is timed."""
    costs = [
        {row.label: row.to_target for row in workload.ranking if row.to_target}
        for workload in workloads
        if workload.target
    ]
    reached = [cost for each in costs for cost in each.values() if cost.passes is not None]
    if not reached:
        return []
    found = _profiles(labels, costs, "passes")
    if all(cost.seconds is not None for cost in reached):
        found += _profiles(labels, costs, "seconds")
    return found


def _profiles(
    labels: Sequence[str], costs: list[dict[str, TargetCost]], unit: Literal["passes", "seconds"]
) -> list[Profile]:
    ratios = [
        _over_the_least({label: getattr(cost, unit) for label, cost in each.items()})
        for each in costs
    ]
    found = [_profile(label, unit, [each.get(label) for each in ratios]) for label in labels]
    return sorted(found, key=lambda profile: -profile.score)


def _over_the_least(costs: dict[str, float | None]) -> dict[str, float]:
    least = min(survivors(costs.values()), default=0.0)
    if not least:  # the starting point met the target
        return {label: 1.0 for label, cost in costs.items() if cost == 0}
    return {label: cost / least for label, cost in costs.items() if cost is not None}


def _profile(label: str, unit: Literal["passes", "seconds"], ratios: list[float | None]) -> Profile:
    counted = np.sort([ratio for ratio in survivors(ratios) if ratio <= WORST_RATIO])
    tau = np.unique([1.0, *counted, WORST_RATIO])
    return Profile(
        label=label,
        cost=unit,
        ratios=ratios,
        tau=tau.tolist(),
        fraction=(np.searchsorted(counted, tau, "right") / len(ratios)).tolist(),
        score=(WORST_RATIO - counted).sum() / (WORST_RATIO - 1) / len(ratios),
    )
