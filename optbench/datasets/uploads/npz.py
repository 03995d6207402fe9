"""Arrays that `numpy.savez` wrote."""

import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from optbench.datasets.arrays import Array
from optbench.datasets.raw import RawData
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError, unknown

ROLES = dict.fromkeys(["x", "inputs", "images", "features", "data"], "x") | dict.fromkeys(
    ["y", "targets", "target", "labels", "label"], "y"
)
SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(
    ["val", "valid", "validation", "dev"], "validation"
)
NAMING = "name the arrays x and y, or x_train and y_train with x_val, y_val, x_test, y_test"
UNREADABLE = BadZipFile, EOFError, MemoryError, OSError, OverflowError, RuntimeError, ValueError


def read(source: Path, options: UploadOptions, max_bytes: int) -> RawData:
    try:
        with ZipFile(source) as archive:
            members = _members(archive, options.ignore)
            require_within(sum(member.file_size for member in members.values()), max_bytes)
            arrays = {role: _array(archive, member) for role, member in members.items()}
    except (*UNREADABLE, TokenError, zlib.error) as error:
        raise SpecError(
            "file", f"is not an npz file of plain numbers or text: {str(error)[:200]}"
        ) from None
    widened = [each for each in arrays.values() if each.dtype != np.uint8 or each.ndim < 3]
    require_within(sum(each.size for each in widened) * BYTES_PER_VALUE, max_bytes)
    pairs = {split: (arrays["x", split], arrays["y", split]) for _, split in arrays}
    return RawData.from_arrays(**pairs, task=options.task)


def _members(archive: ZipFile, ignore: tuple[str, ...]) -> dict[tuple[str, str], ZipInfo]:
    """By role and split."""
    named = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    for name in ignore:
        if name not in named:
            raise SpecError("ignore", unknown("array", name, list(named)[:20]))
    members = {}
    for name, member in named.items():
        if name in ignore:
            continue
        role = _role(name)
        if role is None or role in members:
            raise SpecError("file", f"holds an array {name[:80]!r}; {NAMING}, or `ignore` it")
        members[role] = member
    if len(members) != 2 * len({"train", *(split for _, split in members)}):
        raise SpecError("file", f"lacks inputs or targets; {NAMING}")
    return members


def _role(name: str) -> tuple[str, str] | None:
    words = name.lower().split("_")
    role = "_".join(word for word in words if word not in SPLITS)
    split = next((SPLITS[word] for word in words if word in SPLITS), "train")
    return (ROLES[role], split) if role in ROLES else None


def _array(archive: ZipFile, member: ZipInfo) -> Array:
    # zipfile bounds what it inflates at once for these two methods only.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that numpy does not use")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
