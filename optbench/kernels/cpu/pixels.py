"""What follows a convolution, on channels-last images: a norm, ReLU and 2×2 max pooling.

torch takes each of them through memory on its own, and its pooling writes an index for each
number. Here any of the three are one kernel, and the backward half works them out again.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from optbench.kernels.cpu.compiler import lanes
from optbench.kernels.cpu.launch import run
from optbench.kernels.cpu.vectors import Array, Place, Program, Tile, Vector

MEAN, SLOPE, BIAS, SCALE, VARIANCE = range(5)


class Norm(NamedTuple):
    """`weight * (x - mean) * scale + bias`."""

    weight: Tensor
    bias: Tensor
    table: Tensor
    """[images or 1, 5, channels], whose rows are named above."""
    groups: int | None
    """What the moments are of: each image's groups of channels; with 0, the batch's channels; and
    with None, they are constants."""

    @classmethod
    def of_images(
        cls, images: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Self:
        count, channels = images.shape[:2]
        weight, bias = _or_defaults(weight, bias, images)
        own, table = images.new_empty(count, 2, channels), images.new_empty(count, 5, channels)
        run(_moments_kernel, own[:, None], _cells(images.detach(), pool=False))
        given = (x.detach().expand(count, 1, -1) for x in (weight, bias))
        run(_table_kernel, *(_sets(x, groups) for x in (table, own, *given)), eps=eps)
        return cls(weight, bias, table, groups)

    @classmethod
    def of_moments(
        cls,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
    ) -> Self:
        weight, bias = _or_defaults(weight, bias, mean[None])
        scale = (variance + eps).rsqrt()
        table = torch.stack([mean, weight.detach() * scale, bias.detach(), scale, variance])
        return cls(weight, bias, table[None], None)


def _or_defaults(weight: Tensor | None, bias: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor]:
    return (
        like.new_ones(like.shape[1]) if weight is None else weight,
        like.new_zeros(like.shape[1]) if bias is None else bias,
    )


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


def through(images: Tensor, layers: Layers) -> Tensor:
    if not (norm := layers.norm):
        zero = images.new_zeros(images.shape[1])
        norm = Norm.of_moments(zero, zero, None, None, eps=1)
    result: Tensor = _Layers.apply(images, norm.weight, norm.bias, layers._replace(norm=norm))
    return result


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, layers: Layers) -> Tensor:
        (norm, relu, pool), (count, channels, height, width) = layers, images.shape
        assert norm
        ctx.save_for_backward(images, weight)
        ctx.layers = layers
        shape = count, channels, height >> pool, width >> pool
        result = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
        operands = _cells(images, pool), norm.table[:, None]
        run(_forward_kernel, _cells(result, False), *operands, relu=relu)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("it differentiates a norm or a pooling twice")
        (images, weight), (norm, relu, pool) = ctx.saved_tensors, ctx.layers
        count, channels, height, width = images.shape
        grad = grads[0].contiguous(memory_format=torch.channels_last)
        operands = [_cells(images, pool), norm.table[:, None], _cells(grad, False)]
        weight_grad = bias_grad = None
        if norm.groups is not None or any(ctx.needs_input_grad[1:]):
            sums = images.new_empty(count, 2, channels)
            run(_sums_kernel, sums[:, None], *operands, relu=relu)
            bias_grad, weight_grad = sums.flatten(1).sum(0).view(2, -1)
        if norm.groups is not None:  # The moments move with each pixel.
            tables = (pull := torch.empty_like(sums)), sums, norm.table, weight.expand(count, 1, -1)
            run(_pull_kernel, *(_sets(x, norm.groups) for x in tables), pixels=height * width)
            operands.append(pull[:, None])
        result = torch.empty_like(images, memory_format=torch.channels_last)
        run(_backward_kernel, _cells(result, pool), *operands, relu=relu)
        return result, weight_grad, bias_grad, None


def _sets(table: Tensor, groups: int) -> Tensor:
    """[images, rows, channels] as [sets, sets, members, rows]. A set's members share moments."""
    if groups:
        return torch.unflatten(table, 2, (groups, -1)).permute(0, 2, 3, 1)
    return table.permute(2, 0, 1)[None]


def _cells(images: Tensor, pool: bool) -> Tensor:
    """[images, 1, rows, side, columns, side, channels]. A cell's pixels give one of the result."""
    (count, channels, height, width), side = images.shape, 1 + pool
    shape = count, 1, height // side, side, width // side, side, channels
    return images.permute(0, 2, 3, 1).view(shape)


def _moments_kernel(p: Program, moments: Array, image: Array) -> None:
    """Each channel's mean, and then its variance, which finds the image in the cache."""
    rows, _, columns, _, channels = image.shape
    for tile in p.tiles(channels, p.lanes):
        centre = p.zero
        for power in (1, 2):
            sums = p.zeros(2)  # A row has a sum of its own, which rounds less and waits less.
            for row in p.loop(rows):
                sums[1] = p.zero
                for column in p.loop(columns):
                    value = image[row, 0, column, 0, tile] - centre
                    sums[1] += value if power == 1 else value * value
                sums[0] += sums[1]
            moments[power - 1, tile] = centre = sums[0] * (1 / (rows * columns))


def _mean_of_set(p: Program, members: int, term: Callable[[Place], Vector]) -> Vector:
    total = p.zeros(1)
    for member in p.loop(members):
        total[0] += term(member)
    return total[0] * (1 / members)


def _table_kernel(
    p: Program, table: Array, own: Array, weight: Array, bias: Array, eps: float
) -> None:
    mean = _mean_of_set(p, members := table.shape[0], lambda at: own[at, 0])
    variance = _mean_of_set(p, members, lambda at: own[at, 1] + (x := own[at, 0] - mean) * x)
    scale = mean.full(1) / (variance + eps).sqrt()
    for at in p.loop(members):
        for row, value in enumerate([mean, weight[at, 0] * scale, bias[at, 0], scale, variance]):
            table[at, row] = value


def _pull_kernel(
    p: Program, pull: Array, sums: Array, table: Array, weight: Array, pixels: int
) -> None:
    """A level and a tilt for the gradient of each of a set's pixels."""
    members, scale = pull.shape[0], table[0, SCALE]
    level = _mean_of_set(p, members, lambda at: weight[at, 0] * sums[at, 0]) * scale
    tilt = _mean_of_set(p, members, lambda at: weight[at, 0] * sums[at, 1]) * scale * scale
    for at in p.loop(members):
        pull[at, 0], pull[at, 1] = level * (-1 / pixels), tilt * (-1 / pixels)


class _Cell:
    """One vector of channels in each of a cell's pixels, taken through the layers."""

    def __init__(self, image: Array, table: Array, place: "_Place", relu: bool) -> None:
        row, column, tile = place
        corners = product(range(image.shape[1]), repeat=2)
        self.places = [(row, i, column, j, tile) for i, j in corners]
        self.centred = [image[place] - table[MEAN, tile] for place in self.places]
        best, *later = (x * table[SLOPE, tile] + table[BIAS, tile] for x in self.centred)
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


def _forward_kernel(p: Program, result: Array, image: Array, table: Array, relu: bool) -> None:
    for row, column, tile in _places(p, image):
        result[row, 0, column, 0, tile] = _Cell(image, table, (row, column, tile), relu).result


def _sums_kernel(
    p: Program, sums: Array, image: Array, table: Array, grad: Array, relu: bool
) -> None:
    """For each channel: of the norm's gradient, and of that times the standardised pixel."""
    rows, _, columns, _, channels = image.shape
    for tile in p.tiles(channels, p.lanes):
        both = p.zeros(2)
        for row, column in p.loops(rows, columns):
            cell = _Cell(image, table, (row, column, tile), relu)
            shares = cell.spread(grad[row, 0, column, 0, tile])
            first, *later = map(Vector.__mul__, shares, cell.centred)
            both[0] += sum(shares[1:], shares[0])
            both[1] += sum(later, first)
        sums[0, tile], sums[1, tile] = both[0], both[1] * table[SCALE, tile]


def _backward_kernel(
    p: Program, result: Array, image: Array, table: Array, grad: Array, *pull: Array, relu: bool
) -> None:
    for row, column, tile in _places(p, image):
        cell = _Cell(image, table, (row, column, tile), relu)
        shares = cell.spread(grad[row, 0, column, 0, tile])
        for place, share, centred in zip(cell.places, shares, cell.centred, strict=True):
            pulls = (centred * each[1, tile] + each[0, tile] for each in pull)
            result[place] = sum(pulls, share * table[SLOPE, tile])
