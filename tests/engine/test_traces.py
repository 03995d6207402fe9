"""A replay gives what torch gives on the new numbers, whichever kernels stand in for torch's."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from optbench.engine.passes.traces import trace
from optbench.engine.protocols import Unfit
from optbench.kernels.cpu.substitutes import substitute_for

aten = torch.ops.aten


def replayed(function, *inputs):
    traced, result = trace(lambda: function(*inputs))
    for x in inputs:
        x.copy_(torch.randn(x.shape) * 3)
    traced.replay()
    return result


def names_of_torchs_kernels(traced):
    with torch.profiler.profile() as profile:
        traced.replay()
    return {event.name.removeprefix("aten::") for event in profile.events()}


@pytest.mark.parametrize(
    ("func", "shapes"),
    [
        (aten.mm.default, [(37, 29), (29, 70)]),
        (aten.addmm.default, [(10,), (64, 48), (48, 10)]),
        (aten.baddbmm.default, [(3, 10, 1), (3, 10, 33), (3, 33, 64)]),
    ],
)
@pytest.mark.parametrize("turned", [False, True])
def test_a_small_product_is_that_of_float64(func, shapes, turned):
    torch.manual_seed(0)
    *bias, left, right = map(torch.randn, shapes)
    args = [*bias, *(x.mT.contiguous().mT if turned else x for x in (left, right))]
    assert substitute_for(func, args, {})
    found, expected = replayed(func, *args), func(*(x.double() for x in args))
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-6 * expected.abs().max())


@pytest.mark.parametrize(
    "function",
    [F.relu, F.sigmoid, F.tanh, F.gelu, F.silu, F.elu, lambda x: F.elu_(x * 1, 0.5)],
    ids=["relu", "sigmoid", "tanh", "gelu", "silu", "elu", "elu in place"],
)
def test_an_activation_and_its_gradient_are_those_of_float64_from_tail_to_tail(function):
    def both(x):
        y = function(x.requires_grad_())
        return y.detach(), *torch.autograd.grad(y, x, ones.to(y))

    x = torch.cat([torch.linspace(-20, 20, 4001), torch.tensor([-1e30, 1e30, 1e-20])])
    ones = torch.ones_like(x)
    traced, found = trace(lambda: both(x))
    assert names_of_torchs_kernels(traced) <= {"copy_"}
    for ours, exact in zip(found, both(x.detach().double()), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=3e-7, atol=5e-7)
    x.detach().fill_(torch.nan)
    traced.replay()
    assert found[0].isnan().all()


@pytest.mark.parametrize(
    "expression",
    [
        "x * y + 2 - y.div(3)",
        "1 - x.add(y, alpha=0.5)",
        "x * y[0] + y[:, :1] * x[..., :1]",
        "(x.transpose(0, 1) * y.transpose(0, 1)).abs_().sqrt_()",
        "x.mT * y.mT + y.mT.contiguous()",
        "(x * 2)[:, 1:, 3:].mul_(y[:, :-1, 3:]).addcmul(y[0, 0, 3:], y[0, 0, 0], value=2)",
        "x.sum(1) + (x * y).sum(-2, keepdim=True) + x.view(-1, 35).sum(0)",
        "torch.zeros_like(x).copy_(y[1]).clamp(max=0.5).maximum(x.clone())",
    ],
)
def test_arithmetic_is_that_of_torch_in_any_layout(expression):
    torch.manual_seed(0)
    function, (x, y) = eval(f"lambda x, y: {expression}"), torch.randn(2, 4, 30, 35)
    found, expected = replayed(function, x, y), function(x, y)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6 * expected.abs().max())
    assert found.stride() == expected.stride()


def test_two_traces_that_share_scratch_memory_keep_their_own_results():
    x, y = torch.randn(2, 2000)
    (first, doubled), (second, halved) = trace(lambda: x * 2), trace(lambda: y / 2)
    first.replay()
    second.replay()
    assert doubled.equal(x * 2)
    assert halved.equal(y / 2)


def test_a_replay_follows_views_and_changes_in_place():
    def function(x):
        y = (x * 2).T
        y[1:].add_(x.T[:-1])
        y.unsqueeze_(0)
        return F.pad(y.reshape(-1)[3::2], (1, 0)).cumsum(0)

    x = torch.randn(4, 5)
    torch.testing.assert_close(replayed(function, x), function(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    "read", [np.from_dlpack, lambda x: torch.tensor_split(x, x), lambda x: x.tensor_split(x)]
)
def test_what_reads_numbers_out_of_sight_is_not_traced(read):
    with pytest.raises(Unfit, match="reads a tensor's value"):
        trace(partial(read, x := torch.arange(3)))
    assert len(read(x))


def test_a_replay_leaves_out_what_nothing_needs():
    traced, _ = trace(lambda x=torch.ones(3): (x.sin().add_(1), x.cos())[1])  # noqa: B008
    assert names_of_torchs_kernels(traced) == {"cos", "copy_"}
