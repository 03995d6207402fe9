"""From a job's spec to a trained stack, without the service."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import torch

from optbench.datasets import Folders
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.results.progress import Points
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan

NOWHERE = Path("/nonexistent")
PLUGIN_FILES = "small_plugins.py", "habits.py"


@cache
def resources():
    plugins = Registry.load([Path(__file__).with_name(name) for name in PLUGIN_FILES])
    return Resources(Folders(None, NOWHERE, NOWHERE), plugins)


def runs_of(workload, optimizers, seeds=1):
    catalog = Catalog.of([resources().plugins.describe()])
    document = {"workload": workload, "optimizers": optimizers, "seeds": seeds}
    _, planned = make_plan(document, catalog, Limits())
    return sorted((run.spec for run in planned), key=lambda run: run.seed)


def stack_of(runs, device="cpu", checkpoints=(), accelerated=True):
    resources().accelerates = accelerated
    return Stack(runs, device, resources(), 1, checkpoints)


def weights_of(stack):
    return stack.training.stepper.weights().clone()


@torch.no_grad()
def poison(stack, row, value):
    stack.training.runs[row].params[0].add_(value)
    if objective := getattr(stack.training.stepper, "objective", None):
        objective.weights[row, 0] += value


def merged(reports):
    """Each run's last report, with the points of all its reports."""
    results = []
    for history in zip(*reports, strict=True):
        names = {name for report in history for name in report.series}
        parts = {name: [r.series[name] for r in history if name in r.series] for name in names}
        series = {
            name: Points(*map(np.concatenate, zip(*each, strict=True)))
            for name, each in parts.items()
        }
        results.append(replace(history[-1], series=series))
    return results


def train(stack):
    return merged(stack.train(lambda: False))


def train_with_pauses(runs, folder, device="cpu", calls=3):
    """Each slice is trained by a new stack, from the previous one's checkpoints."""
    reports, paths = [], [folder / f"{row}.pt" for row in range(len(runs))]
    while not reports or not all(run.outcome for run in reports[-1]):
        stack, asked = stack_of(runs, device, paths if reports else ()), count(1)
        reports += stack.train(lambda asked=asked: next(asked) >= calls)
        for row, path in enumerate(paths):
            stack.save(row, path)
    return merged(reports)


def comparable(run):
    series = {name: (p.step.tolist(), p.value.tobytes()) for name, p in run.series.items()}
    return replace(run, series=series)


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def small(model, dataset="pictures", **fields):
    if dataset == "letters":
        dataset = {"name": "letters", "context": 8}
    return {
        "model": model,
        "dataset": dataset,
        "batch_size": 8,
        "steps": 3,
        "eval_every": 9,
    } | fields


TINY_TRANSFORMER = {"layers": 2, "width": 12, "heads": 3}
FEW_PICTURES = {"name": "pictures", "train_size": 20, "test_size": 3}
EVERY_MODEL = {
    "logistic": small("logistic"),
    "linear": small("linear", "numbers"),
    "mlp": small({"name": "mlp", "hidden": [7, 5]}),
    "mlp-regression": small("mlp", "numbers"),
    "autoencoder": small({"name": "autoencoder", "hidden": [9, 4]}),
    "lenet": small("lenet", {"name": "pictures", "augment": True}),
    "lenet-avg": small({"name": "lenet", "pool": "avg"}),
    "resnet18": small({"name": "resnet18", "first_stride": 2}, FEW_PICTURES, steps=2, batch_size=4),
    "resnet50": small({"name": "resnet50", "first_stride": 2}, FEW_PICTURES, steps=1, batch_size=4),
    "gpt": small({"name": "gpt", **TINY_TRANSFORMER}, "letters"),
    "vit": small({"name": "vit", "patch": 5, **TINY_TRANSFORMER}),
    "plugin": small("odd"),
}
EVERY_FAMILY = {
    "autosgm": [{"name": "autosgm", "lr": 0.01, "beta_o": 0.5}, {"name": "adam", "lr": 0.01}],
    "armijo": [{"name": "backtracking", "weight_decay": 0.01}, "two_way_backtracking"],
    "mbt": [{"name": "mbt", "momentum": [0, 0.9]}],
    "torch": [{"name": "rmsprop", "lr": [1e-3, 3e-4]}],
}
