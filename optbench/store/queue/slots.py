"""The slots that are alive, and what they can run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, or_, select, update
from sqlalchemy.orm import Session, undefer

from optbench.results.fleet import Inventory
from optbench.spec.catalog.plugins import Plugins
from optbench.spec.runs import DeviceType
from optbench.store.database import Database, now
from optbench.store.errors import NotFound
from optbench.store.tables import SlotRow


@dataclass(frozen=True)
class SlotIdentity:
    name: str
    seat: str
    device: str
    only_job: str | None = None


def check_in(
    db: Database,
    slot: SlotIdentity,
    inventory: Inventory,
    missing_data: dict[str, str],
    seconds: float,
) -> None:
    """Say that the slot is alive for `seconds` more, and what it can run."""
    with db.write() as session:
        row = session.get(SlotRow, slot.name) or SlotRow(**vars(slot), started_at=now(session))
        row.seen_at, row.expires_at = now(session), now(session) + seconds
        row.device_type, row.fingerprint = inventory.device_type, inventory.fingerprint
        row.inventory, row.obstacle = inventory.model_dump(mode="json"), inventory.obstacle
        row.missing_data = dict(missing_data)
        session.add(row)


def keep_alive(session: Session, name: str, seconds: float) -> bool | None:
    """Returns whether the slot has been drained."""
    return session.connection().scalar(
        update(SlotRow)
        .where(SlotRow.name == name)
        .values(seen_at=now(session), expires_at=now(session) + seconds)
        .returning(SlotRow.is_drained)
    )


def check_out(db: Database, name: str) -> None:
    with db.write() as session:
        session.execute(delete(SlotRow).where(SlotRow.name == name))


def names_of(slot_name: str) -> tuple[str, str, str]:
    """`host-1a2b3c/cuda-0` is a slot of the worker `host-1a2b3c`, on the machine `host`."""
    worker = slot_name.partition("/")[0]
    return slot_name, worker, worker.rpartition("-")[0]


def drain(db: Database, name: str, is_drained: bool) -> list[str]:
    """Returns the slots that `name` stands for. They stay so until their worker restarts."""
    with db.write() as session:
        serving = select(SlotRow).where(
            SlotRow.expires_at > now(session), SlotRow.only_job.is_(None)
        )
        named = [slot for slot in session.scalars(serving) if name in names_of(slot.name)]
        if not named:
            raise NotFound(f"no running worker is called {name[:80]!r}; see `optbench workers`")
        for slot in named:
            slot.is_drained = is_drained
        return [slot.name for slot in named]


def is_open_to(session: Session, job_id: Any) -> ColumnElement[bool]:
    """Alive, not drained, and not kept for another job."""
    is_available = (SlotRow.expires_at > now(session)) & ~SlotRow.is_drained
    return is_available & or_(SlotRow.only_job.is_(None), SlotRow.only_job == job_id)


def live_slots(session: Session, job_id: str | None = None) -> list[SlotRow]:
    """Newest first. A job that brings its own slots is judged by those alone."""
    query = select(SlotRow).where(is_open_to(session, job_id)).options(undefer(SlotRow.inventory))
    slots = session.scalars(query.order_by(SlotRow.started_at.desc())).all()
    return [slot for slot in slots if slot.only_job] or list(slots)


def plugins_of(slot: SlotRow) -> Plugins:
    return Plugins.model_validate(slot.inventory["plugins"])


def best_slot(
    slots: Sequence[SlotRow], devices: Sequence[DeviceType], plugins: Collection[str]
) -> SlotRow | None:
    """The one to pin a job to: the first of `devices` that is there, on the newest code."""
    fitting = (
        slot
        for device in devices
        for slot in slots
        if slot.device_type == device and plugins_of(slot).sources.issuperset(plugins)
    )
    return next(fitting, None)
