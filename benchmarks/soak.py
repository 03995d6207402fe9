"""Random faults on a real deployment. Every job must end exactly as it does without them.

    python -m benchmarks.soak [--faults 200] [--seed 0]

The seed fixes the faults, their victims and their lengths; where each lands is up to the machine.
"""

import argparse
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx2
import psycopg

from tests.servers import wait_for
from tests.worker.cluster import (
    Cluster,
    frozen,
    signal_all,
    slot_of,
    stopped,
    trainers_of,
    unable_to_write,
)

# At width 1, rounding does not depend on which runs a fault has left together.
SETTINGS = {"slice_seconds": 0.4, "lease_seconds": 2, "stall_seconds": 3, "max_stack_width": 1}
DIGITS = {"model": {"name": "mlp", "hidden": [64]}, "dataset": "digits"}
PLUGIN = "--plugin", Path(__file__).parent / "training" / "plugin.py"
SPECS = [
    {
        "workload": {"model": "own_cnn", "dataset": "digits", "batch_size": 16, "steps": 150},
        "optimizers": ["OwnAdam"],
    },
    {"workload": DIGITS | {"model": "own_mlp", "steps": 600}, "optimizers": ["OwnMuon"]},
    {"workload": DIGITS | {"steps": 1500}, "optimizers": ["adam", "autosgm", "backtracking"]},
    {
        "workload": {"function": "rosenbrock", "steps": 3000},
        "optimizers": [{"name": "adam", "lr": 0.001, "schedule": "cosine"}],
    },
    {
        "workload": DIGITS | {"steps": 500},
        "optimizers": [{"name": "sgd", "momentum": 0.9, "lr": {"log_uniform": [0.001, 0.1]}}],
        "tune": {"budget": 3},
    },
]


class Soak:
    """A cluster that is kept busy. Each fault takes the busy worker, and a length in seconds."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.jobs = cluster, []
        self.workers = [cluster.start_worker(*PLUGIN) for _ in range(2)]

    def submit(self) -> None:
        """As a client does: again under the same key, until an answer arrives."""
        document = SPECS[len(self.jobs) % len(SPECS)] | {"seeds": 1, "cache": False}
        headers = {"Idempotency-Key": f"job-{len(self.jobs)}"}

        def post() -> dict:
            answer = self.cluster.http.post("/v1/jobs", json=document, headers=headers)
            assert answer.status_code in (202, 503), answer.text
            return answer.raise_for_status().json()

        self.jobs.append(wait_for(post, ignoring=httpx2.HTTPError))

    def training(self) -> list[Popen]:
        """The workers that hold points which no checkpoint covers."""
        if len(self.cluster.sql("SELECT id FROM jobs WHERE finished_at IS NULL")) < 2:
            self.submit()
        seats = {row.seat for row in self.cluster.sql("SELECT seat FROM leases WHERE reports > 0")}
        return [worker for worker in self.workers if slot_of(worker) in seats]

    def kill_trainer(self, worker: Popen, _: float) -> None:
        signal_all(trainers_of(worker), signal.SIGKILL)

    def hang_trainer(self, worker: Popen, _: float) -> None:
        signal_all(trainers_of(worker), signal.SIGSTOP)

    def kill_worker(self, worker: Popen, _: float) -> None:
        self._replace(worker, signal.SIGKILL)

    def terminate_worker(self, worker: Popen, _: float) -> None:
        self._replace(worker, signal.SIGTERM)

    def freeze_worker(self, worker: Popen, seconds: float) -> None:
        with frozen(worker.pid):
            time.sleep(3 + 2 * seconds)

    def kill_api(self, _: Popen, seconds: float) -> None:
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(self.submit)
            time.sleep(seconds / 20)
            self.cluster.restart_api()
            submitting.result()

    def restart_redis(self, _: Popen, seconds: float) -> None:
        with stopped(self.cluster.redis):
            self.submit()
            time.sleep(seconds)

    def flush_redis(self, _: Popen, __: float) -> None:
        self.cluster.redis.client.flushall()

    def freeze_redis(self, _: Popen, seconds: float) -> None:
        with frozen(self.cluster.redis.process.pid):
            time.sleep(seconds)

    def crash_postgres(self, _: Popen, seconds: float) -> None:
        with stopped(self.cluster.postgres):
            time.sleep(seconds)

    def cut_connections(self, _: Popen, seconds: float) -> None:
        for _ in range(10):
            self.cluster.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            time.sleep(seconds / 10)

    def damage_checkpoints(self, worker: Popen, seconds: float) -> None:
        """And kill a trainer, which would otherwise go on from memory and never read them."""
        for file in self.cluster.checkpoints():
            with suppress(FileNotFoundError):
                os.truncate(file, int(file.stat().st_size * seconds / 2))
        self.kill_trainer(worker, seconds)

    def fill_store(self, worker: Popen, seconds: float) -> None:
        with unable_to_write(worker, beyond=1000):
            time.sleep(1 + seconds)

    def unmount_store(self, _: Popen, seconds: float) -> None:
        wait_for(lambda: all(map(slot_of, self.workers)))  # one that is starting would refuse
        with self.cluster.without_artifacts():
            time.sleep(1 + seconds)

    def cancel_and_retry(self, _: Popen, seconds: float) -> None:
        job = self.jobs[-1]["id"]
        for held in self.cluster.sql("SELECT job_id FROM leases LIMIT 1"):
            job = held.job_id
        if self.cluster.post(f"/jobs/{job}/cancel")["state"] == "cancelled":
            time.sleep(seconds)
            self.cluster.post(f"/jobs/{job}/retry")

    def _replace(self, worker: Popen, how: signal.Signals) -> None:
        signal_all(trainers_of(worker), signal.SIGCONT)  # a stopped one would outlive its worker
        signal_all([worker.pid], how)
        worker.wait()
        self.workers[self.workers.index(worker)] = self.cluster.launch_worker(*PLUGIN)


FAULTS: list[Callable[[Soak, Popen, float], None]] = [
    Soak.kill_trainer,
    Soak.hang_trainer,
    Soak.kill_worker,
    Soak.terminate_worker,
    Soak.freeze_worker,
    Soak.kill_api,
    Soak.restart_redis,
    Soak.flush_redis,
    Soak.freeze_redis,
    Soak.crash_postgres,
    Soak.cut_connections,
    Soak.damage_checkpoints,
    Soak.fill_store,
    Soak.unmount_store,
    Soak.cancel_and_retry,
]
SIGNS = ("killed by signal", "no progress", "lost its lease", "are damaged", "Could not store")


class Findings(NamedTuple):
    jobs: int
    runs: int
    points: int
    differing_jobs: list[str]
    doubled_jobs: int
    signs: Counter[str]
    """How often the workers' logs show that a fault was felt."""


def soak(folder: Path, faults: int, seed: int) -> Findings:
    chance = random.Random(seed)
    # Dealt from shuffled decks, so that every kind gets its turn.
    dealt = [fault for _ in range(faults) for fault in chance.sample(FAULTS, len(FAULTS))][:faults]
    with closing(Cluster(folder, **SETTINGS)) as cluster:
        busy = Soak(cluster)
        for _ in SPECS:
            busy.submit()
        undisturbed = [cluster.results(job) for job in busy.jobs]
        for number, fault in enumerate(dealt, 1):
            time.sleep(chance.random() / 2)
            workers = wait_for(busy.training, 300, 0.1, ignoring=psycopg.OperationalError)
            print(f"{number}: {fault.__name__}", file=sys.stderr, flush=True)
            fault(busy, workers[int(chance.random() * len(workers))], 2 * chance.random())
        findings = _examine(busy, undisturbed)
        for worker in busy.workers:  # An idle trainer may still be stopped, and would outlive it.
            signal_all(trainers_of(worker), signal.SIGCONT)
        return findings


def _examine(busy: Soak, undisturbed: list) -> Findings:
    cluster, differing, runs, points = busy.cluster, [], 0, 0
    for index, job in list(enumerate(busy.jobs))[len(SPECS) :]:
        results = cluster.results(job)  # which checks that each step is there exactly once
        runs += len(results)
        points += sum(len(each["step"]) for run in results for each in run["series"].values())
        if results != undisturbed[index % len(SPECS)]:
            differing.append(job["id"])
    wait_for(lambda: not cluster.checkpoints())
    logs = "".join(log.read_text() for log in cluster.deployment.folder.glob("worker-*.log"))
    return Findings(
        jobs=len(busy.jobs) - len(SPECS),
        runs=runs,
        points=points,
        differing_jobs=differing,
        doubled_jobs=len(cluster.sql("SELECT id FROM jobs")) - len(busy.jobs),
        signs=Counter({sign: logs.count(sign) for sign in SIGNS}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="an empty folder, to keep the logs in")
    options = parser.parse_args()
    with TemporaryDirectory(prefix="optbench-soak-") as folder:
        findings = soak(options.keep or Path(folder), options.faults, options.seed)
    for name, value in findings._asdict().items():
        print(f"{name.replace('_', ' ')}: {value}")
    sys.exit(bool(findings.differing_jobs or findings.doubled_jobs))


if __name__ == "__main__":
    main()
