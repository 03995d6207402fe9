"""One process's connections to the database, the artifact store and the broker."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from celery import Celery

from optbench.broker import announce_work, make_celery
from optbench.conversion import convert_apart
from optbench.results.catalog import Upload
from optbench.results.jobs import Job
from optbench.settings import Settings
from optbench.spec.catalog.datasets import DatasetInfo
from optbench.store.artifacts import Artifacts, open_artifacts
from optbench.store.database import Database
from optbench.store.queue.upkeep import sweep_weights
from optbench.store.reads.catalog import add_upload
from optbench.store.schema import open_database


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    artifacts: Artifacts
    celery: Celery

    @classmethod
    def open(cls, settings: Settings) -> Self:
        db = open_database(settings)
        return cls(settings, db, open_artifacts(db, settings), make_celery(settings.broker_url))

    def announce(self, job: Job) -> None:
        """Call this after the commit that gave the job work."""
        if job.is_live:
            announce_work(self.celery, job.device)

    def add_dataset(self, owner: str, file: Path, upload: Upload) -> DatasetInfo:
        with TemporaryDirectory(prefix="optbench-") as scratch:
            converted = Path(scratch) / "data.npz"
            info = convert_apart(
                file, converted, upload.name, upload.options, self.settings.max_upload_bytes
            )
            add_upload(self.db, self.artifacts, owner, info, converted)
        return info

    def sweep_weights(self) -> None:
        """Call this after deleting jobs: an embedded home may have no worker to do it."""
        with suppress(OSError):  # the workers' sweep tries again
            sweep_weights(self.db, self.artifacts)

    def close(self) -> None:
        self.celery.close()
        self.db.close()
