"""The npz file in which an upload is kept, and the hash that identifies its content."""

import hashlib
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from optbench.atomic import replacing
from optbench.datasets.arrays import Array
from optbench.datasets.files import DataUnavailable
from optbench.datasets.raw import RawData, Split
from optbench.datasets.tokens import Shard

SPLITS = "train", "test", "validation"
UNREADABLE = OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile


def write(raw: RawData, path: Path) -> str:
    """Store `raw`, and return the hash of its content."""
    arrays = {
        f"{name}_{part}": array
        for name, split in raw.splits.items()
        for part, array in split.arrays.items()
    }
    arrays |= {"task": np.array(raw.task), "outputs": np.array(raw.outputs, np.int64)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    return _content(arrays)


def read(path: Path) -> RawData:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            splits = {name: _split(arrays, name) for name in SPLITS if f"{name}_targets" in arrays}
            task, outputs = arrays["task"].item(), arrays["outputs"].item()
            return RawData(splits["train"], splits["test"], task, outputs, splits.get("validation"))
    except UNREADABLE as error:
        raise DataUnavailable(f"cannot read the upload at {path}: {error}") from error


def token_shards(path: Path) -> dict[str, list[Shard]]:
    """Where each split's tokens lie in the file, which is not compressed."""
    found = {}
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            for name in SPLITS:
                with archive.open(f"{name}_inputs.npy") as member:
                    np.lib.format.read_magic(member)
                    (count,), _, _ = np.lib.format.read_array_header_1_0(member)
                    header = member.tell()
                # A member's own header ends with the lengths of two fields that follow it.
                file.seek(archive.getinfo(member.name).header_offset)
                lengths = struct.unpack("<26xHH", file.read(30))
                found[name] = [Shard(path, file.tell() + sum(lengths) + header, count)]
    except UNREADABLE as error:
        raise DataUnavailable(f"cannot read the upload at {path}: {error}") from error
    return found


def _split(arrays: Mapping[str, Array], name: str) -> Split:
    if f"{name}_inputs" in arrays:
        return Split(arrays[f"{name}_inputs"], arrays[f"{name}_targets"])
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    return Split(csr_array(parts, tuple(arrays[f"{name}_shape"])), arrays[f"{name}_targets"])


def _content(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
