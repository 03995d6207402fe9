"""Which earlier run stands in for a new one: by revisions, by age, and by what its plugin read."""

import pytest

from optbench.results.inputs import PINNED, UNSURE
from optbench.results.progress import Outcome
from optbench.spec.catalog.plugins import PluginEntry, Plugins
from optbench.spec.errors import SpecError
from optbench.store.accounts.users import Caller
from optbench.store.queue import control, leases, pins, reuse, slots
from optbench.store.queue.edits import follow_edits
from optbench.store.tables import JobRow, RunRow
from tests.store.team import STEPS, spec

MINE = [{"name": "Mine", "lr": 0.1}]
OLD, NEW = {"file:knobs": "old"}, {"file:knobs": "new"}


def offering(source, **defaults):
    options = {name: {"type": "number", "default": x} for name, x in ({"lr": 1} | defaults).items()}
    entry = PluginEntry(name="Mine", source=source, options={"properties": options})
    return Plugins(optimizers=[entry])


def work(team, slot, present):
    """As a slot would, whose trainer reads `present`. Returns how many runs it trained."""
    trained = 0
    while held := team.claim(slot):
        asked = reuse.origin_of(team.db, held.fence).inputs
        if reuse.reuse(team.db, held.fence, {name: present.get(name) for name in asked}):
            continue
        inputs = present if held.runs[0].spec.plugins else None
        if pins.admit(team.db, held.fence, inputs or {}):
            team.commit(held, inputs=inputs)
            trained += len(held.runs)
        else:
            leases.give_back(team.db, held.fence)
    return trained


def pinning(inputs):
    return inputs | {PINNED + name: value for name, value in inputs.items()}


@pytest.mark.parametrize(
    ("part", "trained_again"),
    [
        ("loop", ["adam", "cosine", "sgd"]),
        ("model/lenet", ["adam", "cosine", "sgd"]),
        ("dataset/cifar10", ["adam", "cosine", "sgd"]),
        ("optimizer/adam", ["adam", "cosine"]),
        ("schedule/cosine", ["cosine"]),
        ("optimizer/soap", []),
        ("checkpoint", []),
    ],
)
def test_a_new_revision_trains_again_just_the_runs_that_use_its_part(team, part, trained_again):
    entries = ["adam", {"name": "adam", "label": "cosine", "schedule": "cosine"}, "sgd"]
    slot = team.slot()
    team.submit(spec(optimizers=entries))
    team.drain(slot)
    team.slot(revisions={part: "2"})
    runs = team.runs(team.submit(spec(optimizers=entries)))
    assert [run.label for run in runs if not run.cached] == trained_again


def test_a_checkpoint_is_not_handed_to_another_release(team):
    slot = team.slot()
    job = team.submit(spec())
    team.commit(team.claim(slot), 40)
    control.cancel(team.db, Caller("owner"), job.id)
    team.slot(revisions={"checkpoint": "2"})
    assert team.submit(spec()).progress.fraction == 0


def test_the_newest_result_wins_even_if_it_ended_sooner(team):
    slot = team.slot()
    team.submit(spec())
    team.drain(slot)
    fresh = team.submit(spec(cache=False))
    team.commit(team.claim(slot), 5, Outcome("diverged", "diverged"))
    assert team.runs(team.submit(spec()))[0].id == team.runs(fresh)[0].id


def test_a_plugins_runs_are_reused_only_once_a_worker_finds_what_they_read(team):
    slot, document = team.slot(plugins=offering("a")), spec(optimizers=MINE, seeds=40)
    first = team.submit(document)
    assert work(team, slot, OLD) == 40
    assert team.submit(document).progress.cached == 0
    assert work(team, slot, NEW) == 40

    again = team.submit(document)
    assert work(team, slot, OLD) == 0
    assert [run.id for run in team.runs(again)] == [run.id for run in team.runs(first)]
    assert (team.job(again).state, team.job(again).progress.cached) == ("succeeded", 40)
    assert team.count(RunRow) == 80


@pytest.mark.parametrize(("read", "cache"), [({"unseen:": UNSURE}, True), (OLD, False)])
def test_a_plugins_run_is_trained_again_when_unsure_or_asked(team, read, cache):
    slot = team.slot(plugins=offering("a"))
    for _ in range(2):
        team.submit(spec(optimizers=MINE, cache=cache))
        assert work(team, slot, read) == 1


def test_a_run_whose_file_changed_between_two_slices_stands_in_for_none(team):
    slot = team.slot(plugins=offering("a"))
    team.submit(spec(optimizers=MINE))
    team.commit(team.claim(slot), 40, inputs=OLD)
    team.commit(team.claim(slot), inputs=NEW)
    for present in OLD, NEW:
        team.submit(spec(optimizers=MINE))
        assert work(team, slot, present) == 1


@pytest.mark.parametrize("first_seeds", ["trained", "cached"])
@pytest.mark.parametrize("more_seeds", ["trained", "cached"])
def test_a_job_stops_rather_than_mix_two_versions_of_a_file(team, first_seeds, more_seeds):
    slot, old, new = team.slot(plugins=offering("a")), pinning(OLD), pinning(NEW)
    for how, seeds, present in (first_seeds, [0], old), (more_seeds, [1], new):
        if how == "cached":
            team.submit(spec(optimizers=MINE, seeds=seeds))
            work(team, slot, present)
    job = team.submit(spec(optimizers=MINE))
    work(team, slot, old)

    control.add_seeds(team.db, Caller("owner"), job.id, [1], team.limits)
    assert work(team, slot, new) == 0
    assert [run.state for run in team.runs(job)] == ["succeeded", "cancelled"]
    assert "the file 'knobs', which has changed" in team.job(job).error

    jobs = team.count(JobRow)
    control.retry(team.db, Caller("owner"), job.id, team.limits)
    assert work(team, slot, new) == 2 - (more_seeds == "cached")
    assert (team.job(job).state, team.count(JobRow)) == ("succeeded", jobs + 1)


def test_a_slice_that_was_in_flight_as_its_job_stopped_is_held_to_the_same_version(team):
    first, second, third = (team.slot(name, plugins=offering("a")) for name in "abc")
    team.submit(spec(optimizers=MINE, seeds=3))
    fences = [team.claim(slot).fence for slot in (first, second, third)]
    admitted = [
        pins.admit(team.db, *each)
        for each in zip(fences, map(pinning, [OLD, NEW, NEW]), strict=True)
    ]
    assert admitted == [True, False, False]


def test_workers_may_differ_in_what_is_not_pinned(team):
    slot = team.slot(plugins=offering("a"))
    job = team.submit(spec(optimizers=MINE))
    work(team, slot, pinning(OLD) | {"variable:HOME": "here"})
    control.add_seeds(team.db, Caller("owner"), job.id, 1, team.limits)
    assert work(team, slot, pinning(OLD) | {"variable:HOME": "there"}) == 1


@pytest.mark.parametrize(("present", "goes_on"), [(OLD, True), (NEW, False)])
def test_a_cancelled_run_goes_on_only_with_what_it_began_with(team, present, goes_on):
    slot = team.slot(plugins=offering("a"))
    job = team.submit(spec(optimizers=MINE))
    team.commit(team.claim(slot), 40, inputs=OLD)
    control.cancel(team.db, Caller("owner"), job.id)
    again = team.submit(spec(optimizers=MINE))
    work(team, slot, present)
    (run,) = team.runs(again)
    assert (run.id == team.runs(job)[0].id) == goes_on
    assert team.steps_in_series(run) == list(range(1, STEPS + 1))


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_job_follows_an_edit_to_the_new_code_and_its_new_defaults(team, has_begun):
    slot = team.slot(plugins=offering("a", beta=0.9))
    job = team.submit(spec(optimizers=MINE))
    if has_begun:
        team.commit(team.claim(slot), 40, inputs={})
    slot = team.slot(plugins=offering("b", beta=0.5))
    follow_edits(team.db, team.limits)
    work(team, slot, {})
    (run,) = team.runs(job)
    assert (run.state, run.source, run.hyperparameters["beta"]) == ("succeeded", "b", 0.5)
    assert team.count(JobRow) == 1 + has_begun, "what the old code produced is kept apart"


def test_a_job_stays_with_its_code_while_a_worker_has_it_or_the_edit_is_broken(team):
    team.slot("old", plugins=offering("a"))
    job = team.submit(spec(optimizers=MINE))
    team.slot("new", plugins=offering("b"))
    follow_edits(team.db, team.limits)
    slots.check_out(team.db, "old")
    team.slot("new", plugins=Plugins(broken={"mine.py": "SyntaxError"}))
    follow_edits(team.db, team.limits)
    assert (team.job(job).state, team.runs(job)[0].source) == ("queued", "a")


def test_a_job_that_the_edited_code_refuses_ends_with_the_reason(team):
    team.slot(plugins=offering("a", beta=0.9))
    job = team.submit(spec(optimizers=[MINE[0] | {"beta": 0.1}]))
    team.slot(plugins=offering("b"))
    follow_edits(team.db, team.limits)
    assert team.job(job).state == "cancelled"
    assert "beta" in team.job(job).error


def test_a_users_own_name_never_falls_to_the_built_in_when_its_file_is_absent(team):
    (plugins := offering("a")).optimizers[0].name = "Muon"
    team.slot(plugins=plugins)
    team.submit(spec(optimizers=["Muon"]))
    team.slot()
    with pytest.raises(SpecError, match="give its file with --plugin"):
        team.submit(spec(optimizers=["Muon"]))
    for owner, name in {"owner": "muon", "other": "Muon"}.items():
        assert team.runs(team.submit(spec(optimizers=[name]), owner))[0].optimizer == "muon"
