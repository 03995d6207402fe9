"""A convolution, ReLU and 2×2 pooling, on blocks.

The four corners of a pooling window are computed together in registers, so the convolution's own
output is never stored. The backward pass needs only their gates: a few masks for each window, which
say what reached the result.
"""

import torch

from optbench.kernels.cpu import max_pool, mean_pool
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.cpu.vectors import Array, Program
from optbench.kernels.cpu.windows import CORNERS, add_products, window_tiles

POOLS = {"max": max_pool, "avg": mean_pool}


def pooled_convolution_on_blocks(tape: Tape, x: Node, weight: Node, bias: Node, pool: str) -> Node:
    """x [G, B, in, H, W, L], weight [K, out, in, side, side] and bias give [K, B, out, h, w, L]."""
    _, blocks, _, height, width, lanes = x.value.shape
    runs, outputs, *_, side = weight.value.shape
    shape = runs, blocks, outputs, (height - side + 1) // 2, (width - side + 1) // 2
    y = weight.new(*shape, lanes)
    gates = torch.empty(*shape, POOLS[pool].GATES, lanes, dtype=torch.uint8)
    weights, biases = weight.value.unsqueeze(1), bias.value.unsqueeze(1)
    tape.add_forward(Launch(_forward, y.value, gates, x.value, weights, biases, pool=pool))
    if y.grad is not None and weight.grad is not None and bias.grad is not None:
        calls = POOLS[pool].backward(y.grad, gates, x, weight.value, weight.grad, bias.grad)
        tape.add_backward(*calls)
    return y


def _forward(
    p: Program, y: Array, gates: Array, x: Array, weight: Array, bias: Array, pool: str
) -> None:
    (outputs, inputs, side, _), (_, height, width, _) = weight.shape, y.shape
    for row, column in p.loops(height, width):
        for tile in window_tiles(p, outputs):
            sums = p.zeros(len(tile), 2, 2)
            for channel, down, right in p.loops(inputs, side, side):
                top, left = 2 * row + down, 2 * column + right
                taps = [weight[out, channel, down, right] for out in tile]
                add_products(sums, taps, (x[channel, top + a, left + b] for a, b in CORNERS))
            for place, out in enumerate(tile):
                window = [sums[place, a, b] + bias[out] for a, b in CORNERS]
                y[out, row, column], masks = POOLS[pool].pooled(window)
                for gate, mask in enumerate(masks):
                    gates[out, row, column, gate] = mask
