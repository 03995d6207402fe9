"""BatchNorm in training, fused with what follows it: about half the trips to a GPU's memory."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from optbench.kernels import norm_triton as kernels

TILE = {"ROWS": 64, "CHANNELS": 64}
# Sums are taken in parts, about this many programs in all, so that they fill the device.
SUMMING_PROGRAMS = 1024
ADDING = {"PARTS": 256, "CHANNELS": 8}
EPSILON, MOMENTUM = 1e-5, 0.1


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _plan(x: Tensor) -> tuple[dict[str, int], tuple[int, int], tuple[int, int]]:
    """The sizes of x as a matrix, a grid that covers it tile by tile, and one for summing."""
    rows, channels = x.numel() // x.shape[1], x.shape[1]
    across, down = cdiv(channels, TILE["CHANNELS"]), cdiv(rows, TILE["ROWS"])
    parts = min(down, cdiv(SUMMING_PROGRAMS, across))
    return {"rows": rows, "channels": channels} | TILE, (down * across, 1), (parts * across, parts)


def evaluate(x: Tensor, vectors: list[Tensor], shortcut: Tensor | None, relu: bool) -> Tensor:
    """With the running statistics, and without gradients."""
    (mean, variance, weight, bias), x = vectors, _channels_last(x)
    shortcut = None if shortcut is None else _channels_last(shortcut)
    inverse, y = (variance + EPSILON).rsqrt(), torch.empty_like(x)
    sizes, tiles, _ = _plan(x)
    terms = torch.stack([mean, inverse, weight * inverse, bias])
    kernels.forward[tiles](x, terms, shortcut, y, RELU=relu, **sizes)
    return y


class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        relu: bool,
    ) -> tuple[Tensor, Tensor]:
        x = _channels_last(x)
        shortcut = None if shortcut is None else _channels_last(shortcut)
        sizes, tiles, (programs, parts) = _plan(x)
        sums, y = weight.new_empty(parts, 2, len(weight)), torch.empty_like(x)
        terms = weight.new_empty(4, len(weight))
        kernels.moments[(programs,)](x, sums, **sizes)
        kernels.settle[(cdiv(len(weight), ADDING["CHANNELS"]),)](
            x, sums, weight.contiguous(), bias.contiguous(), mean, variance, terms, parts,
            sizes["rows"], len(weight), EPSILON, MOMENTUM, **ADDING,
        )  # fmt: skip
        kernels.forward[tiles](x, terms, shortcut, y, RELU=relu, **sizes)
        # Without a shortcut, ReLU's mask is cheaper to compute again from x than to read from y.
        ctx.save_for_backward(x, terms, None if shortcut is None else y)
        ctx.relu = relu
        ctx.set_materialize_grads(shortcut is not None)
        return y, y.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, terms, y = ctx.saved_tensors
        grad, *others = (_channels_last(each) for each in grads if each is not None)
        if y is None and others:
            grad = grad + others.pop()
        sizes, tiles, (programs, parts) = _plan(x)
        sums, x_grad = terms.new_empty(parts, 2, x.shape[1]), torch.empty_like(x)
        shortcut_grad = None if y is None else torch.empty_like(x)
        kernels.gradient_sums[(programs,)](
            x,
            terms,
            y,
            grad,
            others[0] if others else None,
            shortcut_grad,
            sums,
            RELU=ctx.relu,
            **sizes,
        )
        totals = torch.empty_like(sums[0])
        adders = cdiv(totals.numel(), ADDING["CHANNELS"])
        kernels.add_parts[(adders,)](sums, totals, parts, totals.numel(), **ADDING)
        if shortcut_grad is not None:
            grad = shortcut_grad
        kernels.backward[tiles](
            x, terms, grad, totals, x_grad, RELU=ctx.relu and y is None, **sizes
        )
        return x_grad, totals[1], totals[0], shortcut_grad, None, None, None
