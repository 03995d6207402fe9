"""Submitting, reading and steering jobs."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Header, Query, Response

from optbench.api.dependencies import Document, SpecText, TheCaller, TheService, documented_body
from optbench.results.jobs import Job, Page
from optbench.spec.catalog.plugins import BUNDLE_ID
from optbench.spec.errors import within
from optbench.spec.fields import Text
from optbench.spec.job import JobSpec, MoreSeeds, job_spec_of, require_mapping
from optbench.spec.plan import Plan, make_plan
from optbench.store.queue import control, submissions
from optbench.store.reads import jobs
from optbench.store.reads.catalog import read_catalog

router = APIRouter(tags=["jobs"])

BundleId = Annotated[
    str | None, Query(pattern=BUNDLE_ID, description="In place of the spec's `bundle`.")
]


@router.post("/jobs", status_code=202, openapi_extra=documented_body(JobSpec))
def submit_job(
    document: Document,
    text: SpecText,
    caller: TheCaller,
    service: TheService,
    response: Response,
    afterwards: BackgroundTasks,
    idempotency_key: Annotated[Text | None, Header()] = None,
    bundle: BundleId = None,
) -> Job:
    """Queue a comparison. A repeat with the same `Idempotency-Key` returns the first job."""
    written = text.decode(json.detect_encoding(text))
    submission = submissions.Submission(
        caller.name,
        _with(bundle, document),
        idempotency_key,
        text=written,
        may_send_code=caller.may_send_code,
    )
    job = submissions.submit(service.db, submission, service.settings)
    afterwards.add_task(service.announce, job)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.post("/plans", openapi_extra=documented_body(JobSpec))
def plan_job(document: Document, service: TheService, bundle: BundleId = None) -> Plan:
    """Check a spec and say what it would run, without running it."""
    document = _with(bundle, document)
    catalog = read_catalog(service.db, bundle=job_spec_of(document).bundle)
    return make_plan(document, catalog, service.settings)[0]


@router.get("/jobs")
def list_jobs(wanted: Annotated[jobs.JobFilter, Query()], service: TheService) -> Page[Job]:
    """The team's jobs, newest first."""
    return jobs.list_jobs(service.db, wanted)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: TheService) -> Job:
    """A job's state, progress and reason for waiting. The start of an id will do."""
    return jobs.get_job(service.db, job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, caller: TheCaller, service: TheService) -> Job:
    """Stop training for this job. Runs that another job shares go on."""
    return control.cancel(service.db, caller, job_id)


@router.post("/jobs/{job_id}/retry", status_code=202)
def retry_job(
    job_id: str, caller: TheCaller, service: TheService, afterwards: BackgroundTasks
) -> Job:
    """Train what failed or was cancelled; if no worker has its code, start over on the new code."""
    job = control.retry(service.db, caller, job_id, service.settings)
    afterwards.add_task(service.announce, job)
    return job


@router.post("/jobs/{job_id}/seeds", status_code=202, openapi_extra=documented_body(MoreSeeds))
def add_seeds(
    job_id: str,
    document: Document,
    caller: TheCaller,
    service: TheService,
    afterwards: BackgroundTasks,
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Job:
    """Add seeds to a job that has succeeded, without tuning again. A repeated key adds none."""
    with within():
        seeds = MoreSeeds.model_validate(document).seeds
    job = control.add_seeds(service.db, caller, job_id, seeds, service.settings, idempotency_key)
    afterwards.add_task(service.announce, job)
    return job


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job_id: str, caller: TheCaller, service: TheService) -> None:
    """Delete the job, and those of its runs that no other job shares."""
    control.delete_job(service.db, caller, job_id)
    service.sweep_weights()


def _with(bundle: str | None, document: Any) -> Any:
    return require_mapping(document) | {"bundle": bundle} if bundle else document
