"""The kernels of `norm_cuda`, on channels-last activations as a [rows, channels] matrix.

`terms` is [4, channels]: the batch's mean, 1/deviation, weight/deviation, and the bias.
"""

import triton
import triton.language as tl
from triton.language import constexpr

# One compiled kernel then serves every layer, and is the one that was checked.
jit = triton.jit(
    do_not_specialize=["rows", "parts"], do_not_specialize_on_alignment=["weight", "bias"]
)


@triton.jit
def _my_tile(channels, CHANNELS: constexpr):
    """This program's place among those that share its channels, their number, and the channels."""
    across = tl.cdiv(channels, CHANNELS)
    channel = tl.program_id(0) % across * CHANNELS + tl.arange(0, CHANNELS)
    return tl.program_id(0) // across, tl.num_programs(0) // across, channel


@triton.jit
def _places(tile, channel, rows, channels, ROWS: constexpr):
    row = tile * ROWS + tl.arange(0, ROWS)
    inside = (row < rows)[:, None] & (channel < channels)[None, :]
    return row[:, None] * channels + channel[None, :], inside


@triton.jit
def _load(pointers, mask):
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def _term(terms, which, channel, channels):
    return _load(terms + which * channels + channel, channel < channels)[None, :]


@triton.jit
def _normalised(centred, terms, channel, channels):
    return tl.fma(centred, _term(terms, 2, channel, channels), _term(terms, 3, channel, channels))


@triton.jit
def _store_sums(sums, first, second, part, channel, channels):
    tl.store(sums + 2 * part * channels + channel, first.sum(0), channel < channels)
    tl.store(sums + (2 * part + 1) * channels + channel, second.sum(0), channel < channels)


@triton.jit
def _sum_of_parts(sums, column, parts, columns, PARTS: constexpr):
    total = tl.zeros((PARTS, column.shape[0]), tl.float32)
    for tile in range(tl.cdiv(parts, PARTS)):
        places, inside = _places(tile, column, parts, columns, PARTS)
        total += _load(sums + places, inside)
    return total.sum(0)


@jit
def add_parts(sums, totals, parts, columns, PARTS: constexpr, CHANNELS: constexpr):
    column = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    tl.store(totals + column, _sum_of_parts(sums, column, parts, columns, PARTS), column < columns)


@jit
def moments(x, sums, rows, channels, ROWS: constexpr, CHANNELS: constexpr):
    """Measured from the first row, so that a large mean cannot cancel the variance."""
    part, parts, channel = _my_tile(channels, CHANNELS)
    origin = _term(x, 0, channel, channels)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    squares = tl.zeros((ROWS, CHANNELS), tl.float32)
    for tile in range(part, tl.cdiv(rows, ROWS), parts):
        places, inside = _places(tile, channel, rows, channels, ROWS)
        values = tl.where(inside, _load(x + places, inside) - origin, 0.0)
        total += values
        squares += values * values
    _store_sums(sums, total, squares, part, channel, channels)


@jit
def settle(
    x, sums, weight, bias, running_mean, running_variance, terms, parts, rows, channels,
    EPSILON: constexpr, MOMENTUM: constexpr, PARTS: constexpr, CHANNELS: constexpr,
):  # fmt: skip
    """From the sums' parts to `terms` and the running statistics."""
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    real = channel < channels
    offset = _sum_of_parts(sums, channel, parts, 2 * channels, PARTS) / rows
    squares = _sum_of_parts(sums, channels + channel, parts, 2 * channels, PARTS)
    variance = tl.abs(squares / rows - offset * offset)
    mean, inverse = _load(x + channel, real) + offset, tl.rsqrt(variance + EPSILON)
    tl.store(terms + channel, mean, real)
    tl.store(terms + channels + channel, inverse, real)
    tl.store(terms + 2 * channels + channel, _load(weight + channel, real) * inverse, real)
    tl.store(terms + 3 * channels + channel, _load(bias + channel, real), real)
    old = _load(running_mean + channel, real)
    tl.store(running_mean + channel, old + MOMENTUM * (mean - old), real)
    old = _load(running_variance + channel, real)
    tl.store(
        running_variance + channel, old + MOMENTUM * (variance * rows / (rows - 1) - old), real
    )


@jit
def forward(
    x, terms, shortcut, y, rows, channels, RELU: constexpr, ROWS: constexpr, CHANNELS: constexpr
):
    tile, _, channel = _my_tile(channels, CHANNELS)
    places, inside = _places(tile, channel, rows, channels, ROWS)
    centred = _load(x + places, inside) - _term(terms, 0, channel, channels)
    values = _normalised(centred, terms, channel, channels)
    if shortcut is not None:
        values += _load(shortcut + places, inside)
    if RELU:
        values = tl.where(values < 0, 0.0, values)
    tl.store(y + places, values, inside)


@jit
def gradient_sums(
    x, terms, y, grad, twin_grad, shortcut_grad, sums, rows, channels,
    RELU: constexpr, ROWS: constexpr, CHANNELS: constexpr,
):  # fmt: skip
    """The parts of the bias's and the weight's gradients, and the shortcut's where y is given."""
    part, parts, channel = _my_tile(channels, CHANNELS)
    of_bias = tl.zeros((ROWS, CHANNELS), tl.float32)
    of_weight = tl.zeros((ROWS, CHANNELS), tl.float32)
    for tile in range(part, tl.cdiv(rows, ROWS), parts):
        places, inside = _places(tile, channel, rows, channels, ROWS)
        centred = _load(x + places, inside) - _term(terms, 0, channel, channels)
        passed = _load(grad + places, inside)
        if y is not None:
            passed += _load(twin_grad + places, inside)
            if RELU:
                passed = tl.where(_load(y + places, inside) > 0, passed, 0.0)
            tl.store(shortcut_grad + places, passed, inside)
        elif RELU:
            passed = tl.where(_normalised(centred, terms, channel, channels) > 0, passed, 0.0)
        of_bias += passed
        of_weight += passed * centred
    of_weight *= _term(terms, 1, channel, channels)
    _store_sums(sums, of_bias, of_weight, part, channel, channels)


@jit
def backward(
    x, terms, grad, totals, x_grad, rows, channels,
    RELU: constexpr, ROWS: constexpr, CHANNELS: constexpr,
):  # fmt: skip
    tile, _, channel = _my_tile(channels, CHANNELS)
    places, inside = _places(tile, channel, rows, channels, ROWS)
    centred = _load(x + places, inside) - _term(terms, 0, channel, channels)
    passed = _load(grad + places, inside)
    if RELU:
        passed = tl.where(_normalised(centred, terms, channel, channels) > 0, passed, 0.0)
    level = _term(totals, 0, channel, channels) / rows
    slope = _term(totals, 1, channel, channels) * _term(terms, 1, channel, channels) / rows
    values = (passed - level - centred * slope) * _term(terms, 2, channel, channels)
    tl.store(x_grad + places, values, inside)
