"""What the team shares: the queue, the workers, the catalogue and uploaded data."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from optbench.api.dependencies import TheCaller, TheService, body_within
from optbench.api.turns import turn
from optbench.results.catalog import Listing, Upload
from optbench.results.fleet import Queue, Worker
from optbench.results.jobs import Page
from optbench.spec.catalog.datasets import DatasetInfo
from optbench.store.reads import overview
from optbench.store.reads.catalog import read_catalog

router = APIRouter(tags=["team"])

_FILE = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


@router.get("/queue")
def get_queue(service: TheService) -> Queue:
    """Who trains, who waits and why, and who has used what."""
    return overview.read_queue(service.db)


@router.get("/workers")
def list_workers(service: TheService) -> Page[Worker]:
    """Each live slot, and what it holds."""
    return Page[Worker](items=overview.list_workers(service.db), next=None)


@router.get("/catalog")
def get_catalog(service: TheService) -> Listing:
    """What a spec can ask for, with schemas."""
    return Listing.of(read_catalog(service.db), service.settings)


@router.post("/datasets", status_code=201, openapi_extra={"requestBody": _FILE})
async def upload_dataset(
    upload: Annotated[Upload, Query()],
    request: Request,
    caller: TheCaller,
    service: TheService,
) -> DatasetInfo:
    """Store the file in the body as a data set. Its name then means this data alone."""
    with TemporaryDirectory(prefix="optbench-") as scratch:
        received = Path(scratch) / "upload"
        async with await anyio.open_file(received, "wb") as file:
            async for piece in body_within(request, service.settings, "max_upload_bytes"):
                await file.write(piece)
        async with turn(request):
            return await run_in_threadpool(service.add_dataset, caller.name, received, upload)
