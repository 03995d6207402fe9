"""The two sides of a comparison, each warm and waiting: an optbench server, and a pool of loops."""

import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain
from multiprocessing.synchronize import Barrier
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import torch

from benchmarks.training import loops, stacked
from optbench.spec.runs import RunSpec
from tests.processes import children_of, memory_bytes

PLUGINS = [Path(module.__file__) for module in loops.OWN_MODULES]
CORES = len(os.sched_getaffinity(0))


@dataclass
class Timing:
    seconds: float
    accuracies: list[float] = field(default_factory=list)
    """Of the runs that both sides train with the same optimizer."""
    memory: int = 0
    """The peak in bytes: on a GPU the device's, else that of all the side's processes."""
    setup_seconds: float = 0
    """The part of `seconds` that went on compiling, capturing and checking graphs."""


def peak_memory(pid: int) -> int:
    """Of a process and its children, since this was last asked."""
    own = memory_bytes(pid)
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return own + sum(map(peak_memory, children_of(pid)))


class Server:
    def __init__(self, http: httpx2.Client, pid: int, device: str) -> None:
        self._http, self._pid, self._device = http, pid, device
        self._took: dict[str, float] = {}

    def time(self, spec: dict[str, Any]) -> Timing:
        peak_memory(self._pid)
        start = time.perf_counter()
        posted = self._http.post("/v1/jobs", json=spec | {"cache": False, "device": self._device})
        job = posted.raise_for_status().json()
        # Each question takes time from the trainers' cores. So they are few in a job's first turn,
        # and in later ones begin near the expected end.
        expected = self._took.get(str(spec), 0)
        time.sleep(max(0, start + 0.9 * expected - time.perf_counter()))
        while not (job := self._http.get(f"/v1/jobs/{job['id']}").json())["finished_at"]:
            time.sleep(0.01 + (time.perf_counter() - start) / (60 if expected else 8))
        timing = Timing(time.perf_counter() - start, memory=peak_memory(self._pid))
        created, finished = (
            datetime.fromisoformat(job[at]) for at in ("created_at", "finished_at")
        )
        self._took[str(spec)] = min((finished - created).total_seconds(), expected or math.inf)
        runs = self._http.get(f"/v1/jobs/{job['id']}/runs", params={"limit": 100}).json()["items"]
        if failed := [run for run in runs if run["state"] != "succeeded"]:
            raise RuntimeError(f"a run ended {failed[0]['state']}: {failed[0]['error']}")
        compared = [run["summary"] for run in runs if run["optimizer"] != "autosgm"]
        timing.accuracies = [each["test_accuracy"] for each in compared if "test_accuracy" in each]
        if self._device == "cuda":
            notes = [run["environment"] for run in runs]
            timing.memory = max(int(note["peak_gpu_bytes"]) for note in notes)
            timing.setup_seconds = sum(
                sum({float(note.get(name, 0)) for note in notes})
                for name in ("setup_seconds", "capture_seconds")
            )
        return timing


@contextmanager
def running_server(device: str) -> Iterator[Server]:
    with TemporaryDirectory() as home:
        environment = os.environ | {"OPTBENCH_HOME": home, "TRITON_CACHE_DIR": f"{home}/triton"}
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        command = [sys.executable, "-m", "optbench", "serve", "--port", "0"]
        command += [f"--plugin={path}" for path in PLUGINS]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            try:
                url, _, token = process.stdout.readline().split()[-1].partition("/sign-in#")
                http = httpx2.Client(
                    base_url=url,
                    headers={"Authorization": f"Bearer {token}"},
                    timeout=60,
                    transport=httpx2.HTTPTransport(retries=5),
                )
                yield Server(http, process.pid, device)
            finally:
                process.terminate()


class Pool:
    """Processes that share the cores, each with its data loaded and its code compiled."""

    def __init__(self, style: loops.Style, device: str, warm_up: Sequence[RunSpec]) -> None:
        # A dozen processes would each import torch. A CPU row's must read the environment anew.
        context = multiprocessing.get_context("forkserver" if device == "cuda" else "spawn")
        context.set_forkserver_preload([__name__])
        self.style, self._device = style, device
        self._ready = context.Barrier(style.processes + 1)
        others = set(multiprocessing.active_children())
        self._pool = context.Pool(style.processes, _prepare, (style, device, warm_up, self._ready))
        self._processes = set(multiprocessing.active_children()) - others

    def wait_until_ready(self) -> None:
        self._ready.wait()

    def time(self, runs: Sequence[RunSpec]) -> Timing:
        start = time.perf_counter()
        tasks = stacked.stacks(runs, self.style.processes) if self.style.stacked else zip(runs)
        train = partial(_train, self.style, self._device)
        trained = [*chain(*self._pool.map(train, tasks, chunksize=1))]
        seconds = time.perf_counter() - start
        accuracies = [
            result.test_accuracy
            for run, result in trained
            if run.configuration.optimizer != "autosgm"
        ]
        on_gpu = len(self._processes) * max(result.gpu_bytes for _, result in trained)
        return Timing(
            seconds, accuracies, on_gpu or sum(peak_memory(p.pid) for p in self._processes)
        )

    def close(self) -> None:
        self._pool.terminate()


def _train(
    style: loops.Style, device: str, runs: Sequence[RunSpec]
) -> list[tuple[RunSpec, loops.Result]]:
    if style.stacked:
        return [*zip(runs, stacked.train(runs, style, device), strict=True)]
    return [(run, loops.train(run, style, device)) for run in runs]


def _prepare(style: loops.Style, device: str, warm_up: Sequence[RunSpec], ready: Barrier) -> None:
    torch.set_num_threads(max(1, CORES // style.processes) if device == "cpu" else 1)
    torch.backends.cudnn.benchmark = True
    try:
        for run in warm_up:
            _train(style, device, [run])
    except BaseException:
        ready.abort()
        raise
    ready.wait()
