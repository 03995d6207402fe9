"""Moving checkpoints and uploads between a trainer's disk and the artifact store."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from optbench.atomic import staging
from optbench.results.progress import RunProgress
from optbench.store.artifacts import Artifacts, upload_key
from optbench.store.queue.leases import Checkpoint, totals_of
from optbench.store.queue.upkeep import checkpoint_key

# The time of a smaller checkpoint says more of a busy moment than of its cost.
LARGE_BYTES = 2**25
MOST_SHARE_OF_TIME = 0.03
LONGEST_SLICES = 30


def slice_seconds(usual: float, checkpoints: Iterable[Checkpoint | None]) -> float:
    """Long enough that storing these again, and as long again to load them, is a small share."""
    round_trip = 2 * sum(each.seconds for each in checkpoints if each)
    return min(max(usual, round_trip / MOST_SHARE_OF_TIME), LONGEST_SLICES * usual)


def fetch_checkpoint(artifacts: Artifacts, checkpoint: Checkpoint, file: Path) -> bool:
    """False where it is lost or damaged."""
    return artifacts.get(checkpoint.key, file) and _sha256(file) == checkpoint.sha256


def store_checkpoint(
    artifacts: Artifacts, file: Path, run_id: int, fence: int, progress: RunProgress, writing: float
) -> Checkpoint:
    """`writing` is the seconds that the trainer took over the file."""
    began, is_large = time.monotonic(), file.stat().st_size >= LARGE_BYTES
    key = checkpoint_key(run_id, fence, progress.steps)
    artifacts.put(file, key)
    checksum, seconds = _sha256(file), writing + time.monotonic() - began
    return Checkpoint(key, checksum, totals_of(progress), round(seconds, 3) if is_large else 0.0)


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
