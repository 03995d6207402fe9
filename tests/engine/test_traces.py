"""A replay gives what torch gives on the new numbers, whichever kernels stand in for torch's."""

import pytest
import torch
import torch.nn.functional as F

from optbench.engine.passes.traces import trace
from optbench.kernels.cpu.substitutes import substitute_for

aten = torch.ops.aten


def replayed(function, *inputs):
    traced, result = trace(lambda: function(*inputs))
    for x in inputs:
        x.copy_(torch.randn(x.shape) * 3)
    traced.replay()
    return result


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


def test_gelu_and_its_gradient_are_those_of_float64_from_tail_to_tail():
    x = torch.cat([torch.linspace(-20, 20, 4001), torch.tensor([-1e30, 1e30, torch.nan])])
    grad = torch.ones_like(x)
    for func, args in ((aten.gelu.default, [x]), (aten.gelu_backward.default, [grad, x])):
        found = substitute_for(func, args, {})(*args).double()
        expected = func(*(each.double() for each in args))
        torch.testing.assert_close(found, expected, rtol=3e-7, atol=5e-7, equal_nan=True)


def test_a_replay_follows_views_and_changes_in_place():
    def function(x):
        y = (x * 2).T
        y[1:].add_(x.T[:-1])
        y.unsqueeze_(0)
        return F.pad(y.reshape(-1)[3::2], (1, 0)).cumsum(0)

    x = torch.randn(4, 5)
    torch.testing.assert_close(replayed(function, x), function(x), rtol=0, atol=0)


def test_a_replay_leaves_out_what_nothing_needs():
    traced, _ = trace(lambda x=torch.ones(3): (x.sin().add_(1), x.cos())[1])  # noqa: B008
    with torch.profiler.profile() as profile:
        traced.replay()
    assert {event.name for event in profile.events()} == {"aten::cos", "aten::copy_"}
