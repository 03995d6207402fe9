from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import update

from optbench.store.errors import LeaseLost
from optbench.store.queue import leases, upkeep
from optbench.store.reads import overview
from optbench.store.tables import LeaseRow
from tests.store.team import STEPS, spec

RATES = [0.1, 0.2, 0.3, 0.4]


def rate(held):
    return held.runs[0].spec.configuration.hyperparameters["lr"]


def test_a_stack_holds_one_seed_and_one_family(team):
    slot = team.slot()
    team.submit(spec(seeds=2, optimizers=["adam", "autosgm", "backtracking"]))
    stacks = []
    while held := team.claim(slot):
        stacks.append([(run.spec.seed, run.spec.configuration.optimizer) for run in held.runs])
        team.commit(held)
    assert stacks == [
        [(0, "adam"), (0, "autosgm")],
        [(0, "backtracking")],
        [(1, "adam"), (1, "autosgm")],
        [(1, "backtracking")],
    ]


def test_a_claim_leaves_work_for_idle_slots(team):
    one, two = team.slot("one"), team.slot("two")
    team.submit(spec(RATES))
    first, second = team.claim(one), team.claim(two)
    assert [(len(held.runs), held.leaves_work) for held in (first, second)] == [
        (2, True),
        (2, False),
    ]


def test_the_last_stack_is_shared_with_a_slot_that_is_about_to_finish(team):
    one, two = team.slot("one"), team.slot("two")
    team.submit(spec(RATES, seeds=3))
    first, _ = team.claim(one), team.claim(two)
    with team.db.write() as session:
        session.execute(update(LeaseRow).values(used_seconds=1000))
    team.commit(first)
    assert (len(first.runs), len(team.claim(one).runs)) == (4, 2)


def test_users_take_turns_whatever_their_priority(team):
    team.submit(spec([0.1], seeds=9, priority="high"))
    team.submit(spec([0.2], seeds=9, priority="low"), "other")
    claimants = [team.slot(f"slot-{index}") for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(team.claim, claimants))
    assert sorted(map(rate, claims)) == [0.1] * 3 + [0.2] * 3
    assert len({run.id for held in claims for run in held.runs}) == 6


def test_priority_then_age_orders_one_users_jobs(team):
    slot = team.slot()
    for index, priority in enumerate(["low", "normal", "high", "normal"]):
        team.submit(spec([RATES[index]], seeds=[index], priority=priority))
    order = []
    while held := team.claim(slot):
        order.append(rate(held))
        team.commit(held)
    assert order == [0.3, 0.2, 0.4, 0.1]


def test_progress_shows_while_a_run_trains_and_a_repeated_report_doubles_nothing(team):
    slot = team.slot()
    job = team.submit(spec())
    held = team.claim(slot)
    assert team.report(held, 0, 25)
    assert team.report(held, 0, 25)
    job, (run,) = team.job(job), team.runs(job)
    assert (job.state, job.waiting, job.progress.fraction, run.steps) == ("running", None, 0.25, 25)
    assert job.estimated_finish > job.started_at
    assert team.steps_in_series(run) == list(range(1, 26))


def test_what_a_dead_attempt_wrote_is_replaced_and_it_can_write_no_more(team):
    slot = team.slot()
    job = team.submit(spec())
    team.commit(team.claim(slot), 30)
    dead = team.claim(slot)
    team.report(dead, 30, 60)
    leases.report(team.db, leases.Renewal(dead.fence, "slot", -1), 1, {})
    upkeep.end_lapsed(team.db)
    (run,) = team.runs(job)
    assert (run.state, run.steps, run.cost.forward) == ("queued", 30, 30)

    living = team.claim(slot)
    for write in (lambda: team.report(dead, 60, 70, 2), lambda: team.commit(dead)):
        with pytest.raises(LeaseLost):
            write()
    team.commit(living)
    assert team.steps_in_series(run) == list(range(1, STEPS + 1))


def test_running_out_of_memory_halves_the_stack(team):
    slot = team.slot()
    job = team.submit(spec(RATES))
    widths = []
    while held := team.claim(slot):
        widths.append(len(held.runs))
        if len(held.runs) > 1:
            leases.out_of_memory(team.db, held.fence, "")
        else:
            team.commit(held)
    assert widths[:3] == [4, 2, 1]
    assert team.job(job).state == "succeeded"


def test_a_run_that_keeps_crashing_fails_alone(team):
    slot = team.slot()
    job = team.submit(spec(RATES))
    while held := team.claim(slot):
        if any(run.spec.configuration.hyperparameters["lr"] == 0.3 for run in held.runs):
            leases.crashed(team.db, held.fence, "segfault")
        else:
            team.commit(held)
    assert [run.state for run in team.runs(job)] == [
        "succeeded",
        "succeeded",
        "failed",
        "succeeded",
    ]
    assert "segfault" in team.job(job).error


@pytest.mark.parametrize(
    ("slot", "code", "words"),
    [
        (None, "no_worker", "optbench worker --device cuda"),
        ({"device": "cpu"}, "no_worker", "for cuda"),
        ({"missing": ["cifar10"]}, "missing_data", "cifar10: not found"),
        ({"obstacle": "another process holds 70 GiB"}, "device_full", "70 GiB"),
        ({}, "starting", "free"),
    ],
)
def test_a_waiting_job_says_why(team, slot, code, words):
    if slot is not None:
        team.slot(**{"device": "cuda"} | slot)
    waiting = team.submit(spec(device="cuda")).waiting
    assert waiting.code == code
    assert words in waiting.message


def test_a_job_in_line_says_who_is_ahead(team):
    slot = team.slot()
    running = team.submit(spec(seeds=2))
    team.claim(replace(slot, max_width=1))
    mine, theirs = team.submit(spec([0.2])), team.submit(spec([0.3]), "other")
    assert "It is next" in theirs.waiting.message
    assert (
        "having used less: other. 1 of owner's own jobs goes first"
        in team.job(mine).waiting.message
    )
    queue = overview.read_queue(team.db)
    assert [(share.user, share.queued_runs, share.running_runs) for share in queue.users] == [
        ("other", 1, 0),
        ("owner", 2, 1),
    ]
    assert [job.id for job in queue.waiting] == [theirs.id, mine.id]
    assert queue.workers[0].holding.job_id == running.id
