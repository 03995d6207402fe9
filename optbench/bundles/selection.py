"""Which of a user's files go with a plugin. It is judged by their text: nothing is run."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from optbench.bundles.bundle import MOST_FILES, Bundle, is_private, plugins_among
from optbench.bundles.neighbours import left_behind
from optbench.bundles.sources import Sources, texts_in
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits

# A file or a folder that the code merely names is sent up to this size.
SMALL_BYTES = 2**20


def pack(paths: Sequence[Path], limits: Limits) -> Bundle:
    """Folders whole; each plugin with the local modules and small files that it names."""
    paths, here = [path.resolve() for path in paths], Path.cwd()
    folders = [path for path in paths if path.is_dir()]
    files = {file for folder in folders for file in islice(_files_in(folder), MOST_FILES + 1)}
    roots = [each.parent if (each / "__init__.py").is_file() else each for each in folders]
    for plugin in (plugins := plugin_files(paths)):
        sources = Sources([plugin.parent])
        sources.begin(plugin)
        roots += sources.folders or [plugin.parent]
        for module, code in sources.files.items():
            if code is not None:
                names = set(texts_in(code))
                suffixed = (module.stem + name for name in names if re.fullmatch(r"\.\w+", name))
                files |= {module, *_named(module.parent, [*names, *suffixed])}
                if from_here := set(_named(here, names)):
                    files |= from_here
                    roots.append(here)
    root = Path(os.path.commonpath(roots))
    named = {file.relative_to(root).as_posix(): file for file in files}
    sizes = {name: file.stat().st_size for name, file in named.items()}
    mend = f"leave out data such as {max(sizes, key=sizes.__getitem__)}, or name only the plugin"
    limits.require("max_bundle_bytes", sum(sizes.values()), "plugin", mend)
    contents = {name: file.read_bytes() for name, file in named.items()}
    bundle = Bundle.of(contents, (plugin.relative_to(root).as_posix() for plugin in plugins))
    return replace(bundle, left_behind=left_behind(bundle.files, root, here))


def plugin_files(paths: Iterable[Path]) -> list[Path]:
    """The files to load: those that are named, and a named folder's own."""
    files = []
    for path in paths:
        if not path.exists():
            raise SpecError("plugin", f"there is no {path}")
        if not path.is_dir():
            files.append(path)
        elif found := plugins_among({file.name: file.read_bytes() for file in path.glob("*.py")}):
            files += [path / name for name in found]
        elif not any(other.is_file() and other.is_relative_to(path) for other in paths):
            mend = "name the plugin's own file as well"
            raise SpecError(
                "plugin", f"no file in {path} defines an optimizer or marks one; {mend}"
            )
    return files


def _named(folder: Path, texts: Iterable[str]) -> Iterator[Path]:
    """The small files and folders inside `folder` that some text is a path or a pattern for."""
    for text in texts:
        if re.fullmatch(r"(\*\.)?\w[\w .*/-]{0,200}", text) and not re.search(r"\.\.|\*\*", text):
            with suppress(OSError):
                for path in folder.glob(text):
                    if _may_go(path, folder):
                        files = (
                            list(islice(_files_in(path), MOST_FILES)) if path.is_dir() else [path]
                        )
                        if sum(file.stat().st_size for file in files) <= SMALL_BYTES:
                            yield from files


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = (name for name in folders if _may_go(Path(parent, name), folder))
        yield from (path for name in files if _may_go(path := Path(parent, name), folder))


def _may_go(path: Path, folder: Path) -> bool:
    """Neither private, nor an environment, nor a link to somewhere else."""
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    is_inside = path.resolve().is_relative_to(folder.resolve()) and (
        path.is_file() or path.is_dir()
    )
    return is_inside and not (is_environment or is_private(path.relative_to(folder).as_posix()))
