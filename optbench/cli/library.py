"""`optbench.run`: what the command of that name does, for a script or a notebook."""

import atexit
import json
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from optbench.bundles.objects import write_plugins
from optbench.cli.connection import serving_here
from optbench.cli.embedded import train_spec
from optbench.cli.specs import Spec as WrittenSpec
from optbench.cli.specs import read_spec
from optbench.client import Client, Invalid, Job
from optbench.client.files import FilePath, Spec, as_json
from optbench.results.jobs import ErrorDocument
from optbench.settings import Settings, read_settings
from optbench.spec.errors import SpecError

Plugin = FilePath | Callable[..., Any]

# By settings. The jobs that `run` has returned answer through these, until the process ends.
_clients: dict[str, Client] = {}


def run(spec: Spec, *, plugins: Iterable[Plugin] = (), device: str | None = None) -> Job:
    """Train a comparison here, with no server, and return the finished job.

    `spec` is a dict, a file or a study's name. A plugin is a file, a folder, an optimizer's class
    or a marked function. After an interrupt, the same call goes on from where it stopped.
    """
    try:
        settings = read_settings()
        with TemporaryDirectory(prefix="optbench-") as scratch:
            files = _files(plugins, root := Path(scratch).resolve())
            written = _written(spec, settings)
            report = train_spec(settings, written, files, device, threading.Event, root)
    except SpecError as error:
        faults = [ErrorDocument.Fault(**fault._asdict()) for fault in error.faults]
        raise Invalid(str(error), 422, faults) from None
    assert report, "only a signal's handler stops it without an exception"
    return _client(settings).job(report.job.id).wait(progress=False)


def _written(spec: Spec, settings: Settings) -> WrittenSpec:
    if isinstance(spec, str | os.PathLike):
        return read_spec(str(Path(spec).expanduser()), settings)
    return WrittenSpec(json.loads(as_json(spec)), Path())


def _files(plugins: Iterable[Plugin], folder: Path) -> list[Path]:
    paths, objects = [], []
    for each in [plugins] if isinstance(plugins, str) else plugins:
        if isinstance(each, str | os.PathLike):
            paths.append(Path(each).expanduser())
        elif callable(each) and hasattr(each, "__name__"):
            objects.append(each)
        else:
            kind = type(each).__name__
            raise SpecError(
                "plugins", f"give files, classes or marked functions, not {kind} objects"
            )
    return paths + write_plugins(objects, folder)


def _client(settings: Settings) -> Client:
    if (key := settings.model_dump_json()) not in _clients:
        atexit.register((stack := ExitStack()).close)
        _clients[key] = stack.enter_context(serving_here())
    return _clients[key]
