"""Choosing whose turn it is, and leasing their next stack to a slot."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, exists, func, select, update
from sqlalchemy.orm import Session

from optbench.spec.runs import DeviceType, RunSpec
from optbench.store.accounts.users import charge, usage
from optbench.store.database import Database, next_fence, now
from optbench.store.queue.leases import Checkpoint, revoke
from optbench.store.queue.parking import RESTARTED
from optbench.store.queue.stacks import next_runs, next_stack
from optbench.store.tables import (
    IS_LIVE,
    JobRow,
    LeaseRow,
    LinkRow,
    MarkRow,
    RunRow,
    SlotRow,
    UserRow,
)

# Statements are built once: building one takes longer than Postgres takes to answer it.
_ON_SEAT = select(LeaseRow).where(LeaseRow.seat == bindparam("seat"))
_BUSY_USERS = select(UserRow).where(exists().where(JobRow.owner == UserRow.name, IS_LIVE))
_DRAINED = exists().where(SlotRow.name == bindparam("slot"), SlotRow.is_drained)
_HELD = select(func.count()).where(LeaseRow.owner == UserRow.name).scalar_subquery()
_AT_THEIR_CAPS = select(UserRow.name).where(UserRow.max_devices <= _HELD)
_RUN_IDS = bindparam("run_ids", type_=RunRow.id.type, expanding=True)
_HOLD_RUNS = (
    update(RunRow)
    .where(RunRow.id.in_(_RUN_IDS))
    .values(state="running", lease_id=bindparam("fence"))
    .returning(RunRow.id, RunRow.seed, RunRow.spec, RunRow.checkpoint, RunRow.environment)
)
_START_JOBS = (
    update(JobRow)
    .where(JobRow.id.in_(select(LinkRow.job_id).where(LinkRow.run_id.in_(_RUN_IDS))))
    .where(JobRow.state == "queued")
    .values(state="running", started_at=func.coalesce(JobRow.started_at, bindparam("now")))
)


@dataclass(frozen=True)
class Claimant:
    seat: str
    device_type: DeviceType
    fingerprint: str
    slice_seconds: float
    lease_seconds: float
    plugins: Collection[str] = ()
    missing_data: Collection[str] = ()
    only_job: str | None = None
    max_width: int | None = None
    slot: str | None = None


class HeldRun(NamedTuple):
    id: int
    spec: RunSpec
    checkpoint: Checkpoint | None


class Claim(NamedTuple):
    fence: int
    runs: list[HeldRun]
    leaves_work: bool
    """Whether another slot like this one would find something too."""
    parked_run: int | None = None
    """The id of its one run, where that stays in this slot's memory between slices."""


class _Questions(NamedTuple):
    """About the jobs that one kind of slot can train."""

    any_job: Select[bool]
    any_job_or_lease: Select[bool]
    owners_first_job: Select[JobRow]


def claim(db: Database, claimant: Claimant) -> Claim | None:
    seat = {"seat": claimant.seat}
    questions = _questions(
        claimant.fingerprint,
        frozenset(claimant.plugins),
        frozenset(claimant.missing_data),
        claimant.only_job,
    )
    # Idle slots ask every second, and should not queue for the lock to hear "no".
    with db.read() as session:
        if not session.scalar(questions.any_job_or_lease, seat | {"slot": claimant.slot}):
            return None
    with db.change_queue() as session:
        # A seat trains one stack at a time, so an earlier lease on it has no living holder.
        if abandoned := session.scalar(_ON_SEAT.with_for_update(), seat):
            revoke(session, abandoned)
        users = session.scalars(_BUSY_USERS).all()
        if (job := _next_job(session, users, questions, claimant.slot)) is None:
            return None
        fence = _lease(session, job, claimant)
        stack = next_stack(session, job, claimant.device_type, claimant.max_width, claimant.slot)
        rows = _hold(session, stack, fence)
        if parked := next((row.id for row in rows if RESTARTED in row.environment), None):
            session.get_one(RunRow, parked).parked_on = claimant.slot
        leaves_work = bool(session.scalar(questions.any_job))
    runs = [
        HeldRun(run_id, RunSpec.model_validate(spec), Checkpoint(**saved) if saved else None)
        for run_id, _, spec, saved, _ in sorted(rows, key=lambda row: (row.seed, row.id))
    ]
    return Claim(fence, runs, leaves_work, parked)


@lru_cache(maxsize=32)
def _questions(
    fingerprint: str, plugins: frozenset[str], missing_data: frozenset[str], only_job: str | None
) -> _Questions:
    unmet = exists().where(
        MarkRow.job_id == JobRow.id,
        ((MarkRow.kind == "plugin") & MarkRow.value.not_in(plugins))
        | ((MarkRow.kind == "dataset") & MarkRow.value.in_(missing_data)),
    )
    # As a scalar, so that the planner probes each job's first links and never joins them all.
    first_queued = next_runs(JobRow.id, LinkRow.position).limit(1).scalar_subquery()
    jobs = select(JobRow).where(
        IS_LIVE, JobRow.fingerprint == fingerprint, ~unmet, first_queued.is_not(None)
    )
    # A terminal brings its own devices, which no cap is about.
    jobs = jobs.where(JobRow.id == only_job if only_job else JobRow.owner.not_in(_AT_THEIR_CAPS))
    owners = jobs.where(JobRow.owner == bindparam("owner"))
    return _Questions(
        select(jobs.exists()),
        select(~_DRAINED & (_ON_SEAT.exists() | jobs.exists())),
        owners.order_by(JobRow.priority, JobRow.created_at).limit(1),
    )


def _next_job(
    session: Session, users: Sequence[UserRow], questions: _Questions, slot: str | None
) -> JobRow | None:
    """Fair share picks the user; priority, then age, picks among that user's jobs."""
    for user in sorted(users, key=lambda user: usage(user, now(session))):
        if job := session.scalar(questions.owners_first_job, {"owner": user.name, "slot": slot}):
            return job
    return None


def _lease(session: Session, job: JobRow, claimant: Claimant) -> int:
    lease = LeaseRow(
        id=next_fence(session),
        seat=claimant.seat,
        job_id=job.id,
        owner=job.owner,
        device_type=claimant.device_type,
        charged_seconds=claimant.slice_seconds,
        started_at=now(session),
        renewed_at=now(session),
        expires_at=now(session) + claimant.lease_seconds,
    )
    session.add(lease)
    # Charged in advance, or every free slot would pick the same user before the first bill came.
    charge(session, job.owner, claimant.slice_seconds)
    session.flush()
    return lease.id


def _hold(session: Session, run_ids: list[int], fence: int) -> Sequence[Any]:
    connection = session.connection()
    connection.execute(_START_JOBS, {"run_ids": run_ids, "now": now(session)})
    return connection.execute(_HOLD_RUNS, {"run_ids": run_ids, "fence": fence}).all()
