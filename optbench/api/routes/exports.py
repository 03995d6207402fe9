"""Results as files."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from optbench.analysis.curves import require_known
from optbench.analysis.reports.documents import paper_tables, to_latex, to_markdown
from optbench.analysis.reports.wording import slug
from optbench.api.dependencies import TheCaller, TheService
from optbench.api.files import vega
from optbench.api.files.specs import to_yaml
from optbench.api.routes.results import RunId
from optbench.api.turns import paced
from optbench.api.web.report import offline_report
from optbench.results.exports import FITS, SUFFIXES, ExportQuery, Format
from optbench.results.jobs import Job
from optbench.service import Service
from optbench.spec.plan import Plan
from optbench.store.accounts.users import Caller
from optbench.store.reads import jobs
from optbench.store.reads.figures import charts_of, read_job_results
from optbench.store.reads.results import read_plan
from optbench.store.reads.weights import read_weights

MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "latex": "text/x-tex",
    "markdown": "text/markdown",
    "html": "text/html",
    "svg": "image/svg+xml",
    "png": "image/png",
    "pdf": "application/pdf",
    "spec": "application/yaml",
    "paper": "application/zip",
}

router = APIRouter(tags=["results"])


@router.get(
    "/jobs/{job_id}/export",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}},
)
def export_job(
    job_id: str,
    query: Annotated[ExportQuery, Query()],
    request: Request,
    caller: TheCaller,
    service: TheService,
) -> Response:
    """Every point as a table, the verdict as a document, a chart, the spec, or a paper.zip."""
    job = jobs.get_job(service.db, job_id)
    plan = read_plan(service.db, job.id)
    require_known(plan, query.workload)
    content = _content(service, job, query, caller)
    headers = _as_attachment(_file_name(job, plan, query))
    if isinstance(content, Iterator):
        return StreamingResponse(
            paced(request, content), headers=headers, media_type=MEDIA_TYPES[query.format]
        )
    return Response(content, headers=headers, media_type=MEDIA_TYPES[query.format])


@router.get(
    "/runs/{run_id}/weights",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_weights(run_id: RunId, service: TheService) -> Response:
    """The trained weights as safetensors, where the job said `keep: [weights]`."""
    size, pieces = read_weights(service.db, service.artifacts, run_id)
    headers = _as_attachment(f"run-{run_id}.safetensors") | {"Content-Length": str(size)}
    return StreamingResponse(pieces, headers=headers, media_type="application/octet-stream")


def _as_attachment(name: str) -> dict[str, str]:
    return {
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
    }


def _content(
    service: Service, job: Job, query: ExportQuery, caller: Caller
) -> str | bytes | Iterator[bytes]:
    match query.format:
        case "csv" | "parquet":
            from optbench.api.files import tidy  # pyarrow is slow to import
            from optbench.store.reads.exports import read_points

            write = tidy.to_csv if query.format == "csv" else tidy.to_parquet
            return write(read_points(service.db, job.id, query))
        case "svg" | "png" | "pdf":
            return vega.to_images(
                [charts_of(service.db, job.id, for_print=True)(query)], query.format
            )[0]
        case "spec":
            return to_yaml(job.spec)
        case "paper":
            from optbench.api.files.paper import to_zip

            return to_zip(service, job, query, caller)
        case "html":
            return offline_report(service, job, query)
    results = read_job_results(service.db, job.id, query.metric, query.baseline, query.rename)
    comparison = results.comparison_on(query.workload)
    if query.format == "markdown":
        return to_markdown(job.name, comparison)
    tables = paper_tables(job.name, comparison, results.runs).values()
    return to_latex(chain.from_iterable(tables), query.fit_points or FITS["column"])


def _file_name(job: Job, plan: Plan, query: ExportQuery) -> str:
    parts = [job.name[:60], job.id[:8]]
    shown = plan.workloads if query.workload is None else [plan.workloads[query.workload]]
    is_figure = query.format in ("svg", "png", "pdf")
    if len(shown) == 1 and (is_figure or query.workload is not None):
        parts.append(shown[0].label[:60])
    if is_figure:
        parts += [query.chart, (query.hyperparameter or "")[:30]]
    if query.series:
        parts.append(query.series[:60])
    return slug(" ".join(parts)) + SUFFIXES[query.format]
