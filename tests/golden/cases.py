"""A short run for each part that has a revision. A new catalogue entry gets one by itself."""

from contextlib import suppress
from typing import get_args

from optbench.spec.catalog.functions import FUNCTIONS
from optbench.spec.catalog.models import MODELS
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.spec.schedules import Schedule

DIGITS = {"name": "digits", "train_size": 50, "test_size": 10}
# A model trains on the first of these that it takes.
DATA = [DIGITS, "pictures", {"name": "letters", "context": 8}, "diabetes"]
# A model gets those of these options that it has.
SMALL = {"hidden": [6], "layers": 1, "width": 16, "heads": 2, "first_stride": 2}
MLP = {
    "model": {"name": "mlp", "hidden": [6]},
    "dataset": DIGITS,
    "batch_size": 16,
    "steps": 12,
    "eval_every": 6,
}
ADAM = {"name": "adam", "lr": 0.01}
SGD = {"name": "sgd", "lr": 0.001}
CLIPPED = {"name": "sgd", "lr": 0.1, "clip_grad_norm": 0.1}
# Workloads on which these do not blow rounding up: SOAP needs gradients of full rank.
STEADY = {
    "lbfgs": {"model": "linear", "dataset": "diabetes", "batch_size": "full", "steps": 1},
    "soap": MLP
    | {"model": {"name": "autoencoder", "hidden": [10]}, "dataset": "diabetes", "batch_size": 128},
}
NEEDING_REAL_DATA = {"dataset/cifar10", "dataset/tiny_shakespeare"}


def planned(catalog):
    """Each case's run, by name."""
    runs = {}
    for name, workloads, entry in _cases():
        *others, last = (
            {"workload": each, "optimizers": [entry], "seeds": [3]} for each in workloads
        )
        for document in others:
            with suppress(SpecError):
                runs.setdefault(name, make_plan(document, catalog, Limits())[1][0].spec)
        if name not in runs:
            runs[name] = make_plan(last, catalog, Limits())[1][0].spec
    return runs


def _cases():
    for name, info in OPTIMIZERS.items():
        workloads = [STEADY.get(name, MLP)]
        yield f"optimizer/{name}", workloads, name
        if "weight_decay" in info.hyperparameters.model_fields:
            yield f"optimizer/{name} with decay", workloads, {"name": name, "weight_decay": 0.1}
    for name in get_args(Schedule.model_fields["name"].annotation):
        schedule = {"name": name, "warmup_fraction": 0.25}
        yield f"schedule/{name}", [MLP], ADAM | {"schedule": schedule}
    for name in FUNCTIONS:
        formula = {"expression": "exp(x) * cos(y) + sqrt(1 + x**2) / log(3 + abs(y))"}
        function = (
            {"function": formula, "start": [1, 2]} if name == "expression" else {"function": name}
        )
        yield f"function/{name}", [function | {"steps": 8}], ADAM
    for name, info in MODELS.items():
        model = {"name": name} | {
            key: SMALL[key] for key in info.options.model_fields.keys() & SMALL
        }
        budget = {"batch_size": 4, "steps": 1}
        yield (
            f"model/{name}",
            [{"model": model, "dataset": data} | budget for data in DATA],
            CLIPPED,
        )
    few = {"train_size": 40, "test_size": 8}
    text = {"name": "tiny_shakespeare", "context": 8} | few
    gpt = {"name": "gpt", "layers": 1, "width": 8, "heads": 2}
    yield "dataset/diabetes", [MLP | {"dataset": "diabetes"}], ADAM
    convex = {"model": "binary_logistic", "dataset": "breast_cancer", "l2": 0.01, "steps": 4}
    yield "dataset/breast_cancer", [convex], ADAM
    noisy = {"function": {"name": "quadratic", "noise": 0.5}, "steps": 8}
    yield "function/quadratic with noise", [noisy], ADAM
    yield "dataset/cifar10", [MLP | {"dataset": {"name": "cifar10"} | few}], ADAM
    yield "dataset/tiny_shakespeare", [MLP | {"model": gpt, "dataset": text}], SGD
    yield "loop/augment", [MLP | {"dataset": {"name": "pictures", "augment": True}}], ADAM
    yield "loop/short batch", [MLP | {"drop_last": False}], ADAM
    yield "loop/full batch", [MLP | {"batch_size": "full"}], ADAM
    yield "loop/label smoothing", [MLP | {"label_smoothing": 0.1}], ADAM
    yield "loop/clipping", [MLP], CLIPPED
    yield "loop/no decay", [MLP], SGD | {"weight_decay": 0.5, "no_decay": ["bias"]}
    yield "loop/groups", [MLP], ADAM | {"groups": {"head": SGD, "bias": {"lr": 0.1}}}
