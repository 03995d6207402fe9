"""The trainer process. A segfault or a broken CUDA context ends it, and nothing else."""

import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from optbench.datasets import DataUnavailable, Folders
from optbench.engine.environment import (
    device_obstacle,
    environment,
    fingerprint,
    is_out_of_memory,
    prepare_process,
    release_host_memory,
)
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.results.fleet import Inventory
from optbench.results.progress import RunProgress
from optbench.worker.messages import Failed, Inspect, Pause, Paused, Report, Setup, Train

log = logging.getLogger(__name__)


class Child:
    def __init__(self, parent: Connection, setup: Setup) -> None:
        self._parent, self._device = parent, setup.device
        self._folders = Folders(setup.data_dir, setup.downloads, setup.uploads)
        self._plugin_files = setup.plugin_files
        self._requests: SimpleQueue[Inspect | Train] = SimpleQueue()
        self._pause_asked = False
        self._spoke_at = 0.0
        self._stack: Stack | None = None
        self._scratch: Path | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        prepare_process()
        resources = Resources(self._folders, Registry.load(self._plugin_files))
        inventory = Inventory(
            device_type="cpu" if self._device == "cpu" else "cuda",
            fingerprint=fingerprint(self._device),
            environment=environment(self._device),
            plugins=resources.plugins.describe(),
        )
        while True:
            request = self._requests.get()
            if isinstance(request, Train):
                self._parent.send(ending := self._attempt(request, resources))
                if isinstance(ending, Paused) and self._stack is None:
                    release_host_memory()  # or an idle worker would sit on a large model's
            elif request.notice_edits and resources.plugins.is_stale():
                self._parent.send(None)
            else:
                obstacle = device_obstacle(self._device)
                self._parent.send(inventory.model_copy(update={"obstacle": obstacle}))

    def _listen(self) -> None:
        try:
            while True:
                message = self._parent.recv()
                self._pause_asked = isinstance(message, Pause)
                if not self._pause_asked:
                    self._requests.put(message)
        except (EOFError, OSError):
            # The parent is gone, and only it could have committed a checkpoint.
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(0)

    def _attempt(self, request: Train, resources: Resources) -> Paused | Failed:
        try:
            return self._train(request, resources)
        except DataUnavailable as error:
            failure = Failed("data", str(error))
        except Exception as error:
            failure = Failed(
                "memory" if is_out_of_memory(error) else "error", traceback.format_exc()
            )
        self._stack = None
        if failure.kind == "memory" and (obstacle := device_obstacle(self._device)):
            return Failed("blameless", obstacle)
        return failure

    def _train(self, request: Train, resources: Resources) -> Paused:
        self._scratch = request.scratch
        if request.checkpoints is not None:
            self._stack = None  # free the old stack's memory first
            self._stack = Stack(request.runs, self._device, resources, request.threads)
            for row, path in enumerate(request.checkpoints):
                self._stack.load(row, path)
            self._parent.send(Report())
        stack = self._stack
        assert stack
        stack.threads = request.threads
        progress: list[RunProgress] = []
        for progress in stack.train(self._should_pause):
            self._parent.send(Report(progress))
        unfinished = [row for row, run in enumerate(progress) if run.outcome is None]
        self._stack = stack if unfinished else None
        return Paused(_save(stack, unfinished, request.scratch), dict(stack.notes))

    def _should_pause(self) -> bool:
        """The engine calls this as it goes, so silence means that it hangs."""
        if time.monotonic() - self._spoke_at > 0.5:
            self._spoke_at = time.monotonic()
            self._parent.send(Report())
        return self._pause_asked


def _save(stack: Stack, rows: list[int], scratch: Path) -> dict[int, Path]:
    paths = {row: scratch / f"saved-{row}.pt" for row in rows}
    try:
        for row, path in paths.items():
            stack.save(row, path)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        log.warning("Could not write a checkpoint to %s: %s", scratch, error)
        return {}
    return paths


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # systemd and Slurm signal every process at once, and the worker wants a checkpoint first.
    signal.signal(signal.SIGTERM, lambda *_: None)
    connection = Connection(int(sys.argv[1]))
    with suppress(ConnectionError, EOFError):
        Child(connection, connection.recv()).serve()
