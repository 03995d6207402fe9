"""Bringing a job up to date with its runs: its counts, its next stage, its end."""

from sqlalchemy import case, exists, func, select, update
from sqlalchemy.orm import Session

from optbench.results.jobs import JobState
from optbench.store.database import now
from optbench.store.queue.billing import used_by
from optbench.store.queue.links import let_go, link_runs, linked_run_ids
from optbench.store.reads.jobs import plan_of
from optbench.store.reads.runs import job_runs
from optbench.store.tables import FINISHED, IS_OPEN, JobRow, LeaseRow, LinkRow, RunRow
from optbench.tuning.stages import next_stage


def settle(session: Session, job: JobRow) -> None:
    """For a live job, under the queue's lock: so each stage starts at most once."""
    while not _count(session, job):
        stage = next_stage(plan_of(job), job.phase, job_runs(session, job))
        if stage is None:
            _conclude(session, job)
            return
        job.phase, planned = stage
        link_runs(session, job, planned)
    if is_out_of_time(session, job):
        error = f"It used its time_limit of {job.spec['time_limit']}; retry it for as long again."
        end(session, job, "cancelled", error, reason="time_limit")


def is_out_of_time(session: Session, job: JobRow) -> bool:
    if job.allowed_seconds is None:
        return False
    return job.device_seconds + seconds_in_flight(session, job) >= job.allowed_seconds


def seconds_in_flight(session: Session, job: JobRow) -> float:
    """What its leases have used so far, and have not yet been billed for."""
    held = select(func.sum(used_by(now(session)))).where(LeaseRow.job_id == job.id)
    return session.scalar(held) or 0


def end(
    session: Session,
    job: JobRow,
    state: JobState,
    error: str | None = None,
    reason: str = "cancelled",
) -> None:
    job.state, job.error, job.finished_at, job.attended_until = state, error, now(session), None
    if state == "cancelled":
        let_go(session, linked_run_ids(session, job), reason)


def _count(session: Session, job: JobRow) -> int:
    """Refresh the job's counts. Returns how many of its runs have yet to end."""
    session.flush()
    job.revision += 1
    has_ended = RunRow.state.in_(FINISHED)
    session.connection().execute(
        update(LinkRow)
        .where(
            LinkRow.job_id == job.id,
            IS_OPEN,
            exists().where(RunRow.id == LinkRow.run_id, has_ended),
        )
        .values(closed_in=job.revision)
    )
    counts = select(
        func.count(),
        func.count(RunRow.lease_id),
        func.count().filter(has_ended),
        func.count().filter(RunRow.state == "diverged"),
        func.count().filter(RunRow.state == "failed"),
        func.count().filter(LinkRow.cached),
        func.sum(case((has_ended, RunRow.budget_steps), else_=RunRow.saved_steps)),
    )
    linked, training, *counted, steps = session.execute(
        counts.join_from(LinkRow, RunRow).where(LinkRow.job_id == job.id)
    ).one()
    job.finished_runs, job.diverged_runs, job.failed_runs, job.cached_runs = counted
    job.runs, job.finished_steps = max(job.runs, linked), int(steps or 0)
    if training:  # for another job, perhaps
        job.state, job.started_at = "running", job.started_at or now(session)
    return int(linked - job.finished_runs)


def _conclude(session: Session, job: JobRow) -> None:
    # The plan's counts were forecasts: an entry whose whole search diverged has no final runs.
    job.runs, job.steps = job.finished_runs, job.finished_steps
    if not job.failed_runs:
        end(session, job, "succeeded")
        return
    failures = select(LinkRow.config, RunRow.error).join_from(LinkRow, RunRow)
    config, cause = session.execute(
        failures.where(LinkRow.job_id == job.id, RunRow.state == "failed")
        .order_by(LinkRow.position)
        .limit(1)
    ).one()
    end(session, job, "failed", f"{job.failed_runs} of {job.runs} runs failed. {config}: {cause}")
