"""A worker on cuda:0, through the whole service."""

import pytest

from tests.servers import Deployment, finished, wait_for

pytestmark = pytest.mark.gpu

PLUGIN = """
import torch
from torch import nn

import optbench

torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])


@optbench.model
def wide(data):
    "A built-in model would train in another process, which has no such limit."
    hidden = nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(2048, data.outputs))


class OutOfBounds(torch.optim.SGD):
    def __init__(self, params, lr: float = 0.1):
        super().__init__(params, lr)

    def step(self):
        weight = self.param_groups[0]["params"][0]
        weight[torch.tensor([10**6], device=weight.device)].sum().item()


class Greedy(torch.optim.Optimizer):
    def __init__(self, params, lr: float = 0.01):
        super().__init__(params, {"lr": lr})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for p in self.param_groups[0]["params"]:
            p.sub_(p.grad, alpha=self.param_groups[0]["lr"])
        if self.steps == 8:
            self.hoard = p.new_zeros(2**25)
"""
SMALL_VIT = {"name": "vit", "patch": 4, "layers": 2, "width": 32, "heads": 2}


@pytest.fixture(scope="module")
def runs_of_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    (plugin := folder / "one_gibibyte.py").write_text(PLUGIN)
    with Deployment(folder) as deployment:
        deployment.start("worker", "--device", "cuda:0", "--plugin", plugin)
        deployment.serve("--workers", 0)
        http = deployment.http(deployment.token("ada"))
        wait_for(lambda: "OutOfBounds" in http.get("/v1/catalog").text)

        def run(model, optimizers, epochs, seeds=1):
            workload = {"model": model, "dataset": "digits", "epochs": epochs}
            spec = {
                "workload": workload,
                "optimizers": optimizers,
                "seeds": seeds,
                "device": "cuda",
            }
            job = finished(http, http.post("/v1/jobs", json=spec).raise_for_status().json(), 90)
            return http.get(f"/v1/jobs/{job['id']}/runs").json()["items"]

        yield run


def test_a_job_trains_in_graphs(runs_of_job):
    for run in runs_of_job("mlp", ["adam", "autosgm", "two_way_backtracking"], epochs=20, seeds=2):
        assert run["summary"]["test_accuracy"] > 0.93
        assert run["environment"]["device"] == "cuda"
        assert run["environment"]["gradient_graph"] == "used"


def test_a_stack_that_does_not_fit_is_narrowed(runs_of_job):
    runs = runs_of_job("wide", ["adam"], epochs=1, seeds=12)

    assert {(run["state"], run["error"]) for run in runs} == {("succeeded", None)}
    assert max(max(run["environment"]["stack_widths"]) for run in runs) < 12


def test_a_broken_context_costs_only_the_trainer(runs_of_job):
    (broken,) = runs_of_job("mlp", ["OutOfBounds"], epochs=1)
    (later,) = runs_of_job("mlp", ["sgd"], epochs=1)

    assert (broken["state"], later["state"]) == ("failed", "succeeded")
    assert "device-side assert" in broken["error"]


def test_lanes_that_run_out_of_memory_in_mid_run_are_narrowed(runs_of_job):
    runs = runs_of_job(SMALL_VIT, ["Greedy"], epochs=2, seeds=8)

    assert {(run["state"], run["environment"]["passes"]) for run in runs} == {
        ("succeeded", "lanes")
    }
    assert max(max(run["environment"]["stack_widths"]) for run in runs) < 8


def test_lanes_go_on_from_their_checkpoints_when_their_worker_is_killed(tmp_path):
    workload = {"model": SMALL_VIT, "dataset": "digits", "steps": 6000}
    spec = {"workload": workload, "optimizers": ["adamw"], "seeds": 4, "device": "cuda"}
    with Deployment(tmp_path, slice_seconds=0.5, lease_seconds=3) as deployment:
        worker = deployment.start("worker", "--device", "cuda:0")
        deployment.serve("--workers", 0)
        http = deployment.http(deployment.token("ada"))
        job = http.post("/v1/jobs", json=spec).raise_for_status().json()

        def runs():
            return http.get(f"/v1/jobs/{job['id']}/runs").json()["items"]

        wait_for(lambda: runs()[0]["environment"].get("passes"), 90)
        worker.kill()
        assert runs()[0]["steps"] < workload["steps"]
        deployment.start("worker", "--device", "cuda:0")
        assert finished(http, job, 120)["state"] == "succeeded"
        for run in runs():
            losses = http.get(f"/v1/runs/{run['id']}/series/train_loss").json()
            assert losses["step"] == [*range(1, workload["steps"] + 1)]
            assert run["environment"]["passes"] == "lanes"
            assert run["summary"]["test_accuracy"] > 0.85
