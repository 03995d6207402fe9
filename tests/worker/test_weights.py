"""Weights on their way from a trainer's disk to a user's. The trainer here only plays its part."""

import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from optbench.api.app import create_app
from optbench.results.progress import Outcome
from optbench.service import Service
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from optbench.store.artifacts import PIECE_BYTES, WEIGHTS
from optbench.store.queue import leases, upkeep
from optbench.worker.messages import Failed, Pause, Paused, Report
from optbench.worker.recorder import Recorder
from optbench.worker.slice import Slice
from tests.servers import Deployment, wait_for
from tests.store.team import STEPS, Team, progress, spec

KEEPING = spec(rates=(0.1, 0.2), keep=["weights"])


def weights_of(rate):
    return str(rate).encode() * (PIECE_BYTES // 2)


class Actor:
    """Ends every run at once."""

    def __init__(self, held, outcome, writes):
        self.held, self.outcome, self.writes = held, outcome, writes
        self.in_memory = []

    def send(self, request):
        if isinstance(request, Pause):
            return
        files = {row: request.scratch / str(row) for row in range(len(request.runs)) if self.writes}
        for row, file in files.items():
            file.write_bytes(weights_of(request.runs[row].configuration.hyperparameters["lr"]))
        reached = [progress(run, 0, STEPS, self.outcome) for run in self.held.runs]
        self.lines = iter([Report(reached), Paused({}, {}, files)])

    def receive(self, *_):
        return next(self.lines)


class Lab(Team):
    def __init__(self, service):
        super().__init__(service.db)
        self.service, self.stopping = service, threading.Event()
        self.folder = Path(service.artifacts.root, WEIGHTS)
        headers = {"Authorization": f"Bearer {create_token(service.db, 'owner')}"}
        self.http = TestClient(create_app(service), headers=headers)
        self.claimant = self.slot()

    def train(self, state="succeeded", writes=True):
        held = self.claim(self.claimant)
        renewal, ids = leases.Renewal(held.fence, "slot", 600), [run.id for run in held.runs]
        actor, scratch = Actor(held, Outcome(state, "budget"), writes), self.service.settings.home
        with Recorder(self.db, renewal, ids, 600, self.stopping) as recorder:
            return Slice(
                self.service, held, actor, recorder, scratch, self.stopping, lambda: 1
            ).train({})

    def fetch(self, run):
        return self.http.get(f"/v1/runs/{run.id}/weights")


@pytest.fixture
def lab(tmp_path):
    with closing(Service.open(Settings(home=tmp_path / "home"))) as service:
        yield Lab(service)


def test_each_run_serves_its_own_weights_until_its_last_job_is_deleted(lab):
    first, second = lab.submit(KEEPING), lab.submit(KEEPING)
    lab.train()
    upkeep.sweep(lab.db, lab.service.artifacts, 0)
    lab.http.delete(f"/v1/jobs/{first.id}")
    for run, rate in zip(lab.runs(second), (0.1, 0.2), strict=True):
        answer = lab.fetch(run)
        assert run.has_weights
        assert answer.content == weights_of(rate)
        assert int(answer.headers["Content-Length"]) == len(weights_of(rate))
    lab.http.delete(f"/v1/jobs/{second.id}")
    assert list(lab.folder.iterdir()) == []


def test_a_run_without_weights_says_why(lab):
    def why(job):
        answer = lab.fetch(lab.runs(job)[0])
        assert answer.status_code == 404
        return answer.json()["detail"]

    plain = lab.submit(spec())
    lab.train(writes=False)
    assert "keep: [weights]" in why(plain)
    diverged = lab.submit(spec(rates=[9], keep=["weights"]))
    assert "is queued" in why(diverged)
    lab.train("diverged", writes=False)
    assert "is diverged" in why(diverged)
    lost = lab.submit(KEEPING)
    lab.train()
    shutil.rmtree(lab.folder)
    assert "has lost" in why(lost)


def test_no_run_succeeds_without_its_weights(lab):
    job = lab.submit(KEEPING)
    assert isinstance(lab.train(writes=False), Failed)
    lab.folder.rmdir()
    lab.stopping.set()
    with pytest.raises(FileNotFoundError):
        lab.train()
    assert lab.job(job).progress.finished == 0


def test_a_finished_run_waits_for_a_store_that_is_away(lab, caplog):
    job = lab.submit(KEEPING)
    lab.folder.rmdir()
    (training := threading.Thread(target=lab.train)).start()
    wait_for(lambda: "Waiting to store" in caplog.text)
    assert lab.job(job).is_live
    lab.folder.mkdir()
    training.join()
    assert lab.fetch(lab.runs(job)[1]).content == weights_of(0.2)


def test_the_command_saves_weights_from_a_restored_backup(lab, tmp_path):
    job = lab.submit(KEEPING | {"optimizers": [{"name": "adam", "lr": 0.1, "label": "../a b"}]})
    lab.train()
    lab.service.close()
    with Deployment(tmp_path / "restored") as restored:
        shutil.copytree(tmp_path / "home", restored.home)
        printed = restored.run("weights", job.id, tmp_path / "saved").stdout
    assert printed == f"{tmp_path}/saved/a_b-seed0-run1.safetensors\n"
    assert Path(printed.strip()).read_bytes() == weights_of(0.1)
