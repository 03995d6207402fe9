"""What plugins have read, as a compiler cache would record it.

An input is named `KIND:TARGET`, such as `file:settings.json`, and is known only by a hash. A run
may stand in for an equal one while each of its inputs still has the hash that it had.

Some inputs are also pinned: a job stops if they differ between its runs. Those are the ones that
a user would edit, and not those in which two sound workers differ.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType

from torch.utils.data import Dataset

from optbench.bundles.hashes import (
    FOLDER,
    MISSING,
    file_hash,
    folder_hash,
    is_compiled,
    library_hash,
)
from optbench.bundles.neighbours import NotSent, lacked
from optbench.bundles.sources import SHARED, Sources, texts_in
from optbench.plugins import hooks
from optbench.results.inputs import PINNED, UNSURE, Inputs, joined
from optbench.spec.fields import digest

# Each run stores the list. A plugin that reads more is always trained again.
MOST_INPUTS = 2000

_STDLIB = sys.stdlib_module_names
_UNSEEN = "unseen:"
_PATHS = ("file:", "folder:")
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
# These read on their own account, even where a plugin has set them off.
_IMPORT_SYSTEM = ("importlib._bootstrap", "importlib.metadata", "linecache")
_COMPILERS = ("torch._dynamo", "torch._inductor", "triton", "optbench.kernels")
_MACHINES_VARIABLES = re.compile(
    r"^(SLURM|PBS|LSB|CUDA|NVIDIA|OMP|MKL|LC)_|RANK$|^(USER|LOGNAME|HOSTNAME|LANG|TERM|COLUMNS|LINES)$"
)


class InputLog:
    """For the life of the process, since a plugin may keep what it read for its later runs."""

    def __init__(
        self, plugins: Sequence[Sources], root: Path | None, left_behind: Collection[str] = ()
    ) -> None:
        """Paths under `root`, a bundle's folder, are named as if every bundle had the same one."""
        self._plugins, self._root, self._left_behind = plugins, root, left_behind
        with hooks.muted():
            # As they were before any plugin ran, which is how the next process will find them.
            self._folder, self._variables = Path.cwd(), dict(os.environ)
        # By reader: one of a plugin's own files, or a library.
        self._read: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._pins: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._first: Inputs = {}
        self._libraries: set[str] = set()
        self._outputs: set[Path] = set()
        self._by_source: dict[str, Sources] = {}
        self._when_loaded: Inputs = {}

    def of(self, sources: Iterable[str]) -> Inputs:
        """What the plugins with these hashes have read so far."""
        plugins = [self._by_source[each] for each in sources]
        inputs, pins = joined(*map(self._of, plugins)), joined(*map(self._pins_of, plugins))
        return pins | (inputs if len(inputs) <= MOST_INPUTS else {_UNSEEN: UNSURE})

    def files_of(self, sources: Iterable[str]) -> list[str]:
        return [str(file) for each in sorted(sources) for file in self._by_source[each].files]

    def may_read_unheard(self, sources: Iterable[str]) -> bool:
        """Whether these plugins use compiled code other than torch's and numpy's."""
        read = {
            name for each in sources for name in self._asked_by(self._by_source[each], self._read)
        }
        libraries = (name.removeprefix("library:") for name in read if name.startswith("library:"))
        with hooks.muted():
            return any(name == hooks.CTYPES or is_compiled(name) for name in libraries)

    def libraries_of(self, sources: Iterable[str]) -> set[str]:
        """Those that may keep these plugins' runs' state.

        They are written for torch, or are plain Python that a plugin imports. That leaves out the
        likes of scipy, which are large and keep none.
        """
        named = {library for each in sources for library in self._by_source[each].libraries}
        for_torch, compiled = set(), set()
        for name, module in [*sys.modules.items()] if named else ():
            if (library := name.partition(".")[0]) in self._libraries:
                names = getattr(module, "__dict__", {})
                for_torch |= {library} if "torch" in names else set()
                compiled |= {library} if str(names.get("__file__")).endswith(".so") else set()
        return for_torch | (named - compiled)

    def present(self, name: str) -> str:
        """The hash that this input has now."""
        kind, _, target = name.partition(":")
        with hooks.muted():
            match kind:
                case "file" | "folder" if self._lacked(kind, Path(self._root or "", target)):
                    return "not sent"
                case "file":
                    return file_hash(Path(self._root or "", target))
                case "folder":
                    return folder_hash(Path(self._root or "", target))
                case "library":
                    return library_hash(target)
                case "variable" if target == "*":
                    return digest(sorted(self._variables))
                case "variable":
                    return digest([target, self._variables.get(target)])
                case "place":
                    files = [each for plugin in self._plugins for each in plugin.files]
                    paths = [self._folder, *(each for each in files if each.name == target)]
                    return digest([self._name(kind, path) for path in paths])
        return "unknown"

    def changed_since_loading(self) -> bool:
        """Whether a path that is pinned, or was read at import, has changed. It is quick to ask."""
        pins = {name: self._first[name] for each in [*self._pins.values()] for name in [*each]}
        return self._differ(self._when_loaded | pins)

    def changed_since_read(self) -> bool:
        """Whether any input has, so that what this process keeps in memory may be out of date."""
        return self._differ(self._first)

    def end_loading(self) -> None:
        """A change during loading is the plugins' own doing, and would recur at each reload."""
        for plugin in self._plugins:
            for code in filter(None, plugin.files.values()):
                self._note_named(plugin, texts_in(code))
        self._first = {name: self.present(name) for name in list(self._first)}
        self._when_loaded = {name: x for name, x in self._first.items() if name.startswith(_PATHS)}
        for pins in self._pins.values():
            pins.update({name: self._portable(name) for name in pins})

    def note_sources(self, sources: Iterable[str]) -> None:
        """Those that are new belong to the plugin that was loaded last."""
        self._by_source = dict.fromkeys(sources, self._plugins[-1]) | self._by_source

    def note_named(self, sources: Iterable[str], texts: Collection[str]) -> None:
        """Count as read the files of compiled readers that `texts` name for these plugins."""
        for plugin in (self._by_source[each] for each in sources):
            self._note_named(plugin, texts)

    def _note_named(self, plugin: Sources, texts: Iterable[str]) -> None:
        script = next(iter(plugin.files), self._folder)
        for text in (each for each in texts if each.endswith(hooks.UNHEARD)):
            for folder in script.parent, self._folder:
                if self.present(name := self._name("file", folder / text)) != MISSING:
                    self._note([str(script)], name)

    def note_libraries(self, plugin: Sources) -> None:
        """Those that it names, which may have been imported before it or may never be."""
        self._libraries |= plugin.libraries
        for library in plugin.libraries:
            self._note([library], f"library:{library}")

    def hear(self, access: hooks.Access, target: str, frame: FrameType) -> None:
        if access in ("file", "folder"):
            self._require_sent(access, Path(target), frame)
        is_sure, access = access != "named", "file" if access == "named" else access
        is_file = access in ("file", "folder", "output")
        if (is_file and target.startswith(_NOT_FILES)) or not (
            readers := self._readers(access, frame)
        ):
            return
        if access == "library":
            self._libraries.add(target)
            self._note([target, *readers], f"library:{target}")
        elif access == "unseen":
            self._note(readers, _UNSEEN)
        elif access == "output":
            self._outputs.add(Path(target).absolute())
        elif access == "variable" or Path(target).absolute() not in self._outputs:
            name = self._name(access, Path(target).absolute()) if is_file else f"variable:{target}"
            self._note(readers, name)
            if is_sure and self._is_users(access, target, readers, frame):
                self._pin(readers, name)

    def _require_sent(self, access: hooks.Access, path: Path, frame: FrameType) -> None:
        """Or a plugin might quietly do without what it has at home."""
        if not ((lack := self._lacked(access, path)) and path.absolute() not in self._outputs):
            return
        makes_it = any(each.f_code is os.makedirs.__code__ for _, each in _callers(frame))
        is_excused = makes_it or _is_loading(self._known_libraries(), frame)
        # As for an output, since a data set's own reading counts here too.
        if self._readers("output", frame) and not is_excused:
            raise NotSent(lack)

    def _lacked(self, kind: str, path: Path) -> str | None:
        if not (self._root and self._left_behind):
            return None
        return lacked(path, kind == "folder", self._root, self._left_behind)

    def _known_libraries(self) -> set[str]:
        return self._libraries.union(*(plugin.libraries for plugin in self._plugins))

    def _is_users(
        self, access: hooks.Access, target: str, readers: set[str], frame: FrameType
    ) -> bool:
        """A library's own business is left out, and so is where this machine keeps things."""
        if libraries := readers & self._known_libraries():
            is_loading = _is_loading(libraries, frame)
            return access == "file" and not is_loading and file_hash(Path(target)) != MISSING
        if access == "variable":
            is_path = self._variables.get(target, "").startswith("/")
            return not (is_path or _MACHINES_VARIABLES.search(target))
        return True

    def _pin(self, readers: Collection[str], name: str) -> None:
        if name in self._first and (now := self._portable(name)) != FOLDER:
            for pins in (self._pins[each] for each in readers):
                # A plugin often looks for a file, makes it where no hook sees, and reads it.
                pins[name] = now if pins.get(name, MISSING) in (now, MISSING) else UNSURE

    def _portable(self, name: str) -> str:
        kind, _, target = name.partition(":")
        with hooks.muted():
            path = Path(self._root or "", target)
            return file_hash(path, across_machines=True) if kind == "file" else self.present(name)

    def _pins_of(self, plugin: Sources) -> Inputs:
        """Paths start at the plugin's folder, which two workers may have in different places."""
        pins, own = self._asked_by(plugin, self._pins), self._written()
        if "variable:*" in pins:  # It went through them all.
            own |= {name for name in pins if name.startswith("variable:")}
        own |= {name for name, x in pins.items() if x == MISSING != self.present(name)}
        home = (script := next(iter(plugin.files), self._folder)).parent
        return {
            PINNED + name.replace(f":{home}/", ":", 1) + f"\n{script.name}": x
            for name, x in pins.items()
            if name not in own
        }

    def _asked_by(self, plugin: Sources, by_reader: defaultdict[str, Inputs]) -> Inputs:
        readers = [*map(str, plugin.files)]
        if plugin.libraries:  # Which of them needs which cannot be seen, once each has loaded.
            readers += self._libraries
        inputs = joined(*(by_reader[each].copy() for each in readers))
        for own in plugin.files:
            inputs.pop(self._name("file", own), None)
        return inputs

    def _of(self, plugin: Sources) -> Inputs:
        inputs = self._asked_by(plugin, self._read)
        if any(name.startswith(_PATHS) for name in inputs):
            # Elsewhere, the same code would have asked for other paths.
            place = f"place:{next(iter(plugin.files)).name}"
            inputs[place] = self.present(place)
        return inputs

    def _differ(self, inputs: Inputs) -> bool:
        """What the plugins have written themselves is no news to them."""
        names = inputs.keys() - self._written() - {_UNSEEN}
        return any(self.present(name) != inputs[name] for name in names)

    def _written(self) -> set[str]:
        files = {self._name("file", path) for path in self._outputs}
        return files | {self._name("folder", path.parent) for path in self._outputs}

    def _note(self, readers: Collection[str], name: str) -> None:
        open_to_more = [
            self._read[each] for each in readers if len(self._read[each]) <= MOST_INPUTS
        ]
        now = self.present(name) if open_to_more and name != _UNSEEN else UNSURE
        for inputs in open_to_more:
            self._first.setdefault(name, now)
            if inputs.setdefault(name, now) != now:
                inputs[name] = UNSURE  # It has been read both before and after a change.

    def _name(self, kind: str, path: Path) -> str:
        is_bundled = self._root and path.is_relative_to(self._root)
        return f"{kind}:{path.relative_to(self._root) if self._root and is_bundled else path}"

    def _readers(self, access: hooks.Access, frame: FrameType) -> set[str]:
        """The plugins' files and libraries on the stack, unless it is asked for someone else."""
        readers: set[str] = set()
        libraries = self._known_libraries()
        files = {str(file) for plugin in self._plugins for file in plugin.files}
        asker = ""
        for module, each in _callers(frame):
            package, code = module.partition(".")[0], each.f_code
            if package in _STDLIB:
                if not asker and access != "library" and module in _IMPORT_SYSTEM:
                    return set()
                continue
            asker = asker or package
            if not readers and _is_anothers(access, asker, module, each):
                return set()
            if (file := getattr(each.f_globals.get("__loader__"), "path", None)) in files:
                readers.add(str(file))
            elif package in libraries:
                if access == "unseen" and code.co_name == "<module>":
                    return set()  # many a library asks `uname` or `ldconfig` as it loads
                readers.add(package)
        return readers


def _callers(frame: FrameType | None) -> Iterator[tuple[str, FrameType]]:
    """Innermost first, each with its module's name, and without the frames that only listen."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module != hooks.__name__ and frame.f_code.co_name != "find_spec":
            yield module, frame
        frame = frame.f_back


def _is_loading(libraries: set[str], frame: FrameType) -> bool:
    loading = (name for name, each in _callers(frame) if each.f_code.co_name == "<module>")
    return not libraries.isdisjoint(name.partition(".")[0] for name in loading)


def _is_anothers(access: hooks.Access, asker: str, module: str, frame: FrameType) -> bool:
    """Whether something that the revisions or the data's own hash cover is doing the asking."""
    function = frame.f_code.co_name
    if module.startswith(_COMPILERS) or (function == "<module>" and module.split(".")[0] in SHARED):
        return True
    if function in ("__getitem__", "__getitems__") and access in ("file", "folder"):
        return isinstance(frame.f_locals.get("self"), Dataset)
    return asker == "optbench" or (asker in SHARED and access not in ("file", "folder", "output"))
