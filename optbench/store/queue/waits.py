"""Why a job waits."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from optbench.results.jobs import Waiting
from optbench.store.accounts.users import usage
from optbench.store.database import now
from optbench.store.queue.slots import plugins_of
from optbench.store.tables import IS_LIVE, JobRow, LeaseRow, MarkRow, SlotRow, UserRow


def explain_waiting(session: Session, jobs: Sequence[JobRow]) -> dict[str, Waiting]:
    """For live jobs of which no run is training."""
    scene = _Scene(session, jobs)
    return {
        job.id: scene.obstacle(job) or scene.cap(job) or scene.place_in_line(job) for job in jobs
    }


class _Scene:
    """The queue at one moment. Each part is read once, and only if some job's answer needs it."""

    def __init__(self, session: Session, jobs: Sequence[JobRow]) -> None:
        self._session, self._jobs = session, jobs

    def obstacle(self, job: JobRow) -> Waiting | None:
        """What keeps every worker from this job, if anything does."""
        if not (slots := self._on_its_device(job)):
            named, option = (
                (f" for {job.device}", f" --device {job.device}") if job.device else ("", "")
            )
            message = f"No worker{named} is running. Start one with `optbench worker{option}`."
            if self._on_its_device(job, drained=True):
                message = f"Every worker{named} is drained. `optbench drain NAME --undo` ends that."
            return Waiting(code="no_worker", message=message)
        if job.bundle and not any(plugins_of(slot).accepts_code for slot in slots):
            message = (
                "No worker for it accepts code. Start one with `optbench worker --accept-code`."
            )
            return Waiting(code="no_worker", message=message)
        if not (slots := self._on_its_code(job)):
            message = (
                "It is pinned to code or plugins that no running worker has. "
                "Start such a worker, or retry the job to move it to the new code."
            )
            return Waiting(code="other_code", message=message)
        usable = self._usable(job)
        if not any(map(self._is_free, usable)):
            for slot in filter(self._is_free, slots) if usable else slots:
                name = min(self._needs[job.id, "dataset"] & slot.missing_data.keys())
                message = f"{slot.name} could train it, but lacks {name}: {slot.missing_data[name]}"
                return Waiting(code="missing_data", message=message)
        if all(slot.obstacle for slot in usable):
            return Waiting(code="device_full", message=f"{usable[0].name}: {usable[0].obstacle}")
        return None

    def cap(self, job: JobRow) -> Waiting | None:
        most = self._caps.get(job.owner)
        if most is None or job.attended_until or [*self._holders.values()].count(job.owner) < most:
            return None
        message = f"An admin has capped {job.owner}'s devices at {most}"
        return Waiting(code="capped", message=message + (", all in use." if most else "."))

    def place_in_line(self, job: JobRow) -> Waiting:
        slots = [slot for slot in self._usable(job) if not slot.obstacle]
        if any(map(self._is_free, slots)):
            return Waiting(code="starting", message="A worker is free, and is about to take it.")
        holders = ", ".join(sorted({self._holders[slot.seat] for slot in slots}))
        sentences = [f"Every device for it is training, for {holders}."]
        rivals = self._usage_by_device[job.device]
        if ahead := [user for user, used in rivals.items() if used < rivals.get(job.owner, 0)]:
            sentences.append(f"Ahead of it, having used less: {', '.join(sorted(ahead))}.")
        if own := self._places.get(job.id, 0):
            sentences.append(
                f"{own} of {job.owner}'s own jobs {'go' if own > 1 else 'goes'} first."
            )
        if not ahead and not own:
            sentences.append("It is next, when a slice ends.")
        return Waiting(code="behind", message=" ".join(sentences))

    def _is_free(self, slot: SlotRow) -> bool:
        return slot.seat not in self._holders and not slot.obstacle

    def _on_its_device(self, job: JobRow, drained: bool = False) -> list[SlotRow]:
        return [
            slot
            for slot in self._slots
            if slot.only_job in (None, job.id)
            and job.device in (None, slot.device_type)
            and slot.is_drained == drained
        ]

    def _on_its_code(self, job: JobRow) -> list[SlotRow]:
        plugins = self._needs[job.id, "plugin"]
        # A job that has not started follows the workers to new code by itself.
        return [
            slot
            for slot in self._on_its_device(job)
            if (slot.fingerprint == job.fingerprint or job.started_at is None)
            and (not plugins or plugins <= plugins_of(slot).sources)
        ]

    def _usable(self, job: JobRow) -> list[SlotRow]:
        datasets = self._needs[job.id, "dataset"]
        return [slot for slot in self._on_its_code(job) if datasets.isdisjoint(slot.missing_data)]

    @cached_property
    def _slots(self) -> Sequence[SlotRow]:
        query = select(SlotRow).where(SlotRow.expires_at > now(self._session))
        return self._session.scalars(query.options(undefer(SlotRow.inventory))).all()

    @cached_property
    def _needs(self) -> defaultdict[tuple[str, str], set[str]]:
        needs: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        marks = select(MarkRow.job_id, MarkRow.kind, MarkRow.value)
        for job_id, kind, value in self._session.execute(
            marks.where(MarkRow.job_id.in_(self._ids), MarkRow.kind != "input")
        ):
            needs[job_id, kind].add(value)
        return needs

    @cached_property
    def _caps(self) -> dict[str, int | None]:
        return dict(self._session.execute(select(UserRow.name, UserRow.max_devices)).all())

    @cached_property
    def _holders(self) -> dict[str, str]:
        return {
            seat: owner
            for seat, owner in self._session.execute(select(LeaseRow.seat, LeaseRow.owner))
        }

    @cached_property
    def _usage_by_device(self) -> defaultdict[str | None, dict[str, float]]:
        rivals: defaultdict[str | None, dict[str, float]] = defaultdict(dict)
        query = select(JobRow.device, UserRow).join_from(JobRow, UserRow).where(IS_LIVE).distinct()
        for device, user in self._session.execute(query).all():
            rivals[device][user.name] = usage(user, now(self._session))
        return rivals

    @cached_property
    def _places(self) -> dict[str, int]:
        """How many of its owner's jobs for the same device go before each job."""
        place = func.row_number().over(
            partition_by=(JobRow.owner, JobRow.device),
            order_by=(JobRow.priority, JobRow.created_at),
        )
        line = select(JobRow.id, place.label("place")).where(IS_LIVE).subquery()
        rows = self._session.execute(select(line).where(line.c.id.in_(self._ids)))
        return {job_id: place - 1 for job_id, place in rows}

    @property
    def _ids(self) -> list[str]:
        return [job.id for job in self._jobs]
