"""Jobs that tune one optimizer twice, at other points of one space. Any winner there is false."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from benchmarks.trials import Search, Train, played
from optbench.analysis.verdict.comparison import compare
from optbench.analysis.verdict.scores import survivors
from optbench.results.comparison import WorkloadComparison
from optbench.results.jobs import JobRun
from optbench.spec.plan import Plan
from tests.analysis.jobs import planned, reader

# The method was chosen on earlier ones, so they cannot also test it.
FIRST_JOB = 5000


@dataclass(frozen=True)
class Twins:
    plan: Plan
    jobs: list[list[JobRun]]

    @classmethod
    def play(
        cls,
        entry: dict[str, Any],
        workload: dict[str, Any],
        budget: int,
        jobs: int,
        train: Train,
        seeds: int = 5,
    ) -> Self:
        """Each job has seeds of its own, which its two entries share."""
        fields = {"workload": workload, "tune": {"budget": budget}}
        searches = [
            Search(
                label,
                2 * job + turn,
                entry,
                fields | {"seeds": list(range(job * seeds, (job + 1) * seeds))},
                10**6 + 10 * job,
            )
            for job in range(FIRST_JOB, FIRST_JOB + jobs)
            for turn, label in enumerate("ab")
        ]
        ended = played(searches, train)
        plan, _ = planned([entry | {"label": label} for label in "ab"], **fields)
        return cls(plan, [a + b for a, b in zip(ended[::2], ended[1::2], strict=True)])

    def compared(self, lead: float = 0) -> list[WorkloadComparison]:
        """With every result of `a` made better by `lead`."""
        results = []
        for runs in self.jobs:
            seeds = {
                field: sorted({run.seed for run in runs if run.phase == phase})
                for field, phase in [("seeds", "final"), ("search_seeds", "search")]
            }
            runs = [_improved(run, lead) if run.label == "a" and lead else run for run in runs]
            plan = self.plan.model_copy(update=seeds)
            results += compare(plan, runs, reader()).workloads
        return results

    @cached_property
    def as_trained(self) -> list[WorkloadComparison]:
        return self.compared()

    @property
    def gaps(self) -> list[float]:
        return survivors(gap for each in self.as_trained for gap in each.pairs[0].differences)

    @property
    def noise(self) -> float:
        """The standard deviation of one seed's difference: of search and seed together."""
        return float(np.sqrt(np.mean(np.square(self.gaps))))

    @property
    def share_of_luck(self) -> float:
        """The share of the noise's square that is the same on all of a job's seeds."""
        jobs = (survivors(each.pairs[0].differences) for each in self.as_trained)
        of_seeds = np.mean([np.var(gaps, ddof=1) for gaps in jobs if len(gaps) > 1])
        return float(1 - of_seeds / self.noise**2)

    @property
    def result(self) -> float:
        """The mean of the metric, over the final runs that did not diverge."""
        rows = (row for each in self.as_trained for row in each.ranking)
        return float(np.mean(survivors(value for row in rows for value in row.values)))

    def false_winners(self) -> float:
        return float(np.mean([each.winner is not None for each in self.as_trained]))

    def found(self, lead: float) -> float:
        return float(np.mean([each.winner == "a" for each in self.compared(lead)]))


def gap_found_four_times_in_five(twins: Twins) -> float:
    low, high = 0.0, 8 * twins.noise
    for _ in range(6):
        middle = (low + high) / 2
        low, high = (low, middle) if twins.found(middle) >= 0.8 else (middle, high)
    return high


def _improved(run: JobRun, lead: float) -> JobRun:
    better = {
        name: run.summary[name] - metric.as_loss(lead)
        for name, metric in run.workload.metrics.items()
        if run.summary.get(name) is not None
    }
    return run.model_copy(update={"summary": run.summary | better})
