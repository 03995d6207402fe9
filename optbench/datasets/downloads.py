"""Getting a published data set that is not yet at hand: from an archive, else a mirror."""

import hashlib
import logging
import os
import shutil
import sys
import tarfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import httpx2
from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from optbench.atomic import replacing, staging
from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.published import find
from optbench.datasets.raw import RawData
from optbench.datasets.sources import Layout, Source

log = logging.getLogger(__name__)

SILENT_SECONDS = 30
RETRY_PAUSES = (0, 1, 2, 4, 8)
BYTES_PER_LOG_LINE = 20_000_000


def fetch(name: str, source: Source, folders: Folders) -> RawData:
    """One process does the work. Others that want the same set wait, and then find it."""
    problems: list[str] = []
    try:
        folders.cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folders.cache / f"{name}.lock"):
            raw = (
                find(source, folders.roots, problems)
                or _from_archives(source, folders, problems)
                or _from_mirrors(source, folders, problems)
            )
    except OSError as error:
        raw = None
        problems.append(str(error))
    if raw is None:
        raise DataUnavailable(_advice(name, source, folders, problems))
    return raw


def _from_archives(source: Source, folders: Folders, problems: list[str]) -> RawData | None:
    for root in folders.roots:
        for layout in source.layouts:
            if layout.archive and (archive := root / layout.archive).is_file():
                try:
                    _unpack(archive, layout, folders.cache / layout.folders[0])
                except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
                    problems.append(f"{archive} cannot be unpacked: {error}")
                if raw := find(source, [folders.cache], problems):
                    return raw
    return None


def _unpack(archive: Path, layout: Layout, folder: Path) -> None:
    """Only the files that the layout names are written, whatever paths the archive holds."""
    log.info("Unpacking %s into %s", archive, folder)
    with tarfile.open(archive) as members:
        for member in members:
            name = PurePosixPath(member.name).name
            if name in layout.checksums and (packed := members.extractfile(member)):
                with replacing(folder / name) as file:
                    shutil.copyfileobj(packed, file)


def _from_mirrors(source: Source, folders: Folders, problems: list[str]) -> RawData | None:
    root = _download_root(source, folders)
    for path, checksum in source.downloads.items():
        verify = partial(_require_checksum, checksum)
        if not _holds(root / path, checksum) and not any(
            download(_url(mirror, path), root / path, verify, problems) for mirror in source.mirrors
        ):
            return None
    return find(source, [root], problems) or _from_archives(source, folders, problems)


def _download_root(source: Source, folders: Folders) -> Path:
    """The data folder, unless it is read-only or a download would replace a file in it."""
    if folders.data is None:
        return folders.cache
    for name, checksum in source.downloads.items():
        path = folders.data / name
        if not is_writable(path) or (path.exists() and not _holds(path, checksum)):
            return folders.cache
    return folders.data


def is_writable(path: Path) -> bool:
    return os.access(next(each for each in path.absolute().parents if each.exists()), os.W_OK)


def _holds(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == checksum


def download(url: str, path: Path, verify: Callable[[Path], object], problems: list[str]) -> bool:
    """`path` appears once `verify` has passed it. Why it did not goes to `problems`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with staging(path) as part:
            with part.open("wb") as file:
                _receive(url, file, path)
            verify(part)
    except (httpx2.HTTPError, DataUnavailable) as error:
        problems.append(f"{url}: {error}")
        return False
    return True


def _receive(url: str, file: BinaryIO, path: Path) -> None:
    """A transfer that is cut goes on from where it stopped."""
    for pause in RETRY_PAUSES:
        try:
            return _append(url, file, path)
        except httpx2.TransportError as error:
            if not file.tell():
                raise  # The next mirror is a better hope than one that has sent nothing.
            log.warning("%s was cut after %d bytes (%s); trying again", url, file.tell(), error)
            time.sleep(pause)
    return _append(url, file, path)


def _append(url: str, file: BinaryIO, path: Path) -> None:
    # The positions in a compressed response would not be the file's.
    headers = {"Accept-Encoding": "identity"}
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
    with httpx2.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=SILENT_SECONDS
    ) as response:
        if not response.is_success:
            raise DataUnavailable(f"HTTP status {response.status_code}")
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            file.seek(0)
            file.truncate()
        total = int(response.headers.get("content-length", 0)) or None
        report = _with_bar if sys.stderr.isatty() else _with_log
        file.writelines(report(response.iter_bytes(), path, total))


def _require_checksum(checksum: str, path: Path) -> None:
    if not _holds(path, checksum):
        raise DataUnavailable("the download's checksum differs from the published one")


def _with_bar(chunks: Iterable[bytes], path: Path, total: int | None) -> Iterator[bytes]:
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Downloading {path.name}", total=total)
        for chunk in chunks:
            bar.advance(task, len(chunk))
            yield chunk


def _with_log(chunks: Iterable[bytes], path: Path, total: int | None) -> Iterator[bytes]:
    log.info("Downloading %s", path)
    done = 0
    for chunk in chunks:
        if done % BYTES_PER_LOG_LINE + len(chunk) >= BYTES_PER_LOG_LINE:
            whole = f" of {total / 1e6:.0f}" if total else ""
            log.info("%s: %.0f%s MB", path.name, done / 1e6, whole)
        done += len(chunk)
        yield chunk
    log.info("Downloaded %s", path.name)


def _url(mirror: str, path: str) -> str:
    return mirror + PurePosixPath(path).name


def _advice(name: str, source: Source, folders: Folders, problems: list[str]) -> str:
    root = folders.roots[0]
    addresses = {path: [_url(each, path) for each in source.mirrors] for path in source.downloads}
    return "\n".join(
        [
            f"{name} is not at hand, and could not be downloaded.",
            *(f"  {problem}" for problem in dict.fromkeys(problems)),
            "Set OPTBENCH_DATA_DIR to a folder that holds it, or fetch it by hand:",
            *(f"  save {' or '.join(urls)} as {root / path}" for path, urls in addresses.items()),
        ]
    )
