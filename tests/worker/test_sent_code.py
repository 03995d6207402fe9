"""Code travels with its job: on real Postgres and Redis, with two workers that accept it."""

import io
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest

import optbench
from tests.servers import NotInstalled
from tests.worker.cluster import Cluster, slot_of

# One step from 0, on x², leaves x at `goal`: a result that names the code which gave it.
MUON = """
import json, pathlib, torch
class Muon(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {{}})
        self.goal = {in_code} + json.loads(pathlib.Path(__file__).with_suffix(".json").read_text())
    def step(self):
        self.param_groups[0]["params"][0].data.fill_(self.goal)
"""
ONE_STEP = {"function": "quartic", "start": [1], "steps": 1}
SLOW = """
import posix, time, torch
class Slow(torch.optim.SGD):
    def step(self):
        time.sleep(0.05 * posix.access({gate!r}, posix.F_OK))
        super().step()
"""
DIGITS = {"model": "logistic", "dataset": "digits", "steps": 400}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    try:
        cluster = Cluster(tmp_path_factory.mktemp("sent"), slice_seconds=1, lease_seconds=4)
    except NotInstalled as reason:
        pytest.skip(str(reason))
    cluster.workers = [cluster.start_worker("--accept-code") for _ in range(2)]
    cluster.tokens = {name: cluster.deployment.token(name, "--code") for name in ("ada", "bob")}
    yield cluster
    cluster.close()


def client_of(cluster, user="ada"):
    return optbench.Client(cluster.deployment.url, cluster.tokens[user])


def write_muon(folder, in_code, in_file):
    folder.mkdir(exist_ok=True)
    (folder / "mine.json").write_text(str(in_file))
    (folder / "mine.py").write_text(MUON.format(in_code=in_code))
    return folder / "mine.py"


def test_two_users_iterate_at_once_on_classes_of_one_name(cluster, tmp_path):
    def iterate(user, base):
        """Edits the code and its file in turn, and never waits for a job before the next edit."""
        with client_of(cluster, user) as client:
            jobs, spec = {}, {"workload": ONE_STEP, "optimizers": ["Muon", "sgd"]}
            for edit in range(5):  # in all, more bundles than the workers keep loaded
                plugin = write_muon(tmp_path / user, base + edit // 2, (edit + 1) // 2)
                jobs[base + edit] = client.submit(spec, plugins=[plugin])
            for goal, job in jobs.items():
                mine, baseline = job.wait(300, progress=False).runs()
                assert (mine.summary["point"], mine.cached) == ([goal], False)
                assert mine.environment["bundle"] == job.bundle
                assert "bundle" not in baseline.environment
            again = client.submit(spec, plugins=[plugin]).wait(300, progress=False)
            assert [run.cached for run in again.runs()] == [True, True]
            return baseline.id

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(iterate, ["ada", "bob"], [100, 200]))) == 1, "one shared baseline"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import torch\nimport not_installed", r'File "mine.py", line 2(.|\n)*\'not_installed\''),
        ("import os; os._exit(7)", "exited with status 7"),
    ],
)
def test_code_that_does_not_load_is_refused_with_its_traceback(cluster, tmp_path, code, cause):
    (plugin := tmp_path / "mine.py").write_text(code)
    with client_of(cluster) as client, pytest.raises(optbench.Invalid, match=cause):
        client.submit({"workload": ONE_STEP, "optimizers": ["sgd"]}, plugins=[plugin])


def test_the_command_sends_a_folder_and_its_files_can_be_had_back(cluster, tmp_path):
    write_muon(folder := tmp_path / "lab", 1, 2)
    (folder / ".env").write_text("KEY=1")
    (spec := tmp_path / "spec.yaml").write_text(f"{{workload: {ONE_STEP}, optimizers: [Muon]}}")
    server = {"url": cluster.deployment.url, "token": cluster.tokens["ada"]}
    done = cluster.deployment.run("submit", spec, "--plugin", folder, **server)
    assert "Sent 2 files: mine.json and mine.py." in done.stderr, done.stderr
    with client_of(cluster) as client:
        job = client.job(done.stdout.strip()).wait(300, progress=False)
        assert job.runs()[0].summary["point"] == [3]
        archive = ZipFile(
            io.BytesIO(client.save_code(job.bundle, tmp_path / "code.zip").read_bytes())
        )
    assert archive.read("mine.py") == (folder / "mine.py").read_bytes()


def test_another_worker_goes_on_from_the_bundle_when_one_is_killed(cluster, tmp_path):
    (gate := tmp_path / "gate").touch()
    (plugin := tmp_path / "slow.py").write_text(SLOW.format(gate=str(gate)))
    spec = {"workload": DIGITS, "optimizers": [{"name": "Slow", "lr": 0.1, "momentum": 0.9}]}
    spec |= {"seeds": 1, "cache": False}
    with client_of(cluster) as client:
        job = client.submit(spec, plugins=[plugin])
        plugin.unlink()
        row = cluster.wait_until({"id": job.id}, lambda run: run.saved_steps and run.seat)
        next(worker for worker in cluster.workers if slot_of(worker) == row.seat).kill()
        later = cluster.wait_until({"id": job.id}, lambda run: run.seat not in (None, row.seat))
        assert later.saved_steps >= row.saved_steps
        gate.unlink()
        copy = client.submit(job.spec)
        survived, undisturbed = (cluster.results({"id": each.id})[0] for each in (job, copy))
    assert "restarted" not in survived["environment"]
    assert survived["series"] == undisturbed["series"]


def test_a_run_fails_for_a_file_that_was_left_behind_and_for_no_other(cluster, tmp_path):
    fallback = "pathlib.Path(__file__).with_name('extra' + str(1)).exists()"
    plugin = write_muon(folder := tmp_path / "lab", fallback, 2)

    def run_beside(name):
        (folder / name).touch()
        job = client.submit({"workload": ONE_STEP, "optimizers": ["Muon"]}, plugins=[plugin])
        return job.wait(300, progress=False).runs()[0]

    with client_of(cluster) as client:
        assert run_beside("notes.txt").summary["point"] == [2]
        assert run_beside("more-notes.txt").cached
        with pytest.raises(optbench.client.JobFailed, match="'extra1', which the sender has"):
            run_beside("extra1")
