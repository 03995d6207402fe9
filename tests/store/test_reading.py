import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from optbench.results.progress import Outcome, Points, RunProgress
from optbench.store import chunks
from optbench.store.accounts import users
from optbench.store.errors import NotFound
from optbench.store.queue import control, leases
from optbench.store.reads import jobs, results, runs
from optbench.store.tables import TokenRow
from tests.store.team import spec


def every_page(fetch):
    items, cursor = [], None
    while True:
        page = fetch(cursor)
        items += page.items
        if not (cursor := page.next):
            return items


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    points=st.dictionaries(st.integers(1, 30), st.floats(width=32) | st.just(0.0), min_size=1),
    dtype=st.sampled_from([np.float32, np.float64]),
    cut=st.integers(0, 30),
    bounds=st.tuples(st.integers(0, 31), st.integers(0, 31)),
)
def test_a_series_comes_back_bit_for_bit(team, points, dtype, cut, bounds):
    run_id = int(team.runs(team.submit(spec()))[0].id)
    steps = np.array(sorted(points))
    values = np.array([points[step] for step in steps], dtype)
    with team.db.write() as session:
        for fence, part in enumerate([slice(cut), slice(cut, None)]):
            written = RunProgress(series={"x": Points(steps[part], values[part])})
            chunks.append(session, fence, {run_id: written})
        read = chunks.read(session, [run_id], "x", *bounds).get(
            run_id, Points(steps[:0], values[:0])
        )
    inside = (bounds[0] <= steps) & (steps <= bounds[1])
    assert read.step.tolist() == steps[inside].tolist()
    assert read.value.tobytes() == values[inside].tobytes()


def test_pages_hold_each_item_once(team):
    ids = [team.submit(spec([index + 1], seeds=3)).id for index in range(5)]
    listed = every_page(
        lambda cursor: jobs.list_jobs(team.db, jobs.JobFilter(limit=2, cursor=cursor))
    )
    assert [job.id for job in listed] == ids[::-1]
    every = every_page(
        lambda cursor: runs.list_runs(team.db, runs.RunFilter(limit=4, cursor=cursor))
    )
    assert len({run.id for run in every}) == len(every) == 15
    own = every_page(
        lambda cursor: runs.list_job_runs(
            team.db, ids[0], runs.JobRunFilter(limit=2, cursor=cursor)
        )
    )
    assert [run.seed for run in own] == [0, 1, 2]


@pytest.mark.parametrize(
    "wanted",
    [{"name": "ÉTÉ"}, {"name": "STRASSE"}, {"name": "e\u0301te\u0301"}, {"tag": "ΟΔΟΣ"}],
)
def test_a_filter_ignores_letter_case_in_any_script(team, wanted):
    job = team.submit(spec(name="été, Straße", tags=["οδος", "Οδος"]))
    team.submit(spec(name="ete"))
    asked = jobs.JobFilter(**wanted, owner="OWNER", state=" ", limit=1)
    page = jobs.list_jobs(team.db, asked)
    assert ([each.id for each in page.items], page.next) == ([job.id], None)


def test_lists_are_filtered(team):
    slot = team.slot()
    done = team.submit(spec(name="Full 100% sweep", tags=["paper"]))
    team.drain(slot)
    queued = team.submit(spec(name="1000 steps", optimizers=["sgd"], seeds=[7]), "other")
    for wanted, job in [
        ({"tag": "paper"}, done),
        ({"name": "100%"}, done),
        ({"name": "FULL"}, done),
        ({"state": "queued"}, queued),
        ({"owner": "other"}, queued),
    ]:
        assert [each.id for each in jobs.list_jobs(team.db, jobs.JobFilter(**wanted)).items] == [
            job.id
        ]
    for wanted, seed in [
        ({"tag": "paper"}, 0),
        ({"owner": "other"}, 7),
        ({"optimizer": "sgd"}, 7),
        ({"seed": 0}, 0),
    ]:
        assert [run.seed for run in runs.list_runs(team.db, runs.RunFilter(**wanted)).items] == [
            seed
        ]


def test_the_start_of_an_id_finds_a_job(team):
    job = team.submit(spec())
    assert jobs.get_job(team.db, job.id[:6]).id == job.id
    for wrong in ("", "%", job.id + "0", "\0"):
        with pytest.raises(NotFound):
            jobs.get_job(team.db, wrong)


def test_a_leaderboard_spans_jobs_and_counts_a_repeated_run_once(team):
    slot = team.slot()
    team.submit(spec([0.1, 0.2]))
    team.submit(spec([0.2, 0.3], cache=False), "other")
    team.submit(spec(optimizers=[{"name": "sgd", "lr": 0.25}]))
    team.drain(slot)
    (workload,) = results.list_workloads(team.db, 10, None).items
    rows = results.read_leaderboard(team.db, workload.id).rows
    assert [(row.config, row.budget) for row in rows] == [("adam lr=0.3", 3), ("sgd lr=0.25", 1)]


def test_a_token_is_stored_hashed_and_can_be_revoked(team):
    token = users.create_token(team.db, "admin", is_admin=True)
    listed = users.list_tokens(team.db)[-1]
    assert users.authenticate(team.db, token) == ("admin", True, False)
    with team.db.read() as session:
        assert token[-20:] not in str(vars(session.get(TokenRow, listed.id)))
    users.revoke_token(team.db, listed.id)
    assert users.authenticate(team.db, token) is None


def test_the_local_token_is_private_and_lasts(team, tmp_path):
    token = users.local_token(team.db, tmp_path / "token")
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    assert users.local_token(team.db, tmp_path / "token") == token


def test_results_parse_only_the_runs_that_have_changed(team):
    slot, job = team.slot(), team.submit(spec(optimizers=["adam", "backtracking"]))
    _, before = results.read_results(team.db, job.id)
    [trained] = (held := team.claim(slot)).runs
    team.report(held, 0, 10)
    _, after = results.read_results(team.db, job.id)
    reused = {old.id: old is new for old, new in zip(before, after, strict=True)}
    assert sorted(reused.values()) == [False, True]
    assert not reused[str(trained.id)]


def test_results_follow_every_change_of_a_job(team):
    slot, job, owner = team.slot(), team.submit(spec()), users.Caller("owner", False)

    def seen():
        _, found = results.read_results(team.db, job.id)
        assert found == team.runs(job)
        return [(run.state, run.steps) for run in found]

    assert seen() == [("queued", 0)]
    team.report(held := team.claim(slot), 0, 10)
    assert seen() == [("running", 10)]
    team.report(held, 10, 20, number=2)
    assert seen() == [("running", 20)]
    control.cancel(team.db, owner, job.id)
    assert seen() == [("cancelled", 20)]
    leases.give_back(team.db, held.fence)
    control.retry(team.db, owner, job.id, team.limits)
    assert seen() == [("queued", 0)]
    team.commit(team.claim(slot), 3, Outcome("failed", "error", "oops"))
    assert seen() == [("failed", 3)]
    control.retry(team.db, owner, job.id, team.limits)
    team.drain(slot)
    assert seen() == [("succeeded", 100)]
    control.add_seeds(team.db, owner, job.id, 1, team.limits)
    assert seen() == [("succeeded", 100), ("queued", 0)]
    control.delete_job(team.db, owner, job.id)
    with pytest.raises(NotFound):
        seen()
