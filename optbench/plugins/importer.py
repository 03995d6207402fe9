"""Import a plugin from exactly the bytes that are hashed, and never from a cached `.pyc`."""

import hashlib
import importlib.util
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from optbench.bundles.sources import SHARED, Sources, is_installed
from optbench.plugins import hooks
from optbench.plugins.inputs import InputLog


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: Path, sources: Sources) -> None:
        super().__init__(name, str(path))
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._sources.read(Path(self.path)), self.path, "exec", dont_inherit=True)


class Importer(MetaPathFinder):
    """Serves plugins' own modules. A plugin's folder never joins `sys.path`, where a stray
    `random.py` would reach every library in the process."""

    def __init__(self, root: Path | None = None, left_behind: Collection[str] = ()) -> None:
        self.plugins: list[Sources] = []
        self.inputs = InputLog(self.plugins, root, left_behind)
        self._loading: Sources | None = None

    def install(self) -> None:
        """Take the place of any earlier importer, and forget the modules that it loaded."""
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, Importer))]
        for name, module in list(sys.modules.items()):
            if is_plugin_code(module):
                del sys.modules[name]
        importlib.invalidate_caches()

    def import_file(self, path: Path) -> tuple[ModuleType, Sources]:
        """Run a file as a script; or as a member of its package, if it imports from that."""
        sources = Sources([path.parent])
        with self._recording(sources):
            name = sources.begin(path)
            self._refuse_clashes(sources)
            if name:
                return importlib.import_module(name), sources
            name = f"optbench_plugin_{hashlib.sha256(sources.read(path)).hexdigest()[:12]}"
            module = sys.modules[name] = importlib.util.module_from_spec(_spec(name, path, sources))
            _Loader(name, path, sources).exec_module(module)
            sources.folders += [Path(each) for each in sys.path if not is_installed(Path(each))]
            sources.follow(path)  # again, for folders that the file put on `sys.path`
            return module, sources

    def import_installed(self, name: str) -> tuple[ModuleType, Sources]:
        sources = Sources([])
        with self._recording(sources):
            sources.add(name)
            module = importlib.import_module(name)
            if module.__file__:
                sources.follow(Path(module.__file__), module.__package__ or "")
            return module, sources

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        for sources in reversed(self.plugins):
            if name in sources.modules:
                return _spec(name, sources.modules[name], sources)
            if path is None and any(each.startswith(f"{name}.") for each in sources.modules):
                return PathFinder.find_spec(name, list(map(str, sources.folders)))
        if name.partition(".")[0] in SHARED:
            return None
        if self._loading and (file := _editable_file(name, path)):
            return _spec(name, file, self._loading)
        if path is None:
            hooks.tell("library", name)
        return None

    @contextmanager
    def _recording(self, sources: Sources) -> Iterator[None]:
        self.plugins.append(sources)
        self._loading = sources
        hooks.listen(self.inputs)
        try:
            yield
        finally:
            self._loading = None
            self.inputs.note_libraries(sources)

    def _refuse_clashes(self, sources: Sources) -> None:
        for other in self.plugins:
            for name, file in sources.modules.items():
                if other.modules.get(name, file) != file:
                    sources.modules.clear()
                    raise ImportError(
                        f"{file} and {other.modules[name]} are both imported as {name}; rename one"
                    )


def is_plugin_code(module: object) -> bool:
    return isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Loader)


def is_plugin_function(function: FunctionType) -> bool:
    return isinstance(function.__globals__.get("__loader__"), _Loader)


def _editable_file(name: str, path: Sequence[str] | None) -> Path | None:
    found = PathFinder.find_spec(name, path)
    if found and found.origin and isinstance(found.loader, SourceFileLoader):
        return None if is_installed(Path(found.origin)) else Path(found.origin)
    return None


def _spec(name: str, file: Path, sources: Sources) -> ModuleSpec:
    spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, sources))
    assert spec is not None
    return spec
