"""Reusing plugins' runs. Only a worker can tell whether what they read is still the same."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from optbench.results.inputs import Inputs, joined, still_hold
from optbench.store.database import Database, batches, now
from optbench.store.queue.job_state import settle
from optbench.store.queue.links import relink, stands_in
from optbench.store.queue.pins import pin_inputs
from optbench.store.queue.release import releasing
from optbench.store.tables import IS_LIVE, IS_OPEN, IS_QUEUED, JobRow, LeaseRow, LinkRow, RunRow


class Origin(NamedTuple):
    job_id: str
    bundle: str | None
    seconds: float
    """Since the job was submitted."""
    inputs: set[str]
    """The names of what was read by the runs that might stand in for the lease's."""


def origin_of(db: Database, fence: int) -> Origin | None:
    """Of a lease's runs. None once their job has been deleted."""
    leased = select(JobRow.id, JobRow.bundle, JobRow.created_at)
    leased = leased.join(LeaseRow, LeaseRow.job_id == JobRow.id)
    with db.read() as session:
        if (job := session.execute(leased.where(LeaseRow.id == fence)).first()) is None:
            return None
        earlier = _earlier(session, RunRow.lease_id == fence)
        names = {name for _, inputs in earlier for name in inputs}
        return Origin(job.id, job.bundle, now(session) - job.created_at, names)


def has_rival(db: Database, fence: int) -> bool:
    """Whether an older lease trains a run equal to one of this lease's, which its job may reuse."""
    rival = aliased(RunRow)
    is_equal = (rival.key == RunRow.key) & (rival.lease_id < fence) & rival.inputs.is_(None)
    query = select(RunRow.id).join(rival, is_equal).join(LinkRow, LinkRow.run_id == RunRow.id)
    query = query.join(JobRow).where(
        RunRow.lease_id == fence, RunRow.saved_steps == 0, JobRow.cache
    )
    with db.read() as session:
        return session.scalar(query.limit(1)) is not None


def reuse(db: Database, fence: int, present: Mapping[str, str]) -> bool:
    """If an earlier run read what is `present`, end the lease and give its jobs all such runs."""
    with db.read() as session:
        if not _replaceable(session, present, RunRow.lease_id == fence):
            return False
    with releasing(db, fence) as (session, _, runs):
        session.flush()
        linked = select(LinkRow.job_id).where(LinkRow.run_id.in_([run.id for run in runs]))
        for job in session.scalars(select(JobRow).where(JobRow.id.in_(linked), IS_LIVE)).all():
            found = _replaceable(session, present, JobRow.id == job.id, IS_QUEUED)
            if pin_inputs(session, job, joined(*found.values())):
                for some in batches(sorted(found)):
                    relink(session, job, LinkRow.position.in_(some), present=present)
                settle(session, job)
        runs.clear()  # Some are gone, and `settle` has counted the rest.
    return True


def _replaceable(session: Session, present: Mapping[str, str], *which: Any) -> dict[int, Inputs]:
    """By a link's position: what a run that could take its place has read."""
    return {at: inputs for at, inputs in _earlier(session, *which) if still_hold(inputs, present)}


def _earlier(session: Session, *which: Any) -> Iterable[Any]:
    """For the links to some runs that have not begun: a position, with an equal run's inputs."""
    earlier = aliased(RunRow)
    return session.execute(
        select(LinkRow.position, earlier.inputs)
        .select_from(LinkRow)
        .join(JobRow)
        .join(RunRow)
        .join(earlier, earlier.key == RunRow.key)
        .where(IS_OPEN, IS_LIVE, JobRow.cache, RunRow.saved_steps == 0, *which)
        .where(earlier.inputs.is_not(None), stands_in(earlier, JobRow.fingerprint))
    )
