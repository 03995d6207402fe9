"""A ResNet's work between two convolutions: BatchNorm, the shortcut's addition, and ReLU."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from optbench.kernels.triton_support import MOST_VALUES, has_triton, is_sound, whole_numbers


class Twins(NamedTuple):
    """One result, once for each of its two uses, so that a kernel can add their gradients."""

    main: Tensor
    shortcut: Tensor


def normalise(
    x: Tensor, vectors: list[Tensor], training: bool, shortcut: Tensor | None, relu: bool
) -> Twins:
    """x is [N, C, H, W]. `vectors` are the running mean and variance, the weight and the bias."""
    suits_triton = (
        (training or not torch.is_grad_enabled())
        and x.dtype != torch.float64
        and has_triton(x.device)
        and x.numel() < MOST_VALUES
        and kernel_is_sound(x.dtype, shortcut is not None, relu, x.device)
    )
    return (_fused if suits_triton else _plain)(x, vectors, training, shortcut, relu)


def _plain(
    x: Tensor, vectors: list[Tensor], training: bool, shortcut: Tensor | None, relu: bool
) -> Twins:
    mean, variance, weight, bias = vectors
    y = F.batch_norm(x, mean, variance, weight, bias, training)
    y = y if shortcut is None else y.add_(shortcut)
    return Twins(y.relu_() if relu else y, y)


def _fused(
    x: Tensor, vectors: list[Tensor], training: bool, shortcut: Tensor | None, relu: bool
) -> Twins:
    from optbench.kernels.norm_cuda import Normalise, evaluate

    if not training:
        y = evaluate(x, vectors, shortcut, relu)
        return Twins(y, y)
    mean, variance, weight, bias = vectors
    return Twins(*Normalise.apply(x, weight, bias, shortcut, mean, variance, relu))


@cache
def kernel_is_sound(dtype: torch.dtype, adds: bool, relu: bool, device: torch.device) -> bool:
    def outputs(
        way: Callable[..., Twins], x: Tensor, affine: Tensor, shortcut: Tensor | None = None
    ) -> list[Tensor]:
        statistics = [torch.ones_like(vector) for vector in affine]
        y, twin = way(x, [*statistics, *affine], True, shortcut, relu)
        return [y + twin.flip(0), *statistics]

    x, affine, shortcut = whole_numbers((3, 128, 7, 9), (2, 128), (3, 128, 7, 9))
    operands = [x.to(dtype), affine.float() + 0.3, shortcut.to(dtype)][: 2 + adds]
    return is_sound(
        "BatchNorm", partial(outputs, _fused), partial(outputs, _plain), operands, device
    )
