"""An operation on all runs gives each run what torch gives it alone: values, shape and type."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.engine.lockstep.numbers import Varying
from optbench.engine.lockstep.operations import Operations
from optbench.engine.lockstep.tensors import stacked

WIDTH = 3  # also a size below, so that a run's axis taken for another is not caught by shapes alone
NUMBERS = [0.25, 0.5, 2.0]
EXPRESSIONS = [
    "x + y",
    "n - x * y",
    "n / x",
    "n ** x.abs()",
    "x.abs() ** n",
    "x > n",
    "x.add(y, alpha=n)",
    "x.sub_(y, alpha=n)",
    "torch.sub(x, 2, alpha=n)",
    "x.mul_(y)",
    "x.copy_(y)",
    "x.addcmul_(x, x, value=n)",
    "torch.addcdiv(x, y, x, value=n)",
    "x.lerp_(x * 2, n)",
    "x.clamp(-1, n)",
    "x.clamp_(min=n)",
    "x.fill_(n)",
    "torch.maximum(x, y)",
    "torch.mul(x, n, out=torch.empty_like(x))",
    "torch.where(x > 0, y, n)",
    "torch.zeros_like(x, dtype=torch.int32) + n",
    "torch.full((3,), n) * x.sum()",
    "torch.tensor([x.sum(), n])",
    "torch.ones(3).mul_(x.mean())",
    "x * CONSTANT",
    "x.norm() * y",
    "x.mean(dim=-1, keepdim=True)",
    "x.max()",
    "x.unsqueeze_(0)",
    "x.reshape(1, -1).T @ x.reshape(1, -1)",
    "x.flatten()[-1]",
    "torch.stack([x, x])",
    "torch._foreach_addcdiv([x, y], [x, y], [x, y], [n, 2])[0]",
    "torch._foreach_norm([x, y])[1]",
    "torch._foreach_maximum([x], n)[0]",
    "x.view(-1, 1).sum(0)",
    "x.reshape((1, -1)).amax([-1], keepdim=True)",
    "torch.outer(x.flatten(), y.flatten())",
]
shapes = st.sampled_from([(), (1,), (3,), (3, 1), (3, 3)])
types = st.sampled_from([torch.float32, torch.float32, torch.float64, torch.bfloat16])


@pytest.mark.parametrize("expression", EXPRESSIONS)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(shapes, types, shapes, types)
def test_each_run_gets_its_own_result(expression, x_shape, x_type, y_shape, y_type):
    torch.manual_seed(0)
    x, y = torch.randn(WIDTH, *x_shape).to(x_type), torch.randn(WIDTH, *y_shape).to(y_type)
    names = {"torch": torch, "CONSTANT": torch.arange(9.0).view(3, 3)}
    try:
        runs = zip(x.clone(), y, NUMBERS, strict=True)
        expected = torch.stack(
            [eval(expression, names | {"x": x, "y": y, "n": n}) for x, y, n in runs]
        )
    except RuntimeError:
        return
    names |= {"x": stacked(x), "y": stacked(y), "n": Varying(NUMBERS)}
    with Operations(WIDTH, x.device):
        result = eval(expression, names)
    torch.testing.assert_close(result.rows, expected)
