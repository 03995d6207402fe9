from concurrent.futures import ThreadPoolExecutor

import pytest

from optbench.results.progress import Outcome
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.store.accounts.users import Caller
from optbench.store.errors import Conflict, Forbidden, TooMany
from optbench.store.queue import control, slots
from optbench.store.tables import ChunkRow, JobRow, RunRow
from tests.store.team import STEPS, spec

OWNER, OTHER = Caller("owner"), Caller("other")
EVERY_STEP = list(range(1, STEPS + 1))


def test_a_repeated_job_is_answered_at_once(team):
    slot = team.slot()
    first = team.submit(spec([0.1, 0.2]))
    team.drain(slot)
    again = team.submit(spec([0.2, 0.1]), "other")
    assert (again.state, again.progress.cached, again.progress.fraction) == ("succeeded", 2, 1)
    assert {run.id for run in team.runs(again)} == {run.id for run in team.runs(first)}
    assert not any(run.cached for run in team.runs(first))


def test_only_what_is_new_is_trained(team):
    slot = team.slot()
    team.submit(spec([0.1]))
    team.drain(slot)
    job = team.submit(spec([0.1, 0.2], seeds=2))
    assert team.drain(slot) == 3
    assert [run.cached for run in team.runs(job)] == [True, False, False, False]


def test_defaults_written_out_hit_the_same_run(team):
    slot = team.slot()
    team.submit(spec([0.1]))
    written = [
        {"name": "Adam", "label": "mine", "lr": "1e-1", "betas": [0.9, 0.999], "weight_decay": 0}
    ]
    team.submit(spec(optimizers=written))
    assert team.drain(slot) == 1


@pytest.mark.parametrize("change", ["cache", "code", "device"])
def test_the_cache_is_not_used_across(team, change):
    slot = team.slot()
    team.submit(spec())
    team.drain(slot)
    slot = team.slot(
        code="v2" if change == "code" else "v1", device="cuda" if change == "device" else "cpu"
    )
    team.submit(spec(cache=change != "cache"))
    assert team.drain(slot) == 1


def test_a_failed_run_is_never_reused(team):
    slot = team.slot()
    team.submit(spec())
    team.commit(team.claim(slot), 5, Outcome("failed", "error", "boom"))
    assert team.submit(spec()).progress.cached == 0


@pytest.mark.parametrize("leave", [control.cancel, control.delete_job])
def test_leaving_a_shared_run_does_not_harm_the_other_job(team, leave):
    slot = team.slot()
    mine, theirs = team.submit(spec([0.1, 0.2])), team.submit(spec([0.2]), "other")
    held = team.claim(slot)
    leave(team.db, OWNER, mine.id)
    assert not team.report(held, 0, 10), "the run that nobody wants stops the stack"
    team.commit(held, 10)
    assert team.drain(slot) == 1
    assert team.job(theirs).state == "succeeded"
    assert team.steps_in_series(team.runs(theirs)[0]) == EVERY_STEP


def test_a_shared_run_does_not_wait_in_its_first_owners_line(team):
    slot = team.slot()
    team.submit(spec(seeds=50))
    theirs = team.submit(spec(seeds=[49]), "other")
    for _ in range(2):
        team.commit(team.claim(slot))
    assert team.job(theirs).state == "succeeded"


def test_a_run_is_deleted_with_its_last_link(team):
    slot = team.slot()
    mine, theirs = team.submit(spec([0.1, 0.2])), team.submit(spec([0.2]), "other")
    team.drain(slot)
    control.delete_job(team.db, OWNER, mine.id)
    assert (team.count(RunRow), team.count(ChunkRow)) == (1, 1)
    control.delete_job(team.db, OTHER, theirs.id)
    assert (team.count(RunRow), team.count(ChunkRow)) == (0, 0)


def test_a_cancelled_job_resumes_when_it_is_submitted_again(team):
    slot = team.slot()
    job = team.submit(spec())
    team.commit(team.claim(slot), 40)
    control.cancel(team.db, OWNER, job.id)
    assert [(run.state, run.steps) for run in team.runs(job)] == [("cancelled", 40)]
    assert team.claim(slot) is None
    again = team.submit(spec())
    assert again.progress.fraction == 0.4
    team.drain(slot)
    assert team.steps_in_series(team.runs(again)[0]) == EVERY_STEP


def test_only_the_owner_or_an_admin_steers_a_job(team):
    job = team.submit(spec())
    for act in (control.cancel, control.delete_job):
        with pytest.raises(Forbidden):
            act(team.db, OTHER, job.id)
    assert control.cancel(team.db, Caller("other", is_admin=True), job.id).state == "cancelled"


def test_racing_submits_with_one_key_make_one_job(team):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: team.submit(spec(), idempotency_key="k").id, range(8)))
    assert len(ids) == team.count(JobRow) == 1
    with pytest.raises(Conflict, match="another spec"):
        team.submit(spec([0.5]), idempotency_key="k")
    assert team.submit(spec([0.5]), "other", idempotency_key="k").id not in ids


def test_a_refused_job_stores_nothing(team):
    team.limits = Limits(max_queued_runs=3)
    team.submit(spec(seeds=2))
    with pytest.raises(TooMany, match="OPTBENCH_MAX_QUEUED_RUNS"):
        team.submit(spec([0.5], seeds=2))
    with pytest.raises(SpecError):
        team.submit(spec([-1]))
    assert (team.count(JobRow), team.count(RunRow)) == (1, 2)
    team.submit(spec([0.5], seeds=2), "other")


def test_a_job_that_met_no_worker_keeps_its_run_ids_and_still_uses_the_cache(team):
    team.submit(spec([0.1]))
    team.drain(team.slot())
    slots.check_out(team.db, "slot")
    job = team.submit(spec([0.1, 0.2]))
    new_id = team.runs(job)[1].id
    assert team.drain(team.slot()) == 1
    assert [run.cached for run in team.runs(job)] == [True, False]
    assert (team.runs(job)[1].id, team.count(RunRow)) == (new_id, 2)
