"""Whether Triton's kernels can be used. Where they cannot, torch's own take their place."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)

# The kernels compute offsets in 32 bits.
MOST_VALUES = 2**31 - 2**24


@cache
def has_triton(device: torch.device) -> bool:
    """Triton needs an Ampere card or later, and builds its launchers with a C compiler."""
    return (
        device.type == "cuda"
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang"))
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )


def whole_numbers(*shapes: tuple[int, ...], seed: int = 0) -> list[Tensor]:
    """Small ones are exact at every precision, so rounding cannot change a maximum or a sign."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(-4, 5, shape, generator=generator).double() for shape in shapes]


def is_sound(
    name: str,
    fused: Callable[..., Sequence[Tensor]],
    plain: Callable[..., Sequence[Tensor]],
    operands: Sequence[Tensor],
    device: torch.device,
) -> bool:
    """Whether a kernel's outputs, and its first output's gradients, are the CPU's in float64.

    Triton compiles for the card at hand, and has been seen to compile a correct kernel wrongly.
    """
    try:
        actual = _with_gradients(fused, [operand.to(device) for operand in operands])
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        log.warning("Not using the kernel for %s, which cannot be built: %s", name, error)
        return False
    expected = _with_gradients(plain, [operand.double() for operand in operands])
    tolerance = 1e-2 if operands[0].dtype == torch.bfloat16 else 1e-4
    pairs = zip(actual, expected, strict=True)
    sound = all((ours.cpu() - theirs).norm() <= tolerance * theirs.norm() for ours, theirs in pairs)
    if not sound:
        log.warning("Not using the kernel for %s, which disagrees with the CPU", name)
    return sound


@torch.enable_grad()
def _with_gradients(
    function: Callable[..., Sequence[Tensor]], operands: Sequence[Tensor]
) -> list[Tensor]:
    leaves = [operand.detach().requires_grad_() for operand in operands]
    result, *others = function(*leaves)
    (pull,) = whole_numbers(result.shape, seed=1)
    return [result, *others, *torch.autograd.grad((result * pull.to(result)).sum(), leaves)]
