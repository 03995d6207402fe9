"""A job's charts and tables, from its stored runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from optbench.analysis.curves import require_known
from optbench.analysis.reports.names import renamed
from optbench.analysis.verdict.comparison import compare
from optbench.analysis.verdict.scores import grouped
from optbench.results.comparison import Comparison
from optbench.results.exports import ChartQuery
from optbench.results.jobs import JobRun
from optbench.spec.plan import Plan
from optbench.store.database import Database
from optbench.store.reads.results import read_results
from optbench.store.reads.runs import read_series, series_names

Draw = Callable[..., dict[str, Any]]
"""Takes a ChartQuery, and fields to replace in it. Those give entries their new names."""


class JobResults(NamedTuple):
    plan: Plan
    runs: list[JobRun]
    comparison: Comparison

    def places(self, workload: int | None) -> Sequence[int]:
        """Of the workload that was asked for, or else of all."""
        require_known(self.plan, workload, None)
        return range(len(self.plan.workloads)) if workload is None else [workload]

    def comparison_on(self, workload: int | None) -> Comparison:
        shown = [self.comparison.workloads[at] for at in self.places(workload)]
        verdict = self.comparison.verdict if len(shown) > 1 else shown[0].verdict
        return self.comparison.model_copy(update={"workloads": shown, "verdict": verdict})


def charts_of(db: Database, job_id: str, for_print: bool = False) -> Draw:
    """Draws any of the job's charts as a Vega-Lite spec."""
    from optbench.analysis.charts import Source, draw, draw_for_print  # Altair is slow to import

    plan, runs = read_results(db, job_id)
    names = series_names(db, [run.id for run in runs])

    def drawn(query: ChartQuery, **replaced: Any) -> dict[str, Any]:
        new = renamed(plan, runs, query.rename)
        asked = {field: list(map(new.name, getattr(query, field))) for field in ("label", "hide")}
        given = query.model_dump(include=set(ChartQuery.model_fields))
        query = ChartQuery.model_validate(given | asked | replaced)
        source = Source(new.plan, new.runs, partial(read_series, db), names, query)
        return draw_for_print(source) if for_print else draw(source)

    return drawn


def series_by_entry(db: Database, runs: Sequence[JobRun], workload: int) -> dict[str, list[str]]:
    """The names of each entry's series on one workload."""
    own = grouped((run for run in runs if run.workload_index == workload), lambda run: run.label)
    return {label: series_names(db, [run.id for run in its]) for label, its in own.items()}


def read_job_results(
    db: Database, job_id: str, metric: str | None, baseline: str | None, rename: Sequence[str] = ()
) -> JobResults:
    plan, runs, names = renamed(*read_results(db, job_id), rename)
    baseline = baseline and names.get(baseline, baseline)
    return JobResults(plan, runs, compare(plan, runs, partial(read_series, db), metric, baseline))
