"""One table for every built-in optimizer: each, in a stack, equals its library in a plain loop."""

import sys
from functools import partial

import prodigyopt
import pytest
import pytorch_optimizer
import schedulefree
import torch
from torch import optim

from optbench.optim import AutoSGM, Backtracking
from optbench.spec.axes.spaces import LogUniform
from optbench.spec.catalog.optimizers import OPTIMIZERS
from tests.engine.stacks import weights_of
from tests.engine.updates.bench import (
    FULL_BATCH,
    MINI_BATCH,
    assert_identical,
    assert_same_run,
    plain_loop,
)
from tests.optim.problems import flat


def muon_and_adamw(params, **options):
    first, first_bias, second, second_bias, *head = params
    muon = optim.Muon([first, second], adjust_lr_fn="match_rms_adamw", **options)
    return muon, optim.AdamW([first_bias, second_bias, *head], options["lr"], weight_decay=0.1)


DECAY = {"weight_decay": 0.01}
TABLE = [
    ("autosgm", {"lr": 0.01} | DECAY, AutoSGM),
    ("autosgm", {"lr": 0.01, "lr_mode": "layer", "beta_d": 0.4, "beta_o": 0.7}, AutoSGM),
    ("sgd", {"lr": 0.1} | DECAY, optim.SGD),
    ("heavy_ball", {"lr": 0.1}, partial(optim.SGD, momentum=0.9)),
    ("nesterov", {"lr": 0.1} | DECAY, partial(optim.SGD, momentum=0.9, nesterov=True)),
    ("adam", {"lr": 0.01, "betas": [0.0, 0.9]} | DECAY, optim.Adam),
    ("adamw", {"lr": 0.01}, optim.AdamW),
    ("backtracking", {"lr": 5.0} | DECAY, Backtracking),
    ("two_way_backtracking", {"lr": 5.0}, partial(Backtracking, variant="two_way")),
    ("unbounded_backtracking", {"lr": 0.1}, partial(Backtracking, variant="unbounded")),
    ("uncapped_backtracking", {"lr": 0.1}, partial(Backtracking, variant="uncapped")),
    ("rmsprop", {"lr": 1e-3, "momentum": 0.5, "centered": True}, optim.RMSprop),
    ("adagrad", {"lr": 0.01, "lr_decay": 0.1}, optim.Adagrad),
    ("adadelta", {"lr": 1.0} | DECAY, optim.Adadelta),
    ("nadam", {"lr": 0.01}, optim.NAdam),
    ("radam", {"lr": 0.01}, optim.RAdam),
    ("lbfgs", {"lr": 0.5, "max_iter": 2, "line_search_fn": "strong_wolfe"}, optim.LBFGS),
    ("muon", {"lr": 0.01}, muon_and_adamw),
    ("schedulefree_sgd", {"lr": 0.3}, schedulefree.SGDScheduleFree),
    ("schedulefree_adamw", {"lr": 0.01, "warmup_steps": 4}, schedulefree.AdamWScheduleFree),
    ("prodigy", {"lr": 1.0, "d0": 1e-3}, prodigyopt.Prodigy),
    ("soap", {"lr": 0.01, "precondition_frequency": 4}, pytorch_optimizer.SOAP),
    ("lion", {"lr": 1e-3} | DECAY, pytorch_optimizer.Lion),
]
ROWS = [pytest.param(*row, id=row[0]) for row in TABLE if row[0] != "soap"]


def test_the_table_covers_the_catalogue():
    assert {name for name, *_ in TABLE} | {"mbt"} == set(OPTIMIZERS)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("name", "options", "library"), ROWS)
def test_a_stacked_run_equals_its_library_in_a_plain_loop(bench, name, options, library):
    runs = bench.runs(FULL_BATCH, {"name": name}, {"name": name, **options})
    model, loss = bench.plain(runs[1])
    made = library(list(model.parameters()), **options)
    series = plain_loop(model, loss, *(made if isinstance(made, tuple) else [made]))
    assert_same_run(bench.train(runs)[1], model, series)
    assert series["train_loss"][-1] < series["train_loss"][0]


def test_soap_equals_its_library_when_both_get_the_very_same_gradients(bench):
    """Its eigenbasis of a singular matrix turns on rounding, so torch.nn's would not do."""
    options = {"lr": 0.01, "precondition_frequency": 4}
    runs = bench.runs(FULL_BATCH, {"name": "soap", **options})
    problem, (model, _) = bench.stack(runs).training.stepper.objective, bench.plain(runs[0])
    params = list(model.parameters())
    optimizer = pytorch_optimizer.SOAP(params, **options)
    for _ in range(FULL_BATCH["steps"]):
        problem.loss_and_grad()
        for p, layer in zip(params, problem.layers, strict=True):
            p.grad = problem.grads[0, layer.start : layer.stop].view_as(p).clone()
        optimizer.step()
        problem.weights[0] = flat(model)
    assert torch.equal(bench.train(runs)[0].weights, flat(model))


@pytest.mark.parametrize(
    ("name", "options"), [*(row[:2] for row in TABLE), ("mbt", {"momentum": 0.9})]
)
def test_resuming_from_a_checkpoint_changes_no_bit(bench, name, options):
    runs = bench.runs(MINI_BATCH, {"name": name, **options}, seeds=2)
    for straight, resumed in zip(bench.train(runs), bench.train(runs, 6), strict=True):
        assert straight.last.outcome.state == "succeeded"
        assert_identical(straight, resumed)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name not in ("mbt", "muon")])
def test_defaults_are_the_librarys_own(bench, name):
    library = next(library for row, _, library in TABLE if row == name)
    workload = {"function": "quartic", "start": [0.5, -0.7], "steps": 3}
    runs = bench.runs(workload, {"name": name})
    w = weights_of(bench.stack(runs))[0].clone().requires_grad_()
    defaults = library([w]).defaults
    for field, value in runs[0].configuration.hyperparameters.items():
        assert defaults[field] == (tuple(value) if isinstance(value, list) else value)
    assert bench.train(runs)[0].last.outcome.state == "succeeded"


def test_the_lr_series_is_the_rate_really_applied(bench):
    def rates(**entry):
        return bench.train(bench.runs(FULL_BATCH, entry))[0].series["lr"]

    warming = rates(name="schedulefree_adamw", lr=0.01, warmup_steps=4)
    assert warming[:5] == pytest.approx([0.0025, 0.005, 0.0075, 0.01, 0.01])
    assert rates(name="adagrad", lr=0.1, lr_decay=1)[:3] == pytest.approx([0.1, 0.05, 0.1 / 3])
    estimated = rates(name="prodigy", lr=0.5, d0=1e-5)
    assert estimated[0] == pytest.approx(5e-6)
    assert estimated[-1] > 10 * estimated[0]


@pytest.mark.usefixtures("float64")
def test_a_closures_further_passes_are_counted(bench):
    (run,) = bench.runs(FULL_BATCH, {"name": "lbfgs", "max_iter": 3, "lr": 0.1})
    model, loss = bench.plain(run)
    series = plain_loop(model, loss, optim.LBFGS(model.parameters(), max_iter=3, lr=0.1))
    assert bench.train([run])[0].last.backward == series["backward"] == 36


def test_without_the_extra_a_run_fails_and_says_what_to_install(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "prodigyopt", None)
    outcome = bench.train(bench.runs(FULL_BATCH, {"name": "prodigy"}))[0].last.outcome
    assert outcome.state == "failed"
    assert "pip install prodigyopt" in outcome.error


@pytest.mark.parametrize("info", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_default_searches_are_equally_wide_and_valid_at_both_ends(info):
    ((field, axis),) = [x for x in info.search_space.items() if isinstance(x[1], LogUniform)]
    low, high = axis.log_uniform
    assert high / low == pytest.approx(1e4)
    for end in low, high:
        assert getattr(info.hyperparameters(**{field: end}), field) == end
