"""Runs that no checkpoint can hold. One stays in its trainer's memory between its slices."""

from collections.abc import Collection

from sqlalchemy import bindparam, exists, select, update

from optbench.results.jobs import LIVE
from optbench.store.database import Database, now
from optbench.store.queue.links import forget_progress
from optbench.store.queue.release import releasing
from optbench.store.tables import RunRow, SlotRow

RESTARTED = "restarted"
"""In a run's `environment`: why it started again from step 1, and has been parked since."""

IS_FREE_FOR_SLOT = RunRow.parked_on.is_(None) | (
    RunRow.parked_on == bindparam("slot", None, type_=RunRow.parked_on.type)
)


def restart(db: Database, fence: int, run_ids: Collection[int], reason: str) -> None:
    """Release a lease. These of its runs start again, and the others lose only this slice."""
    with releasing(db, fence) as (session, _, runs):
        reasons = {run: run.environment.get(RESTARTED, reason) for run in runs if run.id in run_ids}
        forget_progress(session, reasons)
        for run, first_reason in reasons.items():
            run.environment, run.widest = {RESTARTED: first_reason}, 1


def held_by(db: Database, slot: str) -> frozenset[int]:
    query = select(RunRow.id).where(RunRow.parked_on == slot, RunRow.state.in_(LIVE))
    with db.read() as session:
        return frozenset(session.scalars(query))


def unpark_stranded(db: Database) -> None:
    """Let any slot have the runs whose own has gone, or takes no more work."""
    with db.read() as session:
        is_waited_for = exists().where(
            SlotRow.name == RunRow.parked_on, SlotRow.expires_at > now(session), ~SlotRow.is_drained
        )
        stranded = RunRow.parked_on.is_not(None) & ~is_waited_for
        if not session.scalar(select(exists().where(stranded))):
            return
    with db.change_queue() as session:
        session.connection().execute(update(RunRow).where(stranded).values(parked_on=None))
