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
from optbench.spec.fields import digest
from optbench.spec.metrics import Metric, default_metric, selection_metric
from optbench.spec.naming import name_of
from optbench.spec.runs import Configuration, Workload

# The best of many single seeds is mostly luck, so it yields to a repeated result.
TRUSTED_SEEDS = 3


class FinishedRun(NamedTuple):
    """As much of a run as a leaderboard needs. Timing runs have no place on one."""

    configuration: Configuration
    is_final: bool
    """A job has scored it. A run that only searched was picked for its luck, and is not shown."""
    seed: int
    state: str
    summary: Mapping[str, Any]
    hardware: str | None
    id: str

    @property
    def key(self) -> str:
        return digest(self.configuration.model_dump(mode="json"))


def leaderboard(workload: Workload, runs: Iterable[FinishedRun]) -> Leaderboard:
    """Of several runs with one configuration and seed, the first counts."""
    metric = default_metric(workload.metrics)
    selected_on = selection_metric(workload.metrics, metric)
    usable = (run for run in runs if has_result(run, metric) and has_result(run, selected_on))
    by_optimizer = grouped(
        usable, lambda run: (run.configuration.optimizer, run.configuration.source)
    )
    scored = (own for own in by_optimizer.values() if any(run.is_final for run in own))
    rows = [_row(own, metric, selected_on) for own in scored]
    rows.sort(key=lambda row: (badness(row.values, metric), row.optimizer))
    for row, rank in zip(rows, ranks([badness(row.values, metric) for row in rows]), strict=True):
        row.rank = rank
    return Leaderboard(
        workload=workload, metric=metric.name, selected_on=selected_on.name, rows=rows
    )


def _row(runs: list[FinishedRun], metric: Metric, selected_on: Metric) -> LeaderboardRow:
    tried = grouped(runs, lambda run: run.key)
    scored = {
        key: list({run.seed: run for run in reversed(own) if run.is_final}.values())
        for key, own in tried.items()
    }
    enough = min(TRUSTED_SEEDS, max(map(len, scored.values())))
    repeated = {key: own for key, own in scored.items() if len(own) >= enough}
    best = scored[best_first(repeated, selected_on)[0]]
    return LeaderboardRow(
        **over_seeds(best, metric),
        rank=0,
        optimizer=best[0].configuration.optimizer,
        source=best[0].configuration.source,
        config=name_of(best[0].configuration),
        budget=len(tried),
        runs=sum(len({run.seed for run in own}) for own in tried.values()),
        hardware=sorted({run.hardware for run in best if run.hardware}),
    )
