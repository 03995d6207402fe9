"""The kernels of `pooled_cuda`. Every tensor is contiguous.

A `row` is one pooled position of one example, and a `tap` is one of its patch's INPUTS·6·6 values.
A group's `channels` are the OUTPUTS of each of its runs in turn.
"""

import triton
import triton.language as tl
from triton.language import constexpr

# One compiled kernel then serves every batch size and width, and is the one that was checked.
jit = triton.jit(
    do_not_specialize=["examples", "channels"], do_not_specialize_on_alignment=["x", "bias", "grad"]
)


@triton.jit
def _patch_starts(rows, INPUTS: constexpr, HEIGHT: constexpr, WIDTH: constexpr):
    across: constexpr = WIDTH // 2 - 2
    area: constexpr = (HEIGHT // 2 - 2) * across
    example, place = rows // area, rows % area
    return example * (INPUTS * HEIGHT * WIDTH) + place // across * (2 * WIDTH) + place % across * 2


@triton.jit
def _tap_offsets(taps, HEIGHT: constexpr, WIDTH: constexpr):
    return taps // 36 * (HEIGHT * WIDTH) + taps % 36 // 6 * WIDTH + taps % 6


@triton.jit
def _pooled_offsets(rows, channel, examples, OUTPUTS: constexpr, AREA: constexpr):
    """[rows, channels], where `channel` counts through all groups."""
    of_rows = rows // AREA * (OUTPUTS * AREA) + rows % AREA
    of_channels = (channel // OUTPUTS * examples * OUTPUTS + channel % OUTPUTS) * AREA
    return of_rows[:, None] + of_channels[None, :]


@triton.jit
def _unpooled(grad, sources, offsets, mask):
    """The gradient at the convolution's output, [rows, channels · corners]."""
    values = tl.load(grad + offsets, mask, other=0.0)
    bits = tl.load(sources + offsets, mask, other=0)
    lefts = tl.join(tl.where(bits & 1 != 0, values, 0.0), tl.where(bits & 4 != 0, values, 0.0))
    rights = tl.join(tl.where(bits & 2 != 0, values, 0.0), tl.where(bits & 8 != 0, values, 0.0))
    return tl.join(lefts, rights).reshape(values.shape[0], 4 * values.shape[1])


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def forward(
    x, columns, bias, pooled, sources, examples, channels,
    INPUTS: constexpr, HEIGHT: constexpr, WIDTH: constexpr, OUTPUTS: constexpr, MAX: constexpr,
    ROWS: constexpr, TAPS: constexpr, CHANNELS: constexpr, PRECISION: constexpr,
):  # fmt: skip
    area: constexpr = (HEIGHT // 2 - 2) * (WIDTH // 2 - 2)
    group = tl.program_id(2)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    column = tl.program_id(1) * (4 * CHANNELS) + tl.arange(0, 4 * CHANNELS)
    real_rows = (rows < examples * area)[:, None]
    x += group * examples * (INPUTS * HEIGHT * WIDTH)
    patches = x + _patch_starts(rows, INPUTS, HEIGHT, WIDTH)[:, None]
    kernels = columns + (4 * group * channels + column)[None, :] * (36 * INPUTS)

    y = tl.zeros((ROWS, 4 * CHANNELS), tl.float32)
    for first in range(0, 36 * INPUTS, TAPS):
        taps = first + tl.arange(0, TAPS)
        real_taps = taps < 36 * INPUTS
        offsets = _tap_offsets(taps, HEIGHT, WIDTH)[None, :]
        left = tl.load(patches + offsets, real_rows & real_taps[None, :], other=0.0)
        real = real_taps[:, None] & (column < 4 * channels)[None, :]
        y = tl.dot(left, tl.load(kernels + taps[:, None], real, other=0.0), y, PRECISION)

    shift = tl.load(bias + group * channels + channel, channel < channels, other=0.0)
    y = _larger(y.reshape(ROWS, CHANNELS, 2, 2) + shift[None, :, None, None], 0.0)
    lefts, rights = y.split()
    a, c = lefts.split()
    b, d = rights.split()
    if MAX:
        result = _larger(_larger(a, b), _larger(c, d))
        winner = tl.where(a == result, 1, tl.where(b == result, 2, tl.where(c == result, 4, 8)))
        bits = tl.where(result > 0, winner, 0)
    else:
        result = (a + b + c + d) / 4
        bits = (a > 0) * 1 + (b > 0) * 2 + (c > 0) * 4 + (d > 0) * 8
    places = _pooled_offsets(rows, group * channels + channel, examples, OUTPUTS, area)
    inside = real_rows & (channel < channels)[None, :]
    tl.store(pooled + places, result, inside)
    tl.store(sources + places, bits.to(tl.uint8), inside)


@jit
def weight_gradient(
    x, grad, sources, column_parts, bias_parts, examples, channels,
    INPUTS: constexpr, HEIGHT: constexpr, WIDTH: constexpr, OUTPUTS: constexpr,
    ROWS: constexpr, TAPS: constexpr, CHANNELS: constexpr, PRECISION: constexpr,
):  # fmt: skip
    area: constexpr = (HEIGHT // 2 - 2) * (WIDTH // 2 - 2)
    tap_tiles: constexpr = (36 * INPUTS + TAPS - 1) // TAPS
    part, group = tl.program_id(0), tl.program_id(2)
    tap_tile, channel_tile = tl.program_id(1) % tap_tiles, tl.program_id(1) // tap_tiles
    taps = tap_tile * TAPS + tl.arange(0, TAPS)
    channel = channel_tile * CHANNELS + tl.arange(0, CHANNELS)
    real_taps = (taps < 36 * INPUTS)[None, :]
    x += group * examples * (INPUTS * HEIGHT * WIDTH)
    at_taps = x + _tap_offsets(taps, HEIGHT, WIDTH)[None, :]

    total = tl.zeros((4 * CHANNELS, TAPS), tl.float32)
    y_total = tl.zeros((ROWS, 4 * CHANNELS), tl.float32)
    for first in range(part * ROWS, examples * area, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        real_rows = rows < examples * area
        starts = _patch_starts(rows, INPUTS, HEIGHT, WIDTH)[:, None]
        patches = tl.load(at_taps + starts, real_taps & real_rows[:, None], other=0.0)
        places = _pooled_offsets(rows, group * channels + channel, examples, OUTPUTS, area)
        inside = real_rows[:, None] & (channel < channels)[None, :]
        y_grad = _unpooled(grad, sources, places, inside)
        total = tl.dot(y_grad.trans(), patches, total, PRECISION)
        y_total += y_grad

    before = (part * tl.num_programs(2) + group) * channels
    column = channel_tile * (4 * CHANNELS) + tl.arange(0, 4 * CHANNELS)
    offsets = (4 * before + column)[:, None] * (36 * INPUTS) + taps[None, :]
    tl.store(column_parts + offsets, total, real_taps & (column < 4 * channels)[:, None])
    bias_total = y_total.sum(0).reshape(CHANNELS, 4).sum(1)
    tl.store(bias_parts + before + channel, bias_total, (channel < channels) & (tap_tile == 0))


@jit
def input_gradient(
    columns, grad, sources, x_grad, examples, channels,
    INPUTS: constexpr, HEIGHT: constexpr, WIDTH: constexpr, OUTPUTS: constexpr,
    ROWS: constexpr, SQUARE: constexpr, CHANNELS: constexpr, PRECISION: constexpr,
):  # fmt: skip
    """Each 2×2 square of the input, with its INPUTS channels, lies in up to 3×3 patches."""
    down: constexpr = HEIGHT // 2 - 2
    across: constexpr = WIDTH // 2 - 2
    squares_across: constexpr = (WIDTH + 1) // 2
    squares_in_one: constexpr = (HEIGHT + 1) // 2 * squares_across
    group = tl.program_id(1)
    squares = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    example, place = squares // squares_in_one, squares % squares_in_one
    top, left = place // squares_across, place % squares_across
    values = tl.arange(0, SQUARE)
    plane, lower, further = values // 4, values // 2 % 2, values % 2

    total = tl.zeros((ROWS, SQUARE), tl.float32)
    for first in range(0, channels, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)
        column = 4 * first + tl.arange(0, 4 * CHANNELS)
        kernels = columns + (4 * group * channels + column)[:, None] * (36 * INPUTS)
        real = (column < 4 * channels)[:, None] & (plane < INPUTS)[None, :]
        for patch in range(9):
            i, j = top - patch // 3, left - patch % 3
            exists = (example < examples) & (i >= 0) & (i < down) & (j >= 0) & (j < across)
            rows = (example * down + i) * across + j
            places = _pooled_offsets(
                rows, group * channels + channel, examples, OUTPUTS, down * across
            )
            inside = exists[:, None] & (channel < channels)[None, :]
            y_grad = _unpooled(grad, sources, places, inside)
            taps = plane * 36 + (patch // 3 * 2 + lower) * 6 + patch % 3 * 2 + further
            total = tl.dot(y_grad, tl.load(kernels + taps[None, :], real, 0.0), total, PRECISION)

    i, j = 2 * top[:, None] + lower[None, :], 2 * left[:, None] + further[None, :]
    planes = (group * examples + example[:, None]) * INPUTS + plane[None, :]
    inside = (example < examples)[:, None] & (plane < INPUTS)[None, :] & (i < HEIGHT) & (j < WIDTH)
    tl.store(x_grad + (planes * HEIGHT + i) * WIDTH + j, total, inside)
