import pytest

from optbench.results.progress import Outcome
from optbench.spec.catalog.lookup import AmbiguousPlugin
from optbench.spec.catalog.plugins import PluginEntry, Plugins
from optbench.spec.errors import SpecError
from optbench.store.accounts.users import Caller
from optbench.store.errors import Conflict
from optbench.store.queue import control, slots, upkeep
from optbench.store.reads import jobs
from tests.store.team import STEPS, spec

OWNER = Caller("owner")
TUNED = spec(seeds=2, tune={"budget": 4}, optimizers=["adam", "sgd"])


def plugin(source, name="Mine"):
    schema = {"properties": {"lr": {"type": "number", "default": 0.1}}}
    return Plugins(optimizers=[PluginEntry(name=name, source=source, options=schema)])


def retry(team, job):
    return control.retry(team.db, OWNER, job.id, team.limits)


def test_retry_trains_only_what_failed(team):
    slot = team.slot()
    job = team.submit(spec(seeds=2))
    team.commit(
        team.claim(slot), 5, Outcome("failed", "error", "a NUL \0 and \ud800 in a traceback")
    )
    team.drain(slot)
    assert team.job(job).state == "failed"
    assert "1 of 2 runs failed" in team.job(job).error
    assert retry(team, job).error is None
    assert team.drain(slot) == 1
    assert team.job(job).state == "succeeded"
    with pytest.raises(Conflict):
        retry(team, job)


def test_divergence_fails_no_job(team):
    slot = team.slot()
    job = team.submit(spec())
    team.commit(team.claim(slot), 5, Outcome("diverged", "non_finite_loss"))
    job = team.job(job)
    assert (job.state, job.progress.diverged, job.progress.fraction) == ("succeeded", 1, 1)


def test_a_time_limit_ends_a_job_and_retry_goes_on(team):
    slot = team.slot()
    job = team.submit(spec(seeds=2, time_limit="0.000001s"))
    held = team.claim(slot)
    assert not team.report(held, 0, 10)
    team.commit(held, 10)
    assert "time_limit" in team.job(job).error
    assert {(run.state, run.stop_reason) for run in team.runs(job)} == {("cancelled", "time_limit")}
    retry(team, job)
    assert team.claim(slot).runs[0].checkpoint


def test_after_an_upgrade_an_untouched_job_moves_and_a_started_one_says_why_it_waits(team):
    old = team.slot()
    started, untouched = team.submit(spec(seeds=2)), team.submit(spec(seeds=[9]))
    team.commit(team.claim(old))
    new = team.slot(code="v2")
    assert team.drain(new) == 1
    assert team.job(untouched).state == "succeeded"
    assert team.job(started).waiting.code == "other_code"

    retry(team, started)
    assert team.drain(new) == 2
    assert team.job(started).state == "succeeded"
    (kept,) = jobs.list_jobs(team.db, jobs.JobFilter(name="earlier code")).items
    assert len(team.steps_in_series(team.runs(kept, state="succeeded")[0])) == STEPS


def test_an_edited_plugin_misses_the_cache_while_its_baselines_hit(team):
    document = spec(optimizers=["adam", "mine"])
    slot = team.slot(plugins=plugin("a"))
    team.submit(document)
    assert team.claim(team.slot("bare")) is None
    team.drain(slot)
    team.slot(plugins=plugin("b"))
    assert {run.label: run.cached for run in team.runs(team.submit(document))} == {
        "adam": True,
        "Mine": False,
    }


def test_a_retry_while_a_plugins_worker_is_away_changes_nothing(team):
    team.slot("bare")
    team.slot("away", plugins=plugin("a", "Lion"))
    job = team.submit(spec(optimizers=["Lion"]))
    control.cancel(team.db, OWNER, job.id)
    slots.check_out(team.db, "away")
    with pytest.raises(Conflict, match="no running worker offers 'Lion'"):
        control.retry(team.db, OWNER, job.id, team.limits)
    team.slot("away", plugins=plugin("b", "Lion"))
    control.retry(team.db, OWNER, job.id, team.limits)
    assert [(run.optimizer, run.source) for run in team.runs(job)] == [("Lion", "b")]


def test_two_versions_of_a_plugin_are_refused(team):
    team.slot("one", plugins=plugin("a"))
    team.slot("two", plugins=plugin("b"))
    with pytest.raises(AmbiguousPlugin):
        team.submit(spec(optimizers=["mine"]))
    assert team.submit(spec()).state == "queued"


def test_a_job_for_a_gpu_waits_out_a_reboot(team):
    cpu, _ = team.slot("cpu"), team.slot("gpu", device="cuda")
    job = team.submit(spec())
    function = team.submit(spec(workload={"function": "quartic", "steps": STEPS}))
    assert (job.device, function.device) == ("cuda", "cpu")
    slots.check_out(team.db, "gpu")
    upkeep.repin_jobs(team.db)
    assert team.drain(cpu) == 1
    assert team.job(job).waiting.code == "no_worker"


def test_tuning_trains_each_entrys_best_on_fresh_seeds(team):
    slot = team.slot()
    job = team.submit(TUNED)
    assert (job.phase, job.progress.runs) == ("search", 18)
    assert team.drain(slot) == 18
    for label in ("adam", "sgd"):
        search, final = (team.runs(job, label=label, phase=phase) for phase in ("search", "final"))
        best = max(run.hyperparameters["lr"] for run in search)
        assert [(run.seed, run.hyperparameters["lr"]) for run in final] == [(0, best), (1, best)]
        assert {run.seed for run in search}.isdisjoint([0, 1])
    assert team.submit(TUNED).state == "succeeded"


def test_seeds_are_added_without_tuning_again(team):
    slot = team.slot()
    job = team.submit(TUNED)
    with pytest.raises(Conflict):
        control.add_seeds(team.db, OWNER, job.id, 1, team.limits)
    team.drain(slot)
    for refused in ([1], [team.runs(job)[0].seed], 10**12):
        with pytest.raises(SpecError):
            control.add_seeds(team.db, OWNER, job.id, refused, team.limits)
    assert control.add_seeds(team.db, OWNER, job.id, 3, team.limits).spec["seeds"] == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert team.drain(slot) == 6
    assert (team.job(job).state, team.job(job).progress.runs) == ("succeeded", 24)


def test_a_job_whose_terminal_has_gone_is_cancelled(team):
    gone, there = team.submit(spec(), attended_for=1e-9), team.submit(spec(), attended_for=1e-9)
    control.attend(team.db, there.id, 600)
    upkeep.end_lapsed(team.db)
    assert (team.job(gone).state, team.job(there).state) == ("cancelled", "queued")
