"""With slices of an hour, only the stop itself can have made a checkpoint."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.servers import finished, wait_for
from tests.worker.cluster import frozen, slot_of, trainers_of
from tests.worker.rig import STEPS, spec

RECIPE = Path(__file__).parents[2] / "examples/worker.sbatch"


@pytest.fixture
def worker(rig):
    return rig.only_worker(slice_seconds=3600)


def training(rig, document):
    job = rig.crawling(document)
    rig.wait_until(job, lambda run: run.steps > 0)
    return job


def test_cancel_stops_the_trainer_and_retry_goes_on_from_there(rig, worker):
    job = training(rig, spec())
    rig.post(f"/jobs/{job['id']}/cancel")
    run = rig.wait_until(job, lambda run: run.lease_id is None)
    assert 0 < run.saved_steps == run.steps < STEPS
    rig.post(f"/jobs/{job['id']}/retry")
    rig.assert_unharmed(job, spec())


def test_a_drain_returns_once_the_worker_has_checkpointed_and_can_be_undone(rig, worker):
    job, name = training(rig, spec()), slot_of(worker).partition("/")[0]
    drained = rig.deployment.run("drain", name, url=rig.deployment.url, token=rig.token)
    assert "drained" in drained.stdout, drained.stderr
    run = rig.progress(job)
    assert (run.lease_id, 0 < run.saved_steps == run.steps) == (None, True)
    rig.http.delete(f"/v1/workers/{name}/drain").raise_for_status()
    rig.assert_unharmed(job, spec())


def test_a_time_limit_stops_the_job(rig, worker):
    rig.undisturbed(spec())  # so that the trainer has nothing left to load
    job = finished(rig.http, rig.crawling(spec(time_limit="2s")))
    assert job["state"] == "cancelled"
    assert "time_limit of 2s" in job["error"]
    assert job["device_seconds"] >= 2
    for run in rig.runs(job):
        assert run["stop_reason"] == "time_limit"
        assert run["steps"] < STEPS


def test_sigterm_to_every_process_checkpoints_and_leaves_even_with_redis_frozen(rig, worker):
    job = training(rig, spec())
    seen = rig.progress(job).steps
    with frozen(rig.redis.process.pid):
        for pid in [*trainers_of(worker), worker.pid]:
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: worker.poll() is not None)
    assert worker.returncode == 0
    run = rig.progress(job)
    assert run.lease_id is None
    assert run.saved_steps >= seen
    assert rig.get(f"/jobs/{job['id']}")["waiting"]["code"] == "no_worker"
    assert rig.deployment.run("worker", "--check").returncode == 1

    rig.only_worker()
    assert rig.deployment.run("worker", "--check").returncode == 0
    rig.assert_unharmed(job, spec())


def test_a_preempted_allocation_checkpoints_and_the_next_one_leaves_when_done(rig, monkeypatch):
    """The recipe, with the signals that Slurm sends when a job's grace time starts and ends."""

    def allocation(idle):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with monkeypatch.context() as patch:
            patch.setattr(
                rig.deployment, "program", ["bash", "-c", 'exec bash "$0" "${@:2}"', RECIPE]
            )
            patch.setitem(rig.deployment.environment, "PATH", path)
            patch.setitem(rig.deployment.environment, "IDLE", idle)
            return rig.only_worker(slice_seconds=3599)

    first = allocation("1h")
    job = training(rig, spec())
    seen, everyone = rig.progress(job).steps, [*trainers_of(first), first.pid]
    for _ in range(2):
        for pid in everyone:
            os.kill(pid, signal.SIGCONT)
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.02)
    assert first.wait(90) == 0
    assert rig.progress(job).saved_steps >= seen

    second = allocation("1s")
    rig.wait_until(job, lambda run: run.lease_id)
    time.sleep(2.5)  # longer than it would idle
    rig.gate.unlink()
    assert second.wait(90) == 0
    assert [run["steps"] for run in rig.results(job)] == [STEPS, STEPS]
