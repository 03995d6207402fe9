"""A machine's devices, divided into seats that each train one stack at a time."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from optbench.settings import Settings
from optbench.spec.errors import SpecError

# Each trainer holds torch and a copy of the data, so further cores go to threads instead.
MOST_CPU_SLOTS = 8


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def choose_devices(asked: Sequence[str] = (), slots: int | None = None) -> list[str]:
    """One for each slot: by default every GPU, or else the CPU once for each core."""
    for device in asked:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise SpecError("device", f"{device!r} is not cpu, cuda or cuda:N")
    gpus = [] if set(asked) == {"cpu"} else [f"cuda:{index}" for index in range(_gpu_count())]
    devices = []
    for device in dict.fromkeys(asked or ["cuda" if gpus else "cpu"]):
        if device == "cpu":
            devices += ["cpu"] * (slots or min(core_count(), MOST_CPU_SLOTS))
        elif found := [gpu for gpu in gpus if device in ("cuda", gpu)]:
            devices += found[:slots]
        else:
            raise SpecError(
                "device", f"torch finds no {device} here; use cpu, or a machine that has it"
            )
    return devices


def _gpu_count() -> int:
    """Only torch knows what it can use, and it is slow to import: so look for a driver first."""
    if not any(map(Path.exists, [Path("/dev/nvidiactl"), Path("/dev/dxg"), Path("/dev/kfd")])):
        return 0
    question = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(question, capture_output=True, check=True, text=True).stdout)


@contextmanager
def take_seat(settings: Settings, place: str) -> Iterator[bool]:
    """Processes on one embedded home take turns on its devices. False while it is another's."""
    if not settings.is_embedded:
        yield True
        return
    lock = FileLock(settings.home / "seats" / f"{place}.lock", blocking=False)
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock)
        yield lock.is_locked


class Cores:
    """Shares a worker's cores among its slots that are training."""

    def __init__(self, slots: int) -> None:
        self._count, self._slots = core_count(), slots
        self._busy: set[int] = set()

    @contextmanager
    def using(self) -> Iterator[None]:
        self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy.discard(threading.get_ident())

    def share(self, others_will_start: bool) -> int:
        return max(self._count // (self._slots if others_will_start else len(self._busy)), 1)
