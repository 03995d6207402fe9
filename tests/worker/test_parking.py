"""A run that no checkpoint can hold starts again, and then waits in its trainer's memory."""

from tests.servers import finished
from tests.worker.cluster import slot_of
from tests.worker.rig import STEPS, spec

HIDDEN = spec(rates=[0.01], fault="hidden_state")
# A parked run takes the plain loop. So must the undisturbed one, if their bits are to be equal.
HIDDEN["optimizers"][0]["create_graph"] = True
PARKED = "SELECT id FROM runs WHERE parked_on IS NOT NULL"


def assert_unharmed(rig, job):
    """Only its environment may differ, which says that it started again."""
    assert rig.progress(job).steps < STEPS
    rig.gate.unlink()
    (ended,), (undisturbed,) = rig.results(job), rig.undisturbed(HIDDEN)
    assert ended | {"environment": None} == undisturbed | {"environment": None}


def parked(rig, job):
    rig.wait_until(job, lambda run: run.saved_steps > 0 and rig.sql(PARKED))


def test_it_lets_others_train_and_ends_as_if_undisturbed(rig, worker):
    job = rig.crawling(HIDDEN)
    parked(rig, job)
    (before,) = rig.runs(job)

    assert rig.results(rig.submit(spec(steps=10, priority="high")))
    rig.wait_until(job, lambda run: run.saved_steps > before["steps"] + 5)

    assert_unharmed(rig, job)
    assert "cannot be saved" in rig.runs(job)[0]["environment"]["restarted"]


def test_its_worker_may_leave_and_another_then_starts_it_again(rig, worker):
    job = rig.crawling(HIDDEN)
    parked(rig, job)

    worker.terminate()
    assert worker.wait(20) == 0
    rig.only_worker()

    assert_unharmed(rig, job)


def test_cancel_stops_it_and_a_retry_ends_as_if_undisturbed(rig, worker):
    job = rig.crawling(HIDDEN)
    parked(rig, job)

    rig.post(f"/jobs/{job['id']}/cancel")
    assert rig.wait_until(job, lambda run: run.lease_id is None).steps < STEPS
    rig.post(f"/jobs/{job['id']}/retry")

    assert_unharmed(rig, job)


def test_a_time_limit_stops_it(rig, worker):
    rig.undisturbed(HIDDEN)  # so that the trainer has nothing left to load
    job = finished(rig.http, rig.crawling(HIDDEN | {"time_limit": "3s"}))

    (run,) = rig.runs(job)
    assert (run["stop_reason"], "restarted" in run["environment"]) == ("time_limit", True)


def test_a_drain_stops_it_and_it_goes_on_afterwards(rig, worker):
    job, name = rig.crawling(HIDDEN), slot_of(worker).partition("/")[0]
    parked(rig, job)

    drained = rig.deployment.run("drain", name, url=rig.deployment.url, token=rig.token)
    assert ("drained" in drained.stdout, rig.progress(job).lease_id) == (True, None)
    rig.http.delete(f"/v1/workers/{name}/drain").raise_for_status()

    assert_unharmed(rig, job)
