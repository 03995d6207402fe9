"""A slot's handle on its trainer process."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import psutil

from optbench.bundles.selection import plugin_files
from optbench.settings import Settings
from optbench.worker.devices import Device
from optbench.worker.messages import Check, Inspect, Pause, Report, Rest, Setup, Train

if TYPE_CHECKING:  # slow to import, and trainers should start first
    from optbench.store.queue.leases import Checkpoint

# Names the state of a stack in a trainer's memory: each run with the checkpoint that equals it.
Position = list[tuple[int, "Checkpoint | None"]]

# Plugins run in the trainer, and need none of the worker's credentials.
_SECRET = re.compile(
    r"^(OPTBENCH_|PG[A-Z]+$|AWS_|AZURE_|GOOGLE_|FSSPEC_)|SECRET|PASSWORD|CREDENTIAL", re.I
)
# `PAD_TOKEN=0` and `LABEL_KEY=label` are a plugin's settings, and would silently go missing.
_SECRET_IF_LONG, SHORTEST_TOKEN = re.compile(r"TOKEN($|_)|_KEY$", re.I), 16

# Starting, and loading a stack, may include a slow download, and give no sign of life.
LOADING_SECONDS = 3600

# Looking for garbage among torch's modules would take a sixth of the time to import them.
_PROGRAM = "import gc; gc.disable(); from optbench.worker.child import main; main()"

_GONE = object()


class TrainerDied(Exception):
    pass


class Trainer:
    """It imports torch at once, and its plugins when it is told to `begin`."""

    def __init__(self) -> None:
        self.in_memory: Position = []
        self.parked: frozenset[int] = frozenset()
        self._channel, childs_end = Pipe()
        with childs_end:
            self._process = subprocess.Popen(
                # -P: a user's own `torch.py` in the working folder must not be imported.
                [sys.executable, "-P", "-c", _PROGRAM, str(childs_end.fileno())],
                pass_fds=[childs_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # a plugin's prints stay out of `optbench run --json`
                env=_environment(),
                start_new_session=True,  # Ctrl-C reaches the worker, which checkpoints first
            )
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._silent_seconds, self._is_loading, self._is_killed = 0.0, True, False
        # From a thread, because a trainer can freeze in the middle of a message.
        threading.Thread(target=self._listen, name="trainer", daemon=True).start()

    def begin(self, setup: Setup) -> Self:
        self.setup = setup
        self.send(setup)
        return self

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: Setup | Inspect | Check | Train | Pause | Rest) -> None:
        self._is_loading |= isinstance(message, Check)  # it may read a problem's data
        if isinstance(message, Train):
            self._is_loading = message.checkpoints is not None
        with suppress(ConnectionError):  # `receive` reports the death, with its cause
            self._channel.send(message)

    def ask(
        self,
        question: Inspect | Check | Rest,
        stall_seconds: float,
        keep_waiting: Callable[[], bool],
    ) -> Any:
        """Its answer, which may be long in coming. Raises TrainerDied."""
        self.send(question)
        while True:
            with suppress(TimeoutError):
                if not isinstance(answer := self.receive(0.2, stall_seconds), Report):
                    return answer
            if not keep_waiting():
                self.kill()
                raise TrainerDied("The trainer was stopped while it was still loading.")

    def receive(self, timeout: float, stall_seconds: float) -> Any:
        """The next message. Raises TimeoutError while there is none, and TrainerDied."""
        try:
            message = self._inbox.get(timeout=timeout)
        except Empty:
            # Not by the clock, which would count the time that this process was frozen itself.
            self._silent_seconds += timeout
            is_loading = self._is_loading and not self._is_stopped
            self._require_life(max(stall_seconds, LOADING_SECONDS * is_loading))
            raise TimeoutError from None
        if message is _GONE:
            raise TrainerDied(self._cause_of_death())
        self._silent_seconds, self._is_loading = 0, False
        return message

    def kill(self) -> None:
        """With whatever its plugins have started."""
        if not self._is_killed:
            self._is_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    @property
    def _is_stopped(self) -> bool:
        """As by SIGSTOP, which an idle trainer may have got long before it was asked to load."""
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED
        return False

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._inbox.put(self._channel.recv())
        self._inbox.put(_GONE)

    def _require_life(self, seconds: float) -> None:
        if not self.is_alive:  # a process that a plugin forked may hold the channel open
            raise TrainerDied(self._cause_of_death())
        if self._silent_seconds > seconds:
            self.kill()
            raise TrainerDied(
                f"The trainer made no progress for {seconds:g} s (OPTBENCH_STALL_SECONDS)."
            )

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.kill()
        status = self._process.returncode
        if status >= 0:
            return f"The trainer exited with status {status}."
        hint = ", as when the machine runs out of memory" if status == -signal.SIGKILL else ""
        return f"The trainer was killed by signal {-status} ({signal.strsignal(-status)}){hint}."


def _environment() -> dict[str, str]:
    # By default OpenMP spins 300,000 times at each barrier, which is ruinous on shared cores.
    defaults = {"GOMP_SPINCOUNT": "10000"}
    # Otherwise a vocabulary that is made from a `set` would differ from trainer to trainer.
    defaults["PYTHONHASHSEED"] = "0"
    return defaults | {name: x for name, x in os.environ.items() if not _is_secret(name, x)}


def _is_secret(name: str, value: str) -> bool:
    return bool(
        _SECRET.search(name) or (_SECRET_IF_LONG.search(name) and len(value) >= SHORTEST_TOKEN)
    )


def start_trainers(
    settings: Settings, devices: Sequence[Device], plugins: Sequence[Path], root: Path | None = None
) -> list[Trainer]:
    """Call this early: each spends a second or two importing torch."""
    files = tuple(plugin.absolute() for plugin in plugin_files(plugins))
    folders = settings.data_dir, settings.downloads, settings.uploads
    return [
        Trainer().begin(Setup(device, seat, files, *folders, settings.accelerators, root))
        for device, seat in devices
    ]
