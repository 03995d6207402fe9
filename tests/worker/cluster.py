"""A whole team deployment of real processes, and ways to see and to harm it."""

import os
import re
import resource
import signal
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg.rows import namedtuple_row

from tests.processes import children_of
from tests.servers import Deployment, Postgres, Redis, finished, wait_for

PER_STEP = ("train_loss", "lr", "grad_norm")


class Cluster:
    def __init__(self, folder, **settings):
        self.artifacts = Path(folder) / "artifacts"
        with ExitStack() as stack:
            self.postgres = stack.enter_context(closing(Postgres()))
            self.redis = stack.enter_context(closing(Redis()))
            self.database_url = self.postgres.new_database()
            self.deployment = stack.enter_context(
                Deployment(
                    folder,
                    database_url=self.database_url,
                    broker_url=self.redis.url,
                    artifact_url=self.artifacts,
                    **settings,
                )
            )
            self.api = self.deployment.serve()
            self.token = self.deployment.token("admin", "--admin")
            self.http = stack.enter_context(self.deployment.http(self.token))
            self.close = stack.pop_all().close

    def launch_worker(self, *arguments, **settings):
        """With one slot, so that every worker trains with the same number of threads."""
        options = ("--device", "cpu", "--slots", 1, *arguments)
        return self.deployment.start("worker", *options, **settings)

    def start_worker(self, *arguments, **settings):
        worker = self.launch_worker(*arguments, **settings)
        query = "SELECT 1 FROM slots WHERE name = %s"
        wait_for(lambda: self.sql(query, slot_of(worker)), every=0.2)
        return worker

    def restart_api(self):
        self.api.kill()
        self.api.wait()
        self.api = self.deployment.serve()

    def sql(self, query, *values):
        with psycopg.connect(self.database_url, row_factory=namedtuple_row) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else None

    def get(self, path, **query):
        return self.http.get(f"/v1{path}", params=query).raise_for_status().json()

    def post(self, path, document=None):
        return self.http.post(f"/v1{path}", json=document).raise_for_status().json()

    def submit(self, spec):
        return self.post("/jobs", spec | {"cache": False})

    def runs(self, job):
        return self.get(f"/jobs/{job['id']}/runs", limit=1000)["items"]

    def progress(self, job):
        """Of the job's first run: with its checkpoint and its holder, which the API hides."""
        (row,) = self.sql(
            "SELECT steps, saved_steps, checkpoint, lease_id, seat FROM runs"
            " JOIN links ON run_id = runs.id LEFT JOIN leases ON lease_id = leases.id"
            " WHERE links.job_id = %s ORDER BY position LIMIT 1",
            job["id"],
        )
        return row

    def wait_until(self, job, condition):
        return wait_for(lambda: condition(row := self.progress(job)) and row, every=0.1)

    def results(self, job):
        """Once the job has succeeded: everything that a fault must not change."""
        ended = finished(self.http, job)
        assert ended["state"] == "succeeded", ended["error"]
        return [self.result(run) for run in self.runs(job)]

    def result(self, run):
        path = f"/runs/{run['id']}/series"
        series = {name: self.get(f"{path}/{name}") for name in self.get(path)["items"]}
        for name, points in series.items():
            expected = range(1, run["steps"] + 1) if name in PER_STEP else set(points["step"])
            assert points["step"] == sorted(expected), f"{name} lost or doubled a step"
        assert set(PER_STEP) < set(series)
        return {"series": series} | {
            name: run[name]
            for name in ("config", "seed", "state", "steps", "summary", "cost", "environment")
        }

    def checkpoints(self):
        return sorted((self.artifacts / "checkpoints").iterdir())

    @contextmanager
    def without_artifacts(self):
        """As when a share is not mounted."""
        away = self.artifacts.rename(self.artifacts.with_name("away"))
        try:
            yield
        finally:
            away.rename(self.artifacts)


def slot_of(worker):
    """The name of its one slot, once it has said it."""
    log = worker.log.read_text()
    assert worker.poll() is None, log
    return (found := re.search(r"Training as (\S+)", log)) and found[1]


def trainers_of(worker):
    """One with plugins has a second, once it has been idle or has trained a built-in run."""
    return children_of(worker.pid)


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextmanager
def frozen(*pids):
    signal_all(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(pids, signal.SIGCONT)


def signal_all(pids, how):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, how)


@contextmanager
def unable_to_write(worker, beyond):
    """As on a full disk, its writes fail partway: no file of its own grows `beyond` these bytes."""
    limits = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (beyond, limits[1]))
    try:
        yield
    finally:
        for pid in [worker.pid, *trainers_of(worker)]:  # a new trainer inherits the limit
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
