"""A linear layer and its ReLU, on blocks."""

from math import gcd
from typing import Any

import torch
from torch import Tensor

from optbench.models.kernels.cpu.blocks import transposed
from optbench.models.kernels.cpu.launching import launch
from optbench.models.kernels.cpu.vectors import Array, Program

# Sums made at once: enough to hide a multiplier's latency, and no more rows than a cache set holds.
TILE = 12


class BlockAffine(torch.autograd.Function):
    """x [G, B, in, L], weight [K, out, in] and bias [K, out] give [K, B, out, L]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        (runs, outputs), (_, blocks, _, lanes) = bias.shape, x.shape
        y, weight = x.new_empty(runs, blocks, outputs, lanes), weight.unsqueeze(1)
        launch(_product, y, x, weight, bias.unsqueeze(1), relu=relu)
        ctx.save_for_backward(x, weight, y)
        ctx.relu = relu
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        x, weight, y = ctx.saved_tensors
        runs, blocks, outputs, lanes = y.shape
        grad, threads = grads[0].contiguous(), torch.get_num_threads()
        if ctx.relu:
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        parts = gcd(outputs, threads) if runs < threads else 1
        weight_grad = x.new_empty(runs, parts, outputs // parts, x.shape[2])
        bias_grad = x.new_empty(runs, parts, outputs // parts)
        by_part = grad.view(runs, blocks, parts, -1, lanes).transpose(1, 2)
        launch(_parameter_gradients, weight_grad, bias_grad, by_part, x.unsqueeze(1))
        x_grad = x.new_empty(runs, *x.shape[1:]) if ctx.needs_input_grad[0] else None
        if x_grad is not None:
            launch(_product, x_grad, grad, weight.mT)
        return x_grad, weight_grad.flatten(1, 2), bias_grad.flatten(1), None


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
    p: Program, weight_grad: Array, bias_grad: Array, grad: Array, x: Array
) -> None:
    """These are sums over the examples, so for the weights the lanes hold inputs instead."""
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
    for out in p.loop(outputs):
        sums = p.zeros(1)
        for block in p.loop(blocks):
            sums[0] += grad[block, out]
        bias_grad[out] = sums[0].total()
