"""Hearing of each file, folder, variable and library that this process asks for."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from types import FrameType
from typing import Any, Literal, Protocol
from weakref import WeakSet

import safetensors.torch
import torch

# `unseen` is a subprocess or a connection: what comes back from one cannot be checked.
# `named` is a file that compiled code may be about to read, or to write.
Access = Literal["file", "folder", "variable", "library", "output", "unseen", "named"]

CTYPES = "_ctypes"

# Compiled code opens these, where no hook sees it, and perhaps too late for a rehearsal to.
UNHEARD = (
    *(".safetensors", ".h5", ".hdf5", ".nc", ".parquet", ".arrow", ".feather"),
    *(".onnx", ".gguf", ".model"),
)

_EVENTS: dict[str, tuple[Access, int]] = {  # with the place of the argument that names it
    "os.listdir": ("folder", 0),
    "os.scandir": ("folder", 0),
    "os.rename": ("output", 1),
    "ctypes.dlopen": ("file", 0),
    "sqlite3.connect": ("file", 0),
    "os.system": ("unseen", 0),
    "os.posix_spawn": ("unseen", 0),
    "subprocess.Popen": ("unseen", 0),
    "socket.connect": ("unseen", 0),
}


class Listener(Protocol):
    def hear(self, access: Access, target: str, frame: FrameType) -> None: ...


class _Thread(threading.local):
    is_muted = False


# Python never removes an audit hook, so there is one, for as long as the process lives.
_listeners: WeakSet[Listener] = WeakSet()
_thread = _Thread()


def listen(listener: Listener) -> None:
    """For as long as something else keeps the listener alive."""
    _install()
    _listeners.add(listener)


def tell(access: Access, target: object) -> None:
    if _thread.is_muted or not _listeners:
        return
    with muted():
        name = os.fsdecode(target) if isinstance(target, str | bytes | os.PathLike) else ""
        if name or access == "unseen":
            for listener in list(_listeners):
                listener.hear(access, name, sys._getframe(1))


@contextmanager
def muted() -> Iterator[None]:
    """For a listener's own reading."""
    before, _thread.is_muted = _thread.is_muted, True
    try:
        yield
    finally:
        _thread.is_muted = before


@cache
def _install() -> None:
    sys.addaudithook(_audit)
    # Asking whether a file exists, reading a variable, and compiled code raise no audit event.
    os.stat, os.access = _telling(os.stat), _telling(os.access)
    os.environ.__class__ = _Environment
    for module in safetensors, safetensors.torch:
        vars(module)["safe_open"] = _telling(module.safe_open)
    torch.from_file = _telling(torch.from_file)
    os.fspath = _naming(os.fspath)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            tell("file", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            tell("output", path)
    elif event == "ctypes.dlsym":
        tell("library", CTYPES)
    elif event in _EVENTS:
        access, place = _EVENTS[event]
        tell(access, "." if access == "folder" and arguments[0] is None else arguments[place])


def _telling(ask: Callable[..., Any]) -> Any:
    @wraps(ask)
    def told(*arguments: Any, **options: Any) -> Any:
        tell("file", arguments[0] if arguments else options.get("path", options.get("filename")))
        return ask(*arguments, **options)

    for able in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks:
        if ask in able:
            able.add(told)
    return told


def _naming(fspath: Callable[[Any], Any]) -> Any:
    """A library's Python passes a path through this before its compiled part opens it."""

    @wraps(fspath)
    def named(path: Any) -> Any:
        if isinstance(text := fspath(path), str) and text.endswith(UNHEARD):
            tell("named", text)
        return text

    return named


class _Environment(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        tell("variable", name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        tell("variable", "*")
        return super().__iter__()
