"""In float64, each run of a stack is the same run written with torch.nn and a torch optimizer."""

from math import prod

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

from benchmarks.training.networks import network
from optbench.engine.order import Order
from optbench.optim import AutoSGM, Backtracking
from tests.engine.stacks import (
    EVERY_FAMILY,
    EVERY_MODEL,
    float64,
    resources,
    runs_of,
    small,
    stack_of,
    train,
    weights_of,
)

OPTIMIZERS = {
    "sgd": lambda params, h: torch.optim.SGD(params, h["lr"], h["momentum"]),
    "adam": lambda params, h: torch.optim.Adam(params, **h),
    "rmsprop": lambda params, h: torch.optim.RMSprop(params, **h),
    "autosgm": lambda params, h: AutoSGM(params, **h),
    "backtracking": lambda params, h: Backtracking(params, **h),
    "two_way_backtracking": lambda params, h: Backtracking(params, variant="two_way", **h),
}


@pytest.fixture(autouse=True)
def _in_float64():
    with float64():
        yield


def loss_of(model, task, inputs, targets):
    outputs = model(inputs)
    if task in ("classification", "language"):
        return F.cross_entropy(outputs.flatten(0, -2), targets.flatten())
    return F.mse_loss(outputs, targets.double() if task == "regression" else inputs.flatten(1))


def plain_run(run):
    """The losses, the weights and the test scores. Only the batches are the engine's."""
    workload, choice = run.workload, run.workload.model
    problem = resources().problem(workload, torch.device("cpu"))
    data = resources().data(workload.dataset, torch.device("cpu"))
    shape = data.shape
    torch.manual_seed(run.seed)
    if choice.source:
        model = resources().plugins.model(choice.name)(shape, **choice.options)
    else:
        model = network(choice.name, shape.inputs, shape.outputs, **choice.options)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = OPTIMIZERS[run.configuration.optimizer](trained, run.configuration.hyperparameters)
    order = Order(problem.train, workload.examples_per_step, workload.steps_per_epoch, [run.seed])
    losses = []
    for step in range(workload.steps):
        batch = problem.train.take(*order.draw(step)[:, 0])
        losses.append(
            take_step(model, optimizer, lambda b=batch: loss_of(model, workload.task, *b))
        )
    weights = parameters_to_vector(trained).detach().clone()
    model.eval()
    getattr(optimizer, "eval", lambda: None)()
    inputs, targets = problem.test.take(slice(None))
    with torch.no_grad():
        summary = {"test_loss": loss_of(model, workload.task, inputs, targets).item()}
        if not targets.is_floating_point() and workload.task != "reconstruction":
            summary["test_accuracy"] = (model(inputs).argmax(-1) == targets).double().mean().item()
    return losses, weights, summary


def take_step(model, optimizer, loss_function):
    """BatchNorm's statistics move once, however many passes the optimizer asks for."""
    model.zero_grad()
    loss = loss_function()
    loss.backward()
    buffers = [buffer.clone() for buffer in model.buffers()]
    if isinstance(optimizer, Backtracking):
        optimizer.step(lambda: loss, probe=loss_function)
    else:
        optimizer.step()
    for buffer, saved in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(saved)
    return loss.item()


def assert_equals_plain_runs(runs, accelerated=True):
    stack = stack_of(runs, accelerated=accelerated)
    for run, result, weights in zip(runs, train(stack), weights_of(stack), strict=True):
        losses, expected_weights, summary = plain_run(run)
        assert result.series["train_loss"].value.tolist() == pytest.approx(losses, rel=1e-6)
        assert (weights - expected_weights).abs().max() < 1e-8
        assert {name: result.summary[name] for name in summary} == pytest.approx(summary, rel=1e-7)
        assert result.summary["train_loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-7)
        assert run.workload.parameters in (None, len(expected_weights))
    assert "differed" not in stack.notes.get("not_accelerated", "")


# ResNet50 takes the same path as ResNet18, and half a minute in float64.
@pytest.mark.parametrize("model", [name for name in EVERY_MODEL if name != "resnet50"])
def test_every_model_trains_as_in_torch(model):
    seeds = 1 if model.startswith("resnet") else 2
    sgd = {"name": "sgd", "lr": [0.01, 0.003], "momentum": 0.9}
    assert_equals_plain_runs(runs_of(EVERY_MODEL[model], [sgd], seeds))


@pytest.mark.parametrize("family", ["autosgm", "armijo", "torch"])
@pytest.mark.parametrize("model", [name for name in EVERY_MODEL if not name.startswith("resnet")])
def test_every_family_trains_as_in_torch(model, family):
    assert_equals_plain_runs(runs_of(EVERY_MODEL[model], EVERY_FAMILY[family], seeds=2))


@pytest.mark.parametrize("family", ["autosgm", "armijo", "torch"])
@pytest.mark.parametrize("model", ["mlp", "autoencoder", "lenet"])
def test_with_no_accelerator_the_models_that_have_kernels_train_as_in_torch(model, family):
    assert_equals_plain_runs(runs_of(EVERY_MODEL[model], EVERY_FAMILY[family]), accelerated=False)


@pytest.mark.parametrize("model", ["lenet", "gpt", "vit"])
def test_a_stack_of_one_trains_as_in_torch(model):
    assert_equals_plain_runs(runs_of(EVERY_MODEL[model], ["adam"]))


@pytest.mark.parametrize("family", ["autosgm", "armijo"])
def test_a_batch_that_is_computed_in_pieces_trains_as_a_whole_one(family, monkeypatch):
    monkeypatch.setattr("optbench.spec.catalog.models.DenseOptions.piece", lambda *_: 7)
    assert_equals_plain_runs(runs_of(small("mlp", batch_size="full"), EVERY_FAMILY[family], 2))


@pytest.mark.parametrize("family", ["autosgm", "armijo"])
def test_layers_too_wide_for_our_own_kernels_train_as_in_torch(family, monkeypatch):
    monkeypatch.setattr("optbench.engine.passes.recorded.WIDE_LAYER", 1)
    assert_equals_plain_runs(runs_of(EVERY_MODEL["mlp"], EVERY_FAMILY[family], 2))


def test_uneven_seeds_and_a_short_last_batch_train_as_in_torch():
    workload = small("lenet", batch_size=32, drop_last=False, steps=4)
    runs = runs_of(workload, EVERY_FAMILY["armijo"], seeds=2)[1:]
    assert runs[0].workload.steps_per_epoch == 3
    assert_equals_plain_runs(runs)


@pytest.mark.parametrize(
    ("name", "published"), [("lenet", 62_006), ("resnet18", 11_173_962), ("resnet50", 23_520_842)]
)
def test_the_papers_models_have_their_published_sizes(name, published):
    with torch.device("meta"):
        assert sum(prod(p.shape) for p in network(name, (3, 32, 32), 10).parameters()) == published
    assert (
        runs_of({"model": name, "dataset": "cifar10"}, ["adam"])[0].workload.parameters == published
    )
