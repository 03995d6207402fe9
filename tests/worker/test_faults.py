"""Each fault lands while a job trains. The job must end as if nothing had happened."""

import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import wait_for
from tests.worker.cluster import frozen, signal_all, slot_of, stopped, trainers_of, unable_to_write
from tests.worker.rig import spec

PAIR = spec()
# Two workers would divide a pair between them, and rounding depends on the width.
SINGLE = spec([0.01])


def logged(process, words):
    """A condition: it has said so since now."""
    before = process.log.read_text().count(words)
    return lambda: process.log.read_text().count(words) > before


def wait_for_a_new_checkpoint(rig, job):
    saved = rig.progress(job).saved_steps
    rig.wait_until(job, lambda run: run.saved_steps > saved)


def test_a_killed_trainer_is_replaced(rig, worker):
    job, noticed = rig.midway(PAIR), logged(worker, "killed by signal 9")
    signal_all(trainers_of(worker), signal.SIGKILL)
    wait_for(noticed)
    rig.assert_unharmed(job, PAIR)
    assert [run["environment"]["stack_widths"] for run in rig.runs(job)] == [[2], [2]]


def test_a_hung_trainer_is_replaced(rig, worker):
    job, noticed = rig.midway(PAIR), logged(worker, "made no progress")
    with frozen(*trainers_of(worker)):
        wait_for(noticed)
    rig.assert_unharmed(job, PAIR)


def test_a_killed_workers_runs_go_on_from_their_checkpoints(rig, worker):
    job = rig.midway(PAIR)
    orphans = trainers_of(worker)
    worker.kill()
    worker.wait()
    saved = rig.wait_until(job, lambda run: run.lease_id is None).saved_steps  # the API sees to it
    assert rig.get(f"/jobs/{job['id']}")["waiting"]["code"] == "no_worker"
    heir = slot_of(rig.start_worker())
    assert rig.wait_until(job, lambda run: run.seat == heir).steps >= saved
    wait_for(lambda: not any(map(is_running, orphans)))
    rig.assert_unharmed(job, PAIR)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@contextmanager
def frozen_in_a_slice(rig, job, worker):
    while True:
        rig.wait_until(job, lambda run: run.steps > run.saved_steps > 0)
        with frozen(worker.pid):
            time.sleep(0.2)  # a commit may be on its way
            if (run := rig.progress(job)).steps > run.saved_steps:
                yield
                return


def test_a_worker_that_wakes_after_its_lease_writes_nothing(rig, worker):
    job, noticed = rig.crawling(SINGLE), logged(worker, "lost its lease")
    with frozen_in_a_slice(rig, job, worker):
        heir = slot_of(rig.start_worker())
        rig.wait_until(job, lambda run: run.seat == heir)
        wait_for_a_new_checkpoint(rig, job)
    wait_for(noticed)
    rig.assert_unharmed(job, SINGLE)


def test_training_goes_on_while_the_api_is_dead(rig, worker):
    job = rig.midway(PAIR)
    rig.api.kill()
    wait_for_a_new_checkpoint(rig, job)
    rig.restart_api()
    rig.assert_unharmed(job, PAIR)


@contextmanager
def flushed(redis):
    redis.client.flushall()
    yield
    redis.client.flushall()


@pytest.mark.parametrize(
    "harm",
    [stopped, flushed, lambda redis: frozen(redis.process.pid)],
    ids=["restarted", "flushed", "frozen"],
)
def test_jobs_are_accepted_and_trained_whatever_happens_to_redis(rig, worker, harm):
    job = rig.midway(PAIR)
    with harm(rig.redis):
        wait_for_a_new_checkpoint(rig, job)
        accepted = rig.submit(SINGLE)
        rig.assert_unharmed(job, PAIR)
        assert rig.results(accepted) == rig.undisturbed(SINGLE)


def test_a_postgres_outage_longer_than_the_lease_is_waited_out(rig, worker):
    job, waits = rig.midway(PAIR), logged(worker, "Waiting for the database")
    with stopped(rig.postgres):
        for answer in (rig.http.post("/v1/jobs", json=PAIR), rig.http.get("/readyz")):
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
        assert rig.http.get("/healthz").status_code == 200
        wait_for(waits)
        time.sleep(4)
    rig.assert_unharmed(job, PAIR)


@pytest.mark.parametrize("damage", ["a flipped bit", "deleted"])
def test_runs_with_damaged_checkpoints_start_again(rig, worker, damage):
    job, noticed = rig.midway(PAIR), logged(worker, "checkpoints are damaged")
    rig.post(f"/jobs/{job['id']}/cancel")
    rig.wait_until(job, lambda run: run.lease_id is None)
    for run in rig.runs(job):
        (row,) = rig.sql("SELECT checkpoint FROM runs WHERE id = %s", int(run["id"]))
        file = rig.artifacts / row.checkpoint["key"]
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.unlink() if damage == "deleted" else file.write_bytes(content)
    rig.results(rig.submit(spec(steps=2)))  # so that the trainer forgets the stack
    rig.post(f"/jobs/{job['id']}/retry")
    wait_for(noticed)
    rig.assert_unharmed(job, PAIR)


def test_a_full_artifact_store_does_not_stop_training(rig, worker):
    job, noticed = rig.midway(PAIR), logged(worker, "Could not store a checkpoint")
    with unable_to_write(worker, beyond=30_000):  # a checkpoint has about 40,000 bytes
        wait_for(noticed)
        stuck = rig.progress(job)
        later = rig.wait_until(job, lambda run: run.steps > stuck.steps)
        assert later.saved_steps == stuck.saved_steps
        rig.assert_unharmed(job, PAIR)
    assert not [file for file in rig.checkpoints() if file.suffix == ".part"]


def test_an_unmounted_artifact_store_is_not_taken_for_lost_checkpoints(rig, worker):
    job = rig.midway(PAIR)
    with rig.without_artifacts():
        signal_all(trainers_of(worker), signal.SIGKILL)
        path = f"/jobs/{job['id']}"
        wait_for(lambda: "artifact store" in str(rig.get(path)["waiting"]))
        assert rig.progress(job).saved_steps > 0
    rig.assert_unharmed(job, PAIR)


def test_checkpoints_and_litter_are_deleted(rig, worker):
    for old in rig.get("/jobs", limit=500)["items"]:
        rig.http.delete(f"/v1/jobs/{old['id']}").raise_for_status()
    job = rig.midway(PAIR)
    first = rig.artifacts / rig.progress(job).checkpoint["key"]
    (rig.artifacts / "checkpoints" / "1-1-5.pt.0a1b2c3d.part").touch()
    wait_for(lambda: not first.exists())
    rig.assert_unharmed(job, PAIR)
    wait_for(lambda: not rig.checkpoints())
