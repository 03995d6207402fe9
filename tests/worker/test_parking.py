"""A run that no checkpoint can hold starts again, and then waits in its trainer's memory."""

from tests.worker.rig import spec

HIDDEN = spec(rates=[0.01], fault="hidden_state")
PARKED = "SELECT id FROM runs WHERE parked_on IS NOT NULL"


def parked(rig, job):
    rig.wait_until(job, lambda run: run.saved_steps > 0 and rig.sql(PARKED))


def test_it_lets_others_train_and_ends_as_if_undisturbed(rig, worker):
    job = rig.crawling(HIDDEN)
    parked(rig, job)
    (before,) = rig.runs(job)

    assert rig.results(rig.submit(spec(steps=10, priority="high")))
    rig.wait_until(job, lambda run: run.saved_steps > before["steps"] + 5)

    rig.assert_unharmed(job, HIDDEN)
    assert "cannot be saved" in rig.runs(job)[0]["environment"]["restarted"]


def test_its_worker_may_leave_and_another_then_starts_it_again(rig, worker):
    job = rig.crawling(HIDDEN)
    parked(rig, job)

    worker.terminate()
    assert worker.wait(20) == 0
    rig.only_worker()

    rig.assert_unharmed(job, HIDDEN)
