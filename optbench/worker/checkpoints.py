"""Moving checkpoints and uploads between a trainer's disk and the artifact store."""

import hashlib
from contextlib import suppress
from pathlib import Path

from optbench.atomic import staging
from optbench.results.progress import RunProgress
from optbench.store.artifacts import Artifacts, upload_key
from optbench.store.queue.leases import Checkpoint, totals_of
from optbench.store.queue.upkeep import checkpoint_key


def fetch_checkpoint(artifacts: Artifacts, checkpoint: Checkpoint, file: Path) -> bool:
    """False where it is lost or damaged."""
    return artifacts.get(checkpoint.key, file) and _sha256(file) == checkpoint.sha256


def store_checkpoint(
    artifacts: Artifacts, file: Path, run_id: int, fence: int, progress: RunProgress
) -> Checkpoint:
    key = checkpoint_key(run_id, fence, progress.steps)
    artifacts.put(file, key)
    return Checkpoint(key, _sha256(file), totals_of(progress))


class _Lost(Exception):
    """Leaves `staging` without a file."""


def fetch_upload(artifacts: Artifacts, content: str, folder: Path) -> None:
    """Where the store has lost it, the trainer finds no file, and reports missing data."""
    file = folder / f"{content}.npz"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(_Lost), staging(file) as partial:
            if not artifacts.get(upload_key(content), partial):
                raise _Lost


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
