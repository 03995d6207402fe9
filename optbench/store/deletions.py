"""Deleting in bulk. The first request says what would go, and the second deletes just that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, aliased

from optbench.results.admin import (
    MOST_JOBS_AT_ONCE,
    Confirmable,
    Deletable,
    Deletion,
    FileDeletion,
    JobDeletion,
)
from optbench.spec.errors import SpecError
from optbench.spec.fields import digest
from optbench.store.accounts.users import Caller
from optbench.store.artifacts import Artifacts, bundle_key, upload_key
from optbench.store.database import Database, batches, now
from optbench.store.errors import Conflict, Forbidden, NotFound
from optbench.store.queue.control import delete_job, own_job
from optbench.store.reads.jobs import JobFilter, matching_ids
from optbench.store.tables import IS_LIVE, BundleRow, JobRow, LinkRow, MarkRow, UploadRow

# Few enough that a bucket deletes them before the queue misses its lock.
FILES_AT_ONCE = 20


class StoredFile(NamedTuple):
    """A row that stands for a file in the artifact store."""

    row: Any
    key: str
    shown: Deletable
    is_used: bool


def _uploads(session: Session) -> Iterator[StoredFile]:
    named = session.scalars(select(MarkRow.value).where(MarkRow.kind == "dataset").distinct())
    used = {name.lower() for name in named}
    for row in session.scalars(select(UploadRow).order_by(UploadRow.name)):
        shown = Deletable(
            kind="upload",
            id=row.info["name"],
            description=f"{row.info['task']}, {row.info['train_size']:,} to train on",
            owner=row.owner,
            created_at=row.created_at,
        )
        yield StoredFile(row, upload_key(row.info["content"]), shown, row.name in used)


def _bundles(session: Session) -> Iterator[StoredFile]:
    used = set(session.scalars(select(JobRow.bundle).union(select(JobRow.snapshot))))
    for row in session.scalars(select(BundleRow).order_by(BundleRow.sent_at)):
        shown = Deletable(
            kind="bundle",
            id=row.id,
            description=f"{row.size:,} bytes of code",
            owner=row.owner,
            created_at=row.sent_at,
        )
        yield StoredFile(row, bundle_key(row.id), shown, row.id in used)


# Each lists every file of its kind, used or not.
FILE_KINDS: list[Callable[[Session], Iterator[StoredFile]]] = [_uploads, _bundles]


def delete_jobs(db: Database, caller: Caller, asked: JobDeletion) -> Deletion:
    with db.read() as session:
        traits = JobFilter(state=asked.state, owner=asked.owner, tag=asked.tag, name=asked.name)
        conditions = _conditions(session, caller, asked)
        found = matching_ids(session, traits, MOST_JOBS_AT_ONCE + 1, *conditions)
        ids = found[:MOST_JOBS_AT_ONCE]
        jobs = select(JobRow).where(JobRow.id.in_(ids)).order_by(JobRow.created_at, JobRow.id)
        items = [
            Deletable(
                kind="job",
                id=job.id,
                description=f"{job.name} ({job.state})",
                owner=job.owner,
                created_at=job.created_at,
            )
            for job in session.scalars(jobs)
        ]
        deletion = _deletion(asked, items, runs=_own_runs(session, ids), has_more=found != ids)
    for job_id in ids if deletion.is_done else ():
        with suppress(NotFound):  # one by one, so that claims go on in between
            delete_job(db, caller, job_id)
    return deletion


def delete_unused_files(
    db: Database, artifacts: Artifacts, caller: Caller, asked: FileDeletion
) -> Deletion:
    def is_spare(session: Session, file: StoredFile) -> bool:
        is_old = now(session) - file.shown.created_at.timestamp() >= asked.older_than_seconds
        return is_old and not file.is_used and (caller.is_admin or file.shown.owner == caller.name)

    with db.read() as session:
        items = [file.shown for file in _files(session) if is_spare(session, file)]
    if not (deletion := _deletion(asked, items)).is_done:
        return deletion
    deleted = []
    for some in batches(items, FILES_AT_ONCE):
        # Under the lock, no job can come to use them, and nobody can send them again meanwhile.
        with db.change_queue() as session:
            going, staying = set(), set()
            for file in _files(session):
                if is_spare(session, file) and file.shown in some:
                    session.delete(file.row)
                    deleted.append(file.shown)
                    going.add(file.key)
                else:
                    staying.add(file.key)  # two names may stand for one file
            artifacts.delete(going - staying)
    return deletion.model_copy(update={"items": deleted})


def _files(session: Session) -> list[StoredFile]:
    return [file for kind in FILE_KINDS for file in kind(session)]


def _conditions(session: Session, caller: Caller, asked: JobDeletion) -> list[ColumnElement[bool]]:
    if not asked.model_dump(exclude={"confirm"}, exclude_none=True):
        raise SpecError("", "name some jobs, or give a state, an owner, a tag, a name or `before`")
    conditions = []
    if not caller.is_admin:
        if asked.owner and asked.owner.casefold() != caller.name.casefold():
            raise Forbidden(f"only an admin may delete {asked.owner}'s jobs")
        conditions.append(JobRow.owner == caller.name)
    if asked.ids:
        conditions.append(JobRow.id.in_([own_job(session, caller, each).id for each in asked.ids]))
    elif not asked.state:
        conditions.append(~IS_LIVE)
    if asked.before:
        conditions.append(JobRow.created_at < asked.before.timestamp())
    return conditions


def _own_runs(session: Session, job_ids: Sequence[str]) -> int:
    other = aliased(LinkRow)
    is_shared = exists().where(other.run_id == LinkRow.run_id, other.job_id.not_in(job_ids))
    runs = select(func.count(LinkRow.run_id.distinct()))
    return session.scalars(runs.where(LinkRow.job_id.in_(job_ids), ~is_shared)).one()


def _deletion(asked: Confirmable, items: list[Deletable], **more: Any) -> Deletion:
    confirm = digest([item.model_dump(mode="json") for item in items])
    if asked.confirm not in (None, confirm):
        raise Conflict("what would be deleted has changed, so nothing was; ask again")
    return Deletion(items=items, confirm=confirm, is_done=asked.confirm is not None, **more)
