"""The whole queue at a glance: who trains, who waits, and who has used what."""

from collections import Counter
from typing import Any, NamedTuple, get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from optbench.results.fleet import Holding, Queue, Share, Worker
from optbench.results.jobs import JobState, RunState
from optbench.store.accounts.users import usage
from optbench.store.database import Database, now
from optbench.store.queue.billing import used_by
from optbench.store.queue.slots import plugins_of
from optbench.store.reads.jobs import describe
from optbench.store.tables import IS_LIVE, JobRow, LeaseRow, LinkRow, RunRow, SlotRow, UserRow

JOBS_SHOWN_FOR_EACH_USER = 50


class Totals(NamedTuple):
    jobs: dict[str, int]
    runs: dict[str, int]
    device_seconds: float
    longest_wait: float


def list_workers(db: Database) -> list[Worker]:
    with db.read() as session:
        return _workers(session, _holdings(session))


def read_queue(db: Database) -> Queue:
    with db.read() as session:
        holdings = _holdings(session)
        shares = _shares(session, holdings)
        first = select(JobRow).where(IS_LIVE).options(undefer(JobRow.spec))
        first = first.order_by(JobRow.priority, JobRow.created_at).limit(JOBS_SHOWN_FOR_EACH_USER)
        rows = [
            job
            for share in shares
            if share.queued_runs or share.running_runs
            for job in session.scalars(first.where(JobRow.owner == share.user))
        ]
        jobs = describe(session, rows)
        return Queue(
            users=shares,
            running=[job for job in jobs if not job.waiting],
            waiting=[job for job in jobs if job.waiting],
            workers=_workers(session, holdings),
        )


def read_totals(db: Database) -> Totals:
    with db.read() as session:
        oldest = session.scalar(
            select(func.min(JobRow.created_at)).where(IS_LIVE, JobRow.started_at.is_(None))
        )
        return Totals(
            jobs=_count_by(session, JobRow.state, get_args(JobState)),
            runs=_count_by(session, RunRow.state, get_args(RunState)),
            device_seconds=session.scalar(select(func.sum(UserRow.device_seconds))) or 0,
            longest_wait=now(session) - oldest if oldest else 0,
        )


def _count_by(session: Session, column: Any, states: tuple[str, ...]) -> dict[str, int]:
    counts = session.execute(select(column, func.count()).group_by(column))
    return dict.fromkeys(states, 0) | {state: count for state, count in counts}


def _holdings(session: Session) -> dict[str, Holding]:
    """A lease's own job may have been deleted or cancelled, while its runs go on for another."""
    runs = select(func.count()).where(RunRow.lease_id == LeaseRow.id).correlate(LeaseRow)
    linked = (
        select(LinkRow.job_id, RunRow.lease_id).join(RunRow).where(RunRow.lease_id.is_not(None))
    )
    served = linked.distinct().subquery()
    query = (
        select(LeaseRow, JobRow.id, JobRow.name, JobRow.owner, runs.scalar_subquery())
        .join_from(LeaseRow, served, served.c.lease_id == LeaseRow.id)
        .join(JobRow, JobRow.id == served.c.job_id)
        .where(LeaseRow.expires_at > now(session))
        .order_by(IS_LIVE, JobRow.id == LeaseRow.job_id, JobRow.created_at.desc())  # the last wins
    )
    return {
        lease.seat: Holding(
            job_id=job_id, job_name=name, owner=owner, runs=count, since=lease.started_at
        )
        for lease, job_id, name, owner, count in session.execute(query)
    }


def _shares(session: Session, holdings: dict[str, Holding]) -> list[Share]:
    running: Counter[str] = Counter()
    for holding in holdings.values():
        running[holding.owner] += holding.runs
    left = select(JobRow.owner, func.sum(JobRow.runs - JobRow.finished_runs)).where(IS_LIVE)
    unfinished = {owner: int(runs) for owner, runs in session.execute(left.group_by(JobRow.owner))}
    # A slice is charged whole as it begins. That decides whose turn it is, but is not yet use.
    in_flight = select(
        LeaseRow.owner, func.sum(used_by(now(session))), func.sum(LeaseRow.charged_seconds)
    ).group_by(LeaseRow.owner)
    unbilled = {owner: (used, charged) for owner, used, charged in session.execute(in_flight)}

    def share(user: UserRow) -> Share:
        used, charged = unbilled.get(user.name, (0, 0))
        total = user.device_seconds + used
        return Share(
            user=user.name,
            usage_seconds=min(max(usage(user, now(session)) - charged, 0) + used, total),
            device_seconds=total,
            queued_runs=max(unfinished.get(user.name, 0) - running[user.name], 0),
            running_runs=running[user.name],
        )

    users = session.scalars(select(UserRow)).all()
    return [share(user) for user in sorted(users, key=lambda user: usage(user, now(session)))]


def _workers(session: Session, holdings: dict[str, Holding]) -> list[Worker]:
    alive = select(SlotRow).where(SlotRow.expires_at > now(session)).order_by(SlotRow.name)
    return [
        Worker(
            name=slot.name,
            device=slot.device,
            hardware=slot.inventory["environment"]["hardware"],
            fingerprint=slot.fingerprint,
            plugins=plugins_of(slot).names,
            obstacle="An admin has drained it." if slot.is_drained else slot.obstacle,
            holding=holdings.get(slot.seat),
            seen_at=slot.seen_at,
        )
        for slot in session.scalars(alive.options(undefer(SlotRow.inventory)))
    ]
