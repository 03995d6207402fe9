"""No setting of a baseline may quietly do nothing: it changes the run, or it is refused."""

from typing import Literal, get_args, get_origin

import pytest
import torch

from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.errors import SpecError
from tests.engine.updates.bench import FULL_BATCH

TINY = FULL_BATCH | {"model": {"name": "mlp", "hidden": [6]}, "steps": 8, "eval_every": 8}
BASELINES = [name for name, info in OPTIMIZERS.items() if info.library_class]

# Where a setting acts only together with another, or only late.
GROUND = {
    "nadam": {"weight_decay": 0.1},
    "radam": {"weight_decay": 0.1},
    "lbfgs": {"max_iter": 2, "lr": 0.1},
    "prodigy": {"d0": 1e-2, "lr": 0.9},
    "shampoo": {"preconditioning_compute_steps": 3},
    "soap": {"precondition_frequency": 3},
    "momo_adam": {"lr": 0.3},
}
# Where half of the value would change nothing in so short a run.
OTHER_VALUES = {
    "tolerance_grad": 1.0,
    "tolerance_change": 0.1,
    "history_size": 1,
    "line_search_fn": "strong_wolfe",
    "max_precondition_dim": 10,
    "max_size_triangular": 10,
    "block_size": 16,
    "warmup_steps": 4,
    "t_alpha_beta3": 4,
    "eps": 0.1,
    "d": 2.0,
    "lb": 2.3,
}


def other_values(name, field, value):
    annotation = OPTIMIZERS[name].hyperparameters.model_fields[field].annotation
    if field in OTHER_VALUES:
        return [OTHER_VALUES[field]]
    if get_origin(annotation) is Literal:
        return [each for each in get_args(annotation) if each != value]
    if isinstance(value, list):
        return [[*value[:at], 0.7, *value[at + 1 :]] for at in range(len(value))]
    if isinstance(value, bool):
        return [not value]
    return [type(value)(value / 2) if value else 0.1]


def changes_of(name, values):
    for field, value in values.items():
        for other in other_values(name, field, value):
            yield {field: other}
            yield {"groups": {"weight": {field: other}}}
    if "weight_decay" in values:
        yield {"schedule": "linear"}


@pytest.fixture
def ending(bench):
    """The weights after a run in the plain loop, or None if the entry is refused."""
    bench.resources.accelerates = False

    def weights(entry, workload=TINY):
        try:
            (trained,) = bench.train(bench.runs(workload, entry))
        except SpecError:
            return None
        assert trained.last.outcome.state == "succeeded", (entry, trained.last.outcome.error)
        return trained.weights

    return weights


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", BASELINES)
def test_each_setting_changes_the_run_for_all_roles_or_for_one(bench, ending, name):
    entry = {"name": name} | GROUND.get(name, {})
    values, before = bench.runs(TINY, entry)[0].configuration.hyperparameters, ending(entry)
    idle = []
    for change in changes_of(name, values):
        after = ending(entry | change)
        assert after is not None or "groups" in change, change
        if after is not None and torch.equal(before, after):
            idle.append(change)
    assert not idle


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", [name for name in BASELINES if name not in ("lbfgs", "kron")])
def test_no_decay_changes_a_decayed_run_or_is_refused(ending, name):
    entry = {"name": name, "weight_decay": 0.1}
    exempt = ending(entry | {"no_decay": ["bias"]})
    assert (exempt is None) == name.startswith("momo")
    assert exempt is None or not torch.equal(exempt, ending(entry))


def test_lbfgs_at_one_iteration_a_step_solves_rosenbrock(bench):
    entry = {"name": "lbfgs", "max_iter": 1, "line_search_fn": "strong_wolfe"}
    (trained,) = bench.train(bench.runs({"function": "rosenbrock", "steps": 200}, entry))
    assert trained.last.summary["train_loss"] < 1e-8


@pytest.mark.filterwarnings("ignore:Using backward")
def test_adahessian_trains_through_attention(ending):
    model = {"name": "vit", "layers": 1, "width": 8, "heads": 2}
    assert ending({"name": "adahessian"}, TINY | {"model": model, "steps": 2}).isfinite().all()


def test_a_matrix_method_is_not_adam_on_a_vector(ending):
    workload = {"function": "rosenbrock", "steps": 9}
    adam = {"lr": 0.01, "betas": [0.9, 0.95], "weight_decay": 0}
    plain = ending({"name": "adamw"} | adam, workload)
    assert (ending({"name": "mars"} | adam, workload) - plain).norm() > 1e-4
    # SOAP's first step only looks at the gradient.
    assert (ending({"name": "soap"} | adam, workload | {"steps": 10}) - plain).norm() > 1e-4


def test_soap_with_no_dimension_to_precondition_fails_and_says_the_mend(bench):
    (trained,) = bench.train(bench.runs(TINY, {"name": "soap", "max_precondition_dim": 5}))
    assert "raise max_precondition_dim to 6" in trained.last.outcome.error


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"name": "radam", "betas": [0.9, 0.6]}, "never normalises"),
        ({"name": "scion", "constraint": True, "weight_decay": 0.1}, "takes the place"),
        ({"name": "prodigy", "groups": {"bias": {"d_coef": 2}}}, "heeds one d_coef"),
    ],
)
def test_a_setting_that_its_library_would_ignore_is_refused(bench, entry, words):
    with pytest.raises(SpecError, match=words):
        bench.runs(TINY, entry)
