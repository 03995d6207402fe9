"""A linear layer and its ReLU, on blocks."""

from math import ceil

import torch

from optbench.kernels.cpu.blocks import transposed
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.cpu.vectors import Array, Program

# Sums made at once: enough to hide a multiplier's latency, and no more rows than a cache set holds.
TILE = 12


def affine_on_blocks(tape: Tape, x: Node, weight: Node, bias: Node, relu: bool) -> Node:
    """x [G, B, in, L], weight [K, out, in] and bias [K, out] give [K, B, out, L]."""
    (runs, outputs), (_, blocks, _, lanes) = bias.value.shape, x.value.shape
    y, weights = weight.new(runs, blocks, outputs, lanes), weight.value.unsqueeze(1)
    operands = y.value, x.value, weights, bias.value.unsqueeze(1)
    tape.add_forward(Launch(_product, *operands, relu=relu))
    if y.grad is None or weight.grad is None or bias.grad is None:
        return y
    parts = _parts(outputs, runs)
    results = (each.unflatten(1, (parts, -1)) for each in (weight.grad, bias.grad))
    by_part = (each.unflatten(2, (parts, -1)).transpose(1, 2) for each in (y.grad, y.value))
    calls = [Launch(_parameter_gradients, *results, *by_part, x.value.unsqueeze(1), relu=relu)]
    if x.grad is not None:  # second, because the first takes `y.grad` back through the ReLU
        calls.append(Launch(_product, x.grad, y.grad, weights.mT))
    tape.add_backward(*calls)
    return y


def _parts(outputs: int, runs: int) -> int:
    """With fewer runs than threads, those of a run share its outputs equally."""
    wanted = ceil(torch.get_num_threads() / runs)
    return max(parts for parts in range(1, wanted + 1) if outputs % parts == 0)


def _product(
    p: Program, y: Array, x: Array, weight: Array, bias: Array | None = None, relu: bool = False
) -> None:
    outputs, inputs = weight.shape
    for tile in p.even_tiles(outputs, TILE):
        sums = p.zeros(len(tile))
        for feature in p.loop(inputs):
            value = x[feature]
            for place, out in enumerate(tile):
                sums[place] += weight[out, feature] * value
        for place, out in enumerate(tile):
            total = sums[place] + bias[out] if bias else sums[place]
            y[out] = total.where(total.passes_relu()) if relu else total


def _parameter_gradients(
    p: Program, weight_grad: Array, bias_grad: Array, grad: Array, y: Array, x: Array, relu: bool
) -> None:
    """It also takes `grad` back through the ReLU, in place."""
    for out in p.loop(bias_grad.shape[0]):
        sums = p.zeros(1)
        for block in p.loop(grad.shape[0]):
            if relu:
                grad[block, out] = grad[block, out].where(y[block, out].passes_relu())
            sums[0] += grad[block, out]
        bias_grad[out] = sums[0].total()
    _weight_gradient(p, weight_grad, grad, x)


def _weight_gradient(p: Program, weight_grad: Array, grad: Array, x: Array) -> None:
    """This is a sum over the examples, so the lanes hold inputs instead."""
    (outputs, inputs), blocks = weight_grad.shape, x.shape[0]
    examples = p.local(blocks, p.lanes)
    for features in p.tiles(inputs, p.lanes):
        for block in p.loop(blocks):
            for lane, values in enumerate(transposed(p, [x[block, each] for each in features])):
                examples[block, lane] = values
        for tile in p.even_tiles(outputs, TILE):
            sums = p.zeros(len(tile))
            for block, example in p.loops(blocks, p.lanes):
                values = examples[block, example]
                for place, out in enumerate(tile):
                    sums[place] += grad[block, out, example] * values
            for place, out in enumerate(tile):
                weight_grad[out, features] = sums[place]
