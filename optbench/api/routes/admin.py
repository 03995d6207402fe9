"""Looking after the service: drains, caps, usage and bulk deletion."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from optbench.api.dependencies import TheCaller, TheService
from optbench.results.admin import Cap, Deletion, FileDeletion, JobDeletion, Usage, UsageQuery
from optbench.results.fleet import Worker
from optbench.results.jobs import Page
from optbench.service import Service
from optbench.spec.fields import Text
from optbench.store import deletions
from optbench.store.accounts.users import cap_devices
from optbench.store.errors import Forbidden
from optbench.store.queue import slots
from optbench.store.reads.overview import list_workers
from optbench.store.reads.usage import read_usage

router = APIRouter(tags=["admin"])


def _require_admin(caller: TheCaller) -> None:
    if not caller.is_admin:
        raise Forbidden(
            "this needs an admin's token; `optbench token create USER --admin` makes one"
        )


_FOR_ADMINS = [Depends(_require_admin)]


@router.put("/workers/{name:path}/drain", dependencies=_FOR_ADMINS)
def drain_worker(name: Text, service: TheService) -> Page[Worker]:
    """Make a host, a worker or one slot checkpoint its runs and take no more. For admins."""
    return _drain(service, name, is_drained=True)


@router.delete("/workers/{name:path}/drain", dependencies=_FOR_ADMINS)
def undrain_worker(name: Text, service: TheService) -> Page[Worker]:
    """Let it take work again. For admins."""
    return _drain(service, name, is_drained=False)


@router.put("/users/{name}/cap", dependencies=_FOR_ADMINS)
def cap_user(name: Text, cap: Cap, service: TheService) -> Cap:
    """Limit the devices that train for a user at once. For admins."""
    cap_devices(service.db, name, cap.max_devices)
    return cap


@router.get("/usage")
def get_usage(asked: Annotated[UsageQuery, Query()], service: TheService) -> Page[Usage]:
    """Device time by user and period, with each user's cap."""
    return Page[Usage](items=read_usage(service.db, asked), next=None)


@router.post("/deletions/jobs")
def delete_jobs(asked: JobDeletion, caller: TheCaller, service: TheService) -> Deletion:
    """List the jobs that match, and with `confirm`, delete them: yours, or as an admin anyone's."""
    deletion = deletions.delete_jobs(service.db, caller, asked)
    if deletion.is_done:
        service.sweep_weights()
    return deletion


@router.post("/deletions/files")
def delete_unused_files(asked: FileDeletion, caller: TheCaller, service: TheService) -> Deletion:
    """The same, for the uploads and bundles that no job uses."""
    return deletions.delete_unused_files(service.db, service.artifacts, caller, asked)


def _drain(service: Service, name: str, is_drained: bool) -> Page[Worker]:
    named = slots.drain(service.db, name, is_drained)
    workers = [worker for worker in list_workers(service.db) if worker.name in named]
    return Page[Worker](items=workers, next=None)
