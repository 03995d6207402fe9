"""Each optimizer's best on one workload, over every job that has trained it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from optbench.analysis.verdict.scores import (
    badness,
    best_first,
    grouped,
    has_result,
    over_seeds,
    ranks,
)
from optbench.results.leaderboard import Leaderboard, LeaderboardRow
from optbench.spec.metrics import Metric, default_metric, selection_metric
from optbench.spec.runs import Workload

# The best of a search's many single seeds is mostly luck, so it yields to a repeated result.
TRUSTED_SEEDS = 3


class FinishedRun(NamedTuple):
    """As much of a run as a leaderboard needs. Timing runs have no place on one."""

    optimizer: str
    source: str | None
    configuration: str
    """A hash, equal for equal configurations."""
    config: str
    seed: int
    state: str
    summary: Mapping[str, Any]
    hardware: str | None
    id: str


def leaderboard(workload: Workload, runs: Iterable[FinishedRun]) -> Leaderboard:
    """Of several runs with one configuration and seed, the first counts."""
    metric = default_metric(workload.metrics)
    selected_on = selection_metric(workload.metrics, metric)
    distinct: dict[tuple[str, int], FinishedRun] = {}
    for run in runs:
        if has_result(run, metric) and has_result(run, selected_on):
            distinct.setdefault((run.configuration, run.seed), run)
    by_optimizer = grouped(distinct.values(), lambda run: (run.optimizer, run.source))
    rows = [_row(own, metric, selected_on) for own in by_optimizer.values()]
    rows.sort(key=lambda row: (badness(row.values, metric), row.optimizer))
    for row, rank in zip(rows, ranks([badness(row.values, metric) for row in rows]), strict=True):
        row.rank = rank
    return Leaderboard(
        workload=workload, metric=metric.name, selected_on=selected_on.name, rows=rows
    )


def _row(runs: list[FinishedRun], metric: Metric, selected_on: Metric) -> LeaderboardRow:
    tried = grouped(runs, lambda run: run.configuration)
    enough = min(TRUSTED_SEEDS, max(map(len, tried.values())))
    repeated = {name: own for name, own in tried.items() if len(own) >= enough}
    best = tried[best_first(repeated, selected_on)[0]]
    return LeaderboardRow(
        **over_seeds(best, metric),
        rank=0,
        optimizer=best[0].optimizer,
        source=best[0].source,
        config=best[0].config,
        budget=len(tried),
        runs=len(runs),
        hardware=sorted({run.hardware for run in best if run.hardware}),
    )
