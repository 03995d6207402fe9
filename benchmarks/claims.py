"""Many simulated workers on the real queue code and a real Postgres. Only training is left out.

    python -m benchmarks.claims [--workers 200] [--runs 100000] [--job-runs 10000] [--slice 60]

Each worker claims, reports and tends the queue as often as a real one, and finishes its stack in
one slice. With `--slice 0` they all claim and commit without a pause, which finds the ceiling.
"""

import argparse
import multiprocessing
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from sqlalchemy import func, insert, select, text

from optbench.results.fleet import Inventory
from optbench.results.progress import Outcome, Points, RunProgress
from optbench.spec.catalog.plugins import Plugins
from optbench.spec.limits import Limits
from optbench.store.accounts.users import create_token
from optbench.store.database import Database
from optbench.store.queue import leases, slots, upkeep
from optbench.store.queue.claims import Claim, Claimant, claim
from optbench.store.queue.submissions import Submission, new_job_id, submit
from optbench.store.schema import upgrade
from optbench.store.tables import JobRow, LinkRow, MarkRow, RunRow
from optbench.worker.app import LAPSE_CHECKS_PER_LEASE
from optbench.worker.recorder import BEATS_BETWEEN_POINTS, HEARTBEAT_SECONDS
from tests.servers import Postgres

USERS = 10
RATES = 10
STEPS = 6000
WORKERS_IN_A_PROCESS = 10
LEASE_SECONDS = 30
JOINING_SECONDS = 10
INVENTORY = Inventory(
    device_type="cpu",
    fingerprint="simulated",
    revisions={},
    environment={"hardware": "none"},
    plugins=Plugins(),
)


class Trial(NamedTuple):
    """Times are on the monotonic clock, which processes share."""

    workers: int
    slice_seconds: float
    report_seconds: float
    begins_at: float
    """Once all the workers have joined. Nothing is timed before, or after `ends_at`."""
    ends_at: float


@dataclass
class Log:
    trial: Trial
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    held_runs: list[int] = field(default_factory=list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        if self.trial.begins_at < time.monotonic() < self.trial.ends_at:
            self.seconds[name].append(time.monotonic() - began)


def fill(db: Database, workers: int, runs: int, job_runs: int) -> None:
    """The same workload for everyone, so that every run looks like every other's stack-mate."""
    upgrade(db)
    for index in range(workers):
        identity = slots.SlotIdentity(f"slot-{index}", f"slot-{index}", "cpu")
        slots.check_in(db, identity, INVENTORY, {}, seconds=3600)
    spec = {
        "workload": {"model": "lenet", "dataset": "cifar10", "steps": STEPS},
        "optimizers": [{"name": "adam", "lr": [0.001 * (1 + each) for each in range(RATES)]}],
        "seeds": job_runs // RATES,
        "cache": False,
    }
    for user in (f"user-{index}" for index in range(USERS)):
        create_token(db, user)
        job = submit(db, Submission(user, spec), Limits())
        copy_job(db, job.id, runs // USERS // job_runs - 1)
    with db.write() as session:
        session.execute(text("ANALYZE"))


def copy_job(db: Database, job_id: str, copies: int) -> None:
    """The rows that submitting it again would write, in a fraction of the time."""
    if not copies:
        return
    with db.write() as session:

        def rows(table, *which):
            return session.execute(select(table.__table__).where(*which)).mappings().all()

        (job,), links = rows(JobRow, JobRow.id == job_id), rows(LinkRow, LinkRow.job_id == job_id)
        marks = rows(MarkRow, MarkRow.job_id == job_id)
        runs = rows(RunRow, RunRow.id.in_([link["run_id"] for link in links]))
        shifts = {new_job_id(): copy * len(runs) for copy in range(1, copies + 1)}
        copied = defaultdict(list)
        for own, shift in shifts.items():
            copied[JobRow] += [{**job, "id": own, "created_at": job["created_at"] + shift / 1e6}]
            copied[MarkRow] += [{**mark, "job_id": own} for mark in marks]
            copied[RunRow] += [{**run, "id": run["id"] + shift} for run in runs]
            copied[LinkRow] += [
                {**link, "job_id": own, "run_id": link["run_id"] + shift} for link in links
            ]
        for table, values in copied.items():
            session.connection().execute(insert(table), values)
        session.execute(select(func.setval("runs_id_seq", func.max(RunRow.id))))


def progress(held: Claim, start: int, stop: int) -> dict[int, RunProgress]:
    steps = np.arange(start + 1, stop + 1)
    series = dict.fromkeys(["train_loss", "grad_norm", "lr"], Points(steps, steps.astype("f4")))
    outcome = Outcome("succeeded", "budget") if stop == STEPS else None
    reached = RunProgress(stop, 0, stop, stop, {"train_loss": 1.0}, series, outcome)
    return {run.id: reached for run in held.runs}


def train(db: Database, held: Claim, seat: str, until: float, log: Log) -> None:
    began, every = time.monotonic(), log.trial.report_seconds
    beats = int((until - began) / every)
    for beat in range(1, beats + 1):
        time.sleep(max(began + beat * every - time.monotonic(), 0))
        if time.monotonic() > log.trial.ends_at:
            return
        steps = ((beat - BEATS_BETWEEN_POINTS) * STEPS // beats, beat * STEPS // beats)
        reached = {} if beat % BEATS_BETWEEN_POINTS else progress(held, *steps)
        with log.timing("report"):
            leases.report(db, leases.Renewal(held.fence, seat, LEASE_SECONDS), beat, reached)
        tick = (beat + held.fence) * every
        if tick % (LEASE_SECONDS / LAPSE_CHECKS_PER_LEASE) == 0:
            upkeep.end_lapsed(db)
        if tick % (LEASE_SECONDS / 2) == 0:
            upkeep.end_frozen_transactions(db)
            upkeep.repin_jobs(db)
    time.sleep(max(until - time.monotonic(), 0))


def work(db: Database, trial: Trial, index: int) -> Log:
    """Workers join one by one, and their first slices differ in length, to spread the claims."""
    log, seat, place = Log(trial), f"slot-{index}", index / trial.workers
    claimant = Claimant(seat, "cpu", INVENTORY.fingerprint, trial.slice_seconds, LEASE_SECONDS)
    time.sleep(max(trial.begins_at - (1 - place) * JOINING_SECONDS - time.monotonic(), 0))
    until = trial.begins_at + place * trial.slice_seconds
    while time.monotonic() < trial.ends_at:
        with log.timing("claim"):
            held = claim(db, claimant)
        if held is None:
            break
        log.held_runs += [run.id for run in held.runs]
        train(db, held, seat, until, log)
        with log.timing("commit"):
            leases.commit(db, held.fence, progress(held, 0, STEPS), {}, {})
        until = time.monotonic() + trial.slice_seconds
    return log


def work_together(url: str, trial: Trial, indices: Sequence[int]) -> list[Log]:
    with closing(Database(url)) as db, ThreadPoolExecutor(len(indices)) as threads:
        return list(threads.map(partial(work, db, trial), indices))


def simulate(url: str, options: argparse.Namespace) -> list[Log]:
    workers, begins_at = options.workers, time.monotonic() + JOINING_SECONDS
    trial = Trial(workers, options.slice, options.report, begins_at, begins_at + options.seconds)
    processes = -(-workers // WORKERS_IN_A_PROCESS)
    groups = [range(first, workers, processes) for first in range(processes)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return [
            log for logs in pool.map(partial(work_together, url, trial), groups) for log in logs
        ]


def held_twice(logs: Sequence[Log]) -> int:
    """Every hold finishes its run, so a second one is a fault whether or not they overlap."""
    return sum(
        times > 1 for times in Counter(run for log in logs for run in log.held_runs).values()
    )


def print_report(logs: Sequence[Log], duration: float) -> None:
    print(f"{'':8}{'a second':>10}{'median':>10}{'90%':>10}{'99%':>10}")
    for name in ("claim", "commit", "report"):
        if seconds := [each for log in logs for each in log.seconds[name]]:
            shown = (f"{1000 * each:7.1f} ms" for each in np.percentile(seconds, [50, 90, 99]))
            print(f"{name:8}{len(seconds) / duration:10.1f}{''.join(shown)}")
    print(
        f"{sum(len(log.held_runs) for log in logs):,} runs held, {held_twice(logs)} of them twice"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--job-runs", type=int, default=10_000, help="runs in each job")
    parser.add_argument("--slice", type=float, default=60, help="seconds")
    parser.add_argument("--report", type=float, default=HEARTBEAT_SECONDS, help="seconds between")
    parser.add_argument("--seconds", type=float, default=40, help="how long to measure")
    options = parser.parse_args()
    with closing(Postgres(durable=True)) as postgres:
        url = postgres.new_database()
        with closing(Database(url)) as db:
            fill(db, options.workers, options.runs, options.job_runs)
        logs = simulate(url, options)
    print_report(logs, options.seconds)
    sys.exit(held_twice(logs) > 0)


if __name__ == "__main__":
    main()
