"""Whatever an optimizer does, each run ends where it ends in a loop of its own."""

import copy
import math
import random
from collections import deque
from functools import partial

import numpy as np
import pytest
import torch
from torch.optim import Optimizer

from tests.engine.lockstep.sweeps import STEPS, in_lockstep, one_by_one

RATES = 0.01, 0.02, 0.05, 0.1


def compared(builds, **options):
    expected, result = one_by_one(builds), in_lockstep(builds, **options)
    assert result.errors == expected.errors
    alive = [error is None for error in expected.errors]
    torch.testing.assert_close(
        result.weights[alive], expected.weights[alive], rtol=1e-9, atol=1e-11, equal_nan=True
    )
    return result


def swept(make, **varied):
    varied = varied or {"lr": RATES}
    rows = zip(*varied.values(), strict=True)
    return [partial(make, **dict(zip(varied, row, strict=True))) for row in rows]


class Rule(Optimizer):
    """Momentum, and then `rule(optimizer, parameter, state, lr)`: so each can fail in mid-step."""

    def __init__(self, params, rule, lr=0.05, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})
        self.rule, self.count = rule, 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                state.setdefault("m", torch.zeros_like(p)).mul_(group["beta"]).add_(p.grad)
                p.add_(state["m"], alpha=-group["lr"])
                self.rule(self, p, state, group["lr"])


def keeps_gradients(_, p, state, lr):
    history = state.setdefault("history", deque(maxlen=3))
    p.sub_(lr * sum(history, torch.zeros_like(p)))
    history.append(p.grad)


def keeps_and_rebinds_weights(_, p, state, lr):
    before, state["before"] = state.get("before", p.data), p.data
    p.data = p.data + lr * (p.data - before)


def changes_gradients(_, p, state, lr):
    p.grad.add_(p, alpha=lr)
    p.grad.data = p.grad.data.clamp(-lr, 0.5)
    p.data.sub_(p.grad)


def keeps_views(_, p, state, lr):
    if "both" not in state:
        state["both"] = torch.zeros(2, p.numel(), dtype=p.dtype)
        state["first"], state["weights"] = state["both"][0].view_as(p), p.data
    state["both"].add_(p.grad.flatten())
    state["weights"].sub_(state["first"] * lr)


def hangs_state_on_parameters(optimizer, p, state, lr):
    p.total = getattr(p, "total", 0) + p.grad
    by_id = vars(optimizer).setdefault("by_id", {})
    by_id[id(p)] = by_id.get(id(p), 0) + p.total
    p.sub_(by_id[id(p)], alpha=0.1 * lr)


def reads_values_back(_, p, state, lr):
    state["scale"] = min(1.0, lr / math.sqrt(p.grad.square().sum().item() + np.exp(-lr)))
    p.mul_(1 - state["scale"] ** 2)


def multiplies_matrices(_, p, state, lr):
    x = p.grad.reshape(len(p), -1)
    u, _, vh = torch.linalg.svd(x + torch.eye(*x.shape, dtype=x.dtype), full_matrices=False)
    p.sub_(torch.addmm(x, x @ x.T, u @ vh, beta=0.5, alpha=lr).view_as(p), alpha=lr * x.norm())


def masks_and_indexes(_, p, state, lr):
    state["m"][p.grad * state["m"] < 0] = 0
    p.view(-1)[p.grad.argmax()] *= 1 - lr


@pytest.mark.parametrize(
    "rule",
    [
        keeps_gradients,
        keeps_and_rebinds_weights,
        changes_gradients,
        keeps_views,
        hangs_state_on_parameters,
        reads_values_back,
        multiplies_matrices,
        masks_and_indexes,
    ],
)
def test_runs_stay_together_and_survive_being_split_and_joined(rule):
    result = compared(swept(partial(Rule, rule=rule)), split_at=(1, 7))
    assert result.widths == [[4]] * STEPS, result.reason


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}, {"amsgrad": True}])
def test_torchs_adamw_runs_with_every_hyperparameter_varied(options):
    builds = swept(
        partial(torch.optim.AdamW, **options),
        lr=RATES,
        betas=[(0.9, 0.99), (0.8, 0.999), (0.6, 0.9), (0.95, 0.95)],
        eps=[1e-8, 1e-6, 1e-4, 1e-2],
        weight_decay=[0.1, 0.2, 0.3, 0.4],
    )
    result = compared(builds, split_at=(6,))
    assert result.widths == [[4]] * STEPS, result.reason


def test_runs_that_take_different_branches_are_regrouped_and_the_line_is_named():
    builds = swept(torch.optim.SGD, lr=RATES, momentum=[0, 0.9, 0, 0.5])
    result = compared(builds)
    assert result.widths == [[2, 2]] * STEPS
    assert "differ in a condition (sgd.py, line" in result.reason


def changes_the_last_gradient(_, p, state, lr):
    p.sub_(state.get("last", torch.zeros_like(p)).mul_(lr))
    state["last"] = p.grad.data


@pytest.mark.parametrize("habit", [keeps_gradients, changes_gradients, changes_the_last_gradient])
@pytest.mark.parametrize("when", [1, 2, 6, 11])
def test_runs_that_part_in_the_middle_of_a_step_go_on_from_its_start(when, habit):
    def rule(optimizer, p, state, lr):
        habit(optimizer, p, state, lr)
        if optimizer.count == when and p.ndim == 2 and lr > 0.03:
            state["m"].zero_()

    widths = compared(swept(partial(Rule, rule=rule))).widths
    assert widths[when - 1] == [2, 2]
    assert widths[-1] == [4]


def test_steps_are_undone_after_the_state_has_been_copied_many_times():
    def rule(optimizer, p, state, lr):
        if optimizer.count == 70 and lr > 0.03:
            state["m"].neg_()

    builds = swept(partial(Rule, rule=rule))
    torch.testing.assert_close(in_lockstep(builds, 72).weights, one_by_one(builds, 72).weights)


def test_a_run_that_raises_leaves_the_others_together():
    def rule(optimizer, p, state, lr):
        p.mul_(1 - 1e-4 / (abs(lr - 0.02) + abs(optimizer.count - 4)))

    result = compared(swept(partial(Rule, rule=rule)))
    assert result.errors[1] == (4, "ZeroDivisionError('float division by zero')")
    assert result.widths[4:] == [[3]] * (STEPS - 4)


def test_one_runs_error_does_not_send_the_others_into_the_optimizers_handler():
    def rule(optimizer, p, state, lr):
        try:
            p.mul_(torch.linalg.cholesky(torch.ones(1, 1) * (1 - 12 * lr))[0, 0])
        except:  # noqa: E722
            p.neg_()

    compared(swept(partial(Rule, rule=rule)))


def test_a_run_that_overflows_ends_as_it_would_alone():
    builds = swept(partial(Rule, rule=keeps_gradients), lr=[0.01, 1e300, 0.02, 0.03])
    expected = one_by_one(builds, dtype=torch.float32)
    result = in_lockstep(builds, dtype=torch.float32)
    assert "without overflow" in expected.errors[1][1]
    assert result.errors == expected.errors
    torch.testing.assert_close(result.weights[[0, 2, 3]], expected.weights[[0, 2, 3]])


def test_a_run_whose_weights_are_not_finite_does_not_touch_its_neighbours():
    result = compared(swept(partial(Rule, rule=reads_values_back), lr=[0.01, math.nan, 0.02, 0.03]))
    assert result.weights.isnan().all(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    "draw",
    [
        lambda p: torch.randn_like(p),
        lambda p: torch.rand(()),
        lambda p: torch.nn.functional.dropout(p),
        lambda p: torch.nn.init.normal_(torch.empty_like(p)),
        lambda p: torch.empty_like(p).normal_(generator=torch.Generator().manual_seed(1)),
        lambda p: random.random(),
        lambda p: np.random.normal(),
    ],
)
def test_random_numbers_that_begin_in_mid_run_are_each_runs_own(draw):
    def rule(optimizer, p, state, lr):
        if optimizer.count > 3:
            p.add_(lr * draw(p))

    result = compared(swept(partial(Rule, rule=rule)))
    assert result.widths[2:4] == [[4], []]
    assert "random numbers" in result.reason


@pytest.mark.parametrize("late", [False, True])
def test_a_generator_of_the_optimizers_own_is_not_shared(late):
    def rule(optimizer, p, state, lr):
        if not hasattr(optimizer, "generator"):
            optimizer.generator = np.random.default_rng(5)
        p.mul_(1 - lr * optimizer.generator.random())

    def build(params, lr):
        optimizer = Rule(params, rule, lr)
        if not late:
            optimizer.generator = np.random.default_rng(int(100 * lr))
        return optimizer

    compared(swept(build), split_at=(3,))


def test_state_in_a_closure_is_joined_and_split():
    def build(params, lr):
        calls = 0

        def rule(_, p, state, lr):
            nonlocal calls
            calls += 1
            p.mul_(1 - first_rate / calls)

        first_rate = lr
        return Rule(params, rule, lr)

    assert compared(swept(build), split_at=(3, 4)).widths == [[4]] * STEPS


class Hybrid:
    """Two optimizers, groups, clipping, a scheduler, and averaged weights for evaluation."""

    def __init__(self, params, lr):
        self.params, self.average = params, copy.deepcopy(params)
        groups = [{"params": params[:1], "lr": lr / 2}, {"params": params[1:3]}]
        self.parts = torch.optim.RMSprop(groups, lr), torch.optim.NAdam(params[3:], lr / 3)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.parts[0], 20)

    def step(self, closure):
        self.parts[0].zero_grad()
        loss = closure()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.params, 0.2)
        for part in self.parts:
            part.step()
        self.scheduler.step()
        for mean, p in zip(self.average, self.params, strict=True):
            mean.data.lerp_(p.data, loss.detach().sigmoid())

    def eval(self):
        for mean, p in zip(self.average, self.params, strict=True):
            p.data, mean.data = mean.data, p.data * 0.99

    train = eval


def test_a_hybrid_with_groups_clipping_a_scheduler_and_a_closure_stays_together():
    result = compared(swept(Hybrid), split_at=(8,))
    assert result.widths == [[4]] * STEPS, result.reason


def test_a_closure_at_other_weights_is_left_to_each_run():
    class LateProbe(Rule):
        def step(self, closure):
            super().step()
            if self.count > 4:
                closure()
                super().step()

    result = compared(swept(partial(LateProbe, rule=keeps_gradients)))
    assert result.widths[3:5] == [[4], []]
    assert "at other weights" in result.reason


def test_math_is_its_own_again_after_a_step_that_raised():
    before = math.sqrt, max
    compared(swept(partial(Rule, rule=lambda *_: 1 / 0)))
    assert (math.sqrt, max) == before
