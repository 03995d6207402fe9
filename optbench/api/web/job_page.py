"""A job's page, its charts and its downloads."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from optbench.analysis.curves import require_known
from optbench.analysis.reports import sections
from optbench.analysis.reports.palette import entry_colours
from optbench.api.dependencies import TheService
from optbench.api.files.specs import to_yaml
from optbench.api.routes.exports import export_job
from optbench.api.web.report import workload_section
from optbench.api.web.responses import HEADERS, filled_in, render
from optbench.api.web.sessions import require_reader, require_sender
from optbench.results.exports import ChartQuery, ExportQuery
from optbench.spec.fields import Text
from optbench.spec.plan import Plan
from optbench.store.accounts.sessions import BrowserSession
from optbench.store.accounts.users import Caller
from optbench.store.reads import jobs
from optbench.store.reads.figures import charts_of, read_job_results

RUNS_A_PAGE = 100

router = APIRouter(prefix="/jobs/{job_id}")


class JobView(BaseModel):
    workload: int = Field(0, ge=0)
    metric: Text | None = None
    baseline: Text | None = None
    runs_from: int | None = Field(None, ge=0)


@router.get("")
def job_page(job_id: str, request: Request, service: TheService) -> Response:
    view = filled_in(request, JobView)
    # The job first: if it has ended, what is read after it is final.
    job = jobs.get_job(service.db, job_id)
    results = read_job_results(service.db, job.id, view.metric, view.baseline)
    require_known(results.plan, view.workload, None)
    runs = [run for run in results.runs if run.workload_index == view.workload]
    return render(
        request,
        "job.html",
        job=job,
        view=view,
        comparison=results.comparison,
        shown=workload_section(service.db, results, view.workload),
        across=sections.across(results.comparison),
        colours=entry_colours(results.plan),
        metrics=_metric_choices(results.plan),
        runs=runs,
        runs_a_page=RUNS_A_PAGE,
        failed=next((run for run in results.runs if run.state == "failed"), None),
        spec=to_yaml(job.spec),
    )


@router.get("/chart")
def job_chart(job_id: str, query: Annotated[ChartQuery, Query()], service: TheService) -> Response:
    return chart_response(charts_of(service.db, job_id)(query))


@router.get("/export")
def download(
    job_id: str,
    query: Annotated[ExportQuery, Query()],
    request: Request,
    session: Annotated[BrowserSession, Depends(require_reader)],
    service: TheService,
    x_form_key: Annotated[str, Header()] = "",
) -> Response:
    """A cookie alone reads results, as anyone on the team may. Code takes the form key too."""
    reader = require_sender(session, x_form_key) if x_form_key else Caller("")
    response = export_job(job_id, query, request, reader, service)
    response.headers.update(HEADERS)
    return response


def chart_response(spec: dict[str, Any]) -> Response:
    return JSONResponse(spec, headers=HEADERS)


def _metric_choices(plan: Plan) -> dict[str, str]:
    """Titles by name. No name means each workload's own, which the others need not have."""
    own = {each.metric: each.workload.metrics[each.metric].title for each in plan.workloads}
    first, *others = (each.workload.metrics for each in plan.workloads)
    shared = {
        name: each.title for name, each in first.items() if all(name in other for other in others)
    }
    usual = shared.pop(*own) if len(own) == 1 else "each workload’s own"
    return {"": usual} | shared
