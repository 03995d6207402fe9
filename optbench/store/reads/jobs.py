"""Reading jobs: their state, progress and estimated finish."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from pydantic import Field
from sqlalchemy import func, select, tuple_
from sqlalchemy.orm import Session, undefer

from optbench.results.jobs import LIVE, Job, JobState, Page, Progress, Waiting
from optbench.spec.fields import Strict, Text
from optbench.spec.job import Priority
from optbench.spec.plan import Plan
from optbench.store.database import Database, equal_where_given, now
from optbench.store.errors import Conflict, NotFound
from optbench.store.queue.waits import explain_waiting
from optbench.store.tables import JobRow, LeaseRow, LinkRow, MarkRow, RunRow

PRIORITIES: tuple[Priority, ...] = get_args(Priority)[::-1]

_ID_OR_ITS_START = re.compile("[0-9a-f]{4,16}")
_LATEST_ESTIMATE_SECONDS = 100 * 365 * 86_400


class JobFilter(Strict):
    state: JobState | None = None
    owner: Text | None = None
    tag: Text | None = None
    name: Text | None = Field(None, description="A part of the name, in any letter case.")
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,12}\.[0-9]{1,9}-[0-9a-f]{16}$")


@dataclass
class _InFlight:
    """The part of a job's work that no slice has committed yet."""

    runs: int = 0
    steps: int = 0
    leases: int = 0
    seconds: float = 0


def find_job(session: Session, job_id: str) -> JobRow:
    """By its id, or by enough of the start of it."""
    query = select(JobRow).where(JobRow.id.between(job_id, job_id.ljust(16, "f"))).limit(2)
    found = session.scalars(query).all() if _ID_OR_ITS_START.fullmatch(job_id) else []
    if not found:
        raise NotFound(f"no job has the id {job_id[:40]!r}; list them at /v1/jobs")
    if len(found) > 1:
        raise Conflict(f"several jobs' ids start with {job_id}; give more of it")
    return found[0]


def plan_of(job: JobRow) -> Plan:
    return Plan.model_validate(job.plan | {"spec": job.spec})


def get_job(db: Database, job_id: str) -> Job:
    with db.read() as session:
        return describe(session, [find_job(session, job_id)])[0]


def list_jobs(db: Database, wanted: JobFilter) -> Page[Job]:
    """Newest first."""
    query = select(JobRow).options(undefer(JobRow.spec))
    query = query.where(
        *equal_where_given((JobRow.state, wanted.state), (JobRow.owner, wanted.owner))
    )
    if wanted.tag:
        query = query.join(MarkRow).where(MarkRow.kind == "tag", MarkRow.value == wanted.tag)
    if wanted.name:
        query = query.where(JobRow.name.icontains(wanted.name, autoescape=True))
    if wanted.cursor:
        created_at, job_id = wanted.cursor.split("-")
        query = query.where(tuple_(JobRow.created_at, JobRow.id) <= (float(created_at), job_id))
    query = query.order_by(JobRow.created_at.desc(), JobRow.id.desc()).limit(wanted.limit + 1)
    with db.read() as session:
        rows = session.scalars(query).all()
        cursor = f"{rows[-1].created_at!r}-{rows[-1].id}" if len(rows) > wanted.limit else None
        return Page[Job](items=describe(session, rows[: wanted.limit]), next=cursor)


def describe(session: Session, jobs: Sequence[JobRow]) -> list[Job]:
    live = [job for job in jobs if job.state in LIVE]
    flights = _in_flight(session, [job.id for job in live])
    waiting = explain_waiting(session, [job for job in live if not flights[job.id].runs])
    return [_describe(session, job, flights[job.id], waiting.get(job.id)) for job in jobs]


def _in_flight(session: Session, job_ids: list[str]) -> defaultdict[str, _InFlight]:
    flights: defaultdict[str, _InFlight] = defaultdict(_InFlight)
    if not job_ids:
        return flights
    held = (
        select(
            LinkRow.job_id,
            LeaseRow.started_at,
            func.count(),
            func.sum(RunRow.steps - RunRow.saved_steps),
        )
        .select_from(LeaseRow)
        .join(RunRow)
        .join(LinkRow)
        .where(LinkRow.job_id.in_(job_ids), RunRow.lease_id.is_not(None))
        .group_by(LinkRow.job_id, LeaseRow.id)
    )
    for job_id, started_at, runs, steps in session.execute(held).all():
        flight = flights[job_id]
        flight.runs += runs
        flight.steps += int(steps)
        flight.leases += 1
        flight.seconds += now(session) - started_at
    return flights


def _describe(session: Session, job: JobRow, flight: _InFlight, waiting: Waiting | None) -> Job:
    done, trained = job.finished_steps + flight.steps, job.trained_steps + flight.steps
    seconds = job.device_seconds + flight.seconds
    estimate = None
    if job.state in LIVE and trained:
        left = max(job.steps - done, 0) * seconds / trained / max(flight.leases, 1)
        estimate = now(session) + min(left, _LATEST_ESTIMATE_SECONDS)
    progress = Progress(
        fraction=min(done / max(job.steps, 1), 1),
        runs=job.runs,
        finished=job.finished_runs,
        running=flight.runs,
        diverged=job.diverged_runs,
        failed=job.failed_runs,
        cached=job.cached_runs,
    )
    stored = {name: getattr(job, name) for name in Job.model_fields if hasattr(JobRow, name)}
    return Job.model_validate(
        stored
        | {
            "progress": progress,
            "waiting": waiting,
            "tags": job.spec["tags"],
            "priority": PRIORITIES[job.priority],
            "device_seconds": seconds,
            "estimated_finish": estimate,
        }
    )
