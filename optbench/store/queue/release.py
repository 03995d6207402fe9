"""The end of a lease: its points, its bill, and what it means for the jobs of its runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from optbench.results.progress import RunProgress
from optbench.store import chunks
from optbench.store.database import Database, now, take_queue_lock
from optbench.store.errors import LeaseLost
from optbench.store.queue.billing import bill
from optbench.store.queue.job_state import is_out_of_time, settle
from optbench.store.queue.links import let_go
from optbench.store.tables import FINISHED, IS_LIVE, IS_OPEN, JobRow, LeaseRow, LinkRow, RunRow


@contextmanager
def releasing(
    db: Database, fence: int, points: Mapping[int, RunProgress] | None = None
) -> Iterator[tuple[Session, LeaseRow, list[RunRow]]]:
    """The holder's last transaction. Of all that it has reported, only `points` stay."""
    with db.write() as session:
        if (lease := session.get(LeaseRow, fence, with_for_update=True)) is None:
            raise LeaseLost
        # The bulk of the work needs no more than the lease, so no claim waits for it.
        replace_points(session, lease, points or {})
        take_queue_lock(session.connection())
        with released(session, lease) as runs:
            yield session, lease, runs


def replace_points(session: Session, lease: LeaseRow, points: Mapping[int, RunProgress]) -> None:
    if lease.reports:
        run_ids = session.scalars(select(RunRow.id).where(RunRow.lease_id == lease.id)).all()
        chunks.discard(session, run_ids, lease.id)
    chunks.append(session, lease.id, points)


@contextmanager
def released(session: Session, lease: LeaseRow) -> Iterator[list[RunRow]]:
    """The lease's runs, queued again at their checkpoints, for the block to take further."""
    runs = list(session.scalars(select(RunRow).where(RunRow.lease_id == lease.id)))
    saved_before = {run.id: run.saved_steps for run in runs}
    job = session.get(JobRow, lease.job_id)
    bill(session, lease, job)
    for run in runs:
        run.state, run.lease_id, run.released_at = "queued", None, now(session)
        run.steps, run.totals = run.saved_steps, run.checkpoint["totals"] if run.checkpoint else {}
    yield runs
    session.flush()
    session.delete(lease)
    for linked in _count_in(session, runs, saved_before):
        if not _has_open_links(session, linked) or is_out_of_time(session, linked):
            settle(session, linked)
    timed_out = job and job.state == "cancelled" and job.error
    let_go(session, [run.id for run in runs], "time_limit" if timed_out else "cancelled")


def _count_in(
    session: Session, runs: Sequence[RunRow], saved_before: Mapping[int, int]
) -> list[JobRow]:
    """Add these runs' news to their live jobs. Counting 10,000 afresh would hold up all claims."""
    by_id = {run.id: run for run in runs}
    links = session.execute(
        select(LinkRow, JobRow).join(JobRow).where(LinkRow.run_id.in_(by_id), IS_LIVE)
    ).all()
    jobs = list(dict.fromkeys(job for _, job in links))
    for job in jobs:
        job.revision += 1
    for link, job in links:
        run = by_id[link.run_id]
        reached = run.budget_steps if run.state in FINISHED else run.saved_steps
        job.finished_steps += reached - saved_before.get(run.id, run.saved_steps)
        if run.state in FINISHED:
            link.closed_in = job.revision
            job.finished_runs += 1
            job.diverged_runs += run.state == "diverged"
            job.failed_runs += run.state == "failed"
    return jobs


def _has_open_links(session: Session, job: JobRow) -> bool:
    open_links = select(LinkRow.position).where(LinkRow.job_id == job.id, IS_OPEN)
    return session.scalar(open_links.order_by(LinkRow.position).limit(1)) is not None
