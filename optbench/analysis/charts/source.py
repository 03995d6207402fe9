"""What a chart is drawn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from optbench.analysis.curves import require_known
from optbench.analysis.series import ReadSeries
from optbench.analysis.verdict.blowups import GROWTH
from optbench.analysis.verdict.comparison import compare
from optbench.results.comparison import Comparison, WorkloadComparison
from optbench.results.exports import ChartQuery
from optbench.results.jobs import JobRun
from optbench.spec.errors import SpecError, unknown
from optbench.spec.metrics import TRAIN_LOSS
from optbench.spec.plan import Plan
from optbench.spec.series import series_info


@dataclass(frozen=True)
class Source:
    plan: Plan
    runs: Sequence[JobRun]
    read: ReadSeries
    names: Sequence[str]
    """Of the series that any run has."""
    query: ChartQuery

    def __post_init__(self) -> None:
        require_known(self.plan, self.query.workload, *self.query.label)
        if self.query.config and not self.asked_runs:
            known = {word for run in self.runs for word in run.config.split()}
            raise SpecError("config", unknown("configuration", self.query.config, known))

    @cached_property
    def asked_runs(self) -> list[JobRun]:
        words = set((self.query.config or "").split())
        own = set(self.labels)
        return [run for run in self.runs if run.label in own and words <= set(run.config.split())]

    @cached_property
    def entries(self) -> dict[str, str]:
        """The entry of each configuration."""
        return {run.config: run.label for run in self.runs}

    def name_of(self, label: str, config: str) -> str:
        """What a legend calls a configuration's line."""
        return label if self.configs == "best" else config

    @property
    def configs(self) -> Literal["all", "best"]:
        """Which of `asked_runs` are drawn."""
        return "all" if self.query.config else self.query.configs

    @property
    def workloads(self) -> list[int]:
        """The places of those that were asked for."""
        return [at for at in range(len(self.plan.workloads)) if self.query.workload in (None, at)]

    @property
    def listed(self) -> list[str]:
        """The labels of the entries that were asked for, hidden or not."""
        every = [each.label for each in self.plan.entries]
        return [label for label in every if label in (self.query.label or every)]

    @cached_property
    def labels(self) -> list[str]:
        """Of the entries that are drawn."""
        return [label for label in self.listed if label not in self.query.hide]

    def ceiling(self, workload: int, series: str) -> float:
        """A value of the series above this has blown up. Only a loss or a norm has such a value."""
        begins_as = TRAIN_LOSS.name if series.endswith("loss") else series
        if not series_info(begins_as, {}).noisy:
            return math.inf
        own = [run.id for run in self.runs if run.workload_index == workload and run.steps][:1]
        starts = [abs(float(each.value[0])) for each in self.read(own, begins_as).values()]
        return GROWTH * starts[0] if starts and starts[0] > 0 else math.inf

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.plan, self.runs, self.read, self.query.metric)

    @property
    def compared(self) -> list[WorkloadComparison]:
        return [self.comparison.workloads[at] for at in self.workloads]
