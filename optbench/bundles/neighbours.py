"""What lay beside a bundle's files and was not sent. Only hashes of the names travel."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path, PurePosixPath

from optbench.bundles.bundle import is_private
from optbench.bundles.sources import texts_in
from optbench.spec.fields import digest

# In a folder with more, whatever the worker lacks is taken to have been left behind.
MOST_NEIGHBOURS = 5000

_GOES_UP = re.compile(rb"""\.\./|["']\.\.["']|parent\.parent|parents\[|dirname\(.*dirname""")


class NotSent(SystemExit):
    """Not an `Exception`, which a plugin's fallback might catch."""

    def __init__(self, name: str) -> None:
        what = f"all of the folder {name}" if name.endswith("/") else repr(name)
        super().__init__(
            f"The code looks for {what}, which the sender has but did not send. Send the folder "
            "that holds it with `--plugin FOLDER`, or give its absolute path on the workers."
        )


def left_behind(sent: Mapping[str, bytes], root: Path, here: Path) -> frozenset[str]:
    """The top of a bundle stands for `root`, and also for `here`, the working folder."""
    code = [content for name, content in sent.items() if name.endswith(".py")]
    found = (re.search(r"[\w.-]*\*[\w.*-]*$", text) for each in code for text in texts_in(each))
    patterns = {each[0] for each in found if each}
    folders = {str(folder) for name in sent for folder in PurePosixPath(name).parents}
    taken, names = folders | sent.keys(), set[str]()
    places = [(each, root / each) for each in folders] + [(".", here)]
    if any(map(_GOES_UP.search, code)):
        places += [("..", root.parent), ("..", here.parent)]
    for folder, path in places:
        entries = [*islice(_names_in(path), MOST_NEIGHBOURS + 1)]
        paths = {os.path.normpath(f"{folder}/{each}"): each for each in entries}
        lacked = {name: x for name, x in paths.items() if name not in taken and not is_private(x)}
        if len(entries) > MOST_NEIGHBOURS:
            names |= {f"{folder}/*", f"{folder}/"}
        elif lacked:
            names |= lacked.keys()
            # A listing is as good as the sender's if it is for patterns that match none of them.
            if not patterns or any(fnmatch(x, each) for x in lacked.values() for each in patterns):
                names.add(f"{folder}/")
    return frozenset(map(digest, names))


def lacked(path: Path, is_listed: bool, root: Path, left: Collection[str]) -> str | None:
    """On a worker: the name of what was left behind, if that changes what is found at `path`."""
    name = PurePosixPath(os.path.relpath(path, root))
    if os.path.lexists(path):
        return f"{name}/" if is_listed and digest(f"{name}/") in left else None
    while name.parents and not os.path.lexists(root / name.parent):
        name = name.parent
    return str(name) if digest(str(name)) in left or digest(f"{name.parent}/*") in left else None


def _names_in(folder: Path) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (each.name for each in entries if each.name.isprintable())
