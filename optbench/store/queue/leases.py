"""What the holder of a lease may write. Each write checks its fence, and can be repeated."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Double, bindparam, select, update
from sqlalchemy.orm import Session

from optbench.results.inputs import Inputs, joined, without_neighbours
from optbench.results.progress import Outcome, RunProgress
from optbench.store import chunks
from optbench.store.database import Database, now
from optbench.store.errors import LeaseLost
from optbench.store.queue.billing import used_by
from optbench.store.queue.job_state import is_out_of_time
from optbench.store.queue.links import IS_WANTED, forget_progress
from optbench.store.queue.release import released, releasing, replace_points
from optbench.store.queue.slots import is_open_to, keep_alive
from optbench.store.tables import IS_QUEUED, JobRow, LeaseRow, LinkRow, RunRow, SlotRow

# One crash is rarely a run's fault. After two, each run trains alone, and the culprit shows.
ALONE_AFTER_ATTEMPTS = 2
MOST_ATTEMPTS = 4
_LONGEST_ERROR = 8000

# Built once, because every busy slot sends them every second.
_UPDATE_LEASE = update(LeaseRow).where(LeaseRow.id == bindparam("fence"))
_RENEW = _UPDATE_LEASE.values(used_seconds=used_by(bindparam("now", type_=Double))).returning(
    LeaseRow.reports, LeaseRow.job_id
)
_UPDATE_RUN = update(RunRow).where(RunRow.id == bindparam("run"))
_UNWANTED_RUN = select(RunRow.id).where(RunRow.lease_id == bindparam("fence"), ~IS_WANTED)
_LIMITED_JOB = select(JobRow).where(
    JobRow.id == bindparam("job"), JobRow.allowed_seconds.is_not(None)
)


class Checkpoint(NamedTuple):
    key: str
    sha256: str
    totals: dict[str, Any]
    """The run's totals at that step, to return to when a later attempt is lost."""
    seconds: float = 0.0
    """What writing and storing it took, if it is large."""


class Renewal(NamedTuple):
    fence: int
    slot: str
    seconds: float


def totals_of(progress: RunProgress) -> dict[str, Any]:
    cost = {"forward": progress.forward, "backward": progress.backward}
    totals = {"summary": progress.summary, "skipped_steps": progress.skipped_steps, "cost": cost}
    return totals | ({"remarks": progress.remarks} if progress.remarks else {})


def report(
    db: Database, renewal: Renewal, number: int, progress: Mapping[int, RunProgress]
) -> bool:
    """Renew the lease and show the progress. Returns whether every run should go on."""
    with db.write() as session:
        connection, fence = session.connection(), {"fence": renewal.fence}
        times = {"renewed_at": now(session), "expires_at": now(session) + renewal.seconds}
        if (
            lease := connection.execute(_RENEW, fence | times | {"now": now(session)}).first()
        ) is None:
            raise LeaseLost
        is_drained = keep_alive(session, renewal.slot, renewal.seconds)
        if progress and number > lease.reports:
            connection.execute(_UPDATE_LEASE, fence | {"reports": number})
            chunks.append(session, renewal.fence, progress)
            rows = [
                {"run": run_id, "steps": run.steps, "totals": totals_of(run)}
                for run_id, run in progress.items()
            ]
            connection.execute(_UPDATE_RUN, rows)
        if is_drained or connection.scalar(_UNWANTED_RUN, fence):
            return False
        job = session.scalar(_LIMITED_JOB, {"job": lease.job_id})
        return not (job and is_out_of_time(session, job))


def commit(
    db: Database,
    fence: int,
    progress: Mapping[int, RunProgress],
    checkpoints: Mapping[int, Checkpoint],
    environment: dict[str, Any],
    weights: Mapping[int, str] | None = None,
    inputs: Inputs | None = None,
) -> None:
    """End a slice, given all of its points. A run with no outcome and no checkpoint goes back.

    `checkpoints` and `weights` point to what is in the artifact store already.
    """
    points = {each: run for each, run in progress.items() if run.outcome or each in checkpoints}
    with releasing(db, fence, points) as (session, lease, runs):
        kept = [run for run in runs if run.id in points]
        if job := session.get(JobRow, lease.job_id):
            job.trained_steps += sum(progress[run.id].steps - run.saved_steps for run in kept)
        for run in kept:
            reached = progress[run.id]
            run.steps = run.saved_steps = reached.steps
            run.totals, run.attempts = totals_of(reached), 0
            widths = sorted({*run.environment.get("stack_widths", ()), len(runs)})
            run.environment = run.environment | environment | {"stack_widths": widths}
            if inputs is not None:
                run.inputs = joined(run.inputs or {}, without_neighbours(inputs, run.spec))
            if reached.outcome:
                _finish(run, reached.outcome)
                run.weights = weights.get(run.id) if weights else None
            else:
                run.checkpoint = checkpoints[run.id]._asdict()


def give_back(db: Database, fence: int, damaged: Collection[int] = ()) -> None:
    """Release at no cost to the runs. Those whose checkpoint is `damaged` start again."""
    with releasing(db, fence) as (session, _, runs):
        forget_progress(session, [run for run in runs if run.id in damaged])


def crashed(db: Database, fence: int, cause: str) -> None:
    with releasing(db, fence) as (_, _, runs):
        _blame(runs, cause)


def out_of_memory(db: Database, fence: int, cause: str) -> None:
    with releasing(db, fence) as (_, _, runs):
        if len(runs) == 1:
            _blame(runs, f"It does not fit in memory, even alone; use a smaller batch. {cause}")
        _narrow(runs)


def lacked_data(db: Database, fence: int, dataset: str, cause: str) -> bool:
    """Leave the runs to a worker that may have the data. True where none may, and they failed."""
    with releasing(db, fence) as (session, lease, runs):
        session.flush()
        alike = select(RunRow).where(
            RunRow.id.in_(select(LinkRow.run_id).where(LinkRow.job_id == lease.job_id)),
            RunRow.workload_key == runs[0].workload_key,
        )
        others = select(SlotRow.missing_data).where(
            is_open_to(session, lease.job_id), SlotRow.fingerprint == runs[0].fingerprint
        )
        if any(dataset not in missing for missing in session.scalars(others).all()):
            return False
        # The machine that took them this far may only be rebooting. A terminal cannot wait for it.
        job = session.get(JobRow, lease.job_id)
        has_begun = alike.where(RunRow.checkpoint.is_not(None)).exists()
        if job and job.attended_until is None and session.scalar(select(has_begun)):
            return False
        runs += [run for run in session.scalars(alike.where(IS_QUEUED)) if run not in runs]
        for run in runs:
            _finish(run, Outcome("failed", "missing_data", cause))
        return True


def revoke(session: Session, lease: LeaseRow) -> None:
    """Take the runs of a holder that has gone silent. The lease's row must be locked."""
    replace_points(session, lease, {})
    with released(session, lease) as runs:
        _blame(runs, "Its worker died or stopped answering.")


def _narrow(runs: list[RunRow]) -> None:
    for run in runs:
        run.widest = max(len(runs) // 2, 1)


def _blame(runs: list[RunRow], cause: str) -> None:
    # Linux does not refuse memory: it kills. So a stack that dies twice may simply be too wide.
    if len(runs) > 1 and all(run.attempts for run in runs):
        _narrow(runs)
    for run in runs:
        run.attempts += 1
        if run.attempts >= MOST_ATTEMPTS:
            _finish(
                run, Outcome("failed", "crashed", f"Gave up after {run.attempts} attempts. {cause}")
            )


def _finish(run: RunRow, outcome: Outcome) -> None:
    run.state, run.stop_reason, run.checkpoint = outcome.state, outcome.stop_reason, None
    run.parked_on = None
    # Postgres takes neither NUL nor lone surrogates, and a traceback may hold anything.
    error = (outcome.error or "")[-_LONGEST_ERROR:].replace("\0", "").encode(errors="replace")
    run.error = error.decode() or None
