"""Moving jobs to the new code of a worker's own plugin, once no worker has the old."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from optbench.spec.catalog.plugins import ACCEPTS_CODE
from optbench.spec.documents import read_document
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.store.database import Database
from optbench.store.errors import Refusal
from optbench.store.queue.control import not_offered, start_over
from optbench.store.queue.job_state import end
from optbench.store.queue.slots import live_slots, plugins_of
from optbench.store.reads.catalog import catalog_in
from optbench.store.reads.jobs import plan_of
from optbench.store.tables import IS_LIVE, JobRow, LinkRow, MarkRow, RunRow


def follow_edits(db: Database, limits: Limits) -> None:
    with db.read() as session:
        job_ids = [job.id for job in _edited(session)]
    for job_id in job_ids:
        try:
            with db.change_queue() as session:
                for job in _edited(session, job_id):
                    _move(session, job, limits)
        except (SpecError, Refusal) as error:
            with db.change_queue() as session:
                for job in _edited(session, job_id):
                    end(session, job, "cancelled", f"Its plugin was edited, and now: {error}")


def _edited(session: Session, job_id: str | None = None) -> list[JobRow]:
    """The jobs whose plugins are all offered by name, with code that is no longer theirs."""
    slots = live_slots(session)
    if not (sources := {source for slot in slots for source in plugins_of(slot).sources}):
        return []
    is_gone = exists().where(
        MarkRow.job_id == JobRow.id,
        MarkRow.kind == "plugin",
        MarkRow.value.not_in(sources | {ACCEPTS_CODE}),
    )
    # A terminal's job has trainers of its own, which keep the code that they began with.
    query = select(JobRow).where(IS_LIVE, JobRow.attended_until.is_(None), is_gone)
    if not (jobs := session.scalars(query.filter_by(id=job_id) if job_id else query).all()):
        return []
    catalog, devices = catalog_in(session), {None, *(slot.device_type for slot in slots)}
    if catalog.ambiguous:  # some slot has yet to reload
        return []
    return [job for job in jobs if job.device in devices and not not_offered(plan_of(job), catalog)]


def _move(session: Session, job: JobRow, limits: Limits) -> None:
    # As it was written, because the filled-in spec has the old code's defaults.
    written = read_document(job.written.encode()) if job.written else job.spec
    has_results = exists().where(
        LinkRow.job_id == job.id, LinkRow.run_id == RunRow.id, RunRow.inputs.is_not(None)
    )
    document = written | {"seeds": job.spec["seeds"]}
    start_over(session, job, document, limits, keep=bool(session.scalar(select(has_results))))
