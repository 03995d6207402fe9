"""Find the code that a plugin is made of, and hash it."""

import ast
import hashlib
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

from optbench.bundles.hashes import file_hash, library_files
from optbench.spec.fields import digest

# What every trainer has. A run's fingerprint covers those of them that decide its results.
SHARED = frozenset({"__main__", "numpy", "optbench", "torch", *sys.stdlib_module_names})


@dataclass
class Sources:
    """One plugin's own files as they were when first read, and the libraries that they import."""

    folders: list[Path]
    """Where its own modules are looked for."""
    files: dict[Path, bytes | None] = field(default_factory=dict)
    """None for a file that is missing."""
    modules: dict[str, Path] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)

    def read(self, path: Path) -> bytes:
        """The same bytes at every call, so that a late import runs what was hashed."""
        if path not in self.files:
            self.files[path] = _bytes_or_none(path)
        if (code := self.files[path]) is None:
            raise FileNotFoundError(f"cannot read the file {path}")
        return code

    def begin(self, path: Path) -> str | None:
        """Read a plugin's file and all that it may import.

        Returns its name in its package, if it imports from that. Otherwise it is run as a script.
        """
        code = self.read(path)
        packages = list(takewhile(lambda up: (up / "__init__.py").is_file(), path.parents))
        if not (packages and _imports_from(code, packages[-1].name)):
            self.follow(path)
            return None
        root = packages[-1].parent
        self.folders = [] if is_installed(root) else [root]
        name = ".".join(path.with_suffix("").relative_to(root).parts).removesuffix(".__init__")
        self.add(name)
        return name

    def follow(self, path: Path, package: str = "") -> None:
        """Read all that a file may import, even from inside a function, without running it."""
        for name in _imported_names(self.read(path), package):
            self.add(name)

    def add(self, name: str) -> None:
        """Read the plugin's own files that `import name` executes."""
        parts = name.split(".")
        if parts[0] in SHARED:
            return
        for depth in range(1, len(parts) + 1):
            module = ".".join(parts[:depth])
            if module not in self.modules and (file := self._file_of(parts[:depth])):
                self.modules[module] = file
                self.follow(file, module if file.stem == "__init__" else module.rpartition(".")[0])
        if not any(module.partition(".")[0] == parts[0] for module in self.modules):
            self.libraries.add(parts[0])
            for folder in self.folders[:1]:
                self.files.setdefault(folder / f"{parts[0]}.py", None)  # It may yet be written.

    def hash(self) -> str:
        """Of contents alone, so that one plugin has one hash on every machine."""
        files = {path: code for path, code in self.files.items() if code is not None}
        own = [(path.name, hashlib.sha256(code).hexdigest()) for path, code in files.items()]
        installed = [file for name in self.libraries for file in library_files(name)]
        # Compiled parts differ between machines. They are among a run's inputs instead.
        python = [(file.name, file_hash(file)) for file in installed if file.suffix == ".py"]
        return digest(sorted(own + python))

    def changed(self) -> bool:
        return any(_bytes_or_none(path) != code for path, code in self.files.items())

    def _file_of(self, parts: list[str]) -> Path | None:
        for stem in (folder.joinpath(*parts) for folder in self.folders):
            for file in stem / "__init__.py", stem.with_name(f"{stem.name}.py"):
                if file.is_file():
                    return file
        return None


def is_installed(path: Path) -> bool:
    """Whether it belongs to Python or to an installed package, which nobody edits in place."""
    homes = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return f"{path.resolve()}/".startswith(tuple(map(_resolved, homes)))


@cache
def _resolved(folder: str) -> str:
    return f"{Path(folder).resolve()}/"


def offers_something(code: bytes) -> bool:
    """Whether it seems to define an optimizer or mark a function. One that cannot parse may."""
    nodes = list(_nodes(code))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    definitions = (node for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef))
    signs = (
        ast.unparse(sign).partition("(")[0]
        for node in definitions
        for sign in [*node.decorator_list, *getattr(node, "bases", ())]
        if not node.name.startswith("_")
    )
    marks = (re.search(r"(?i)optbench\.|optim(?!.*sched)", imported.get(x, x)) for x in signs)
    return any(marks) or (not nodes and b"optim" in code)


def texts_in(code: bytes) -> Iterator[str]:
    constants = (node.value for node in _nodes(code) if isinstance(node, ast.Constant))
    return (each for each in constants if isinstance(each, str))


def _imports_from(code: bytes, package: str) -> bool:
    """Whether it has a relative import, or one that names `package`."""
    relative = any(isinstance(node, ast.ImportFrom) and node.level for node in _nodes(code))
    return relative or any(name.partition(".")[0] == package for name in _imported_names(code, ""))


def likely_names(path: Path) -> list[str]:
    """What a file defines or imports, judged by its text, since it may not even parse."""
    text = (_bytes_or_none(path) or b"").decode(errors="replace")
    found = re.findall(r"(?m)^(?:class (\w+)|from (?!torch\b)\S+ import (\([^)]*|.*))", text)
    return re.findall(r"\w+", " ".join(map("".join, found)))


def _imported_names(code: bytes, package: str) -> Iterator[str]:
    for node in _nodes(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _nodes(code: bytes) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # reported if it is run
        yield from ast.walk(ast.parse(code))


def _bytes_or_none(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
