"""With the poll slowed to once an hour, only an announcement can start a job."""

import sys
import time
from contextlib import closing

import pytest

from optbench.broker import announce_work, make_celery
from tests.servers import Deployment, finished, wait_for
from tests.worker.cluster import frozen, stopped


def seldom_polling(*changes):
    changes = [
        "import optbench.cli, optbench.worker.app as app",
        "app.POLL_SECONDS = 3600",
        *changes,
    ]
    return [sys.executable, "-c", "\n".join([*changes, "optbench.cli.main()"])]


def spec(steps):
    return {"workload": {"function": "rosenbrock", "steps": steps}, "optimizers": ["adam"]}


@pytest.mark.parametrize("unused", ["_ring", "_consume"])
def test_the_bell_and_the_message_each_wake_an_embedded_worker(unused, tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.program = seldom_polling(f"app.Worker.{unused} = lambda self, **_: None")
        deployment.serve("--workers", 1)
        with deployment.http((deployment.home / "token").read_text().strip()) as http:
            for steps in (1, 2):
                time.sleep(0.5)  # until the slot has found the queue empty, and gone to sleep
                job = http.post("/v1/jobs", json=spec(steps)).json()
                assert finished(http, job)["state"] == "succeeded"


def test_a_message_through_redis_wakes_a_worker_and_again_after_redis_restarts(rig, monkeypatch):
    monkeypatch.setattr(rig.deployment, "program", seldom_polling())
    rig.only_worker(lease_seconds=3600)
    monkeypatch.undo()
    time.sleep(0.5)
    assert finished(rig.http, rig.submit(spec(1)))["state"] == "succeeded"

    time.sleep(1.5)
    with stopped(rig.redis):
        unannounced = rig.submit(spec(2))
        time.sleep(1)
    assert rig.get(f"/jobs/{unannounced['id']}")["state"] == "queued"
    for job in (rig.submit(spec(3)), unannounced):
        assert finished(rig.http, job)["state"] == "succeeded"


def test_announcing_to_a_frozen_or_absent_broker_returns(rig, caplog):
    with closing(make_celery(rig.redis.url)) as celery:
        announce_work(celery, "cuda")
        with frozen(rig.redis.process.pid):
            announce_work(celery, "cuda")
        with stopped(rig.redis):
            announce_work(celery, "cuda")
        assert caplog.text.count("The broker is unreachable") == 2
        announce_work(celery, "cuda")
        assert wait_for(lambda: rig.redis.client.llen("cuda")) == 1
