"""One table for every built-in optimizer: each, in a stack, equals its library in a plain loop."""

import sys
from functools import partial

import dog
import momo
import prodigyopt
import pytest
import pytorch_optimizer
import schedulefree
import torch
from pytorch_optimizer.optimizer.scion import LMONorm
from pytorch_optimizer.optimizer.shampoo.utils import LayerWiseGrafting
from torch import optim

from optbench.engine.randomness import GlobalGenerators, Purpose
from optbench.optim import SLS, SPS, AutoSGM, AutoSGM26, Backtracking, PoNoS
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


def normuon(params, lr):
    """The library has its own AdamW, for the groups that are not marked."""
    hidden = {"params": params[0:3:2], "use_muon": True}
    rest = {"params": [params[1], *params[3:]], "use_muon": False}
    return pytorch_optimizer.NorMuon(
        [hidden, rest], lr, update_scale="match_rms", adamw_lr=lr, adamw_eps=1e-8
    )


def shampoo_and_adamw(params, lr, **options):
    shampoo = pytorch_optimizer.ScalableShampoo(
        params[0:3:2],
        lr,
        betas=(0.9, 0.95),
        graft_type=LayerWiseGrafting.RMSPROP,
        start_preconditioning_step=1,
        shape_interpretation=False,
        moving_average_for_momentum=True,
        **options,
    )
    return shampoo, optim.AdamW([params[1], *params[3:]], lr, weight_decay=0)


def scion(params, lr):
    head = {"params": params[4:5], "norm_type": LMONorm.SIGN, "scale": 3000}
    return pytorch_optimizer.SCION(
        [{"params": [*params[:4], params[5]], "scale": 50}, head], lr, 1 - 0.9
    )


def mars(params, lr=3e-3, weight_decay=0):
    return pytorch_optimizer.MARS(
        params, lr, weight_decay=weight_decay, lr_1d=lr, weight_decay_1d=weight_decay
    )


class SAM(pytorch_optimizer.SAM):
    """The library's step leaves the first pass to its caller."""

    def __init__(self, params, lr=0.1, weight_decay=0):
        super().__init__(params, optim.SGD, lr=lr, momentum=0.9, weight_decay=weight_decay)

    def step(self, closure):
        closure()
        super().step(closure)


DECAY = {"weight_decay": 0.01}
TABLE = [
    ("autosgm", {"lr": 0.01} | DECAY, AutoSGM),
    ("autosgm", {"lr": 0.01, "lr_mode": "layer", "beta_d": 0.4, "beta_o": 0.7}, AutoSGM),
    ("autosgm26", {"mode": 2, "gamma": 0.5} | DECAY, AutoSGM26),
    ("sgd", {"lr": 0.1} | DECAY, optim.SGD),
    ("heavy_ball", {"lr": 0.1}, partial(optim.SGD, momentum=0.9)),
    ("nesterov", {"lr": 0.1} | DECAY, partial(optim.SGD, momentum=0.9, nesterov=True)),
    ("adam", {"lr": 0.01, "betas": [0.0, 0.9]} | DECAY, optim.Adam),
    ("adamw", {"lr": 0.01}, optim.AdamW),
    ("backtracking", {"lr": 5.0} | DECAY, Backtracking),
    ("two_way_backtracking", {"lr": 5.0}, partial(Backtracking, variant="two_way")),
    ("unbounded_backtracking", {"lr": 0.1}, partial(Backtracking, variant="unbounded")),
    ("uncapped_backtracking", {"lr": 0.1}, partial(Backtracking, variant="uncapped")),
    ("sls", {"lr": 5.0} | DECAY, partial(SLS, steps_per_epoch=1)),
    ("sps", {"c": 2.0} | DECAY, partial(SPS, steps_per_epoch=1)),
    ("ponos", {"lr": 5.0} | DECAY, PoNoS),
    ("adafactor", {"lr": 0.05} | DECAY, optim.Adafactor),
    ("rmsprop", {"lr": 1e-3, "momentum": 0.5, "centered": True}, optim.RMSprop),
    ("adagrad", {"lr": 0.01, "lr_decay": 0.1}, optim.Adagrad),
    ("adadelta", {"lr": 1.0} | DECAY, optim.Adadelta),
    ("nadam", {"lr": 0.01}, optim.NAdam),
    ("radam", {"lr": 0.01}, optim.RAdam),
    (
        "lbfgs",
        {"lr": 0.5, "max_iter": 2, "line_search_fn": "strong_wolfe"},
        partial(optim.LBFGS, max_eval=1000),
    ),
    ("muon", {"lr": 0.01}, muon_and_adamw),
    ("schedulefree_sgd", {"lr": 0.3}, schedulefree.SGDScheduleFree),
    ("schedulefree_adamw", {"lr": 0.01, "warmup_steps": 4}, schedulefree.AdamWScheduleFree),
    ("prodigy", {"lr": 1.0, "d0": 1e-3}, prodigyopt.Prodigy),
    ("soap", {"lr": 0.01, "precondition_frequency": 4}, pytorch_optimizer.SOAP),
    ("lion", {"lr": 1e-3} | DECAY, pytorch_optimizer.Lion),
    (
        "dadapt_adam",
        {"d0": 1e-3} | DECAY,
        partial(pytorch_optimizer.DAdaptAdam, weight_decouple=True),
    ),
    ("dog", {"reps_rel": 1e-2} | DECAY, dog.DoG),
    ("momo", {"lr": 5.0} | DECAY, momo.Momo),
    ("momo_adam", {"lr": 0.05} | DECAY, momo.MomoAdam),
    ("ademamix", {"lr": 0.01} | DECAY, partial(pytorch_optimizer.AdEMAMix, weight_decouple=True)),
    ("mars", {"lr": 0.01} | DECAY, mars),
    ("sam", {"lr": 0.3} | DECAY, SAM),
    ("adahessian", {"lr": 0.01} | DECAY, partial(pytorch_optimizer.AdaHessian, eps=1e-4)),
    ("shampoo", {"lr": 0.01, "preconditioning_compute_steps": 4}, shampoo_and_adamw),
    ("normuon", {"lr": 0.01}, normuon),
    ("kron", {"lr": 0.01} | DECAY, partial(pytorch_optimizer.Kron, balance_prob=1)),
    ("scion", {"lr": 1e-4}, scion),
]
RANDOM = ["adahessian", "kron"]
WITH_DEFAULTS_OF_OURS = ["mbt", "muon", "normuon", "shampoo", "scion"]
ROWS = [pytest.param(*row, id=row[0]) for row in TABLE if row[0] not in ("soap", *RANDOM)]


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


@pytest.mark.usefixtures("float64")
@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(("name", "options", "library"), [row for row in TABLE if row[0] in RANDOM])
def test_a_random_method_equals_its_library_on_the_same_draws(bench, name, options, library):
    (run,) = bench.runs(FULL_BATCH, {"name": name, **options})
    model, loss = bench.plain(run)
    optimizer = library(list(model.parameters()), **options)
    generators = GlobalGenerators(run.seed, torch.device("cpu"), for_plugin=False)
    for step in range(1, FULL_BATCH["steps"] + 1):
        model.zero_grad()
        loss().backward(create_graph=name == "adahessian")
        generators.seed(Purpose.OPTIMIZER, step)
        optimizer.step()
    torch.testing.assert_close(bench.train([run])[0].weights, flat(model), rtol=0, atol=1e-7)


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
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name not in WITH_DEFAULTS_OF_OURS])
def test_defaults_are_the_librarys_own(bench, name):
    library = next(library for row, _, library in TABLE if row == name)
    workload = {"function": "quartic", "start": [0.5, -0.7], "steps": 3}
    runs = bench.runs(workload, {"name": name})
    w = weights_of(bench.stack(runs))[0].clone().requires_grad_()
    made = library([w])
    defaults = vars(made) | {"d0": made.defaults.get("d")} | made.defaults
    for field, value in runs[0].configuration.hyperparameters.items():
        assert defaults[field] == (tuple(value) if isinstance(value, list) else value)
    assert bench.train(runs)[0].last.outcome.state == "succeeded"


def test_the_lr_series_is_the_rate_really_applied(bench):
    def rates(**entry):
        return bench.train(bench.runs(FULL_BATCH, entry))[0].series["lr"]

    warming = rates(name="schedulefree_adamw", lr=0.01, warmup_steps=4)
    assert warming[:5] == pytest.approx([0.0025, 0.005, 0.0075, 0.01, 0.01])
    assert rates(name="adagrad", lr=0.1, lr_decay=1)[:3] == pytest.approx([0.1, 0.05, 0.1 / 3])
    assert rates(name="dadapt_adam", lr=0.5, d0=1e-5)[0] == pytest.approx(5e-6)
    (first,) = bench.train(bench.runs(FULL_BATCH, {"name": "dog", "reps_rel": 1e-2}))
    assert first.series["lr"][0] == pytest.approx(first.series["effective_lr"][0], rel=1e-3)
    estimated = rates(name="prodigy", lr=0.5, d0=1e-5)
    assert estimated[0] == pytest.approx(5e-6)
    assert estimated[-1] > 10 * estimated[0]


@pytest.mark.usefixtures("float64")
def test_a_closures_further_passes_are_counted(bench):
    (run,) = bench.runs(FULL_BATCH, {"name": "lbfgs", "max_iter": 3, "lr": 0.1})
    model, loss = bench.plain(run)
    optimizer = optim.LBFGS(model.parameters(), max_iter=3, max_eval=1000, lr=0.1)
    series = plain_loop(model, loss, optimizer)
    assert bench.train([run])[0].last.backward == series["backward"] == 36


@pytest.mark.parametrize(
    ("name", "passes"), [("sam", (24, 24)), ("adahessian", (12, 24)), ("momo", (12, 12))]
)
def test_a_baselines_own_further_passes_are_counted(bench, name, passes):
    last = bench.train(bench.runs(FULL_BATCH, {"name": name}))[0].last
    assert (last.forward, last.backward) == passes


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("prodigy", "prodigyopt", "prodigyopt"), ("momo", "momo", "momo-opt")],
)
def test_without_the_extra_a_run_fails_and_says_what_to_install(
    bench, monkeypatch, name, module, package
):
    monkeypatch.setitem(sys.modules, module, None)
    outcome = bench.train(bench.runs(FULL_BATCH, {"name": name}))[0].last.outcome
    assert outcome.state == "failed"
    assert f"pip install {package}" in outcome.error


@pytest.mark.parametrize("info", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_default_searches_are_equally_wide_and_valid_at_both_ends(info):
    ((field, axis),) = [x for x in info.search_space.items() if isinstance(x[1], LogUniform)]
    low, high = axis.log_uniform
    assert high / low == pytest.approx(1e4)
    for end in low, high:
        assert getattr(info.hyperparameters(**{field: end}), field) == end
