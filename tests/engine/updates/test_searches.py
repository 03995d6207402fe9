import pytest
import torch

from optbench.optim.mbt import Progress
from tests.engine.stacks import weights_of
from tests.engine.updates.bench import DIGITS, FULL_BATCH, MINI_BATCH, assert_identical
from tests.optim.problems import VECTORS

VARIANTS = ["backtracking", *(f"{v}_backtracking" for v in ("unbounded", "uncapped", "two_way"))]


def test_all_variants_in_one_stack_match_the_reference_trajectories(bench):
    cases = VECTORS["backtracking"]
    entries = [
        {"name": n, "lr": c["hyperparameters"]["lr"]} for n, c in zip(VARIANTS, cases, strict=True)
    ]
    runs = bench.runs({"function": "rosenbrock", "start": VECTORS["start"], "steps": 20}, *entries)
    for trained, case in zip(bench.train(runs), cases, strict=True):
        assert trained.series["lr"] == pytest.approx(case["rates"], rel=1e-13)
        assert trained.weights.tolist() == pytest.approx(case["w"], rel=1e-9)
        assert trained.last.forward == 20 + sum(trained.series["trials"])


def test_a_test_function_stops_where_the_paper_does(bench):
    workload = {"function": "cubic_sine", "start": [4, -5], "steps": 100}
    for trained in bench.train(bench.runs(workload, *({"name": name} for name in VARIANTS))):
        assert (trained.last.steps, trained.last.outcome.stop_reason) == (10, "precision_limit")
        assert [round(x, 8) for x in trained.last.summary["point"]] == [0.09325947, -0.09325947]
        assert round(trained.series["lr"][-1], 7) == 0.0823543


def test_on_mini_batches_a_failed_search_skips_its_step_and_training_goes_on(bench):
    hopeless = {"name": "two_way_backtracking", "lr": 1e30, "beta": 0.99}
    runs = bench.runs(MINI_BATCH | {"steps": 2}, hopeless, {"name": "backtracking"})
    skipping, sound = bench.train(runs)
    assert skipping.last.outcome.stop_reason == "budget"
    assert (skipping.last.skipped_steps, sound.last.skipped_steps) == (2, 0)
    assert (skipping.series["lr"], skipping.series["trials"]) == ([0, 0], [200, 200])
    assert torch.equal(skipping.weights, weights_of(bench.stack(runs))[0])


@pytest.mark.usefixtures("float64")
def test_mbt_trains_at_rho_times_the_mean_of_twenty_searches(bench):
    (run,) = bench.runs(FULL_BATCH | {"steps": 3}, {"name": "mbt", "lr": 0.3})
    model, loss = bench.plain(run)
    params, rates = list(model.parameters()), []

    def passes(rate):
        before = loss()
        grads, starts = torch.autograd.grad(before, params), [p.data for p in params]
        for p, g in zip(params, grads, strict=True):
            p.data = p.data - rate * g
        after = loss()
        for p, start in zip(params, starts, strict=True):
            p.data = start
        return after - before <= -1e-4 * rate * sum(g.square().sum() for g in grads)

    for _ in range(20):
        rate = sum(rates) / len(rates) if rates else 0.3
        if passes(rate):
            while 2 * rate <= 100 and passes(2 * rate):
                rate *= 2
        while not passes(rate):
            rate /= 2
        rates.append(rate)
        for p, g in zip(params, torch.autograd.grad(loss(), params), strict=True):
            p.data = p.data - rate * g

    (trained,) = bench.train([run])
    assert trained.series["lr"] == pytest.approx([sum(rates) / 20] * 3)
    assert trained.last.backward == 3 + 20


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("nesterov", [False, True])
def test_between_searches_mbt_is_sgd_at_the_rate_that_it_found(bench, nesterov):
    options = {"momentum": 0.9, "nesterov": nesterov, "weight_decay": 0.01}
    one_epoch = MINI_BATCH | {"steps": 4}
    (found,) = bench.train(bench.runs(one_epoch, {"name": "mbt", **options}))
    (sgd,) = bench.train(
        bench.runs(one_epoch, {"name": "sgd", "lr": found.series["lr"][0], **options})
    )
    torch.testing.assert_close(found.weights, sgd.weights, rtol=0, atol=1e-6)


def test_mbt_searches_once_or_with_momentum_each_epoch_whatever_its_mates_do(bench):
    plain, momentum = {"name": "mbt"}, {"name": "mbt", "momentum": 0.9}
    first, second = bench.train(bench.runs(MINI_BATCH, plain, momentum))
    assert [step for step, n in enumerate(first.series["trials"]) if n] == [0]
    assert [step for step, n in enumerate(second.series["trials"]) if n] == [0, 4, 8]
    assert_identical(first, bench.train(bench.runs(MINI_BATCH, plain, plain | {"lr": 0.1}))[0])


def test_mbt_finds_a_similar_rate_from_any_start(bench):
    workload = MINI_BATCH | {"dataset": DIGITS | {"train_size": 1000}, "steps": 1}
    runs = bench.runs(workload, {"name": "mbt", "lr": [1e-6, 1e-2, 100]})
    rates = [trained.series["lr"][0] for trained in bench.train(runs)]
    assert max(rates) < 2 * min(rates)


def test_mbt_drops_momentum_for_good_after_more_than_five_stalled_epochs():
    progress, history = Progress(mean_rate=1, momentum=0.9), []
    for train_loss, val_loss in [(1, 1), (2, 0.9), *[(2, 2)] * 6, (0.5, 2), (2, 2)]:
        progress.epoch_loss, progress.search_due = train_loss, False
        progress.end_epoch()
        progress.hear(val_loss)
        progress.begin_epoch()
        history.append((progress.momentum, progress.alpha, progress.search_due))
    assert history == [*[(0.9, 1e-4, True)] * 7, (0, 0.5, True), (0, 0.5, False), (0, 0.5, True)]
