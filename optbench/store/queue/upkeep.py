"""What nobody else would do: ending lapsed leases, following upgrades, deleting litter."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, delete, exists, select, text
from sqlalchemy.orm import Session

from optbench.store.artifacts import CHECKPOINTS, WEIGHTS, Artifacts, require_sole_use
from optbench.store.database import Database, now
from optbench.store.queue.job_state import end, settle
from optbench.store.queue.leases import revoke
from optbench.store.queue.links import relink
from optbench.store.queue.slots import is_open_to
from optbench.store.queue.submissions import pin, slot_to_pin
from optbench.store.tables import IS_LIVE, JobRow, LeaseRow, RunRow, SlotRow


def checkpoint_key(run_id: int, fence: int, step: int) -> str:
    """Never written twice, so a woken worker cannot overwrite its successor's."""
    return f"{CHECKPOINTS}/{run_id}-{fence}-{step}.pt"


def weights_key(run_id: int, fence: int) -> str:
    """Like a checkpoint's, it has the fence in second place, where the sweep looks for it."""
    return f"{WEIGHTS}/{run_id}-{fence}-final.safetensors"


def end_lapsed(db: Database, grace_seconds: float = 0) -> None:
    """Revoke the leases, and cancel the attended jobs, whose holders have gone silent.

    After an outage, or a laptop's sleep, all of them have. The living speak up within the grace.
    """
    with db.read() as session:
        noticed_at = now(session)
        lapsed = select(LeaseRow).where(LeaseRow.expires_at < noticed_at)
        # Spelled out, or a prepared plan expects many, and reads every job to find the first.
        attended = select(JobRow).where(IS_LIVE, JobRow.attended_until.is_not(None))
        unattended = attended.where(JobRow.attended_until < noticed_at)
        if not session.scalar(select(lapsed.exists() | unattended.exists())):
            return
    time.sleep(grace_seconds)
    with db.change_queue() as session:
        # A locked lease is being renewed or committed, or is a frozen holder's for a while yet.
        for lease in session.scalars(lapsed.with_for_update(skip_locked=True)).all():
            revoke(session, lease)
        for job in session.scalars(unattended).all():
            end(session, job, "cancelled")


def end_frozen_transactions(db: Database) -> None:
    """Postgres's idle timeout misses a client that froze in the middle of a batch of statements."""
    if db.is_sqlite:
        return
    with db.read() as session:
        session.execute(
            text("""
                SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE datname = current_database() AND usename = current_user
                  AND application_name = current_setting('application_name')
                  AND state = 'active' AND wait_event_type = 'Client'
                  AND state_change < clock_timestamp()
                      - current_setting('idle_in_transaction_session_timeout')::interval
            """)
        )


def repin_jobs(db: Database) -> None:
    """Move the jobs that have not started, and whose code no worker has, to code that one has."""
    with db.read() as session:
        movable = [
            job.id for job in session.scalars(_stranded(session)) if slot_to_pin(session, job)
        ]
    for job_id in movable:  # one by one, so that an upgrade does not hold up every claim
        with db.change_queue() as session:
            job = session.scalar(_stranded(session).where(JobRow.id == job_id))
            if job and (slot := slot_to_pin(session, job)):
                pin(job, slot)
                relink(session, job)
                settle(session, job)


def sweep(db: Database, artifacts: Artifacts, keep_seconds: float) -> None:
    """Delete the checkpoints and weights that no run points to, or will."""
    require_sole_use(db, artifacts)
    with db.change_queue() as session:
        session.execute(delete(SlotRow).where(SlotRow.expires_at < now(session) - 3600))
        for run in _given_up(session, before=now(session) - keep_seconds):
            run.checkpoint, run.saved_steps = None, 0
    keys = select(RunRow.checkpoint["key"].as_string()).where(RunRow.checkpoint.is_not(None))
    _sweep_folder(db, artifacts, CHECKPOINTS, keys)
    sweep_weights(db, artifacts)


def sweep_weights(db: Database, artifacts: Artifacts) -> None:
    _sweep_folder(db, artifacts, WEIGHTS, select(RunRow.weights).where(RunRow.weights.is_not(None)))


def _sweep_folder(db: Database, artifacts: Artifacts, folder: str, pointers: Select[Any]) -> None:
    # In this order: a file whose lease was already gone has its pointer committed, or never will.
    stored = artifacts.keys(folder)
    with db.read() as session:
        fences = {str(fence) for fence in session.scalars(select(LeaseRow.id))}
        needed = set(session.scalars(pointers))
    artifacts.delete(
        key for key in stored if key not in needed and fences.isdisjoint(key.split("-")[1:2])
    )


def _given_up(session: Session, before: float) -> Sequence[RunRow]:
    cancelled = select(RunRow).where(RunRow.state == "cancelled", RunRow.released_at < before)
    return session.scalars(cancelled.where(RunRow.checkpoint.is_not(None))).all()


def _stranded(session: Session) -> Select[JobRow]:
    has_worker = exists().where(
        is_open_to(session, JobRow.id), SlotRow.fingerprint == JobRow.fingerprint
    )
    has_other = exists().where(
        is_open_to(session, JobRow.id),
        JobRow.device.is_(None) | (SlotRow.device_type == JobRow.device),
    )
    return select(JobRow).where(IS_LIVE, JobRow.started_at.is_(None), ~has_worker, has_other)
