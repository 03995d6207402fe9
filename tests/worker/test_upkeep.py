"""The rarer ways to lose a lease or a checkpoint, staged without a trainer."""

import random
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from optbench.results.progress import Outcome
from optbench.settings import Settings
from optbench.store import database
from optbench.store.artifacts import open_artifacts
from optbench.store.errors import Conflict
from optbench.store.queue import leases, upkeep
from optbench.store.schema import open_database
from optbench.store.tables import LeaseRow
from optbench.worker.recorder import Recorder
from tests.servers import wait_for
from tests.store.team import STEPS, Team, spec


@pytest.fixture
def settings(postgres, tmp_path):
    url, folder = postgres.new_database(), str(tmp_path / "artifacts")
    return Settings(home=tmp_path, database_url=url, artifact_url=folder)


@pytest.fixture
def team(settings):
    with closing(open_database(settings)) as db:
        yield Team(db)


def lapse(team, held):
    leases.report(team.db, leases.Renewal(held.fence, "slot", -1), 0, {})


def test_a_holder_that_speaks_up_within_the_grace_keeps_its_lease(team, monkeypatch):
    living, dead = team.slot("living"), team.slot("dead")
    team.submit(spec(seeds=2))
    living, dead = team.claim(living), team.claim(dead)
    for held in (living, dead):
        lapse(team, held)
    monkeypatch.setattr(upkeep.time, "sleep", lambda _: team.report(living, 0, 5))
    upkeep.end_lapsed(team.db, grace_seconds=2)
    assert team.count(LeaseRow) == 1
    team.commit(living)


def test_a_slot_that_hangs_stops_renewing_its_lease(team):
    slot = team.slot()
    team.submit(spec())
    held = team.claim(slot)
    renewal = leases.Renewal(held.fence, "slot", seconds=0.2)
    leases.report(team.db, renewal, 0, {})
    with Recorder(team.db, renewal, [], 0.3, threading.Event()) as recorder:
        wait_for(lambda: upkeep.end_lapsed(team.db, 0.5) or not team.count(LeaseRow))
        wait_for(lambda: recorder.pulse() or recorder.is_lost)


def test_a_client_frozen_in_the_middle_of_a_batch_loses_its_locks(team, settings, monkeypatch):
    monkeypatch.setattr(database, "FROZEN_SECONDS", 1)
    with team.db.engine.connect() as connection:
        ours = connection.exec_driver_sql("SHOW application_name").scalar()
    frozen = psycopg.connect(settings.database_url, application_name=ours)
    backup = psycopg.connect(settings.database_url, application_name="pg_dump")
    with closing(frozen), closing(backup):
        for number, client in enumerate((backup, frozen)):
            client.pgconn.enter_pipeline_mode()
            client.pgconn.send_query_params(b"SELECT pg_advisory_xact_lock(%d)" % number, None)
            client.pgconn.send_flush_request()
            client.pgconn.flush()

        def locks():
            with team.db.engine.connect() as connection:
                query = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND objid < 2"
                return sorted(connection.exec_driver_sql(query).scalars())

        wait_for(lambda: locks() == [0, 1])
        time.sleep(1.1)
        wait_for(lambda: upkeep.end_frozen_transactions(team.db) or locks() == [0])


def test_a_seat_takes_back_what_its_last_holder_left_without_waiting_for_the_lease(team):
    slot = team.slot()
    job = team.submit(spec())
    team.report(team.claim(slot), 0, 40)
    team.commit(team.claim(slot))
    assert team.steps_in_series(team.runs(job)[0]) == list(range(1, STEPS + 1))


def test_a_stack_that_is_killed_twice_stays_narrower(team):
    slot = team.slot()
    team.submit(spec([0.1, 0.2, 0.3, 0.4]))
    for _ in range(2):
        leases.crashed(team.db, team.claim(slot).fence, "killed")
    for held in [team.claim(team.slot(f"slot-{index}")) for index in range(4)]:
        team.commit(held, 10)
    with team.db.engine.begin() as connection:
        connection.exec_driver_sql("DELETE FROM slots")
    assert len(team.claim(slot).runs) == 2


def test_small_jobs_of_one_user_share_a_stack_unless_one_has_a_time_limit(team):
    slot = team.slot()
    for rate, more in [(0.1, {}), (0.2, {"time_limit": "1h"}), (0.3, {})]:
        team.submit(spec([rate], **more))
    team.submit(spec([0.4]), "other")
    stacks = []
    while held := team.claim(slot):
        stacks.append([run.spec.configuration.hyperparameters["lr"] for run in held.runs])
        team.commit(held)
    assert sorted(stacks) == [[0.1, 0.3], [0.2], [0.4]]


def test_counts_kept_slice_by_slice_agree_with_the_runs(team):
    slot, chance = replace(team.slot(), max_width=2), random.Random(0)
    jobs = [team.submit(spec([0.1, 0.2, 0.3], 3)), team.submit(spec([0.2, 0.3, 0.4], 4), "other")]
    while held := team.claim(slot):
        saved = held.runs[0].checkpoint
        further = (saved.totals["cost"]["forward"] if saved else 0) + 25
        ending = chance.choice([None] * 4 + ["crashed", "damaged", "diverged", "failed"])
        if ending == "crashed":
            leases.crashed(team.db, held.fence, "killed")
        elif ending == "damaged":
            leases.give_back(team.db, held.fence, damaged=[held.runs[0].id])
        else:
            team.commit(held, further, ending and Outcome(ending, "staged"))
        for job in jobs:
            runs, counted = team.runs(job), team.job(job).progress
            states = [run.state for run in runs]
            steps = sum(run.steps if run.state == "queued" else STEPS for run in runs)
            assert counted.finished == len(runs) - states.count("queued")
            assert counted.diverged == states.count("diverged")
            assert counted.failed == states.count("failed")
            assert counted.fraction == pytest.approx(steps / STEPS / len(runs))
    assert not any(team.job(job).is_live for job in jobs)


def test_the_sweep_spares_what_a_run_points_to_and_what_a_lease_may_yet_commit(team, settings):
    artifacts, slot = open_artifacts(team.db, settings), team.slot()
    team.submit(spec())
    first = team.claim(slot)
    team.commit(first, 30)
    (run,), second = first.runs, team.claim(slot)
    pointed_to, uploading, superseded = (
        upkeep.checkpoint_key(run.id, held.fence, step)
        for held, step in [(first, 30), (second, 60), (first, 20)]
    )
    for key in (pointed_to, uploading, superseded):
        artifacts.put(Path(__file__), key)
    upkeep.sweep(team.db, artifacts, keep_seconds=0)
    assert sorted(artifacts.keys("checkpoints")) == [pointed_to, uploading]


def test_a_second_database_cannot_share_the_artifact_store(team, settings, postgres):
    open_artifacts(team.db, settings)
    other = settings.model_copy(update={"database_url": postgres.new_database()})
    with closing(open_database(other)) as db, pytest.raises(Conflict, match="another database"):
        open_artifacts(db, other)
