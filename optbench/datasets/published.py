"""Reading a published data set from wherever it lies, and only if its checksums match."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path

from optbench.datasets.raw import RawData
from optbench.datasets.sources import Layout, Source


class _Unverified(Exception):
    pass


def find(source: Source, roots: Iterable[Path], problems: list[str]) -> RawData | None:
    """The first intact copy under `roots`. What is wrong with the others goes to `problems`."""
    for root in roots:
        for layout in source.layouts:
            for folder in layout.folders:
                try:
                    if raw := _read(layout, root / folder):
                        return raw
                except (_Unverified, OSError) as error:
                    problems.append(str(error))
    return None


def _read(layout: Layout, folder: Path) -> RawData | None:
    copies = {name: _copies(folder, name) for name in layout.checksums}
    if not any(copies.values()):
        return None
    if missing := [name for name, paths in copies.items() if not paths]:
        raise _Unverified(f"{folder} lacks {', '.join(missing)}")
    return layout.decode(
        _verified(paths, layout.algorithm, layout.checksums[name]) for name, paths in copies.items()
    )


def _copies(folder: Path, name: str) -> list[Path]:
    # Some unpackers name MNIST's files as their gzip headers do: train-images.idx3-ubyte.
    names = dict.fromkeys([name, f"{name}.gz", name.replace("-idx", ".idx")])
    return [folder / each for each in names if (folder / each).is_file()]


def _verified(paths: list[Path], algorithm: str, checksum: str) -> bytes:
    """The very bytes that were checked, so a file that changes afterwards is never decoded."""
    for path in paths:
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                content: bytes = file.read()
        except (gzip.BadGzipFile, EOFError, zlib.error):
            continue
        if hashlib.new(algorithm, content).hexdigest() == checksum:
            return content
    raise _Unverified(f"{paths[0]} is not the published file: its checksum differs")
