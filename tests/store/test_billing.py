"""What counts as device time, and what the queue says of it. The tests set the clock."""

from datetime import UTC, date, datetime

import pytest
from sqlalchemy import event
from sqlalchemy.orm import Session

from optbench.results.admin import UsageQuery
from optbench.store.accounts.users import Caller, cap_devices
from optbench.store.errors import NotFound
from optbench.store.queue import control, slots, upkeep
from optbench.store.reads import overview
from optbench.store.reads.usage import read_usage
from tests.store.team import spec


class Clock:
    def __init__(self):
        self.turn_to(2027, 1, 29)

    def turn_to(self, *day):
        self.time = datetime(*day, 12, tzinfo=UTC).timestamp()

    def show(self, session, *_):
        session.info["now"] = self.time


@pytest.fixture
def clock():
    event.listen(Session, "after_transaction_create", show := (clock := Clock()).show)
    yield clock
    event.remove(Session, "after_transaction_create", show)


def train(team, clock, held, seconds):
    """With a heartbeat each second. Returns whether the last one was told to go on."""
    for _ in range(seconds):
        clock.time += 1
        is_wanted = team.report(held, 0, 5)
    return is_wanted


def test_a_night_asleep_is_not_billed_and_does_not_use_up_the_time_limit(team, clock):
    slot, job = team.slot(), team.submit(spec(time_limit="30s"))
    held = team.claim(slot)
    train(team, clock, held, 10)
    clock.time += 8 * 3600
    assert train(team, clock, held, 10)
    assert team.job(job).device_seconds == pytest.approx(20, abs=3)
    assert not train(team, clock, held, 10)
    team.commit(held, 50)
    assert team.job(job).device_seconds == pytest.approx(30, abs=3)
    assert "time_limit" in team.job(job).error


def test_when_the_last_worker_dies_its_job_waits_and_its_bill_stops(team, clock):
    slot, job = team.slot(), team.submit(spec())
    train(team, clock, team.claim(slot), 10)
    clock.time += 3600
    for _ in ("before anyone has revoked the lease", "and after"):
        seen, queue = team.job(job), overview.read_queue(team.db)
        assert (seen.waiting.code, seen.progress.running) == ("no_worker", 0)
        assert seen.device_seconds == pytest.approx(10, abs=3)
        assert (queue.running, [user.running_runs for user in queue.users]) == ([], [0, 0])
        upkeep.end_lapsed(team.db)


def test_recent_use_is_what_was_used_and_never_more_than_all(team, clock):
    slot, _ = team.slot(), team.submit(spec())
    for total in (5, 10):
        train(team, clock, held := team.claim(slot), 5)
        for _ in ("in training", "once billed"):
            idle, busy = overview.read_queue(team.db).users
            assert (idle.user, busy.device_seconds) == ("other", total)
            assert total - 0.2 < busy.usage_seconds <= total
            if busy.running_runs:
                team.commit(held, total)


@pytest.mark.parametrize("ending", [control.delete_job, control.cancel])
def test_a_device_is_shown_training_for_the_job_that_still_wants_its_run(team, ending):
    slot, first = team.slot(), team.submit(spec())
    team.claim(slot)
    second = team.submit(spec(), "other")
    assert overview.list_workers(team.db)[0].holding.job_id == first.id
    ending(team.db, Caller("owner"), first.id)
    holding = overview.list_workers(team.db)[0].holding
    assert (holding.job_id, holding.owner, holding.runs) == (second.id, "other", 1)


def test_usage_is_summed_by_user_and_period_and_outlives_the_jobs(team, clock):
    for day, owner, device, seconds in [
        ((2027, 1, 29), "owner", "cuda", 1),  # a Friday
        ((2027, 1, 31), "owner", "cpu", 2),
        ((2027, 2, 1), "owner", "cuda", 4),
        ((2027, 2, 1), "other", "cuda", 8),
        ((2027, 2, 8), "owner", "cuda", 16),
    ]:
        clock.turn_to(*day)
        slot, job = team.slot(device=device), team.submit(spec(), owner)
        train(team, clock, held := team.claim(slot), seconds)
        team.commit(held)
        control.delete_job(team.db, Caller(owner), job.id)

    def usage(**asked):
        found = read_usage(team.db, UsageQuery(**asked))
        return [(row.period, row.user, row.gpu_seconds, row.cpu_seconds) for row in found]

    assert usage() == [(None, "other", 8, 0), (None, "owner", 21, 2)]
    assert usage(since="2027-01-31", until="2027-02-01", user="owner") == [(None, "owner", 4, 2)]
    assert usage(by="week", user="owner") == [
        (date(2027, 1, 25), "owner", 1, 2),
        (date(2027, 2, 1), "owner", 4, 0),
        (date(2027, 2, 8), "owner", 16, 0),
    ]
    assert usage(by="month", since="2027-02-01") == [
        (date(2027, 2, 1), "other", 8, 0),
        (date(2027, 2, 1), "owner", 20, 0),
    ]


def test_a_capped_user_leaves_devices_to_others_or_idle(team):
    claimants = [team.slot(f"slot-{index}") for index in range(4)]
    cap_devices(team.db, "owner", 2)
    first, second = team.submit(spec(seeds=5)), team.submit(spec([0.2], priority="low"))
    held = [team.claim(claimant) for claimant in claimants]
    assert [bool(each) for each in held] == [True, True, False, False]
    assert not held[1].leaves_work
    assert (team.job(first).waiting, team.job(second).waiting.code) == (None, "capped")
    team.submit(spec([0.3]), "other")
    assert team.claim(claimants[2])
    team.commit(held[0])
    assert team.claim(claimants[0])
    assert not team.claim(claimants[3])
    cap_devices(team.db, "owner", None)
    assert team.claim(claimants[3])


def test_a_drained_worker_stops_takes_nothing_and_can_return(team):
    names = ["node-1-aaaaaa/cpu-0", "node-1-aaaaaa/cpu-1", "node-10-bbbbbb/cpu-0"]
    busy, idle, elsewhere = map(team.slot, names)
    job = team.submit(spec())
    held = team.claim(busy)
    assert sorted(slots.drain(team.db, "node-1", True)) == names[:2]
    assert not team.report(held, 0, 5, slot=names[0])
    team.commit(held, 5)
    assert not team.claim(team.slot(names[0]))  # checking in again does not undo it
    assert not team.claim(idle)
    assert slots.drain(team.db, "node-10-bbbbbb", True) == names[2:]
    assert not team.claim(elsewhere)
    assert "drained" in team.job(job).waiting.message
    assert slots.drain(team.db, names[1], False) == [names[1]]
    assert team.claim(idle).runs[0].checkpoint
    with pytest.raises(NotFound, match="optbench workers"):
        slots.drain(team.db, "node", True)
