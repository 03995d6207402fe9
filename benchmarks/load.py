"""Whether one user's heaviest requests stall the others, on a real server.

python -m benchmarks.load [--runs 200] [--steps 1000000] [--points 10000000] [--database-url URL]

By default it starts a Postgres of its own, and writes about 1 GB into it.
"""

import argparse
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from benchmarks.seeding import finish_at_once
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from optbench.store.queue.submissions import Submission, submit
from optbench.store.schema import open_database
from tests.processes import cpu_ticks, memory_bytes
from tests.servers import Deployment, Postgres

WATCH_SECONDS = 5


def sweep(rates, seeds, steps):
    return {
        "workload": {"model": "mlp", "dataset": "digits", "steps": steps},
        "optimizers": [{"name": "adam", "lr": [0.001 * (at + 1) for at in range(rates)]}],
        "seeds": seeds,
    }


class Scene:
    """A fresh server for each load, so that its peak memory is that load's."""

    def __init__(self, deployment, tokens):
        self.deployment, self.tokens = deployment, tokens

    def __enter__(self):
        self.server = self.deployment.serve("--workers", 0)
        self.heavy, self.other = map(self.deployment.http, self.tokens)
        self.heavy.timeout = 3600
        self.other.get("/v1/jobs").raise_for_status()
        return self

    def __exit__(self, *_):
        self.server.kill()
        self.server.wait()

    def fetch(self, path):
        """The answer's size."""
        with self.heavy.stream("GET", path) as response:
            return sum(map(len, response.raise_for_status().iter_bytes()))

    def slowest(self, path, until):
        """The other user's longest wait."""
        waits = []
        while not waits or not until():
            began = time.monotonic()
            self.other.get(path).raise_for_status()
            waits.append(time.monotonic() - began)
            time.sleep(0.05)
        return f"{path} took at most {max(waits):.3f} s"

    def during(self, paths, probe):
        began = time.monotonic()
        with ThreadPoolExecutor(len(paths)) as pool:
            answers = [pool.submit(self.fetch, path) for path in paths]
            slowest = self.slowest(probe, until=lambda: not wait(answers, 0).not_done)
        size = sum(answer.result() for answer in answers)
        return (
            f"{size / 1e3:,.0f} kB in {time.monotonic() - began:.1f} s; "
            f"peak memory {memory_bytes(self.server.pid) / 1e6:.0f} MB; {slowest}"
        )

    def meanwhile(self):
        ticks, until = cpu_ticks(self.server.pid), time.monotonic() + WATCH_SECONDS
        slowest = self.slowest("/v1/jobs", until=lambda: time.monotonic() > until)
        used = (cpu_ticks(self.server.pid) - ticks) / WATCH_SECONDS
        return f"{slowest}; the server used {used:.0f}% of a core"

    def watch(self, job_id):
        """An open stream of events, of which the first has come."""
        watcher = socket.create_connection(("127.0.0.1", self.deployment.port))
        watcher.sendall(
            f"GET /v1/jobs/{job_id}/events HTTP/1.1\r\nHost: optbench\r\n"
            f"Authorization: Bearer {self.tokens[0]}\r\n\r\n".encode()
        )
        with watcher.makefile("rb") as lines:
            next(line for line in lines if line.startswith(b"event: job"))
        return watcher


def measure(scene, jobs, options):
    many, long, small, idle = jobs
    with scene:
        load = f"curves of {options.runs} runs of {options.steps:,} steps"
        yield load, scene.during([f"/v1/jobs/{many}/curves"], "/healthz")
    with scene:
        (run,) = scene.heavy.get(f"/v1/jobs/{long}/runs").json()["items"]
        path = f"/v1/runs/{run['id']}/series/train_loss"
        yield f"one exact series of {options.points:,} points", scene.during([path], "/healthz")
    with scene, ExitStack() as watchers:
        for _ in range(options.watchers):
            watchers.enter_context(scene.watch(idle))
        yield f"{options.watchers} watchers of one idle job", scene.meanwhile()
    with scene:
        paths = [f"/v1/jobs/{small}/export?format=png"] * options.exports
        yield f"{options.exports} chart exports at once", scene.during(paths, "/readyz")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"runs": 200, "steps": 10**6, "points": 10**7, "watchers": 200, "exports": 48}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.database_url or stack.enter_context(closing(Postgres())).new_database()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = stack.enter_context(Deployment(folder, database_url=url))
        settings = Settings(home=deployment.home, database_url=url)
        with closing(open_database(settings)) as db:
            tokens = [create_token(db, user) for user in ("heavy", "other")]
            jobs = []
            for spec in (
                sweep(2, options.runs // 2, options.steps),
                sweep(1, 1, options.points),
                sweep(3, 5, 2000),
            ):
                jobs.append(submit(db, Submission("heavy", spec), settings).id)
                finish_at_once(db, only=["train_loss"])
            jobs.append(submit(db, Submission("heavy", sweep(1, 1, 77)), settings).id)
        for load, outcome in measure(Scene(deployment, tokens), jobs, options):
            print(f"{load}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
