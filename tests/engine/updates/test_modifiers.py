import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler

from optbench.optim import AutoSGM, Backtracking
from optbench.spec.errors import SpecError
from tests.engine.stacks import weights_of
from tests.engine.updates.bench import FULL_BATCH, assert_same_run, plain_loop

pytestmark = pytest.mark.usefixtures("float64")

FAMILIES = [
    ("autosgm", AutoSGM),
    ("adamw", optim.AdamW),
    ("sgd", optim.SGD),
    ("nadam", optim.NAdam),
]


def warm_cosine(optimizer):
    warmup = lr_scheduler.LinearLR(optimizer, 1 / 3, total_iters=2)
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, 9, eta_min=0.001)
    return lr_scheduler.SequentialLR(optimizer, [warmup, cosine], [3])


SCHEDULES = [
    ({"name": "cosine", "warmup_fraction": 0.25, "final_factor": 0.1}, warm_cosine),
    ("linear", lambda o: lr_scheduler.LinearLR(o, 1, 0, total_iters=12)),
    ("step", lambda o: lr_scheduler.MultiStepLR(o, [6, 9])),
    (
        {"name": "step", "milestones": [0.25], "gamma": 0.5},
        lambda o: lr_scheduler.MultiStepLR(o, [3], 0.5),
    ),
    (
        {"name": "constant", "warmup_steps": 4},
        lambda o: lr_scheduler.LinearLR(o, 0.25, total_iters=3),
    ),
    (None, lambda o: None),
]


@pytest.mark.parametrize(("name", "library"), FAMILIES)
def test_each_run_follows_its_own_schedule_as_torchs_schedulers_do(bench, name, library):
    runs = bench.runs(
        FULL_BATCH, *({"name": name, "lr": 0.01, "schedule": s} for s, _ in SCHEDULES)
    )
    for run, trained, (_, scheduler) in zip(runs, bench.train(runs, 5), SCHEDULES, strict=True):
        model, loss = bench.plain(run)
        optimizer = library(model.parameters(), lr=0.01)
        series = plain_loop(model, loss, optimizer, scheduler=scheduler(optimizer))
        assert_same_run(trained, model, series)
        if name != "autosgm":
            assert trained.series["lr"] == pytest.approx(series["lr"])


@pytest.mark.parametrize(("name", "library"), FAMILIES)
def test_clipping_comes_before_decay_and_after_grad_norm_is_recorded(bench, name, library):
    options = {"lr": 0.01, "weight_decay": 0.1}
    runs = bench.runs(
        FULL_BATCH, *({"name": name, "clip_grad_norm": c, **options} for c in (0.05, None, 100))
    )
    for run, trained in zip(runs, bench.train(runs), strict=True):
        model, loss = bench.plain(run)
        optimizer = library(model.parameters(), **options)
        series = plain_loop(model, loss, optimizer, clip=run.configuration.clip_grad_norm)
        assert_same_run(trained, model, series)
        assert trained.series["grad_norm"][0] > 0.1


@pytest.mark.parametrize(("name", "library"), [*FAMILIES, ("backtracking", Backtracking)])
def test_no_decay_spares_the_biases_of_its_own_run(bench, name, library):
    options = {"lr": 0.5 if name == "backtracking" else 0.01, "weight_decay": 0.5}
    runs = bench.runs(
        FULL_BATCH, {"name": name, **options}, {"name": name, "no_decay": ["bias"], **options}
    )
    for run, trained, bias_decay in zip(runs, bench.train(runs), (0.5, 0), strict=True):
        model, loss = bench.plain(run)
        params = list(model.parameters())
        groups = [{"params": params[::2]}, {"params": params[1::2], "weight_decay": bias_decay}]
        assert_same_run(trained, model, plain_loop(model, loss, library(groups, **options)))


def test_no_decay_tells_norms_from_biases(bench):
    entry = {"name": "sgd", "lr": 1e-9, "weight_decay": 5e8, "no_decay": ["norm"]}
    runs = bench.runs(FULL_BATCH | {"model": "normalised", "steps": 1}, entry)
    start = weights_of(bench.stack(runs))[0]
    kept = torch.cat([torch.full((520,), 0.5), torch.ones(16), torch.full((90,), 0.5)])
    torch.testing.assert_close(bench.train(runs)[0].weights, start * kept, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("schedule", "mend"),
    [
        ({"name": "cosine", "warmup_steps": 1, "warmup_fraction": 0.1}, "not both"),
        ({"name": "cosine", "gamma": 0.5}, "choose step"),
        ({"name": "constant", "final_factor": 0.5}, "choose cosine or linear"),
    ],
)
def test_a_schedule_field_that_would_be_ignored_is_refused(bench, schedule, mend):
    with pytest.raises(SpecError, match=mend):
        bench.runs(FULL_BATCH, {"name": "adam", "schedule": schedule})
