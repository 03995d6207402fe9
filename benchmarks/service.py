"""The service's own speed, on Postgres with 100,000 runs and 10^8 points, through HTTP.

python -m benchmarks.service [--mlflow PATH_TO_MLFLOW] [--only reads|training]
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

import httpx2
from sqlalchemy import text

from benchmarks.seeding import finish_at_once
from optbench.settings import Settings
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.store.schema import open_database
from tests.processes import children_of, cpu_ticks, memory_bytes
from tests.servers import Deployment, Postgres, Redis, finished, free_port, wait_for

LONG_STEPS = 70_000


def sweep(configurations, seeds, steps, first=0, **workload):
    rates = [(first + index + 1) / 10**6 + 1e-4 for index in range(configurations // 2)]
    return {
        "workload": {"model": "mlp", "dataset": "digits", "steps": steps} | workload,
        "optimizers": [{"name": name, "lr": rates} for name in ("autosgm", "adam")],
        "seeds": seeds,
    }


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def show(name, times):
    low, middle, high = (1000 * each for each in (min(times), statistics.median(times), max(times)))
    print(f"{name:<52}{middle:9.1f} ms  ({low:.1f} to {high:.1f})", flush=True)
    return middle


def show_get(name, http, path, repeats=21):
    http.get(path).raise_for_status()
    return show(name, [seconds(lambda: http.get(path).raise_for_status()) for _ in range(repeats)])


def peak_mib(pid):
    return memory_bytes(pid) >> 20


def submit(http, document):
    return http.post("/v1/jobs", json=document).raise_for_status().json()


def reads(deployment, http, db, mlflow):
    """Nine jobs of 10,000 runs and 200 of 50, with 1,000 points a run; then 90 long runs."""
    submits = []
    for index in range(9):
        submits.append(seconds(lambda index=index: submit(http, sweep(2000, 5, 320, 1000 * index))))
        finish_at_once(db)
        if index == 0:
            browse(deployment, http, "10,000")
    for index in range(200):
        submit(http, sweep(10, 5, 320, 10_000 + 5 * index))
    finish_at_once(db)
    show("Submit of 10,000 runs", submits)
    storage(db)
    browse(deployment, http, "100,000")

    thousand, long = submit(http, sweep(200, 5, 300)), submit(http, sweep(18, 5, LONG_STEPS))
    finish_at_once(db)
    show_get("/comparison of 1,000 runs", http, f"/v1/jobs/{thousand['id']}/comparison", 5)
    show_get("/curves for 90 runs of 70,000 steps", http, f"/v1/jobs/{long['id']}/curves", 7)
    run = http.get(f"/v1/jobs/{long['id']}/runs").json()["items"][0]
    ours = show_get(
        "One exact series of 70,000 points", http, f"/v1/runs/{run['id']}/series/train_loss"
    )
    if mlflow:
        print(f"  MLflow takes {mlflow():.0f} ms, against {ours:.1f} ms")


def browse(deployment, http, size):
    """With a new API process, so that its peak memory is that of reading alone."""
    deployment.processes[-1].terminate()
    deployment.processes[-1].wait()
    api = deployment.serve()
    queued = submit(http, sweep(2000, 5, 321))
    api.terminate()
    api.wait()
    api = deployment.serve()
    for name, path in [
        ("A page of 50 jobs", "/v1/jobs"),
        ("A page of 100 runs", "/v1/runs"),
        ("A page of 100 of a job's 10,000 runs", f"/v1/jobs/{queued['id']}/runs?cursor=5000"),
        ("The status of a job of 10,000 runs", f"/v1/jobs/{queued['id']}"),
    ]:
        show_get(f"{name} ({size} stored)", http, path)
    print(f"  The API's peak memory: {peak_mib(api.pid)} MiB")
    http.delete(f"/v1/jobs/{queued['id']}").raise_for_status()


def storage(db):
    with db.write() as session:
        session.execute(text("ANALYZE"))
        points, series, whole = session.execute(
            text(
                "SELECT sum(coalesce(length(steps) / 4, last_step - first_step + 1)),"
                " pg_total_relation_size('chunks'), pg_database_size(current_database())"
                " FROM chunks"
            )
        ).one()
    print(f"Storage of {points:,} points: {series / points:.2f} bytes a point with indexes")
    print(f"  {whole / points:.2f} counting the whole database, dead rows included")


def mlflow_history(program, database_url, folder):
    """MLflow's own server, on the same Postgres, asked for one metric's whole history."""
    port = free_port()
    command = [
        program,
        "server",
        "--backend-store-uri",
        database_url,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    quiet = {
        "PATH": str(Path(program).parent),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server = subprocess.Popen(
        command, cwd=folder, env=quiet, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        http = httpx2.Client(
            base_url=f"http://127.0.0.1:{port}/api/2.0/mlflow", timeout=120, trust_env=False
        )
        created = wait_for(
            lambda: http.post("/runs/create", json={"experiment_id": "0"}),
            180,
            0.5,
            httpx2.TransportError,
        )
        run_id = created.json()["run"]["info"]["run_id"]
        for start in range(0, LONG_STEPS, 1000):
            metrics = [
                {"key": "loss", "value": 1 / (step + 1), "timestamp": step, "step": step}
                for step in range(start, start + 1000)
            ]
            http.post(
                "/runs/log-batch", json={"run_id": run_id, "metrics": metrics}
            ).raise_for_status()
        path = f"/metrics/get-history?run_id={run_id}&metric_key=loss&max_results={LONG_STEPS}"
        assert len(http.get(path).json()["metrics"]) == LONG_STEPS
        return show_get("The same from MLflow", http, path, 3)
    finally:
        server.terminate()
        server.wait()


def lenet(steps, seeds):
    return sweep(8, seeds, steps, model="lenet", dataset="cifar10", eval_every=351) | {
        "cache": False
    }


def train_alone(document):
    """The engine with no service around it, in a warm process of its own."""
    from optbench.engine.stack import Stack

    runs = [planned.spec for planned in make_plan(document, Catalog(), Limits())[1]]
    for _ in Stack(runs, "cpu", train_alone.resources, threads=1).train(lambda: False):
        pass


def prepare_alone():
    from optbench.datasets import Folders
    from optbench.engine.environment import prepare_process
    from optbench.engine.resources import Resources
    from optbench.plugins import Registry

    prepare_process()
    settings = Settings()
    train_alone.resources = Resources(
        Folders(settings.data_dir, settings.downloads, settings.uploads), Registry()
    )


def served(http, document):
    """From submit to finished, on the database's clock."""
    job = submit(http, document)
    wait_for(lambda: http.get(f"/v1/jobs/{job['id']}").json()["finished_at"], 600, every=1)
    job = finished(http, job)
    assert job["state"] == "succeeded", job["error"]
    return (
        datetime.fromisoformat(job["finished_at"]) - datetime.fromisoformat(job["created_at"])
    ).total_seconds()


def first_step(http):
    began = time.perf_counter()
    job = submit(http, lenet(10**5, 2))
    wait_for(lambda: http.get(f"/v1/jobs/{job['id']}").json()["progress"]["fraction"], every=0.02)
    elapsed = time.perf_counter() - began
    http.delete(f"/v1/jobs/{job['id']}")
    time.sleep(1.3)
    return elapsed


def cpu_seconds(pids):
    return sum(map(cpu_ticks, pids)) / os.sysconf("SC_CLK_TCK")


def turn(timed, trainers):
    """Its seconds, and the share of them that the trainers ran, which a slow spell leaves alone."""
    before, elapsed = cpu_seconds(trainers), timed()
    return elapsed, (cpu_seconds(trainers) - before) / len(trainers) / elapsed


def training(deployment, http, repeats):
    worker = deployment.start("worker", "--device", "cpu", "--slots", 2)
    wait_for(lambda: len(http.get("/v1/workers").json()["items"]) == 2)
    trainers = children_of(worker.pid)
    served(http, lenet(20, 2))
    sample = served(http, lenet(351, 2))
    before = max(map(peak_mib, trainers))
    show("Submit to first step of LeNet, on a warm worker", [first_step(http) for _ in range(7)])

    steps = 351 * max(10, round(60 / sample))
    overhead(http, trainers, steps, repeats)
    after = max(map(peak_mib, trainers))
    print(f"  A trainer's peak memory: {before} MiB after 351 steps, {after} MiB after {steps}")


def overhead(http, trainers, steps, repeats):
    with multiprocessing.get_context("spawn").Pool(2, prepare_alone) as pool:
        pool.map(train_alone, [lenet(100, [0]), lenet(100, [1])], 1)
        stacks = [lenet(steps, [seed]) for seed in range(2)]
        sides = {
            "A one-minute job, the engine alone": (
                lambda: seconds(lambda: pool.map(train_alone, stacks, 1)),
                [child.pid for child in multiprocessing.active_children()],
            ),
            "The same through the service": (lambda: served(http, lenet(steps, 2)), trainers),
        }
        turns = [[turn(*side) for side in sides.values()] for _ in range(repeats)]
    medians = []
    for name, side in zip(sides, zip(*turns, strict=True), strict=True):
        times, shares = zip(*side, strict=True)
        medians.append(show(name, times))
        print(f"  The trainers ran for {statistics.median(shares):.1%} of it")
    print(f"  Overhead: {medians[1] / medians[0] - 1:+.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlflow", help="the `mlflow` program, installed with psycopg")
    parser.add_argument("--only", choices=["reads", "training"])
    parser.add_argument("--repeats", type=int, default=5, help="of the one-minute job")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        postgres = stack.enter_context(closing(Postgres(durable=True)))
        redis, url = stack.enter_context(closing(Redis())), postgres.new_database()
        deployment = stack.enter_context(Deployment(folder, database_url=url, broker_url=redis.url))
        deployment.serve()
        http = deployment.http(deployment.token("benchmark"))
        db = stack.enter_context(
            closing(open_database(Settings(home=deployment.home, database_url=url)))
        )
        if arguments.only != "training":
            mlflow = arguments.mlflow and (
                lambda: mlflow_history(arguments.mlflow, postgres.new_database(), folder)
            )
            reads(deployment, http, db, mlflow)
        if arguments.only != "reads":
            training(deployment, http, arguments.repeats)
    helping = [sys.executable, "-m", "optbench", "--help"]
    show(
        "optbench --help",
        [
            seconds(lambda: subprocess.run(helping, capture_output=True, check=True))
            for _ in range(7)
        ],
    )


if __name__ == "__main__":
    main()
