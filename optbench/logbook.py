"""`optbench.log`: series of a plugin's own. Nothing here imports torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MOST_SERIES = 100
_NAME = re.compile(r"\w[\w./-]{0,99}")


class Logbook:
    """What one run has logged in its present step. Entering it makes it the one that is written."""

    _open: "Logbook | None" = None  # not a context variable: hooks run in autograd's own threads

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}
        self._names: set[str] = set()

    def __enter__(self) -> None:
        Logbook._open = self

    def __exit__(self, *_: object) -> None:
        Logbook._open = None

    def write(self, name: str, value: Any) -> None:
        if name not in self._names:
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise ValueError(f"name a series with letters, digits and _ . / -, not {name!r}")
            if len(self._names) == MOST_SERIES:
                raise ValueError(f"a run may log {MOST_SERIES} series, and {name!r} is one more")
            self._names.add(name)
        if hasattr(value, "detach"):  # a tensor stays on its device, so that nothing waits for it
            if value.numel() != 1:
                raise ValueError(f"log one number as {name!r}, not a tensor of {value.numel()}")
            self._entries[name] = value.detach().clone()
        else:
            self._entries[name] = float(value)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """What is logged inside replaces no entry, so a step's own pass keeps its say."""
        earlier = dict(self._entries)
        try:
            yield
        finally:
            self._entries |= earlier

    def take(self) -> dict[str, Any]:
        entries, self._entries = self._entries, {}
        return entries


class Notepad(Logbook):
    """Keeps what an accelerator logs for several runs at once, to be written in each one's book."""

    def write(self, name: str, value: Any) -> None:
        self._entries[name] = value.detach().clone() if hasattr(value, "detach") else value


def log(name: str, value: Any) -> None:
    """Add a point to the run's series `log/<name>`. Outside optbench this does nothing."""
    if Logbook._open:
        Logbook._open.write(name, value)
