"""One user's heavy requests leave room for the others. `benchmarks.load` has the full sizes."""

import asyncio
import threading
import tracemalloc

import numpy as np
import pytest
from sqlalchemy import event

from optbench.analysis import series
from optbench.api.app import create_app
from optbench.api.routes import events, exports
from optbench.results.progress import Outcome, Points, RunProgress
from optbench.store import chunks
from optbench.store.accounts.users import Caller, create_token
from optbench.store.queue import control, leases
from tests.store.team import spec

SUMMARY = {"train_loss": 1.0, "val_accuracy": 0.5, "test_accuracy": 0.5}


def trained(team, steps, seeds, values, slice_steps=10_000):
    """A job with these series: each a function from a seed to Points."""
    workload = {"model": "mlp", "dataset": "digits", "steps": steps}
    slot, job = team.slot(), team.submit(spec(seeds=seeds, workload=workload, cache=False))
    while held := team.claim(slot):
        end = RunProgress(steps, 0, steps, steps, SUMMARY, {}, Outcome("succeeded", "budget"))
        leases.commit(team.db, held.fence, {run.id: end for run in held.runs}, {}, {})
    with team.db.write() as session:
        for run in team.runs(job):
            for name, make in values.items():
                step, value = make(run.seed)
                cuts = np.searchsorted(step, range(slice_steps, steps, slice_steps))
                for part in map(Points, np.split(step, cuts), np.split(value, cuts)):
                    chunks.append(session, 0, {int(run.id): RunProgress(series={name: part})})
    return job


def noise(steps, every=1):
    def make(seed):
        step = np.arange(every, steps + 1, every)
        return Points(step, np.random.default_rng(seed).random(len(step), np.float32))

    return make


async def call(app, token, path, on_piece=lambda piece: None):
    """Straight through ASGI, which unlike a test client holds no part of the answer."""
    path, _, query = path.partition("?")
    headers = [(b"authorization", f"Bearer {token}".encode())]
    scope = {"type": "http", "method": "GET", "path": path, "query_string": query.encode()}

    async def send(message):
        assert message.get("status", 200) == 200
        on_piece(message.get("body", b""))

    await app(scope | {"headers": headers}, asyncio.Event().wait, send)


def peak_bytes(app, token, path):
    asyncio.run(call(app, token, "/v1/jobs"))
    tracemalloc.start()
    try:
        asyncio.run(call(app, token, path))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def token(service):
    return create_token(service.db, "owner")


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(series, "POINTS_AT_ONCE", 7001)


@pytest.mark.usefixtures("small_windows")
def test_a_long_series_is_exact_across_windows_and_slices(team, http):
    steps, dense = 30_000, noise(30_000)(0)
    dense.value[[0, 7000, 20_000]] = np.nan, np.inf, 5
    kinds = {
        "dense": dense,
        "sparse": noise(steps, every=7)(0),
        "constant": Points(dense.step[::3], np.full(10_000, 0.25, np.float32)),
    }
    job = trained(team, steps, 1, {name: lambda _, own=own: own for name, own in kinds.items()})
    path = f"/v1/runs/{team.runs(job)[0].id}/series"
    chance = np.random.default_rng(0)
    for name, (step, value) in kinds.items():
        listed = [each if np.isfinite(each) else None for each in value.tolist()]
        for start, stop in [
            (0, 2**52),
            (9, 8),
            (steps + 1, steps + 9),
            *np.sort(chance.integers(0, steps, (4, 2))).tolist(),
        ]:
            answer = http.get(f"{path}/{name}?start={start}&stop={stop}").json()
            pairs = [
                pair for pair in zip(step.tolist(), listed, strict=True) if start <= pair[0] <= stop
            ]
            assert list(zip(answer["step"], answer["value"], strict=True)) == pairs
            assert (answer["name"], answer["downsampled"]) == (name, False)
    thinned = http.get(f"{path}/dense?max_points=50").json()
    assert thinned["downsampled"]
    assert {1, 7001, 20_001, steps} < set(thinned["step"])
    assert len(thinned["step"]) <= 50
    assert np.diff(thinned["step"]).max() < steps / 6
    assert not http.get(f"{path}/constant?max_points=10000").json()["downsampled"]


@pytest.mark.usefixtures("small_windows")
def test_an_exact_series_takes_no_more_memory_for_being_long(team, app, token):
    job = trained(team, 400_000, 1, {"train_loss": noise(400_000)})
    path = f"/v1/runs/{team.runs(job)[0].id}/series/train_loss"
    assert peak_bytes(app, token, path) < 400_000 * 12  # its bare arrays; as lists, six times that


@pytest.mark.parametrize("x", ["steps", "passes"])
@pytest.mark.usefixtures("small_windows")
def test_curves_read_in_windows_are_those_of_the_whole_runs(x, team, http):
    steps, step = 30_000, np.arange(1, 30_001)
    losses = np.array([noise(steps)(seed).value for seed in range(3)])
    losses[1, 20_000] = 9
    costs = np.random.default_rng(0).integers(2, 9, (3, steps)).astype(np.float32)
    job = trained(
        team,
        steps,
        3,
        {
            "train_loss": lambda seed: Points(step, losses[seed]),
            "passes": lambda seed: Points(step, costs[seed]),
        },
    )
    axis = step if x == "steps" else costs.mean(axis=0, dtype=float).cumsum()

    def places(**query):
        answer = http.get(f"/v1/jobs/{job.id}/curves", params=query | {"x": x})
        (curve,) = answer.json()["curves"]
        at = np.searchsorted(axis, np.array(curve["x"]) - 0.01)
        assert curve["x"] == pytest.approx(axis[at].tolist(), rel=1e-12)
        assert curve["mean"] == pytest.approx(losses.mean(axis=0, dtype=float)[at].tolist())
        assert curve["high"] == losses.max(axis=0)[at].tolist()
        assert curve["low"] == losses.min(axis=0)[at].tolist()
        return at.tolist(), curve["points"]

    kept, points = places(max_points=100)
    assert ({0, 20_000, steps - 1} < set(kept), len(kept) <= 100, points) == (True, True, steps)
    assert np.diff(kept).max() < steps / 20
    zoomed = places(x_min=axis[11_900] + 0.5, x_max=axis[12_100] - 0.5)
    assert zoomed == (list(range(11_900, 12_101)), 201)


@pytest.mark.usefixtures("small_windows")
def test_curves_take_no_more_memory_for_more_seeds_or_steps(team, app, token):
    job = trained(team, 100_000, 10, {"train_loss": noise(100_000)})
    assert peak_bytes(app, token, f"/v1/jobs/{job.id}/curves") < 2e6  # the points take 12e6


def test_watchers_share_one_look_at_the_database_and_all_see_the_end(
    service, team, token, monkeypatch
):
    monkeypatch.setattr(events, "POLL_SECONDS", 0.02)
    app, job, statements = create_app(service), team.submit(spec([7], device="cuda")), []
    heard = [[] for _ in range(60)]

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    async def watch():
        path = f"/v1/jobs/{job.id}/events"
        watchers = asyncio.gather(*(call(app, token, path, own.append) for own in heard))
        while not all(b"event: job" in b"".join(own) for own in heard):
            await asyncio.wait([watchers], timeout=0.05)
        event.listen(service.db.engine, "before_cursor_execute", note)
        began = asyncio.get_running_loop().time()
        await asyncio.sleep(0.3)
        looks = (asyncio.get_running_loop().time() - began) / events.POLL_SECONDS
        event.remove(service.db.engine, "before_cursor_execute", note)
        control.cancel(service.db, Caller("owner"), job.id)
        await watchers
        return looks

    looks = asyncio.run(asyncio.wait_for(watch(), 120))
    assert 0 < sum(statement.startswith("BEGIN") for statement in statements) <= looks + 2
    assert all(b'"state":"cancelled"' in b"".join(own) for own in heard)


def test_a_flood_of_exports_leaves_probes_lists_and_other_users_exports_their_turns(
    service, team, token, monkeypatch
):
    app, other = create_app(service), create_token(service.db, "other")
    job, rendering, released = team.submit(spec([8], device="cuda")), [], threading.Event()

    def render(service, job, query, caller):
        if query.format == "png":
            rendering.append(query)
            released.wait()
        return b"image"

    async def flood():
        path = f"/v1/jobs/{job.id}/export?format="
        exporting = asyncio.gather(*(call(app, token, f"{path}png") for _ in range(48)))
        try:
            while len(rendering) < 2:
                await asyncio.wait([exporting], timeout=0.05)
            for user, asked in [("", "/readyz"), (token, "/v1/jobs"), (other, f"{path}svg")]:
                await asyncio.wait_for(call(app, user, asked), 30)
            assert len(rendering) == 2
        finally:
            released.set()
        await exporting

    monkeypatch.setattr(exports, "_content", render)
    asyncio.run(asyncio.wait_for(flood(), 120))
    assert len(rendering) == 48
