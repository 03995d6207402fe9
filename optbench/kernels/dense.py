"""Linear layers. On a CPU, large ones go to oneDNN, which is twice as fast as MKL on AMD cores."""

from typing import Any

import torch
from torch import Tensor

# Multiply-adds in one run's product; below this, oneDNN's cost for each call outweighs its gain.
LARGE_PRODUCT = 2**21


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x [K, N, in], weight [K, out, in] and bias [K, out] give [K, N, out]."""
    if suits_onednn(x.shape[1] * x.shape[2], x, weight[0]):
        each = [*map(linear, x.unbind(), weight.unbind(), bias.unbind())]
        return torch.stack(each) if each[1:] else each[0].unsqueeze(0)
    if len(x) == 1:
        return torch.addmm(bias.squeeze(0), x.squeeze(0), weight.squeeze(0).T).unsqueeze(0)
    if x.is_cpu:
        # With the examples along its vectors, MKL is three times as fast at a narrow layer.
        return torch.baddbmm(bias.unsqueeze(2), weight, x.mT).mT
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def suits_onednn(inputs: int, x: Tensor, weight: Tensor) -> bool:
    """For so many of the numbers of `x`, times one matrix."""
    return (
        weight.dim() == 2
        and inputs * len(weight) >= LARGE_PRODUCT
        and x.is_cpu
        and x.layout == torch.strided
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, by oneDNN."""
    y: Tensor = _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
    return y.view(*x.shape[:-1], -1)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left·rightᵀ + bias."""
    if torch.is_grad_enabled():  # A second derivative is wanted, and oneDNN's has none.
        return torch.nn.functional.linear(left, right, bias)
    y: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return y


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x.contiguous(), weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        weight_grad = None
        # The left operand is copied to transpose it, so that should be the smaller one.
        if for_weight and grad.shape[1] <= x.shape[1]:
            weight_grad = _product(grad.T, x.T)
        elif for_weight:
            weight_grad = _product(x.T, grad.T).T
        x_grad = _product(grad, weight.T) if for_x else None
        return x_grad, weight_grad, grad.sum(0) if for_bias else None
