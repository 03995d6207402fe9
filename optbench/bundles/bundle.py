"""The files that travel with a job."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self
from zipfile import ZIP_DEFLATED, ZipFile

from optbench.bundles.sources import offers_something
from optbench.spec.errors import SpecError
from optbench.spec.fields import digest

MOST_FILES = 1000
MOST_PLUGINS = 50
LONGEST_NAME = 250
# In the zip. No file that is sent is hidden.
_LEFT_BEHIND = ".left-behind"
# Paths that are never sent. The web editor uses this too, so it is also valid JavaScript.
PRIVATE_PATH = (
    r"(^|/)(\.|(__pycache__|node_modules|site-packages|conda-meta)(/|$)|id_(rsa|dsa|ecdsa|ed25519))"
    r"|(^|[/_.-])(secrets?|credentials?|passwords?|api[_-]?keys?)([/_.-]|$)"
    r"|(^|[/_.-])token(\.(txt|json|ya?ml))?$|(^|/)kaggle\.json$|\.(env|pem|key|p12|pfx|jks|pyc)$"
)
_PRIVATE_CONTENT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[0-9A-Z]{16}|ob_[0-9a-f]{8}_[\w-]{43}|(hf|ghp)_\w{34})"
)


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes]
    """By their paths, with `/` between folders."""
    plugins: tuple[str, ...]
    """The files to load, in order."""
    left_behind: frozenset[str] = frozenset()
    """Hashes of the names of what lay beside them."""

    @classmethod
    def of(cls, files: Mapping[str, bytes], plugins: Iterable[str] = ()) -> Self:
        """Without what looks private. With no `plugins`, those of its top folder are loaded."""
        for name in files:
            _require_inside(name)
        kept = {name: content for name, content in files.items() if not is_private(name, content)}
        plugins = tuple(dict.fromkeys(plugins)) or tuple(plugins_among(kept))
        return cls(kept, plugins)

    def __post_init__(self) -> None:
        if len(self.files) > MOST_FILES or len(self.plugins) > MOST_PLUGINS:
            mend = "send a smaller folder, or only the plugin's file"
            raise _refusal(f"it may have {MOST_FILES:,} files and {MOST_PLUGINS} plugins; {mend}")
        for name in self.files:
            _require_inside(name)
            if any(str(folder) in self.files for folder in PurePosixPath(name).parents):
                raise _refusal(f"{name!r} lies inside another file")
        if not self.plugins:
            raise _refusal("no file at its top defines an optimizer or marks a function; name one")
        for name in self.plugins:
            if name not in self.files:
                raise _refusal(f"{name!r} is not sent: its name or its text looks like a secret")
            if not name.endswith(".py"):
                raise _refusal(f"{name!r} is not a Python file")

    @cached_property
    def id(self) -> str:
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return digest([hashes, self.plugins, *sorted(self.left_behind)])

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))

    def zipped(self) -> bytes:
        with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
            archive.comment = json.dumps(self.plugins, ensure_ascii=False).encode()
            for name, content in sorted(self.files.items()):
                archive.writestr(name, content)
            if self.left_behind:
                archive.writestr(_LEFT_BEHIND, " ".join(sorted(self.left_behind)))
        return file.getvalue()

    @classmethod
    def read(cls, file: Path) -> Self:
        with ZipFile(file) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
            left_behind = frozenset(files.pop(_LEFT_BEHIND, b"").decode().split())
            return cls(files, tuple(json.loads(archive.comment)), left_behind)

    def unpack(self, folder: Path) -> list[Path]:
        """Returns the files to load."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return [folder / name for name in self.plugins]


def is_private(name: str, content: bytes = b"") -> bool:
    return bool(re.search(PRIVATE_PATH, name, re.IGNORECASE) or _PRIVATE_CONTENT.search(content))


def plugins_among(files: Mapping[str, bytes]) -> list[str]:
    """A folder's plugins. Its other files may be scripts, which must not be run."""
    modules = sorted(name for name in files if name.endswith(".py"))
    tops = {name.partition("/")[0] for name in files}
    package = f"{tops.pop()}/" if len(tops) == 1 else ""
    top = package if f"{package}__init__.py" in files else ""
    at_top = (name for name in modules if "/" not in name.removeprefix(top))
    return [name for name in at_top if offers_something(files[name])]


def _require_inside(name: str) -> None:
    is_plain = name.isprintable() and "\\" not in name and len(name.encode()) <= LONGEST_NAME
    if not is_plain or {"", ".", ".."} & set(name.split("/")):
        raise _refusal(
            f"{name[:LONGEST_NAME]!r} is not a short path inside it, such as lib/mine.py"
        )


def _refusal(message: str) -> SpecError:
    return SpecError("bundle", message)
