import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import NotInstalled, PgBouncer, Postgres, Redis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# As in a trainer: by default, threads that wait for each other spin on cores that others need.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# A shell's background jobs ignore Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

QUICK_FOLDERS = {"analysis", "datasets", "models", "optim", "spec", "store"}


def pytest_collection_modifyitems(items):
    """Quick files go last, so that parallel workers end together."""
    items.sort(key=lambda item: item.path.parent.name in QUICK_FOLDERS)


def pytest_runtest_logstart():
    """As in a trainer, the collection before each stack skips what was there already."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the real CIFAR-10 and Tiny Shakespeare."""
    folder = os.environ.get("OPTBENCH_DATA_DIR")
    if not folder or not any(Path(folder).glob("cifar-10-batches-*")):
        pytest.skip("set OPTBENCH_DATA_DIR to a folder that holds CIFAR-10")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres():
    yield from _running(Postgres)


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from _running(lambda: PgBouncer(postgres))


@pytest.fixture(scope="session")
def redis_server():
    yield from _running(Redis)


def _running(kind):
    try:
        server = kind()
    except NotInstalled as reason:
        pytest.skip(str(reason))
    yield server
    server.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"under CI a skip is a failure: {report.longrepr}"
    return report
