"""Code that was sent with a job, and the queue in which it waits for a worker to inspect it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from optbench.bundles.bundle import Bundle
from optbench.results.jobs import Job
from optbench.spec.catalog.plugins import Plugins
from optbench.store.accounts.users import Caller
from optbench.store.artifacts import Artifacts, bundle_key
from optbench.store.database import Database, now
from optbench.store.errors import Conflict, NotFound
from optbench.store.queue.slots import live_slots, plugins_of
from optbench.store.reads.jobs import find_job
from optbench.store.tables import BundleRow, JobRow

# Among the broken plugins, for a failure that no one file can be blamed for.
WHOLE_BUNDLE = "bundle"


def add_bundle(db: Database, artifacts: Artifacts, owner: str, bundle: Bundle) -> None:
    """Each time it is sent it is inspected afresh, as the workers' libraries may have changed."""
    with db.read() as session:
        _require_inspector(session)
    _store(db, artifacts, owner, bundle)
    postpone_inspection(db, bundle.id, 0)


def keep_snapshot(db: Database, artifacts: Artifacts, job: Job, bundle: Bundle) -> None:
    """Record the plugins of a job that trains from the user's own files."""
    _store(db, artifacts, job.owner, bundle)
    with db.write() as session:
        session.execute(update(JobRow).where(JobRow.id == job.id).values(snapshot=bundle.id))


def code_of(db: Database, artifacts: Artifacts, job_id: str, reader: Caller) -> Bundle | None:
    """The job's plugins, if they were stored and the reader may have them."""
    with db.read() as session:
        job = find_job(session, job_id)
    own = job.snapshot if reader.name == job.owner else None
    bundle_id = (job.bundle or job.snapshot) if reader.may_send_code else own
    return fetch_bundle(artifacts, bundle_id) if bundle_id else None


def _store(db: Database, artifacts: Artifacts, owner: str, bundle: Bundle) -> None:
    with TemporaryDirectory(prefix="optbench-") as scratch:
        (file := Path(scratch) / "bundle.zip").write_bytes(bundle.zipped())
        # The row comes first, and being new it keeps the file from being deleted as unused.
        with db.change_queue() as session:
            row = session.get(BundleRow, bundle.id) or BundleRow(id=bundle.id, owner=owner)
            row.size, row.sent_at = bundle.size, now(session)
            session.add(row)
        artifacts.put(file, bundle_key(bundle.id))


def fetch_bundle(artifacts: Artifacts, bundle_id: str) -> Bundle:
    with TemporaryDirectory(prefix="optbench-") as scratch:
        file = Path(scratch) / "bundle.zip"
        try:
            bundle = Bundle.read(file) if artifacts.get(bundle_key(bundle_id), file) else None
        except BadZipFile:
            bundle = None
    if bundle is None or bundle.id != bundle_id:
        raise NotFound(f"the bundle {bundle_id} is lost or damaged; send the same files again")
    return bundle


def offered_by(session: Session, bundle_id: str) -> Plugins:
    found = session.scalar(select(BundleRow.plugins).where(BundleRow.id == bundle_id))
    if found is None:
        raise NotFound(f"no bundle has the id {bundle_id}; send the code again with `--plugin`")
    return Plugins.model_validate(found)


def inspection_of(db: Database, bundle_id: str) -> Plugins | None:
    """None while it is awaited."""
    with db.read() as session:
        if session.scalar(select(BundleRow.due_at).where(BundleRow.id == bundle_id)) is None:
            return offered_by(session, bundle_id)
        _require_inspector(session)
        return None


def take_inspection(db: Database, seconds: float) -> str | None:
    """The id of a bundle that no other worker will take for `seconds`."""
    with db.read() as session:
        if _next_due(session) is None:
            return None
    with db.change_queue() as session:
        if row := _next_due(session):
            row.due_at = now(session) + seconds
        return row.id if row else None


def postpone_inspection(db: Database, bundle_id: str, seconds: float) -> None:
    with db.write() as session:
        due = update(BundleRow).where(BundleRow.id == bundle_id)
        session.execute(due.values(due_at=now(session) + seconds))


def end_inspection(db: Database, bundle_id: str, plugins: Plugins) -> None:
    with db.write() as session:
        due = update(BundleRow).where(BundleRow.id == bundle_id)
        session.execute(due.values(due_at=None, plugins=plugins.model_dump(mode="json")))


def _next_due(session: Session) -> BundleRow | None:
    due = select(BundleRow).where(BundleRow.due_at <= now(session))
    return session.scalar(due.order_by(BundleRow.due_at).limit(1))


def _require_inspector(session: Session) -> None:
    if not any(plugins_of(slot).accepts_code for slot in live_slots(session)):
        raise Conflict(
            "no running worker accepts code; start one with `optbench worker --accept-code`"
        )
