"""A file's format, from the ending of its name."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import TypeVar

from optbench.spec.errors import SpecError

Format = TypeVar("Format", bound=str)


def format_by_suffix(file_name: str, formats: Mapping[str, Format]) -> Format:
    if found := formats.get(PurePath(file_name).suffix.lower()):
        return found
    mend = f"give one, or end the name in {', '.join(formats)}"
    raise SpecError("format", f"cannot tell the format of {file_name[:80]!r}; {mend}")
