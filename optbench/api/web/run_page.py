"""A run's page and its charts."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from optbench.analysis.reports.palette import COLOURS, entry_colours
from optbench.api.dependencies import TheService
from optbench.api.routes.results import RunId
from optbench.api.web.job_page import chart_response
from optbench.api.web.responses import filled_in, render
from optbench.results.exports import ChartQuery
from optbench.spec.fields import Text
from optbench.spec.runs import BatchedWorkload, Workload
from optbench.spec.series import leading_series, series_info
from optbench.store.database import Database
from optbench.store.reads import jobs, results, runs

POINTS_A_CHART = 1500
MOST_JOBS = 50

router = APIRouter(prefix="/runs/{run_id}")


class Origin(BaseModel):
    """Jobs share runs, so a link says which job and entry it is from."""

    job: Text | None = None
    label: Text | None = None


class RunChartQuery(ChartQuery):
    job: Text | None = None


@router.get("")
def run_page(run_id: RunId, request: Request, service: TheService) -> Response:
    origin, run = filled_in(request, Origin), runs.get_run(service.db, run_id)
    names = runs.series_names(service.db, [run.id])
    return render(
        request,
        "run.html",
        run=run,
        origin=origin,
        job=jobs.get_job(service.db, origin.job) if origin.job else None,
        linked=jobs.jobs_with_run(service.db, run.id, MOST_JOBS),
        most_jobs=MOST_JOBS,
        names=names,
        leading=leading_series(names, run.workload.metrics),
    )


@router.get("/chart")
def run_chart(
    run_id: RunId, query: Annotated[RunChartQuery, Query()], service: TheService
) -> Response:
    from optbench.analysis.charts import draw_series  # Altair is slow to import

    name = query.series or "train_loss"
    workload = runs.get_run(service.db, run_id).workload
    series = results.read_one_series(
        service.db, run_id, name, *_steps(query, workload), POINTS_A_CHART
    )
    info = series_info(name, workload.metrics)
    return chart_response(draw_series(series, info, _colour(service.db, query), query))


def _colour(db: Database, query: RunChartQuery) -> str:
    colours = entry_colours(results.read_plan(db, query.job)) if query.job else {}
    return next((colours[label] for label in query.label if label in colours), COLOURS[0])


def _steps(query: ChartQuery, workload: Workload) -> tuple[int, int]:
    """Those within the limits and an evaluation's worth around, so that a line runs to the edge."""
    around = workload.eval_every if isinstance(workload, BatchedWorkload) else 1
    start = (query.x_min or 0) - around
    stop = workload.steps if query.x_max is None else query.x_max + around
    return int(min(max(start, 0), workload.steps)), int(min(max(stop, 0), workload.steps))
