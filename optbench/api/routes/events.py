"""A job's progress as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from optbench.api.dependencies import TheService
from optbench.api.routes.jobs import get_job
from optbench.results.jobs import Job
from optbench.store.database import OUTAGES
from optbench.store.errors import NotFound
from optbench.store.reads.runs import runs_ended_since

POLL_SECONDS = 0.25
RUNS_AT_ONCE = 500

router = APIRouter(tags=["jobs"])


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def stream_events(
    job: Annotated[Job, Depends(get_job)],
    service: TheService,
    last_event_id: Annotated[str, Header(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] = "0-0",
) -> AsyncIterator[ServerSentEvent]:
    """A `run` event as each run ends, and a `job` event at each change, until the job has ended.

    With `Last-Event-ID`, every `run` event arrives exactly once across reconnects.
    """
    revision, position = map(int, last_event_id.split("-"))
    shown = None
    # Closing the stream makes the client reconnect, and hear of the outage or the deletion.
    with suppress(NotFound, *OUTAGES):
        while True:
            while ended := await run_in_threadpool(
                runs_ended_since, service.db, job.id, (revision, position), RUNS_AT_ONCE
            ):
                for (revision, position), run in ended:
                    yield ServerSentEvent(event="run", id=f"{revision}-{position}", data=run)
            if (news := (job.state, job.phase, job.progress, job.waiting)) != shown:
                shown = news
                yield ServerSentEvent(event="job", id=f"{revision}-{position}", data=job)
            if not job.is_live:
                return
            await anyio.sleep(POLL_SECONDS)
            job = await run_in_threadpool(get_job, job.id, service)
