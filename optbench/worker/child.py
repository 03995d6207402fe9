"""The trainer process. A segfault or a broken CUDA context ends it, and nothing else."""

import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

import torch
from safetensors import SafetensorError

from optbench.datasets import DataUnavailable, Folders
from optbench.engine.checkpoints.states import Restart
from optbench.engine.environment import (
    clear,
    device_obstacle,
    environment,
    is_out_of_memory,
    prepare_process,
    release_host_memory,
)
from optbench.engine.failures import failure_of
from optbench.engine.fingerprint import fingerprint, revisions, torch_settings, using_torch_settings
from optbench.engine.inputs import RunInputs
from optbench.engine.passes.blocks import keep_compiled_code_in
from optbench.engine.resources import BrokenProblem, Resources
from optbench.engine.stack import Stack
from optbench.engine.widths import Footprint, TooWide
from optbench.kernels.cpu.compiler import keep_kernels_in
from optbench.plugins import Registry
from optbench.results.fleet import Inventory
from optbench.results.inputs import Inputs
from optbench.results.progress import RunProgress
from optbench.spec.catalog.plugins import Plugins
from optbench.worker.messages import (
    Check,
    Failed,
    Inspect,
    Pause,
    Paused,
    Report,
    Rest,
    Setup,
    Train,
)

log = logging.getLogger(__name__)


class Child:
    def __init__(self, parent: Connection, setup: Setup) -> None:
        self._parent, self._device = parent, setup.device
        self._folders = Folders(setup.data_dir, setup.downloads, setup.uploads)
        self._setup = setup
        self._requests: SimpleQueue[Inspect | Check | Train | Rest] = SimpleQueue()
        self._pause_asked = False
        self._spoke_at = 0.0
        self._stack: Stack | None = None
        self._parked: dict[int, Stack] = {}
        self._footprints: dict[str, Footprint | None] = {}
        self._scratch: Path | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        prepare_process()
        setup = self._setup
        keep_kernels_in(setup.downloads / "compiled" / "cpu")
        if self._device != "cpu":
            keep_compiled_code_in(setup.downloads / "compiled")
        if setup.root and setup.is_bundle:
            os.chdir(setup.root)
        installation = fingerprint(revisions(self._device))
        self._loaded_at = time.time()
        origin = setup.plugin_files, setup.root, setup.left_behind
        plugins = Registry() if setup.is_clean else Registry.load(*origin)
        resources = Resources(self._folders, plugins, setup.accelerates)
        resources.sign_of_life = self._should_pause
        inventory = Inventory(
            device_type="cpu" if self._device == "cpu" else "cuda",
            revisions=(parts := revisions(self._device)),
            fingerprint=fingerprint(parts),
            environment=environment(self._device),
            plugins=plugins.describe(),
            torch_settings=torch_settings(),
            installation=installation,
        )
        inputs = RunInputs(resources, parts["loop"], self._device)
        while True:
            request = self._requests.get()
            if isinstance(request, Check):
                self._parent.send(self._check(request, inventory.plugins, inputs, resources))
            elif isinstance(request, Rest):
                self._stack = None
                clear(torch.device(self._device))
                self._parent.send(None)
            elif isinstance(request, Train) and request.installation not in ("", installation):
                self._parent.send(Failed("upgraded", "A library has changed under the worker."))
            elif isinstance(request, Train):
                if isinstance(ending := self._attempt(request, resources), Paused):
                    ending = replace(ending, inputs=inputs.of(request.runs))
                self._parent.send(ending)
                if isinstance(ending, Paused) and self._stack is None:
                    release_host_memory()  # or an idle worker would sit on a large model's
            elif request.notice_edits and resources.plugins.is_stale():
                self._parent.send(None)
            else:
                self._parked = {run: self._parked[run] for run in request.parked & {*self._parked}}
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

    def _check(
        self, request: Check, plugins: Plugins, inputs: RunInputs, resources: Resources
    ) -> Inputs | Failed:
        if any(run.plugins - plugins.sources for run in request.runs):
            why = "\n".join(plugins.broken.values()) or "Its libraries or its data have changed."
            cause = f"The code is not as it was when it was sent; send it again. {why}"
            return Failed("error", cause)
        if not request.goes_on:
            self._stack = None  # A rehearsal needs its memory.
        if request.job_id and inputs.is_outdated(request.job_id):
            return Failed("outdated", "A plugin has changed, or something that it reads.")
        # A plugin may still hold what compiled code read for it. A bundle was loaded for its job.
        is_older = 0 <= request.job_seconds < time.time() - self._loaded_at
        is_older &= not self._setup.is_bundle
        if request.job_id and is_older and inputs.may_read_unheard(request.runs):
            if not self._parked:
                return Failed("outdated", "A plugin's compiled code may have read older files.")
            self._loaded_at = time.time()
            resources.renew_plugins()  # A new process would lose the parked runs.
        self._spoke_at = 0
        return inputs.present(request.runs, request.names)

    def _attempt(self, request: Train, resources: Resources) -> Paused | Failed:
        try:
            settings = request.torch_settings
            with using_torch_settings(settings) if settings else nullcontext():
                return self._train(request, resources)
        except BrokenProblem as error:
            failed = RunProgress(outcome=failure_of(error.__cause__ or error))
            self._parent.send(Report([failed] * len(request.runs)))
            return Paused({}, {})
        except TooWide as too_wide:
            failure = Failed("too wide", str(too_wide), width=too_wide.width)
        except Restart as restart:
            failure = Failed("restart", str(restart), tuple(restart.rows))
        except DataUnavailable as error:
            failure = Failed("data", str(error))
        except Exception as error:
            failure = Failed(
                "memory" if is_out_of_memory(error) else "error", traceback.format_exc()
            )
        self._stack = None
        self._parked.pop(request.parked_run or 0, None)
        if failure.kind == "memory" and (obstacle := device_obstacle(self._device)):
            return Failed("blameless", obstacle)
        return failure

    def _train(self, request: Train, resources: Resources) -> Paused:
        self._scratch = request.scratch
        if request.checkpoints is not None:
            self._stack = None  # free the old stack's memory first
            self._stack = self._stack_for(request, request.checkpoints, resources)
            self._parent.send(Report())
        stack = self._stack
        assert stack
        stack.threads = request.threads
        progress: list[RunProgress] = []
        for progress in stack.train(self._should_pause):
            self._parent.send(Report(progress))
        unfinished = [row for row, run in enumerate(progress) if run.outcome is None]
        self._stack = stack if unfinished else None
        if request.parked_run:
            self._parked[request.parked_run] = stack
        ended = [run.outcome and run.outcome.state for run in progress]
        keeping = [
            row for row, run in enumerate(request.runs) if run.keep and ended[row] == "succeeded"
        ]
        return Paused(
            _written(stack.save, unfinished, request.scratch / "saved.pt"),
            stack.notes,
            _written(stack.save_weights, keeping, request.scratch / "weights.safetensors"),
        )

    def _stack_for(self, request: Train, checkpoints: list[Path], resources: Resources) -> Stack:
        runs, threads, is_parked = request.runs, request.threads, request.parked_run is not None
        if not (is_parked and checkpoints):
            return Stack(
                runs, self._device, resources, threads, checkpoints, is_parked, self._footprints
            )
        stack = self._parked.get(request.parked_run or 0)
        if not (stack and stack.stands_at(checkpoints[0])):
            raise Restart([0], "the process that held it in memory has let it go")
        return stack

    def _should_pause(self) -> bool:
        """The engine calls this as it goes, so silence means that it hangs."""
        if time.monotonic() - self._spoke_at > 0.5:
            self._spoke_at = time.monotonic()
            self._parent.send(Report())
        return self._pause_asked


def _written(write: Callable[[int, Path], None], rows: list[int], like: Path) -> dict[int, Path]:
    """A file for each row, or none where the disk is full."""
    paths = {row: like.with_stem(f"{like.stem}-{row}") for row in rows}
    try:
        for row, path in paths.items():
            write(row, path)
    except (OSError, RuntimeError, SafetensorError) as error:  # each library has its own
        log.warning("Could not write to %s: %s", like.parent, error)
        return {}
    return paths


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # systemd and Slurm signal every process at once, and the worker wants a checkpoint first.
    signal.signal(signal.SIGTERM, lambda *_: None)
    connection = Connection(int(sys.argv[1]))
    with suppress(ConnectionError, EOFError):
        if not connection.poll():  # A spare has time for what each optimizer's constructor imports.
            import_module("torch._dynamo")
        Child(connection, connection.recv()).serve()
