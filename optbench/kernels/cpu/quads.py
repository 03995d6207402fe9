"""2×2 max pooling of channels-last images. torch's writes and reads an index for each number."""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from optbench.kernels.cpu.launch import Launch, lanes
from optbench.kernels.cpu.vectors import Array, Program

CORNERS = [*product(range(2), repeat=2)]


def suits(images: Tensor) -> bool:
    return (
        images.dim() == 4
        and images.is_cpu
        and images.dtype in (torch.float32, torch.float64)
        and images.numel() > 0
        and images.shape[1] % lanes(images.dtype) == 0
        and images.shape[2] % 2 == images.shape[3] % 2 == 0
        and images.is_contiguous(memory_format=torch.channels_last)
    )


def max_of_quads(images: Tensor) -> Tensor:
    pooled: Tensor = _MaxOfQuads.apply(images)
    return pooled


class _MaxOfQuads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        shape = count, channels, height // 2, width // 2
        pooled = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
        leads = torch.empty((*_pixels(pooled).shape[:3], 3, channels), dtype=torch.uint8)
        Launch(_forward, _pixels(pooled), leads, _quads(images))()
        ctx.leads, ctx.shape = leads, images.shape
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        grad = _pixels(grads[0]).contiguous()
        spread = torch.empty(ctx.shape, dtype=grad.dtype, memory_format=torch.channels_last)
        Launch(_backward, _quads(spread), ctx.leads, grad)()
        return spread


def _pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def _quads(images: Tensor) -> Tensor:
    """[images, rows, 2, columns, 2, channels]"""
    count, channels, height, width = images.shape
    return _pixels(images).view(count, height // 2, 2, width // 2, 2, channels)


def _forward(p: Program, pooled: Array, leads: Array, quads: Array) -> None:
    """`leads` says where each later corner took the lead: as in torch, if larger or NaN."""
    for column in p.loop(pooled.shape[0]):
        for tile in p.tiles(pooled.shape[1], p.lanes):
            best, *later = (quads[i, column, j, tile] for i, j in CORNERS)
            for place, value in enumerate(later):
                leads[column, place, tile] = lead = (value > best) | value.is_nan()
                best = value.where(lead, best)
            pooled[column, tile] = best


def _backward(p: Program, spread: Array, leads: Array, grad: Array) -> None:
    for column in p.loop(grad.shape[0]):
        for tile in p.tiles(grad.shape[1], p.lanes):
            left = grad[column, tile]
            for place, (i, j) in reversed([*enumerate(CORNERS[1:])]):
                lead = leads[column, place, tile]
                spread[i, column, j, tile], left = left.where(lead), left.where(~lead)
            spread[0, column, 0, tile] = left
