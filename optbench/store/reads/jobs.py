"""Reading jobs: their state, progress and estimated finish."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

from pydantic import Field, field_validator
from sqlalchemy import ColumnElement, Select, func, select, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session, undefer

from optbench.results.jobs import LIVE, Job, JobState, Page, Progress, Waiting
from optbench.spec.fields import Strict, Text
from optbench.spec.job import Priority
from optbench.spec.plan import Plan
from optbench.store.database import Database, equal_where_given, now
from optbench.store.errors import Conflict, NotFound
from optbench.store.queue.billing import used_by
from optbench.store.queue.waits import explain_waiting
from optbench.store.tables import JobRow, LeaseRow, LinkRow, MarkRow, RunRow, UserRow

PRIORITIES: tuple[Priority, ...] = get_args(Priority)[::-1]

_ID_OR_ITS_START = re.compile("[0-9a-f]{4,16}")
_LATEST_ESTIMATE_SECONDS = 100 * 365 * 86_400


class JobFilter(Strict):
    """Letter case is ignored, and a blank value filters nothing."""

    state: JobState | None = None
    owner: Text | None = None
    tag: Text | None = None
    name: Text | None = Field(None, description="A part of the name.")
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,12}\.[0-9]{1,9}-[0-9a-f]{16}$")

    @field_validator("state", "owner", "tag", "name", mode="before")
    @classmethod
    def _unless_blank(cls, value: Any) -> Any:
        return None if isinstance(value, str) and not value.strip() else value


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


def written_spec(db: Database, job_id: str) -> str | None:
    """The text that was submitted. Jobs from before 0.3.0 have none."""
    with db.read() as session:
        return find_job(session, job_id).written


def get_jobs(db: Database, job_ids: Collection[str]) -> dict[str, Job]:
    """By their whole ids. One that has been deleted is left out."""
    with db.read() as session:
        jobs = describe(session, _whole_rows(session, JobRow.id.in_(job_ids)))
    return {job.id: job for job in jobs}


def list_jobs(db: Database, wanted: JobFilter) -> Page[Job]:
    """Newest first."""
    with db.read() as session:
        ids = matching_ids(session, wanted, wanted.limit + 1)
        rows = _whole_rows(session, JobRow.id.in_(ids))
        cursor = f"{rows[-1].created_at!r}-{rows[-1].id}" if len(rows) > wanted.limit else None
        return Page[Job](items=describe(session, rows[: wanted.limit]), next=cursor)


def matching_ids(
    session: Session, wanted: JobFilter, most: int, *more: ColumnElement[bool]
) -> list[str]:
    """Newest first."""
    query = select(JobRow.id, JobRow.name).where(*_conditions(session, wanted), *more)
    query, part = _newest_first(query), _folded(wanted.name or "")
    with session.execute(query if part else query.limit(most)) as named:
        return list(islice((job_id for job_id, name in named if part in _folded(name)), most))


def jobs_with_run(db: Database, run_id: str, limit: int) -> list[Job]:
    """The newest of those that share it."""
    linked = JobRow.id.in_(select(LinkRow.job_id).where(LinkRow.run_id == int(run_id)))
    with db.read() as session:
        return describe(session, _whole_rows(session, linked, limit))


def _newest_first(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    return query.order_by(JobRow.created_at.desc(), JobRow.id.desc())


def _whole_rows(
    session: Session, condition: ColumnElement[bool], limit: int | None = None
) -> Sequence[JobRow]:
    query = select(JobRow).options(undefer(JobRow.spec)).where(condition)
    return session.scalars(_newest_first(query).limit(limit)).all()


def _conditions(session: Session, wanted: JobFilter) -> list[ColumnElement[bool]]:
    def spelled(column: InstrumentedAttribute[str], word: str, *among: Any) -> list[str]:
        known = session.scalars(select(column).where(*among).distinct())
        return [each for each in known if _folded(each) == _folded(word)]

    conditions = equal_where_given((JobRow.state, wanted.state))
    if wanted.owner:
        conditions.append(JobRow.owner.in_(spelled(UserRow.name, wanted.owner)))
    if wanted.tag:
        is_tag = MarkRow.kind == "tag"
        is_wanted = MarkRow.value.in_(spelled(MarkRow.value, wanted.tag, is_tag))
        conditions.append(JobRow.id.in_(select(MarkRow.job_id).where(is_tag, is_wanted)))
    if wanted.cursor:
        created_at, job_id = wanted.cursor.split("-")
        conditions.append(tuple_(JobRow.created_at, JobRow.id) <= (float(created_at), job_id))
    return conditions


def _folded(text: str) -> str:
    """Not in SQL: SQLite knows the cases of ASCII alone, and Postgres those of its locale."""
    return unicodedata.normalize("NFKC", text).casefold()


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
            used_by(now(session)),
            LeaseRow.expires_at > now(session),
            func.count(),
            func.sum(RunRow.steps - RunRow.saved_steps),
        )
        .select_from(LeaseRow)
        .join(RunRow)
        .join(LinkRow)
        .where(LinkRow.job_id.in_(job_ids), RunRow.lease_id.is_not(None))
        .group_by(LinkRow.job_id, LeaseRow.id)
    )
    for job_id, seconds, is_alive, runs, steps in session.execute(held).all():
        flight = flights[job_id]
        flight.steps += int(steps)
        flight.seconds += seconds
        if is_alive:  # where the last worker has died, nobody may be left to revoke its lease
            flight.runs += runs
            flight.leases += 1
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
