"""Hashes of what a file, a folder or a library holds now."""

import hashlib
import importlib.util
import os
import re
import stat
import time
from functools import lru_cache
from pathlib import Path

from optbench.spec.fields import digest

MISSING, FOLDER = "missing", "folder"
# A larger file is known by its size and time, as `make` would know it.
LARGEST_HASHED_BYTES = 2**28
# File systems round times, so a file this young may change again and keep its time.
SETTLED_SECONDS = 3

_CODE = re.compile(r"\.(py|pyd|dylib|so(\.\d+)*)$")


def file_hash(path: Path, across_machines: bool = False) -> str:
    """Copies of a large file on two machines may have different times."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return FOLDER
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_HASHED_BYTES:
            return digest([status.st_size, 0 if across_machines else status.st_mtime_ns])
        is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
        return _sha256(path, status.st_ino, status.st_ctime_ns if is_settled else time.time_ns())
    except (OSError, ValueError):
        return MISSING


def folder_hash(path: Path) -> str:
    try:
        return digest(sorted(each.name for each in path.iterdir() if each.name != "__pycache__"))
    except (OSError, ValueError):
        return MISSING


def library_hash(name: str) -> str:
    """Of its code, compiled parts included: `pip install .` changes that and keeps the version."""
    files = library_files(name)
    return digest(sorted((file.name, file_hash(file)) for file in files)) if files else MISSING


@lru_cache(maxsize=2**10)
def is_compiled(library: str) -> bool:
    return any(file.suffix != ".py" for file in library_files(library))


def library_files(name: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a module that was made up in memory
        return []
    if spec and spec.submodule_search_locations:
        return [
            Path(folder, file)
            for root in spec.submodule_search_locations
            for folder, _, files in os.walk(root)
            for file in files
            if _CODE.search(file)
        ]
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


@lru_cache(maxsize=2**16)
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
