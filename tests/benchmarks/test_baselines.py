"""The baselines must train what they are said to, or a ratio against them means nothing."""

import math

import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.training import loops, stacked
from benchmarks.training.contests import runs_of
from benchmarks.training.rows import FIRST_ON_GPU, GRAPHS, SWEEPS, TUNED

DIGITS = {"model": "mlp", "dataset": "digits", "batch_size": 64, "steps": 6}


def test_every_row_is_a_job_that_can_be_planned():
    for rows in SWEEPS.values():
        assert all(runs_of(row.spec) for row in rows.values())
    assert set(FIRST_ON_GPU) <= set(SWEEPS["cuda"])


def test_the_stacked_script_equals_plain_loops_on_whole_batches():
    spec = {"workload": DIGITS, "optimizers": [{"name": "adam", "lr": [1e-3, 3e-3, 1e-2]}]}
    whole = DIGITS | {"batch_size": runs_of(spec)[0].workload.train_size}
    runs = runs_of(spec | {"workload": whole, "seeds": 2})

    stacks = stacked.stacks(runs, 2)

    assert sorted(map(len, stacks)) == [2, 4]
    for stack in stacks:
        expected = [loops.train(run, TUNED, "cpu").test_loss for run in stack]
        actual = [result.test_loss for result in stacked.train(stack, TUNED, "cpu")]
        assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("optimizer", ["backtracking", "OwnAdam", "OwnMuon"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_loop_made_of_graphs_trains_as_the_plain_one(optimizer, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(loops, "graphed", lambda work: work)
    (run, *_) = runs_of({"workload": DIGITS, "optimizers": [optimizer]})

    graphs, plain = (loops.train(run, style, device).test_loss for style in (GRAPHS, TUNED))

    assert graphs == pytest.approx(plain, rel=1e-5)


@pytest.mark.usefixtures("real_data")
def test_the_airbench_baseline_trains_with_the_recipes_groups_and_schedule(monkeypatch):
    monkeypatch.setattr(loops, "graphed", lambda work: work)
    row = SWEEPS["cuda"]["airbench"]
    dataset = row.workload["dataset"] | {"train_size": 32, "test_size": 2}
    small = {"dataset": dataset, "batch_size": 16, "epochs": 1, "precision": "float32"}
    (run, *_) = runs_of(row.spec | {"workload": row.workload | small})
    rates = []

    def record(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])

    with register_optimizer_step_pre_hook(record):
        assert math.isfinite(loops.train(run, GRAPHS, "cpu").test_loss)

    assert {0.24, 106, 1340} < {*rates}
    assert rates[-1] < 1340
