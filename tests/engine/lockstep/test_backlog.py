"""Operations that wait give what they would have given at once, in whatever order they come."""

import random

import pytest
import torch

from optbench.engine.lockstep.numbers import Varying
from optbench.engine.lockstep.operations import Operations
from optbench.engine.lockstep.tensors import stacked
from optbench.kernels.cpu.formulas import FORMULAS, REDUCTIONS

NUMBERS = [0.25, 0.5, 0.75]
# A, B and C stand for any of the variables, and N for a number. Most lines can wait, and the others
# look at the numbers or the memory of those that do.
LINES = [
    *("A = B + C", "A = N - B", "A = B * C.sign()", "A = B / (C.abs() + N)", "A = -B", "A = B"),
    *("A = N / (B**2 + 1)", "A = B.abs().sqrt()", "A = (B.square() + N).rsqrt()", "A = B.clone()"),
    *("A = torch.maximum(B, C)", "A = B.minimum(C)", "A = B.clamp(max=N)", "A = B * (C > N)"),
    *("A = torch.where(B <= C, B, 0)", "A = (B >= N) * C", "A = (B < C).double()"),
    *("A = torch.zeros_like(B)", "A = torch.ones_like(B).div_(2)", "A = B / (C.norm() + 1)"),
    *("A = B - C.mean()", "A = B * C.sum().clamp(-1, 1)", "A = (B.abs() + 1).reciprocal()"),
    *(
        "A.add_(B, alpha=N)",
        "A -= B",
        "A *= N",
        "A.lerp_(B, N)",
        "A.addcmul_(B, C.tanh(), value=N)",
    ),
    *("A.addcdiv_(B, C.abs().add_(1), value=-0.5)", "A.copy_(B)", "A.zero_()", "A.clamp_min_(-N)"),
    *("A.clamp_max_(N)", "A.data.sub_(B.mean())", "A.data = B * 1", "A = B.detach()"),
    *(
        "A.view(-1).mul_(N)",
        "A[0].add_(1)",
        "A[..., ::2] *= 2",
        "A = B.flip(0)",
        "A = B.view(C.shape)",
    ),
    *("A = B * C.mean().item()", "A = (B + 1).t().t()", "A = (B * 2).reshape(-1).view_as(C)"),
    *("torch._foreach_mul_([A, B], N)", "torch.add(B, C, out=A)", "A = B + small.mul_(N).sum()"),
]


def random_program(seed):
    chance = random.Random(seed)
    lines = chance.choices(LINES, k=chance.choice([3, 12, 60]))
    choices = {"A": "xyz", "B": "xyz", "C": "xyz", "N": ["n", "0.5", "1"]}
    return "\n".join(
        "".join(chance.choice(choices.get(letter, [letter])) for letter in line) for line in lines
    )


def ends_of(program, n, x, y, z, small):
    names = {"torch": torch, "n": n, "x": x, "y": y, "z": z, "small": small}
    exec(program, names)
    return [x, y, z, small, *(names[name] for name in "xyz")]


def assert_same_for_each_run(program, starts):
    alone = [ends_of(program, n, *(x[at].clone() for x in starts)) for at, n in enumerate(NUMBERS)]
    with Operations(len(NUMBERS), torch.device("cpu")):
        together = ends_of(program, Varying(NUMBERS), *map(stacked, starts))
    for found, *expected in zip(together, *alone, strict=True):
        torch.testing.assert_close(found.rows, torch.stack(expected), equal_nan=True, msg=program)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_gives_each_run_its_own_result(seed):
    torch.manual_seed(seed)
    shapes = [[(3,), (32,), (5, 7)][seed % 3]] * 3 + [(2,)]
    starts = [torch.randn(len(NUMBERS), *shape, dtype=torch.float64) for shape in shapes]
    assert_same_for_each_run(random_program(seed), starts)


@pytest.mark.parametrize("name", sorted({*FORMULAS, *REDUCTIONS} - {"rsub", "rdiv", "where"}))
def test_a_formula_treats_infinities_and_nans_as_torch_does(name):
    odd = torch.tensor([0, -0.0, 1, -2, 1e-30, torch.inf, -torch.inf, torch.nan])
    x, y = torch.cartesian_prod(odd, odd).T.repeat_interleave(len(NUMBERS), 0).split(len(NUMBERS))
    count = FORMULAS[name].__code__.co_argcount if name in FORMULAS else 1
    arguments = ["x", "y", "n" if name == "lerp" else "z"][: 2 if name == "clamp" else count]
    owner, suffix = ("torch.Tensor", "_") if name in ("copy", "zero") else ("torch", "")
    program = f"x = {owner}.{name}{suffix}({', '.join(arguments)})"
    assert_same_for_each_run(program, [x.clone(), y.clone(), y.flip(1), torch.ones(3, 2)])
