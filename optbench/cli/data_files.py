"""Data files that a spec names. The command uploads them, since a server opens no paths."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from optbench.cli.specs import Spec
from optbench.client.files import dataset_name
from optbench.results.catalog import Upload
from optbench.spec.catalog.datasets import FORMATS, DatasetOptions, UploadOptions
from optbench.spec.errors import SpecError, unknown, within
from optbench.spec.fields import digest
from optbench.spec.limits import Limits

# Raise it when some file is read differently, or what an older reader made of it would come back.
READER_REVISION = 2

_FIELDS = {"file", *UploadOptions.model_fields, *DatasetOptions.model_fields}


def may_lie_in_data(fields: Iterable[str]) -> bool:
    """Whether faults in these fields might go once the spec's data sets are known."""
    return any(".dataset" in field for field in fields)


@dataclass
class Uploader:
    """The way to one deployment's data sets. It is only used if the spec names a file."""

    look: Callable[[], tuple[list[str], Limits]]
    """The names that it holds, and its limits."""
    add: Callable[[Path, Upload], object]

    def resolve(self, spec: Spec) -> Any:
        """The document, with the name of an upload in the place of each file."""
        if not isinstance(spec.document, dict) or "workload" not in spec.document:
            return spec.document
        with within("workload"):
            return spec.document | {"workload": self._workload(spec.document["workload"], spec)}

    @cached_property
    def _held(self) -> tuple[list[str], Limits]:
        return self.look()

    def _workload(self, node: Any, spec: Spec) -> Any:
        if isinstance(node, list):
            return _each(node, lambda item: self._workload(item, spec))
        if not isinstance(node, dict) or "dataset" not in node:
            return node
        with within("dataset"):
            return node | {"dataset": self._dataset(node["dataset"], spec.folder)}

    def _dataset(self, node: Any, folder: Path) -> Any:
        match node:
            case list():
                return _each(node, lambda item: self._dataset(item, folder))
            case {"values": list(values)}:
                return node | {"values": self._dataset(values, folder)}
            case {"file": str(file)}:
                name = self._upload(folder / Path(file).expanduser(), node)
                kept = {key: node[key] for key in DatasetOptions.model_fields if key in node}
                return {"name": name} | kept
            case {"file": _}:
                raise SpecError("file", "give one path; for several, make `dataset` a list")
            case str() if self._is_path(node, folder):
                return self._upload(folder / Path(node).expanduser(), {})
        return node

    def _is_path(self, text: str, folder: Path) -> bool:
        suffix = Path(text).suffix.lower()
        if "/" in text or (suffix and (folder / text).is_file()):
            return True
        return suffix in FORMATS and text not in self._held[0]

    def _upload(self, file: Path, written: dict[str, Any]) -> str:
        options = _options(file, written)
        names, limits = self._held
        limits.require("max_upload_bytes", file.stat().st_size, "file", "use less data")
        if (name := _name(file, options)) in names:
            return name
        # A name is for good, so it must be that of the very bytes that are sent.
        with TemporaryDirectory(prefix="optbench-") as scratch:
            copy = Path(shutil.copy(file, scratch))
            name = _name(copy, options)
            self.add(copy, Upload(name=name, **options.model_dump(exclude_defaults=True)))
        names.append(name)
        return name


def _each(items: list[Any], change: Callable[[Any], Any]) -> list[Any]:
    changed = []
    for index, item in enumerate(items):
        with within(index):
            changed.append(change(item))
    return changed


def _options(file: Path, written: dict[str, Any]) -> UploadOptions:
    for key in written:
        if key not in _FIELDS:
            raise SpecError("", unknown("field", key, _FIELDS))
    if not file.is_file():
        raise SpecError(
            "", f"there is no file {file.absolute()}; a path starts at the spec's folder"
        )
    given = {key: written[key] for key in UploadOptions.model_fields if key in written}
    given["format"] = given.get("format") or UploadOptions.format_of(file.name)
    return UploadOptions.model_validate(given)


def _name(file: Path, options: UploadOptions) -> str:
    """It changes with the file and with the way to read it, so an edit never meets an old name."""
    with file.open("rb") as content:
        hashed = hashlib.file_digest(content, "sha256").hexdigest()
    identity = digest([hashed, options.model_dump(exclude_defaults=True), READER_REVISION])
    return f"{dataset_name(file)}-{identity[:12]}"
