import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import NotInstalled, PgBouncer, Postgres, Redis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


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
