import math

import pytest
import torch

from optbench.engine.sharpness import largest_eigenvalue
from optbench.plugins import Registry
from tests.engine.updates.bench import DIGITS, FULL_BATCH, MINI_BATCH, Bench

MEASURE = {"measure": ["sharpness"]}
PLUGIN = """
import torch
from torch import nn
import optbench

@optbench.model
def noisy(data):
    layers = nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 10)
    return nn.Sequential(nn.Flatten(), *layers)

class _Distances(nn.Linear):
    def forward(self, x):
        return -torch.cdist(x.flatten(1), self.weight, p=1) + self.bias

@optbench.model
def only_once_differentiable(data):
    return _Distances(64, 10)
"""


@pytest.fixture
def bench(tmp_path):
    (path := tmp_path / "sharp_models.py").write_text(PLUGIN)
    return Bench(tmp_path, Registry.load([path]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [1, 2, 200])
def test_lanczos_finds_the_largest_eigenvalue_even_beside_a_larger_negative_one(size, seed):
    torch.manual_seed(seed)
    basis = torch.linalg.qr(torch.randn(size, size)).Q
    values = torch.cat([torch.tensor([3.0, -20.0]), torch.rand(size) * 5 - 2.5])[:size]
    found = largest_eigenvalue(lambda v: basis @ (values * (v @ basis)), torch.randn(size))
    assert found == pytest.approx(3, rel=1e-4)


def test_a_networks_sharpness_is_the_top_of_its_whole_hessian(bench):
    workload = FULL_BATCH | MEASURE | {"model": {"name": "mlp", "hidden": [4]}}
    (run,) = bench.runs(workload, {"name": "sgd", "lr": 0.5})
    (trained,), (inputs, targets) = bench.train([run]), bench.examples(run)["train"]

    def loss(w):
        first, first_bias, head, head_bias = w.split([256, 4, 40, 10])
        hidden = (inputs.flatten(1) @ first.view(4, 64).T + first_bias).relu()
        return torch.nn.functional.cross_entropy(hidden @ head.view(10, 4).T + head_bias, targets)

    hessian = torch.autograd.functional.hessian(loss, trained.weights)
    assert len(trained.series["sharpness"]) == len(trained.series["val_loss"]) == 3
    assert trained.series["sharpness"][-1] == pytest.approx(
        torch.linalg.eigvalsh(hessian)[-1].item(), rel=1e-4
    )


def test_a_test_functions_sharpness_follows_its_point(bench):
    workload = {"function": {"expression": "x**4 + y**2"}, "start": [2, 1], "steps": 5} | MEASURE
    (trained,) = bench.train(bench.runs(workload, {"name": "sgd", "lr": 0.01}))
    xs = [*trained.series["point/0"][1:], trained.weights[0].item()]
    assert trained.series["sharpness"] == pytest.approx([12 * x * x for x in xs], rel=1e-4)


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        ("mlp", "adam"),
        ("mlp", "sls"),
        ("noisy", "kron"),
        ({"name": "vit", "layers": 1, "width": 8, "heads": 2}, "adamw"),
    ],
)
def test_measuring_changes_neither_a_run_nor_its_cost(bench, model, optimizer):
    workload = MINI_BATCH | {"model": model, "dataset": DIGITS, "eval_every": 6}
    plain, measured = (
        bench.train(bench.runs(each, {"name": optimizer}, seeds=2))[1]
        for each in (workload, workload | MEASURE)
    )
    assert all(value > 0 for value in measured.series.pop("sharpness"))
    assert measured.series == plain.series
    assert torch.equal(measured.weights, plain.weights)
    assert (measured.last.forward, measured.last.backward) == (plain.last.forward, 12)


def test_a_resumed_run_has_the_same_sharpness(bench):
    runs = bench.runs(MINI_BATCH | MEASURE | {"model": "noisy"}, {"name": "adam"})
    assert bench.train(runs, 6)[0].series["sharpness"] == bench.train(runs)[0].series["sharpness"]


def test_a_loss_without_second_derivatives_trains_on_and_says_why(bench):
    workload = MINI_BATCH | MEASURE | {"model": "only_once_differentiable"}
    (trained,) = bench.train(bench.runs(workload, {"name": "adam"}))
    assert trained.last.outcome.state == "succeeded"
    assert all(map(math.isnan, trained.series["sharpness"]))
    assert [remark["code"] for remark in trained.last.remarks] == ["no_sharpness"]
