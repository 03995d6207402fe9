"""Holding a job to one version of what its plugins read, so that no comparison mixes two."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from optbench.results.inputs import UNSURE, Inputs, pinned
from optbench.spec.fields import digest
from optbench.store.database import Database
from optbench.store.queue.job_state import end
from optbench.store.tables import JobRow, LinkRow, MarkRow, RunRow


def admit(db: Database, fence: int, inputs: Inputs) -> bool:
    """Whether a slice that read this may be committed to the jobs that have its runs."""
    if not pinned(inputs):
        return True
    with db.change_queue() as session:
        linked = select(LinkRow.job_id).join(RunRow).where(RunRow.lease_id == fence)
        jobs = session.scalars(select(JobRow).where(JobRow.id.in_(linked))).all()
        # A job that has just been cancelled would still show the runs that this slice finished.
        live = [job for job in jobs if job.finished_at is None]
        return False not in [pin_inputs(session, job, inputs) for job in live or jobs]


def pin_inputs(session: Session, job: JobRow, inputs: Inputs) -> bool:
    """False, and the job is cancelled, if its earlier runs read something else."""
    marks = select(MarkRow.value).where(MarkRow.job_id == job.id, MarkRow.kind == "input")
    earlier = dict(value.partition(" ")[::2] for value in session.scalars(marks))
    new = []
    for name, now in pinned(inputs).items():
        if now == UNSURE or earlier.get(key := digest(name), now) != now:
            session.merge(MarkRow(job_id=job.id, kind="input", value=UNSURE))
            end(session, job, "cancelled", _explanation(name))
            return False
        if key not in earlier:
            new.append(MarkRow(job_id=job.id, kind="input", value=f"{key} {now}"))
    session.add_all(new)
    return True


def has_changed_input(session: Session, job: JobRow) -> bool:
    return session.get(MarkRow, (job.id, "input", UNSURE)) is not None


def _explanation(name: str) -> str:
    kind, _, target = name.partition("\n")[0].partition(":")
    return (
        f"Its plugin reads the {kind} {target!r}, which has changed since the job began or differs "
        "between trainers. It was stopped so as not to mix two versions; retry it, or run it again."
    )
