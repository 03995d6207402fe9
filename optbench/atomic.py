"""Files that a crash cannot leave half written."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A path to write at, which becomes `path` unless the block raises."""
    # The sweep reads a checkpoint's fence from the start of its name. The whole might be too long.
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(8)}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with staging(path) as partial, partial.open("wb") as file:
        yield file
