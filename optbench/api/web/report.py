"""What a job's page shows of a workload, and the whole job as one file that works offline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from optbench.analysis.reports import sections
from optbench.analysis.reports.documents import tables_of
from optbench.analysis.reports.palette import entry_colours
from optbench.analysis.verdict.scores import grouped
from optbench.api.files import vega
from optbench.api.files.specs import to_yaml
from optbench.api.web.figures import Figure, figures_for
from optbench.api.web.responses import CHART_SCRIPTS, STATIC, templates
from optbench.results.comparison import WorkloadComparison
from optbench.results.exports import ExportQuery
from optbench.results.jobs import Job
from optbench.service import Service
from optbench.spec.errors import SpecError
from optbench.spec.fields import digest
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
    place: int
    compared: WorkloadComparison
    facts: str
    tables: dict[str, sections.Section]
    figures: list[Figure]
    series: list[str]


class DrawnFigure(NamedTuple):
    figure: Figure
    spec: dict[str, Any]
    sections: list[WorkloadSection]
    """Of the workloads whose page shows it."""


def workload_section(db: Database, results: JobResults, index: int) -> WorkloadSection:
    comparison, series_of = results.comparison, series_by_entry(db, results.runs, index)
    compared = comparison.workloads[index]
    names = {name for own in series_of.values() for name in own}
    return WorkloadSection(
        index,
        compared,
        sections.facts(compared, comparison.tuned),
        tables_of(compared),
        list(figures_for(comparison, index, series_of)),
        sorted(names, key=lambda name: ("/" in name, name)),
    )


def offline_report(service: Service, job: Job, query: ExportQuery) -> str:
    results = read_job_results(service.db, job.id, query.metric, query.baseline, query.rename)
    draw = charts_of(service.db, job.id)
    shown = [workload_section(service.db, results, at) for at in results.places(query.workload)]
    charts = drawn_figures(shown, draw, query)
    own = ["pages.js", "address.js", *CHART_SCRIPTS[1:]]
    page = templates().get_template("report.html")
    return page.render(
        job=job,
        comparison=results.comparison,
        workloads=shown,
        across=sections.across(results.comparison),
        shared=[each for each in charts if len(each.sections) > 1],
        charts=grouped(
            (each for each in charts if len(each.sections) == 1),
            lambda each: each.sections[0].place,
        ),
        colours=entry_colours(results.plan),
        spec=to_yaml(job.spec),
        style=(STATIC / "style.css").read_text("utf-8"),
        scripts=[
            file.read_text("utf-8")
            for file in (vega.bundle(service.settings.home), *(STATIC / name for name in own))
        ],
    )


def drawn_figures(
    shown: Sequence[WorkloadSection], draw: Draw, query: ExportQuery
) -> list[DrawnFigure]:
    """A figure that the pages of several workloads share is there once."""
    drawn: dict[object, DrawnFigure] = {}
    for section in shown[:MOST_CHARTED_WORKLOADS]:
        for figure in section.figures:
            with suppress(SpecError):  # it has nothing to show yet
                spec = draw(query, **figure.query)
                identity = digest(spec) if figure.spans_workloads else (section.place, figure.key)
                drawn.setdefault(identity, DrawnFigure(figure, spec, [])).sections.append(section)
    return list(drawn.values())
