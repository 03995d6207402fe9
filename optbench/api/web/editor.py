"""The page on which a new job is written."""

from pathlib import Path
from typing import Any, get_origin

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel

from optbench.analysis.reports.palette import entry_colours
from optbench.api.dependencies import SpecText, TheService
from optbench.api.files.specs import as_written
from optbench.api.routes.bundles import send_bundle
from optbench.api.routes.jobs import BundleId, plan_job
from optbench.api.routes.team import get_catalog, upload_dataset
from optbench.api.web.lines import with_lines
from optbench.api.web.responses import filled_in, render
from optbench.api.web.sessions import TheSender, require_sender
from optbench.bundles.bundle import PRIVATE_PATH
from optbench.client.files import dataset_name
from optbench.results.catalog import SentBundle, Upload
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.documents import read_document
from optbench.spec.errors import SpecError, unknown, within
from optbench.spec.fields import Text
from optbench.store.reads import jobs
from optbench.studies import list_studies

EARLIER_JOBS = 15
STARTER = """\
name: first-comparison
workload: {model: mlp, dataset: digits, batch_size: 64, epochs: 20}
optimizers:
  # A list of values is a grid.
  - {name: autosgm, lr: [1e-3, 1e-2, 1e-1]}
  - {name: adam, lr: [1e-3, 1e-2, 1e-1]}
  - {name: sgd, momentum: 0.9, lr: [1e-2, 1e-1, 1]}
seeds: 5
"""

router = APIRouter(prefix="/new")


class Start(BaseModel):
    study: Text | None = None
    job: Text | None = None


@router.get("")
def editor_page(request: Request, service: TheService) -> Response:
    start, studies = filled_in(request, Start), {study.name: study for study in list_studies()}
    text, bundle = STARTER, None
    if start.job:
        job = jobs.get_job(service.db, start.job)
        text, bundle = as_written(jobs.written_spec(service.db, job.id), job.spec), job.bundle
    elif start.study:
        if start.study not in studies:
            raise SpecError("study", unknown("study", start.study, studies))
        text = studies[start.study].text
    return render(
        request,
        "editor.html",
        text=text,
        bundle=bundle,
        private_path=PRIVATE_PATH,
        studies=studies.values(),
        earlier=jobs.list_jobs(service.db, jobs.JobFilter(limit=EARLIER_JOBS)).items,
        catalog=get_catalog(service),
        upload_fields=UploadOptions.model_fields,
    )


@router.post("/plan", dependencies=[Depends(require_sender)])
def plan_preview(
    request: Request, service: TheService, text: SpecText, bundle: BundleId = None
) -> Response:
    """A spec is wrong for most of the time that it is being typed, so that is no HTTP error."""
    try:
        plan = plan_job(read_document(text + b"\n"), service, bundle)
    except SpecError as error:
        return render(request, "plan.html", faults=with_lines(text, error.faults))
    return render(request, "plan.html", faults=[], plan=plan, colours=entry_colours(plan))


@router.post("/bundles")
async def send_code(request: Request, sender: TheSender, service: TheService) -> SentBundle:
    return await send_bundle(request, sender, service)


@router.post("/datasets")
async def upload(file: Text, request: Request, sender: TheSender, service: TheService) -> Response:
    """The body is the file. The query has its name, and the form's fields."""
    fields: dict[str, Any] = {"name": dataset_name(Path(file))} | dict(request.query_params)
    del fields["file"]
    fields["format"] = fields.get("format") or UploadOptions.format_of(file)
    for name, field in UploadOptions.model_fields.items():
        if name in fields and get_origin(field.annotation) is tuple:
            fields[name] = fields[name].split(",")
    with within():
        options = Upload.model_validate(fields)
    return render(
        request, "uploaded.html", info=await upload_dataset(options, request, sender, service)
    )
