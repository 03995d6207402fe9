import json
import weakref
from itertools import count

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from optbench.results.progress import Outcome
from tests.engine.stacks import (
    EVERY_FAMILY,
    EVERY_MODEL,
    comparable,
    float64,
    merged,
    poison,
    runs_of,
    small,
    stack_of,
    train,
    train_with_pauses,
)

DROPOUT = {"name": "odd", "dropout": 0.3}
AUGMENTED = {"name": "pictures", "augment": True}


def test_a_run_records_the_series_and_the_cost_of_the_contract():
    (run,) = train(stack_of(runs_of(small("mlp", steps=20, eval_every=8), ["autosgm"])))

    steps = {name: points.step.tolist() for name, points in run.series.items()}
    scores = ["val_loss", "val_accuracy", "test_loss", "test_accuracy"]
    layers = ["fc1.weight", "fc1.bias", "head.weight", "head.bias"]
    assert steps == (
        {name: [*range(1, 21)] for name in ["train_loss", "lr", "grad_norm"]}
        | {name: [8, 16, 20] for name in scores}
        | {"effective_lr": [1, 10, 20]}
        | {f"lr/{layer}": [10, 20] for layer in layers}
    )
    assert {points.value.dtype for points in run.series.values()} == {np.dtype("float32")}
    assert (run.steps, run.forward, run.backward) == (20, 20, 20)
    assert run.outcome == Outcome("succeeded", "budget")
    assert run.summary["train_loss"] == pytest.approx(run.series["train_loss"].value[16:].mean())


def test_a_line_search_is_billed_for_its_trials():
    (run,) = train(stack_of(runs_of(small("mlp", steps=5), ["backtracking"])))

    trials = run.series["trials"].value
    assert trials.sum() > 5
    assert (run.forward, run.backward) == (5 + trials.sum(), 5)
    assert run.series["passes"].value.tolist() == (trials + 2).tolist()


def test_the_first_report_follows_the_first_step_and_a_pause_can_be_continued():
    runs = runs_of(small("mlp", steps=6), ["adam"])
    whole = train(stack_of(runs))  # after which its accelerators need no further check
    stack = stack_of(runs)

    paused = [*stack.train(lambda: True)]
    rest = [*stack.train(lambda: False, report_seconds=60)]

    assert [report[0].steps for report in paused + rest] == [1, 2, 6]
    assert comparable(merged(paused + rest)[0]) == comparable(whole[0])


@pytest.mark.parametrize("family", EVERY_FAMILY)
@pytest.mark.parametrize("model", ["lenet", DROPOUT], ids=["lenet", "dropout"])
def test_resuming_from_checkpoints_changes_no_bit(model, family, tmp_path):
    workload = small(model, AUGMENTED, batch_size=24, steps=9, eval_every=3)
    runs = runs_of(workload, EVERY_FAMILY[family])

    resumed = train_with_pauses(runs, tmp_path, calls=2)

    assert [*map(comparable, resumed)] == [*map(comparable, train(stack_of(runs)))]


@pytest.mark.parametrize("family", EVERY_FAMILY)
@pytest.mark.parametrize(("model", "accelerated"), [(DROPOUT, True), ("mlp", True), ("mlp", False)])
def test_a_run_can_leave_its_stack_and_finish_alone(family, model, accelerated, tmp_path):
    with float64():
        runs = runs_of(small(model, steps=8), EVERY_FAMILY[family], seeds=2)
        stack = stack_of(runs)
        [*stack.train(lambda: True)]
        stack.save(3, tmp_path / "run.pt")
        alone = stack_of(runs[3:], checkpoints=[tmp_path / "run.pt"], accelerated=accelerated)

        assert train(alone)[0].summary == pytest.approx(train(stack)[3].summary, rel=1e-9)


def test_checkpoints_of_different_steps_cannot_share_a_stack(tmp_path):
    runs = runs_of({"function": "quartic"}, ["adam", "sgd"])
    stack = stack_of(runs)
    for row in range(2):
        [*stack.train(lambda: True)]
        stack.save(row, tmp_path / str(row))

    with pytest.raises(ValueError, match=r"step \d cannot join step \d"):
        stack_of(runs, checkpoints=[tmp_path / "0", tmp_path / "1"])


@pytest.mark.parametrize("model", ["mlp", "lenet", "gpt", "resnet18"])
def test_a_diverged_run_leaves_its_neighbours_untouched(model):
    def trained(value):
        rates = [{"name": "sgd", "lr": [0.01, 0.02, 0.03]}]
        stack = stack_of(runs_of(EVERY_MODEL[model], rates))
        poison(stack, 1, value)
        return train(stack)

    poisoned, healthy = trained(torch.nan), trained(0)

    assert [*map(comparable, poisoned[::2])] == [*map(comparable, healthy[::2])]
    assert poisoned[1].outcome == Outcome("diverged", "non_finite_loss")
    assert poisoned[1].steps == 1


def test_a_diverged_run_keeps_its_curve_and_loses_its_scores():
    workload = small("linear", "numbers", steps=200, eval_every=2)
    wild, calm = train(stack_of(runs_of(workload, [{"name": "sgd", "lr": [1000, 0.01]}])))

    losses = wild.series["train_loss"].value
    assert np.isfinite(losses).tolist() == [True] * (wild.steps - 1) + [False]
    assert json.dumps(wild.summary, allow_nan=False)
    assert wild.summary["test_loss"] is wild.summary["train_loss"] is None
    assert (wild.outcome.state, calm.outcome.state, calm.steps) == ("diverged", "succeeded", 200)


@pytest.mark.parametrize(
    ("lr", "reason"), [(1e30, "non_finite_loss"), (3e38, "non_finite_weights")]
)
def test_a_last_update_that_overflows_is_a_divergence(lr, reason):
    sgd = {"name": "sgd", "lr": lr, "weight_decay": 100}
    (run,) = train(stack_of(runs_of(small("linear", "numbers", steps=1), [sgd])))

    assert run.outcome == Outcome("diverged", reason)


def test_a_full_batch_search_that_can_go_no_further_stops_and_is_evaluated():
    workload = small("linear", "numbers", batch_size="full", steps=10_000, eval_every=10_000)
    (run,) = train(stack_of(runs_of(workload, ["backtracking"])))

    assert run.outcome == Outcome("succeeded", "precision_limit")
    assert run.series["test_loss"].step.tolist() == [run.steps]
    assert len(run.series["train_loss"].step) == run.steps < 1000


@pytest.mark.parametrize("model", ["mlp", "lenet", "gpt", "plugin"])
def test_bf16_is_close_to_float32_without_being_it(model):
    exact, rough = (
        train(stack_of(runs_of(EVERY_MODEL[model] | {"precision": precision}, ["adam"], 2)))[1]
        for precision in ("float32", "bf16")
    )

    assert rough.summary["test_loss"] == pytest.approx(exact.summary["test_loss"], rel=0.03)
    assert rough.summary["test_loss"] != pytest.approx(exact.summary["test_loss"], rel=1e-6)


def test_a_timing_run_reports_only_the_time_of_a_pass(monkeypatch):
    monkeypatch.setattr("optbench.engine.timing.ROUND_SECONDS", 0.01)
    (run,) = runs_of(small("mlp", steps=1), ["adam"])

    (result,) = train(stack := stack_of([run.model_copy(update={"timing": True})]))

    assert stack.notes == {"passes": "plain", "update": "plain"}  # as a plugin's would be
    assert (result.series, [*result.summary]) == ({}, ["seconds_per_pass"])
    assert result.summary["seconds_per_pass"] > 0
    assert result.outcome.state == "succeeded"


def test_a_new_stack_frees_the_memory_of_a_dropped_one():
    runs = runs_of(small("mlp"), ["backtracking"])
    train(stack := stack_of(runs))
    weights = weakref.ref(stack.training.stepper.objective.weights)
    del stack

    stack_of(runs)

    assert weights() is None


def test_long_evaluations_and_searches_give_signs_of_life(monkeypatch):
    monkeypatch.setattr("optbench.spec.catalog.models.DenseOptions.piece", lambda *_: 10)
    calls = count()
    runs = runs_of(small("mlp", steps=1), ["backtracking"])
    train(stack_of(runs))  # after which its accelerators need no further check
    stack = stack_of(runs)

    (run,) = merged(stack.train(lambda: next(calls) < 0))

    pieces = 1 + 2  # of 8 validation and 20 test examples
    assert next(calls) == 1 + run.series["trials"].value[0] + pieces


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.operations.append((function, getattr(result, "shape", None)))
        return result


@pytest.mark.parametrize("model", ["linear", "mlp", "autoencoder", "lenet", "lenet-avg"])
def test_a_step_has_static_shapes_and_reads_nothing_back(model):
    """Tensors on the meta device have no values, so any read raises."""
    optimizers = [
        {"name": "autosgm", "beta_o": 0.9, "schedule": "cosine", "clip_grad_norm": 1},
        {"name": "adamw", "no_decay": ["bias"]},
    ]
    workload = EVERY_MODEL[model] | {"steps": 9, "batch_size": 4}
    stack, steps = stack_of(runs_of(workload, optimizers), "meta"), []
    for _ in range(3):
        with Recorded() as recorded:
            stack.training.advance()
        steps.append(recorded.operations)

    assert steps[1] == steps[2] != []
