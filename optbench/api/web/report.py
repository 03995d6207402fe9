"""What a job's page shows of a workload, and the whole job as one file that works offline."""

from contextlib import suppress
from typing import Any, NamedTuple

from optbench.analysis.reports import sections
from optbench.analysis.reports.documents import tables_of
from optbench.analysis.reports.palette import entry_colours
from optbench.api.files import vega
from optbench.api.files.specs import to_yaml
from optbench.api.web.figures import Figure, figures_for
from optbench.api.web.responses import CHART_SCRIPTS, STATIC, templates
from optbench.results.comparison import WorkloadComparison
from optbench.results.exports import ChartQuery, ExportQuery
from optbench.results.jobs import Job
from optbench.service import Service
from optbench.spec.errors import SpecError
from optbench.store.database import Database
from optbench.store.reads.figures import (
    Draw,
    JobResults,
    charts_of,
    read_job_results,
    series_by_entry,
)

MOST_CHARTED_WORKLOADS = 12


class WorkloadSection(NamedTuple):
    compared: WorkloadComparison
    facts: str
    tables: dict[str, sections.Section]
    figures: list[Figure]
    series: list[str]


def workload_section(db: Database, results: JobResults, index: int) -> WorkloadSection:
    comparison, series_of = results.comparison, series_by_entry(db, results.runs, index)
    compared = comparison.workloads[index]
    tables = tables_of(compared) | sections.across(comparison)
    names = {name for own in series_of.values() for name in own}
    return WorkloadSection(
        compared,
        sections.facts(compared, comparison.tuned),
        tables,
        list(figures_for(comparison, index, series_of)),
        sorted(names, key=lambda name: ("/" in name, name)),
    )


def offline_report(service: Service, job: Job, query: ExportQuery) -> str:
    results = read_job_results(service.db, job.id, query.metric, query.baseline, query.rename)
    draw = charts_of(service.db, job.id)
    shown = [workload_section(service.db, results, at) for at in results.places(query.workload)]
    charts = [drawn_figures(each.figures, draw, query) for each in shown[:MOST_CHARTED_WORKLOADS]]
    own = ["pages.js", "address.js", *CHART_SCRIPTS[1:]]
    page = templates().get_template("report.html")
    return page.render(
        job=job,
        comparison=results.comparison,
        workloads=shown,
        charts=charts,
        colours=entry_colours(results.plan),
        spec=to_yaml(job.spec),
        style=(STATIC / "style.css").read_text("utf-8"),
        scripts=[
            file.read_text("utf-8")
            for file in (vega.bundle(service.settings.home), *(STATIC / name for name in own))
        ],
    )


def drawn_figures(
    figures: list[Figure], draw: Draw, query: ExportQuery
) -> list[tuple[Figure, Any]]:
    drawn, asked = [], query.model_dump(include=set(ChartQuery.model_fields))
    for figure in figures:
        with suppress(SpecError):  # it has nothing to show yet
            drawn.append((figure, draw(ChartQuery.model_validate(asked | figure.query))))
    return drawn
