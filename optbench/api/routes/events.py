"""A job's progress as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from optbench.api.dependencies import TheService
from optbench.api.routes.jobs import get_job
from optbench.api.turns import turn
from optbench.results.jobs import Job
from optbench.service import Service
from optbench.store.database import OUTAGES
from optbench.store.errors import NotFound
from optbench.store.reads.jobs import get_jobs
from optbench.store.reads.runs import runs_ended_since

POLL_SECONDS = 0.25
RUNS_AT_ONCE = 500

router = APIRouter(tags=["jobs"])


class Lookout:
    """Reads all watched jobs together, so that a further watcher costs the database nothing."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._job_ids: set[str] = set()
        self._next_look: asyncio.Task[dict[str, Job]] | None = None

    async def next(self, job_id: str) -> Job | None:
        """The job as it is a moment from now. None once it has been deleted."""
        self._job_ids.add(job_id)
        self._next_look = self._next_look or asyncio.create_task(self._look())
        return (await asyncio.shield(self._next_look)).get(job_id)

    async def _look(self) -> dict[str, Job]:
        try:
            await asyncio.sleep(POLL_SECONDS)
        finally:
            job_ids, self._job_ids, self._next_look = self._job_ids, set(), None
        return await run_in_threadpool(get_jobs, self._service.db, job_ids)


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def stream_events(
    job: Annotated[Job, Depends(get_job)],
    service: TheService,
    request: Request,
    last_event_id: Annotated[str, Header(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] = "0-0",
) -> AsyncIterator[ServerSentEvent]:
    """A `run` event as each run ends, and a `job` event at each change, until the job has ended.

    With `Last-Event-ID`, every `run` event arrives exactly once across reconnects.
    """
    revision, position = map(int, last_event_id.split("-"))
    shown, finished = None, None
    lookout: Lookout = request.app.state.lookout
    # Closing the stream makes the client reconnect, and hear of the outage or the deletion.
    with suppress(NotFound, *OUTAGES):
        while True:
            has_more = job.progress.finished != finished or not job.is_live
            while has_more:
                async with turn(request):
                    ended = await run_in_threadpool(
                        runs_ended_since, service.db, job.id, (revision, position), RUNS_AT_ONCE
                    )
                for (revision, position), run in ended:
                    yield ServerSentEvent(event="run", id=f"{revision}-{position}", data=run)
                has_more, finished = len(ended) == RUNS_AT_ONCE, job.progress.finished
            if (news := (job.state, job.phase, job.progress, job.waiting)) != shown:
                shown = news
                yield ServerSentEvent(event="job", id=f"{revision}-{position}", data=job)
            if not job.is_live or (newer := await lookout.next(job.id)) is None:
                return
            job = newer
