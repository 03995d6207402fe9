"""FineWeb in GPT-2's tokens, as modded-nanogpt trains on it. Only the needed shards are fetched."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from optbench.datasets.downloads import download, is_writable
from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.shards import HEADER_BYTES, open_shard
from optbench.datasets.tokens import TOKEN, Shard
from optbench.spec.catalog.datasets import FINEWEB_SHARD

ADDRESS = "https://huggingface.co/datasets/kjj0/fineweb10B-gpt2/resolve/main/"
FOLDER = "fineweb10B"


def fetch(
    train: int, validation: int, folders: Folders, sign_of_life: Callable[[], object]
) -> dict[str, list[Shard]]:
    """By split, the leading shards that hold this many tokens."""
    numbers = range(1, math.ceil(train / FINEWEB_SHARD) + 1)
    names = {
        "train": [f"fineweb_train_{number:06}.bin" for number in numbers],
        "validation": ["fineweb_val_000000.bin"] if validation else [],
    }
    folders.cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folders.cache / "fineweb.lock"):
        paths = {name: _place(name, folders) for each in names.values() for name in each}
        if missing := [path for path in paths.values() if not path.exists()]:
            _download(missing, sign_of_life)
    return {split: [open_shard(paths[name]) for name in each] for split, each in names.items()}


def _place(name: str, folders: Folders) -> Path:
    """Where it is, or else where it will go."""
    places = [root / FOLDER / name for root in folders.roots]
    return next(filter(os.path.exists, places), None) or next(filter(is_writable, places))


def _download(paths: list[Path], sign_of_life: Callable[[], object]) -> None:
    folder = paths[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    needed = len(paths) * (HEADER_BYTES + FINEWEB_SHARD * TOKEN.itemsize)
    if needed > (free := shutil.disk_usage(folder).free):
        raise DataUnavailable(
            f"this budget needs {needed / 1e9:.1f} GB more of fineweb, and {folder} has "
            f"{free / 1e9:.1f} GB free; train on fewer `tokens`, or move OPTBENCH_DATA_DIR"
        )
    for index, path in enumerate(paths):
        sign_of_life()
        problems: list[str] = []
        if not download(ADDRESS + path.name, path, open_shard, problems):
            wanted = (f"  save {ADDRESS}{each.name} as {each}" for each in paths[index:])
            lines = ["fineweb could not be downloaded.", *problems, "Fetch it by hand:", *wanted]
            raise DataUnavailable("\n".join(lines))
