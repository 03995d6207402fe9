"""Checkpoints, weights and uploads, in a folder or a bucket that every worker reaches."""

import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem
from sqlalchemy import select, text
from sqlalchemy.orm import Session

from optbench.atomic import staging
from optbench.settings import Settings
from optbench.spec.errors import SpecError
from optbench.spec.fields import digest
from optbench.store.buckets import ask
from optbench.store.database import Database, next_fence
from optbench.store.errors import Conflict
from optbench.store.tables import DeploymentRow

CHECKPOINTS = "checkpoints"
UPLOADS = "uploads"
WEIGHTS = "weights"
BUNDLES = "bundles"
FOLDERS = (CHECKPOINTS, UPLOADS, WEIGHTS, BUNDLES)
# Which copy of the database uses the store, and the last number that it drew. Backups leave it out.
IN_USE = "in-use"

PIECE_BYTES = 4 * 2**20


class Download(NamedTuple):
    size: int
    pieces: Iterator[bytes]


@contextmanager
def _failing_as_os_error() -> Iterator[None]:
    """Each bucket's library has errors of its own, and none of them is a run's fault."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


class Artifacts:
    """Whatever goes wrong with the store is an OSError."""

    def __init__(self, url: str, deployment_id: str, is_own: bool = False) -> None:
        """It `is_own` inside an embedded home, which is only ever copied whole."""
        self.is_own = is_own
        try:
            self._files, self.root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SpecError("OPTBENCH_ARTIFACT_URL", str(error)) from None
        self._is_folder = isinstance(self._files, LocalFileSystem)
        self._marker = self._path(f"deployment-{deployment_id}")

    @_failing_as_os_error()
    def is_attached(self) -> bool:
        """False for another deployment's store, and for a share that is not mounted."""
        return bool(ask(self._files, "exists", self._marker))

    @_failing_as_os_error()
    def is_anothers(self) -> bool:
        markers = ask(self._files, "glob", self._path("deployment-*"))
        return any(each != self._marker for each in markers)

    @_failing_as_os_error()
    def attach(self) -> None:
        ask(self._files, "makedirs", self.root, True)
        ask(self._files, "pipe_file", self._marker, b"")

    def make_folders(self) -> None:
        """Once the store is known to be there: a put must fail on a share that is not mounted."""
        for folder in FOLDERS if self._is_folder else ():
            Path(self._path(folder)).mkdir(exist_ok=True)

    @_failing_as_os_error()
    def put(self, file: Path, key: str) -> None:
        """Whole and durable, or not at all."""
        if self._is_folder:
            _copy_durably(file, Path(self._path(key)))
        else:
            ask(self._files, "put_file", str(file), self._path(key))

    @_failing_as_os_error()
    def get(self, key: str, file: Path) -> bool:
        """False only where the store is there, and does not have it."""
        # fsspec's local copy would report a file that it may not read as missing.
        copy = shutil.copyfile if self._is_folder else partial(ask, self._files, "get_file")
        try:
            copy(self._path(key), str(file))
        except FileNotFoundError:
            if not self.is_attached() or not file.parent.exists():
                raise
            return False
        return True

    @_failing_as_os_error()
    def stream(self, key: str) -> Download | None:
        """None only where the store is there, and does not have it."""
        try:
            size = ask(self._files, "size", self._path(key))
        except FileNotFoundError:
            if not self.is_attached():
                raise
            return None
        pieces = (
            ask(self._files, "cat_file", self._path(key), start=start, end=start + PIECE_BYTES)
            for start in range(0, size, PIECE_BYTES)
        )
        return Download(size, pieces)

    @_failing_as_os_error()
    def has(self, key: str) -> bool:
        return bool(ask(self._files, "exists", self._path(key)))

    @_failing_as_os_error()
    def keys(self, folder: str) -> list[str]:
        paths = ask(self._files, "find", self._path(folder), requests=10)
        return [f"{folder}/{posixpath.basename(path)}" for path in paths]

    @_failing_as_os_error()
    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                ask(self._files, "rm_file", self._path(key))

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}"


def open_artifacts(db: Database, settings: Settings) -> Artifacts:
    """The first process of a deployment marks the store; all others must find that mark."""
    with db.change_queue() as session:
        deployment = session.scalars(select(DeploymentRow)).one()
        url = settings.artifact_url or str(settings.home / "artifacts")
        is_own = settings.is_embedded and not settings.artifact_url
        artifacts = Artifacts(url, deployment.id, is_own)
        # One machine cannot mistake its own home, so that folder is simply made again.
        if is_own or not deployment.has_artifacts:
            # Each deployment's workers would take the other's checkpoints for litter.
            if not is_own and artifacts.is_anothers():
                raise Conflict(
                    f"{artifacts.root} is another database's artifact store; "
                    "point OPTBENCH_ARTIFACT_URL at an empty one"
                )
            artifacts.attach()
            deployment.has_artifacts = True
    if not artifacts.is_attached():
        raise Conflict(
            f"{artifacts.root} is not this database's artifact store: it has no file "
            f"deployment-{deployment.id}. Point OPTBENCH_ARTIFACT_URL at the shared one"
        )
    artifacts.make_folders()
    require_sole_use(db, artifacts)
    return artifacts


def require_sole_use(db: Database, artifacts: Artifacts) -> None:
    """A restored database has its original's id, and each would sweep away the other's files.

    A dump is restored under a new identity. A snapshot of the server keeps it, but is behind.
    """
    if artifacts.is_own:
        return
    with TemporaryDirectory(prefix="optbench-") as scratch:
        file = Path(scratch) / IN_USE
        noted = file.read_text().split() if artifacts.get(IN_USE, file) else None
        with db.change_queue() as session:
            identity, last = _identity(session)
            if noted and (noted[0] != identity or int(noted[1]) > last):
                raise Conflict(
                    f"another copy of this database uses {artifacts.root}; point "
                    "OPTBENCH_ARTIFACT_URL at a copy of that store. If you have, or if the other "
                    f"service is gone for good, delete {artifacts.root}/{IN_USE}"
                )
            if (fence := next_fence(session)) is not None:
                last = session.scalars(select(fence)).one()
        file.write_text(f"{identity} {last}")
        with suppress(OSError):  # A full store must still be swept.
            artifacts.put(file, IN_USE)


def _identity(session: Session) -> tuple[str, int]:
    """With the last fence that it has drawn."""
    if (bind := session.connection().engine).dialect.name == "sqlite":
        return digest(str(Path(str(bind.url.database)).resolve())), 0
    query = """
        SELECT oid || '-' || 'deployment'::regclass::oid,
            coalesce(pg_sequence_last_value(pg_get_serial_sequence('leases', 'id')), 0)
        FROM pg_database WHERE datname = current_database()
    """
    identity, last = session.execute(text(query)).one()
    return identity, last


def bundle_key(bundle_id: str) -> str:
    return f"{BUNDLES}/{bundle_id}.zip"


def upload_key(content: str) -> str:
    return f"{UPLOADS}/{content}.npz"


def _copy_durably(file: Path, target: Path) -> None:
    with staging(target) as staged:
        shutil.copyfile(file, staged)
        _sync(staged)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
