"""A machine's devices, divided into seats that each train one stack at a time."""

import json
import logging
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from optbench.settings import Settings
from optbench.spec.errors import SpecError
from optbench.worker.cores import core_count, own_cores

# Each trainer holds torch and a copy of the data, so further cores go to threads instead.
MOST_CPU_SLOTS = 8

# NVIDIA's, Windows's under WSL, and AMD's.
DRIVERS = [Path("/dev/nvidiactl"), Path("/dev/dxg"), Path("/dev/kfd")]

_PROBE = """
import json, sys
from optbench.engine.environment import probe_gpus
print(json.dumps(probe_gpus(sys.argv[1:])))
"""

log = logging.getLogger(__name__)


class Device(NamedTuple):
    name: str
    """As torch knows it in this process. Under Slurm, every allocation has a `cuda:0`."""
    seat: str
    """The same in every process that means this very GPU or core."""


def choose_devices(asked: Sequence[str] = (), slots: int | None = None) -> list[Device]:
    """One for each slot: by default every GPU that works, or else the CPU once for each core."""
    for name in asked:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
            raise SpecError("device", f"{name!r} is not cpu, cuda or cuda:N")
    probed = {} if set(asked) == {"cpu"} else _probe(asked or ["cuda"])
    gpus = [Device(name, f"gpu-{gpu['uuid']}") for name, gpu in probed.items() if "uuid" in gpu]
    faults = [f"{name}: {gpu['fault']}" for name, gpu in probed.items() if "fault" in gpu]
    devices = []
    for name in asked or ["cuda" if gpus else "cpu"]:
        if name == "cpu":
            devices += _cpu_seats(slots or min(core_count(), MOST_CPU_SLOTS))
        elif found := [gpu for gpu in gpus if name in ("cuda", gpu.name)]:
            devices += found[:slots]
        else:
            why = f" that it can use ({'; '.join(faults)})" if faults else ""
            raise SpecError(
                "device", f"torch finds no {name} here{why}; use cpu, or a machine that has it"
            )
    for fault in faults:
        log.warning("Training %s %s", "without" if gpus else "on the CPU, and not on", fault)
    return list(dict.fromkeys(devices))


def _cpu_seats(slots: int) -> list[Device]:
    cores = own_cores()
    places = (divmod(slot, len(cores)) for slot in range(slots))
    return [Device("cpu", f"cpu-{cores[core]}-{lap}") for lap, core in places]


def _probe(wanted: Sequence[str]) -> dict[str, dict[str, str]]:
    """Only torch knows what it can use, and it is slow to import: so look for a driver first."""
    if not any(map(Path.exists, DRIVERS)):
        return {}
    command = [sys.executable, "-P", "-c", _PROBE, *wanted]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if probe.returncode:
        last_words = "".join(probe.stderr.strip().splitlines()[-1:])
        return {"cuda": {"fault": last_words or f"a test ended with status {probe.returncode}"}}
    found: dict[str, dict[str, str]] = json.loads(probe.stdout.splitlines()[-1])
    return found


@contextmanager
def take_seat(settings: Settings, seat: str) -> Iterator[bool]:
    """Processes on one embedded home take turns on its devices. False while it is another's."""
    if not settings.is_embedded:
        yield True
        return
    lock = FileLock(settings.home / "seats" / f"{seat}.lock", blocking=False)
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock)
        yield lock.is_locked
