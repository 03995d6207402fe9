"""How soon a large job shows its charts, and what its exports cost in time and memory.

python -m benchmarks.pages [--sizes 1 10] [--runs 10000] [--database-url URL]
"""

import argparse
import shutil
import statistics
import tempfile
import time

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.seeding import finish_at_once
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from optbench.store.queue.submissions import Submission, submit
from optbench.store.schema import open_database
from tests.processes import memory_bytes
from tests.servers import Deployment

RATES = [3e-3, 1e-3, 1e-4]
ALL_DRAWN = "[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('svg'))"
# Charts are drawn when they are near the screen. This one holds them all.
SCREEN = {"width": 1280, "height": 2400}


def long_runs(size):
    """A job of 90 runs, of 70,000 steps for each unit of `size`."""
    workload = {"model": "lenet", "dataset": "cifar10", "batch_size": [128, 256, 1024]}
    return {
        "workload": workload | {"steps": 70_000 * size},
        "optimizers": [{"name": name, "lr": RATES} for name in ("autosgm", "adam")],
    }


def many_runs(runs):
    rates = np.logspace(-4, -1, runs // 20).tolist()
    return {
        "workload": {"model": "mlp", "dataset": "digits", "steps": 200},
        "optimizers": [{"name": name, "lr": rates} for name in ("autosgm", "adam")],
        "seeds": 10,
    }


def seed(settings, spec):
    db = open_database(settings)
    token = create_token(db, "benchmark")
    job = submit(db, Submission("benchmark", spec), settings)
    finish_at_once(db)
    db.close()
    return token, job.id


def chart_seconds(url, token, job_id):
    """From asking for the page until every chart is drawn: the first visit, then five more."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=SCREEN)
        page.goto(f"{url}/sign-in#{token}")
        page.wait_for_url("**/jobs", wait_until="networkidle")
        for _ in range(6):
            started = time.perf_counter()
            page.goto(f"{url}/jobs/{job_id}")
            while not page.evaluate(ALL_DRAWN):
                time.sleep(0.02)
            yield time.perf_counter() - started


def download(http, path):
    started = time.perf_counter()
    with http.stream("GET", path) as response:
        size = sum(map(len, response.raise_for_status().iter_raw()))
    return f"{time.perf_counter() - started:.2f} s, {size / 1e6:,.2f} MB"


def peak_megabytes(process):
    return memory_bytes(process.pid) >> 20


def measure(title, spec, database_url):
    shared = {"database_url": database_url} if database_url else {}
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, **shared) as deployment:
        token, job_id = seed(Settings(home=deployment.home, **shared), spec)
        server, http = deployment.serve("--workers", 0), deployment.http(token)
        export = f"/v1/jobs/{job_id}/export?"
        print(title)
        for query in (
            "format=parquet",
            "format=parquet&series=train_loss",
            "format=csv&series=train_loss",
        ):
            print(f"  {query}: {download(http, export + query)}; peak {peak_megabytes(server)} MB")
        print(f"  the chart script, built once a home: {download(http, '/static/vega.js')}")
        first, *later = chart_seconds(deployment.url, token, job_id)
        print(f"  charts: first {first:.2f} s, then a median of {statistics.median(later):.2f} s")
        for query in ("format=pdf&workload=0", "format=html"):
            print(f"  {query}: {download(http, export + query)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--runs", type=int, nargs="*", default=[10_000])
    parser.add_argument("--database-url", help="An empty Postgres database; by default SQLite.")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        measure(f"90 runs of {70_000 * size:,} steps", long_runs(size), arguments.database_url)
    for runs in arguments.runs:
        measure(f"{runs:,} runs of 200 steps", many_runs(runs), arguments.database_url)
