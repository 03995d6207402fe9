"""What a chart is drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from optbench.analysis.curves import require_known
from optbench.analysis.series import ReadSeries
from optbench.analysis.verdict.comparison import compare
from optbench.results.comparison import Comparison, WorkloadComparison
from optbench.results.exports import ChartQuery
from optbench.results.jobs import JobRun
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan


@dataclass(frozen=True)
class Source:
    plan: Plan
    runs: Sequence[JobRun]
    read: ReadSeries
    names: Sequence[str]
    """Of the series that any run has."""
    query: ChartQuery

    def __post_init__(self) -> None:
        require_known(self.plan, self.query.workload, self.query.label)
        if self.query.config and not self.asked_runs:
            known = {word for run in self.runs for word in run.config.split()}
            raise SpecError("config", unknown("configuration", self.query.config, known))

    @cached_property
    def asked_runs(self) -> list[JobRun]:
        words = set((self.query.config or "").split())
        return [run for run in self.runs if words <= set(run.config.split())]

    @property
    def configs(self) -> Literal["all", "best"]:
        """Which of `asked_runs` are drawn."""
        return "all" if self.query.config else self.query.configs

    @property
    def workloads(self) -> list[int]:
        """The places of those that were asked for."""
        return [at for at in range(len(self.plan.workloads)) if self.query.workload in (None, at)]

    @property
    def labels(self) -> list[str]:
        """Of the entries that were asked for."""
        return [each.label for each in self.plan.entries if self.query.label in (None, each.label)]

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.plan, self.runs, self.read, self.query.metric)

    @property
    def compared(self) -> list[WorkloadComparison]:
        return [self.comparison.workloads[at] for at in self.workloads]
