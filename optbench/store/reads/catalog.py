"""The team's catalogue: what live workers offer, and what people have uploaded."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from optbench.spec.catalog.datasets import DatasetInfo
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.catalog.plugins import Plugins
from optbench.store.artifacts import Artifacts, upload_key
from optbench.store.bundles import offered_by
from optbench.store.database import Database, now
from optbench.store.errors import Conflict
from optbench.store.queue.slots import live_slots, plugins_of
from optbench.store.tables import UploadRow


def read_catalog(db: Database, job_id: str | None = None, bundle: str | None = None) -> Catalog:
    with db.read() as session:
        return catalog_in(session, job_id, bundle)


def catalog_in(session: Session, job_id: str | None = None, bundle: str | None = None) -> Catalog:
    """A bundle was inspected together with a worker's own plugins, and takes their place."""
    uploads = map(DatasetInfo.model_validate, session.scalars(select(UploadRow.info)).all())
    offers = [*map(plugins_of, live_slots(session, job_id))]
    if bundle:  # The workers' folders of tokens are no part of that.
        folders = (Plugins(datasets=[x for x in each.datasets if x.shards]) for each in offers)
        offers = [offered_by(session, bundle), *folders]
    return Catalog.of(offers, uploads)


def add_upload(
    db: Database, artifacts: Artifacts, owner: str, info: DatasetInfo, file: Path
) -> None:
    """A name keeps its content until it is deleted, so sending the same again changes nothing."""
    assert info.content
    with db.read() as session:
        _is_stored(session, info)
    artifacts.put(file, upload_key(info.content))
    with db.change_queue() as session:
        if not _is_stored(session, info):
            stored = info.model_dump(mode="json")
            session.add(
                UploadRow(name=info.name.lower(), owner=owner, info=stored, created_at=now(session))
            )
        elif earlier := session.get(UploadRow, info.name.lower()):
            earlier.created_at = now(session)  # so that it is spared until its job arrives
    if not artifacts.has(upload_key(info.content)):  # it was deleted as unused just now
        artifacts.put(file, upload_key(info.content))


def _is_stored(session: Session, info: DatasetInfo) -> bool:
    """Raises Conflict where the name means other data."""
    known = {name.lower(): each for name, each in catalog_in(session).datasets.items()}
    holder = known.get(info.name.lower())
    if holder and holder.content != info.content:
        raise Conflict(f"the name {holder.name!r} belongs to other data; choose a new name")
    return holder is not None
