"""Files that go to the server, and files that come from it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optbench.bundles.selection import pack
from optbench.client.errors import Invalid
from optbench.results.exports import SUFFIXES
from optbench.results.jobs import JobRun
from optbench.spec.catalog.datasets import FORMATS
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.suffixes import format_by_suffix

FilePath = str | os.PathLike[str]
Spec = FilePath | Mapping[str, Any]


def spec_bytes(spec: Spec) -> bytes:
    """A file goes as it is, so that only the server needs to read YAML."""
    if isinstance(spec, str | os.PathLike):
        return Path(spec).expanduser().read_bytes()
    return as_json(spec)


def bundle_parts(
    plugins: Sequence[FilePath], limits: Limits
) -> list[tuple[str, tuple[str, bytes]]]:
    """The parts of the form that sends these files and folders."""
    if isinstance(plugins, str) or not all(isinstance(each, str | os.PathLike) for each in plugins):
        raise Invalid(
            "plugins: give a list of files or folders; only `optbench.run` takes a class", 422
        )
    try:
        bundle = pack([Path(each).expanduser() for each in plugins], limits)
    except SpecError as error:
        raise Invalid(str(error), 422) from None
    others = sorted(bundle.files.keys() - bundle.plugins)
    roles = dict.fromkeys(bundle.plugins, "plugin") | dict.fromkeys(others, "file")
    parts = [(role, (name, bundle.files[name])) for name, role in roles.items()]
    left_behind = " ".join(bundle.left_behind).encode()
    return [*parts, ("left_behind", ("hashes", left_behind))] if left_behind else parts


def as_json(value: Any) -> bytes:
    return json.dumps(value, default=_plain).encode()


def _plain(value: Any) -> Any:
    """Grids are often made by `range` or `numpy.logspace`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)


def dataset_name(path: Path) -> str:
    """`my table.csv` as `my_table`."""
    return _plain_name(path.stem) or "data"


def weights_name(run: JobRun) -> str:
    return f"{_plain_name(run.label) or 'entry'}-seed{run.seed}-run{int(run.id)}.safetensors"


def _plain_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_-")[:50]


def upload_format(path: Path) -> str:
    return _format_by_suffix(path, FORMATS)


def export_format(path: Path) -> str:
    formats = {suffix: name for name, suffix in SUFFIXES.items()}
    return _format_by_suffix(path, formats | {".yml": "spec"})


def _format_by_suffix(path: Path, formats: Mapping[str, str]) -> str:
    try:
        return format_by_suffix(path.name, formats)
    except SpecError as error:  # callers catch the client's own errors
        raise Invalid(str(error), 422) from None


def destination(path: Path) -> Path:
    """What a download replaces: the file behind a link, and never a folder or a device."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} is not a regular file; name a file to write")
    return target
