"""Choosing which of a job's queued runs train together."""

import math
from typing import Any

from sqlalchemy import Select, bindparam, func, select
from sqlalchemy.orm import Session

from optbench.spec.runs import DeviceType, RunSpec
from optbench.spec.stacking import best_shape
from optbench.store.database import Database
from optbench.store.queue.job_state import seconds_in_flight
from optbench.store.queue.leases import ALONE_AFTER_ATTEMPTS
from optbench.store.queue.parking import IS_FREE_FOR_SLOT
from optbench.store.queue.release import releasing
from optbench.store.queue.slots import is_open_to
from optbench.store.tables import (
    IS_LIVE,
    IS_OPEN,
    IS_QUEUED,
    JobRow,
    LeaseRow,
    LinkRow,
    RunRow,
    SlotRow,
    UserRow,
)

# Plans go seed by seed, so a run's stack-mates are near it. A claim's cost must not grow with
# the queue, so it looks no further for them than this.
NEAREST_RUNS = 256

_ALIKE = ("stack_key", "saved_steps", "fingerprint", "widest")
_CANDIDATE = [getattr(RunRow, name) for name in ("id", "seed", "attempts", *_ALIKE)]


def next_runs(job_id: Any, *columns: Any) -> Select[Any]:
    return _queued_runs(*columns).where(LinkRow.job_id == job_id).order_by(LinkRow.position)


def _queued_runs(*columns: Any) -> Select[Any]:
    return select(*columns).join_from(LinkRow, RunRow).where(IS_OPEN, IS_QUEUED, IS_FREE_FOR_SLOT)


def _mates_among(runs: Select[Any]) -> Select[Any]:
    near = runs.limit(NEAREST_RUNS).subquery().c
    return select(near.id, near.seed).where(
        near.attempts < ALONE_AFTER_ATTEMPTS,
        *(
            near[name].is_not_distinct_from(bindparam(name, type_=near[name].type))
            for name in _ALIKE
        ),
    )


_JOB = bindparam("job", type_=JobRow.id.type)
_HEAD = next_runs(_JOB, RunRow).limit(1)
_OWN_MATES = _mates_among(next_runs(_JOB, *_CANDIDATE))
_OTHER_MATES = _mates_among(
    _queued_runs(*_CANDIDATE).where(LinkRow.job_id.in_(bindparam("jobs", expanding=True)))
)
_STEPS_LEFT = select(
    func.sum(
        select((RunRow.budget_steps - RunRow.saved_steps).label("left"))
        .join_from(LinkRow, RunRow)
        .where(LinkRow.job_id == _JOB, IS_OPEN)
        .order_by(LinkRow.position)
        .limit(bindparam("most"))
        .subquery()
        .c.left
    )
)


def next_stack(
    session: Session, job: JobRow, device: DeviceType, max_width: int | None, slot: str | None
) -> list[int]:
    """The job's first queued run, and as many like it as are worth training beside it."""
    head: RunRow = session.scalars(_HEAD, {"job": job.id, "slot": slot}).one()
    shape = best_shape(RunSpec.model_validate(head.spec), device)
    widest = min(filter(None, [shape.width, head.widest, max_width]))
    if head.attempts >= ALONE_AFTER_ATTEMPTS or widest == 1:
        return [head.id]

    def mates(query: Select[Any], **jobs: Any) -> dict[int, None]:
        alike = {name: getattr(head, name) for name in _ALIKE}
        found = session.connection().execute(query, jobs | alike).all()
        return {run.id: None for run in found if shape.mixes_seeds or run.seed == head.seed}

    run_ids = {head.id: None} | mates(_OWN_MATES, job=job.id)
    if len(run_ids) < widest and (others := _same_turn(session, job, widest)):
        run_ids |= mates(_OTHER_MATES, jobs=others)
    # Ten runs at a best width of eight go as five and five.
    even = math.ceil(len(run_ids) / math.ceil(len(run_ids) / widest))
    return list(run_ids)[: min(even, _fair_portion(session, job, head, even))]


def narrow(db: Database, fence: int, width: int) -> None:
    """Release a lease whose trainer has measured that its runs go better in narrower stacks."""
    with releasing(db, fence) as (_, _, runs):
        for run in runs:
            run.widest = width


def _same_turn(session: Session, job: JobRow, most: int) -> list[str]:
    """The owner's next jobs of the same priority, whose runs may fill up this one's stack."""
    # A time limit counts the job's own runs alone, and a terminal trains only its own job.
    if job.allowed_seconds is not None or job.attended_until is not None:
        return []
    query = select(JobRow.id).where(
        IS_LIVE,
        JobRow.fingerprint == job.fingerprint,
        JobRow.owner == job.owner,
        JobRow.priority == job.priority,
        JobRow.created_at > job.created_at,
        JobRow.allowed_seconds.is_(None),
        JobRow.attended_until.is_(None),
    )
    return list(session.scalars(query.order_by(JobRow.created_at).limit(most)))


def _fair_portion(session: Session, job: JobRow, head: RunRow, width: int) -> int:
    """How many runs to take so that the slots which can help this job all finish together."""
    elsewhere = select(LeaseRow.seat).where(LeaseRow.job_id != job.id)
    helpers = select(func.count(SlotRow.seat.distinct())).where(
        is_open_to(session, job.id),
        SlotRow.fingerprint == job.fingerprint,
        SlotRow.obstacle.is_(None),
        SlotRow.seat.not_in(elsewhere),
    )
    cap = session.get_one(UserRow, job.owner).max_devices or math.inf
    if width == 1 or (slots := int(min(session.scalar(helpers) or 0, cap))) <= 1:
        return width
    steps_each = max(head.budget_steps - head.steps, 1)
    left = int(session.scalar(_STEPS_LEFT, {"job": job.id, "most": 2 * slots * width}) or 0)
    if job.device_seconds:
        # From the job's pace, because the steps that other slots have reported are seconds old.
        pace = job.trained_steps / job.device_seconds
        left = max(left - round(pace * seconds_in_flight(session, job)), width * steps_each)
    return max(1, round(left / steps_each / slots + 0.01))
