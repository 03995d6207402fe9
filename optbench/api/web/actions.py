"""What a page's buttons do: the JSON routes, for a sender known by cookie and form key."""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, Header, Response

from optbench.api.dependencies import Document, SpecText, TheService
from optbench.api.routes import jobs
from optbench.api.web.sessions import TheSender, require_sender
from optbench.results.jobs import Job
from optbench.spec.fields import Text

# The key is checked before any body is read.
router = APIRouter(prefix="/jobs", dependencies=[Depends(require_sender)])


@router.post("")
def submit(
    document: Document,
    text: SpecText,
    sender: TheSender,
    service: TheService,
    afterwards: BackgroundTasks,
    idempotency_key: Annotated[Text | None, Header()] = None,
    bundle: jobs.BundleId = None,
) -> Job:
    return jobs.submit_job(
        document, text, sender, service, Response(), afterwards, idempotency_key, bundle
    )


@router.post("/{job_id}/cancel")
def cancel(job_id: str, sender: TheSender, service: TheService) -> Job:
    return jobs.cancel_job(job_id, sender, service)


@router.post("/{job_id}/retry")
def retry(job_id: str, sender: TheSender, service: TheService, afterwards: BackgroundTasks) -> Job:
    return jobs.retry_job(job_id, sender, service, afterwards)


@router.post("/{job_id}/seeds")
def add_seeds(
    job_id: str,
    document: Document,
    sender: TheSender,
    service: TheService,
    afterwards: BackgroundTasks,
) -> Job:
    return jobs.add_seeds(job_id, document, sender, service, afterwards)


@router.post("/{job_id}/delete", status_code=204)
def delete(job_id: str, sender: TheSender, service: TheService) -> None:
    jobs.delete_job(job_id, sender, service)
