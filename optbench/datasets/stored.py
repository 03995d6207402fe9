"""The npz file in which an upload is kept, and the hash that identifies its content."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np

from optbench.atomic import replacing
from optbench.datasets.arrays import Array
from optbench.datasets.files import DataUnavailable
from optbench.datasets.raw import RawData, Split


def write(raw: RawData, path: Path) -> str:
    """Store `raw`, and return the hash of its content."""
    arrays = {
        f"{name}_{part}": array
        for name, split in raw.splits.items()
        for part, array in vars(split).items()
    }
    arrays |= {"task": np.array(raw.task), "outputs": np.array(raw.outputs, np.int64)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    return _content(arrays)


def read(path: Path) -> RawData:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            splits = {
                name: Split(arrays[f"{name}_inputs"], arrays[f"{name}_targets"])
                for name in ("train", "test", "validation")
                if f"{name}_inputs" in arrays
            }
            task, outputs = arrays["task"].item(), arrays["outputs"].item()
            return RawData(splits["train"], splits["test"], task, outputs, splits.get("validation"))
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise DataUnavailable(f"cannot read the upload at {path}: {error}") from error


def _content(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
