"""What follows a convolution, on channels-last images: a norm, ReLU and 2×2 max pooling.

torch takes each of them through memory on its own, and its pooling writes an index for each
number. Here any of the three are one kernel, and the backward half works them out again.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from optbench.kernels.cpu.launch import Launch, lanes
from optbench.kernels.cpu.operators import operator
from optbench.kernels.cpu.vectors import Array, Place, Program, Tile, Vector


class Norm(NamedTuple):
    """`weight * (x - mean) * scale + bias`. The moments are [images or 1, channels]."""

    weight: Tensor
    bias: Tensor
    mean: Tensor
    scale: Tensor
    groups: int | None
    """What the moments are of, as `moments` takes it. None where they are constants."""

    @classmethod
    def of(
        cls,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        eps: float,
        groups: int | None,
    ) -> Self:
        weight = torch.ones_like(mean[0]) if weight is None else weight
        bias = torch.zeros_like(mean[0]) if bias is None else bias
        return cls(weight, bias, mean, (variance + eps).rsqrt(), groups)


class Layers(NamedTuple):
    """In this order."""

    norm: Norm | None = None
    relu: bool = False
    pool: bool = False


def suits(images: Tensor) -> bool:
    return (
        images.dim() == 4
        and images.is_cpu
        and images.dtype in (torch.float32, torch.float64)
        and images.numel() > 0
        and images.shape[1] >= lanes(images.dtype) // 2
        and images.is_contiguous(memory_format=torch.channels_last)
    )


def moments(images: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The mean and variance of each image's groups of channels; with 0, of the batch's channels."""
    means, variances = _image_moments(images.detach())
    mean = _pooled(means, groups)
    return mean, _pooled(variances + (means - mean).square(), groups)


def through(images: Tensor, layers: Layers) -> Tensor:
    if not (norm := layers.norm):
        zero = images.new_zeros(1, images.shape[1])
        norm = Norm.of(None, None, zero, zero, 1, None)
    result: Tensor = _Layers.apply(images, norm.weight, norm.bias, layers._replace(norm=norm))
    return result


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, layers: Layers) -> Tensor:
        assert layers.norm
        mean, slope = layers.norm.mean, weight * layers.norm.scale
        line = torch.stack([mean, slope, bias.expand_as(mean)], dim=1)
        ctx.save_for_backward(images, weight, line)
        ctx.layers = layers
        return _forward(images, line, layers.relu, layers.pool)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("it differentiates a norm or a pooling twice")
        (images, weight, line), (norm, *kinds) = ctx.saved_tensors, ctx.layers
        grad = grads[0].contiguous(memory_format=torch.channels_last)
        weight_grad = bias_grad = pull = None
        if norm.groups is not None or any(ctx.needs_input_grad[1:]):
            total, product = _sums(images, line, grad, *kinds)
            product = product * norm.scale
            weight_grad, bias_grad = product.sum(0), total.sum(0)
        if norm.groups is not None:  # The moments move with each pixel.
            share = norm.scale / -(images.shape[2] * images.shape[3])
            level, tilt = (_pooled(weight * x, norm.groups) * share for x in (total, product))
            pull = torch.stack([level, tilt * norm.scale], dim=1)
        return _backward(images, line, grad, pull, *kinds), weight_grad, bias_grad, None


def _pooled(values: Tensor, groups: int) -> Tensor:
    """Means of [images, channels], with a column for each channel."""
    if not groups:
        return values.mean(0, keepdim=True)
    grouped = values.view(len(values), groups, -1)
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


@operator
def _image_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    means, variances = (images.new_empty(images.shape[:2]) for _ in range(2))
    Launch(_moments_kernel, means[:, None], variances[:, None], _cells(images, pool=False))()
    return means, variances


@operator
def _forward(images: Tensor, line: Tensor, relu: bool, pool: bool) -> Tensor:
    """`line` is [images or 1, 3, channels]: a centre, a slope and a bias."""
    count, channels, height, width = images.shape
    shape = count, channels, height >> pool, width >> pool
    result = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
    Launch(_forward_kernel, _cells(result, False), _cells(images, pool), line[:, None], relu=relu)()
    return result


@operator
def _sums(
    images: Tensor, line: Tensor, grad: Tensor, relu: bool, pool: bool
) -> tuple[Tensor, Tensor]:
    """For each image and channel: of the norm's gradient, and of that times the centred pixel."""
    total, product = (images.new_empty(images.shape[:2]) for _ in range(2))
    operands = _cells(images, pool), line[:, None], _cells(grad, False)
    Launch(_sums_kernel, total[:, None], product[:, None], *operands, relu=relu)()
    return total, product


@operator
def _backward(
    images: Tensor, line: Tensor, grad: Tensor, pull: Tensor | None, relu: bool, pool: bool
) -> Tensor:
    """`pull` is [images or 1, 2, channels]: a level and a tilt for every pixel's gradient."""
    result = torch.empty_like(images, memory_format=torch.channels_last)
    operands = [_cells(images, pool), line[:, None], _cells(grad, False)]
    operands += [] if pull is None else [pull[:, None]]
    Launch(_backward_kernel, _cells(result, pool), *operands, relu=relu)()
    return result


def _cells(images: Tensor, pool: bool) -> Tensor:
    """[images, 1, rows, side, columns, side, channels]. A cell's pixels give one of the result."""
    (count, channels, height, width), side = images.shape, 1 + pool
    shape = count, 1, height // side, side, width // side, side, channels
    return images.permute(0, 2, 3, 1).view(shape)


def _moments_kernel(p: Program, means: Array, variances: Array, image: Array) -> None:
    """In two passes, of which the second finds the image in the cache."""
    rows, _, columns, _, channels = image.shape
    for tile in p.tiles(channels, p.lanes):
        centre = p.zero
        for target in (means, variances):
            sums = p.zeros(2)  # A row has a sum of its own, which rounds less and waits less.
            for row in p.loop(rows):
                sums[1] = p.zero
                for column in p.loop(columns):
                    value = image[row, 0, column, 0, tile] - centre
                    sums[1] += value if target is means else value * value
                sums[0] += sums[1]
            target[tile,] = centre = sums[0] * (1 / (rows * columns))


class _Cell:
    """One vector of channels in each of a cell's pixels, taken through the layers."""

    def __init__(self, image: Array, line: Array, place: "_Place", relu: bool) -> None:
        row, column, tile = place
        corners = product(range(image.shape[1]), repeat=2)
        self.places = [(row, i, column, j, tile) for i, j in corners]
        self.centred = [image[place] - line[0, tile] for place in self.places]
        best, *later = (x * line[1, tile] + line[2, tile] for x in self.centred)
        self._leads = []
        for value in later:  # As in torch, a later corner leads if it is larger, or NaN.
            self._leads.append(lead := (value > best) | value.is_nan())
            best = value.where(lead, best)
        self._passes = best.passes_relu() if relu else None
        self.result = best.where(self._passes) if self._passes else best

    def spread(self, grad: Vector) -> list[Vector]:
        """The result's gradient, as that of the norm's output at each pixel."""
        left, shares = grad.where(self._passes) if self._passes else grad, []
        for lead in reversed(self._leads):
            shares.append(left.where(lead))
            left = left.where(~lead)
        return [left, *reversed(shares)]


_Place = tuple[Place, Place, Tile]


def _places(p: Program, image: Array) -> Iterator[_Place]:
    rows, _, columns, _, channels = image.shape
    for row, column in p.loops(rows, columns):
        for tile in p.tiles(channels, p.lanes):
            yield row, column, tile


def _forward_kernel(p: Program, result: Array, image: Array, line: Array, relu: bool) -> None:
    for row, column, tile in _places(p, image):
        result[row, 0, column, 0, tile] = _Cell(image, line, (row, column, tile), relu).result


def _sums_kernel(
    p: Program, total: Array, product: Array, image: Array, line: Array, grad: Array, relu: bool
) -> None:
    p.clear(total)
    p.clear(product)
    for row, column, tile in _places(p, image):
        cell = _Cell(image, line, (row, column, tile), relu)
        shares = cell.spread(grad[row, 0, column, 0, tile])
        first, *later = map(Vector.__mul__, shares, cell.centred)
        total[tile,] += sum(shares[1:], shares[0])
        product[tile,] += sum(later, first)


def _backward_kernel(
    p: Program, result: Array, image: Array, line: Array, grad: Array, *pull: Array, relu: bool
) -> None:
    for row, column, tile in _places(p, image):
        cell = _Cell(image, line, (row, column, tile), relu)
        shares = cell.spread(grad[row, 0, column, 0, tile])
        for place, share, centred in zip(cell.places, shares, cell.centred, strict=True):
            pulls = (centred * each[1, tile] + each[0, tile] for each in pull)
            result[place] = sum(pulls, share * line[1, tile])
