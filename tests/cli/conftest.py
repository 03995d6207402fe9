import os

import pytest

from tests.servers import Deployment


@pytest.fixture
def here(tmp_path, worker_id):
    """An embedded home with no server. On one core, each command starts only one trainer."""
    cores = os.sched_getaffinity(0)
    turn = os.getpid() if worker_id == "master" else int(worker_id.removeprefix("gw"))
    os.sched_setaffinity(0, [sorted(cores)[turn % len(cores)]])
    with Deployment(tmp_path) as deployment:
        yield deployment
    os.sched_setaffinity(0, cores)
