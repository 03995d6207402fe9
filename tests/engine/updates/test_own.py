import pickle

import pytest
import schedulefree
import torch

from optbench.engine.checkpoints.snapshots import Snapshots
from tests.engine.stacks import weights_of
from tests.engine.updates import odd_plugins
from tests.engine.updates.bench import (
    FULL_BATCH,
    MINI_BATCH,
    assert_identical,
    assert_same_run,
    plain_loop,
)
from tests.optim.problems import closure_of

HABITS = ["Rebinds", "ClearsGradientsFirst", "SharpnessAware", "OddState"]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", HABITS)
def test_a_plugin_with_odd_habits_equals_itself_in_a_plain_loop(bench, name):
    runs = bench.runs(FULL_BATCH, {"name": name, "lr": [0.01, 0.02, 0.03]})
    model, loss = bench.plain(runs[1])
    series = plain_loop(model, loss, getattr(odd_plugins, name)(model.parameters(), lr=0.02))
    trained = bench.train(runs)[1]
    assert_same_run(trained, model, series)
    assert trained.last.backward == series["backward"]


@pytest.mark.parametrize("name", [*HABITS, "Noisy"])
def test_it_resumes_bit_for_bit_and_in_any_row(bench, name):
    runs = bench.runs(MINI_BATCH, {"name": name, "lr": [0.01, 0.02], "schedule": "cosine"})
    for straight, resumed in zip(bench.train(runs), bench.train(runs[::-1], 6)[::-1], strict=True):
        assert straight.last.outcome.state == "succeeded"
        assert_identical(straight, resumed)


def test_its_noise_differs_from_seed_to_seed(bench):
    (run,) = bench.runs({"function": "quartic", "steps": 2}, {"name": "Noisy"})
    first, second = bench.train([run, run.model_copy(update={"seed": 1})])
    assert not torch.equal(first.weights, second.weights)


@pytest.mark.parametrize(("when", "steps"), [("init", 0), ("step 3", 2), ("eval", 4)])
def test_an_exception_fails_its_own_run_with_the_traceback_and_no_other(bench, when, steps):
    failed, mate = bench.train(bench.runs(MINI_BATCH, {"name": "Fails", "when": [when, "never"]}))
    assert (failed.last.outcome.state, failed.last.steps) == ("failed", steps)
    assert f"RuntimeError: failed in {when}" in failed.last.outcome.error
    assert "odd_plugins.py" in failed.last.outcome.error
    assert_identical(mate, bench.train(bench.runs(MINI_BATCH, *[{"name": "Fails"}] * 2))[1])


def test_a_rate_that_overflows_is_divergence_and_no_failure(bench):
    (trained,) = bench.train(bench.runs(MINI_BATCH, {"name": "rmsprop", "lr": 1e39}))
    assert (trained.last.outcome.state, trained.last.outcome.stop_reason) == (
        "diverged",
        "overflow",
    )


def test_last_lr_is_recorded_where_a_plugin_has_one(bench):
    (trained,) = bench.train(bench.runs(MINI_BATCH | {"steps": 3}, {"name": "HalvesItsRate"}))
    assert trained.series["lr"] == [0.5, 0.25, 0.125]


@pytest.mark.parametrize(
    ("extra", "mend"),
    [({"schedule": "cosine"}, "remove schedule"), ({"no_decay": ["bias"]}, "remove no_decay")],
)
def test_a_setting_that_could_not_act_is_refused(bench, extra, mend):
    (trained,) = bench.train(bench.runs(MINI_BATCH, {"name": "HalvesItsRate", **extra}))
    assert mend in trained.last.outcome.error


@pytest.mark.usefixtures("float64")
def test_schedule_free_is_evaluated_with_statistics_of_its_averaged_weights(bench):
    workload = FULL_BATCH | {"model": "normalised", "steps": 3}
    (run,) = bench.runs(workload, {"name": "schedulefree_adamw", "lr": 0.1})
    (trained,) = bench.train([run])
    model = odd_plugins.normalised(None)
    torch.nn.utils.vector_to_parameters(
        weights_of(bench.stack([run]))[0].clone(), model.parameters()
    )
    data = bench.examples(run)

    def loss(inputs, targets):
        return torch.nn.functional.cross_entropy(model(inputs), targets)

    optimizer = schedulefree.AdamWScheduleFree(model.parameters(), lr=0.1)
    optimizer.train()
    for _ in range(3):
        optimizer.step(closure_of(optimizer, lambda: loss(*data["train"])))
    optimizer.eval()
    torch.optim.swa_utils.update_bn([data["train"].inputs], model)
    model.eval()
    assert trained.series["val_loss"] == pytest.approx([loss(*data["val"]).item()], rel=0.01)


def test_a_checkpoint_cannot_name_a_function_to_call():
    model = torch.nn.Linear(1, 1)
    attributes = torch.tensor(list(pickle.dumps(print)), dtype=torch.uint8)
    with pytest.raises(pickle.UnpicklingError, match=r"may not hold builtins\.print"):
        Snapshots(model, [odd_plugins.Noisy(model.parameters())], torch.device("cpu")).restore(
            {"attributes": attributes, "tensors": []}
        )
