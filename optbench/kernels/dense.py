"""Linear layers. On a CPU, large ones go to oneDNN, which is twice as fast as MKL on AMD cores."""

from typing import Any

import torch
from torch import Tensor

# Multiply-adds in one run's product; below this, oneDNN's cost for each call outweighs its gain.
LARGE_PRODUCT = 2**21


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x [K, N, in], weight [K, out, in] and bias [K, out] give [K, N, out]."""
    if _suits_onednn(x, weight):
        y: Tensor = _OneDNNAffine.apply(x, weight, bias)
        return y
    if len(x) == 1:
        return torch.addmm(bias.squeeze(0), x.squeeze(0), weight.squeeze(0).T).unsqueeze(0)
    if x.is_cpu:
        # With the examples along its vectors, MKL is three times as fast at a narrow layer.
        return torch.baddbmm(bias.unsqueeze(2), weight, x.mT).mT
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        x.shape[1] * x.shape[2] * weight.shape[1] >= LARGE_PRODUCT
        and x.is_cpu
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
    )


def _products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left·rightᵀ + bias for each run."""
    biases = [None] * len(left) if bias is None else bias.unbind()
    products: list[Tensor] = [
        torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")
        for operands in zip(left.unbind(), right.unbind(), biases, strict=True)
    ]
    return products[0].unsqueeze(0) if len(products) == 1 else torch.stack(products)


class _OneDNNAffine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _products(x.contiguous() if x.stride(0) else x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        x_grad = _products(grad, weight.mT) if ctx.needs_input_grad[0] else None
        # The left operand is copied to transpose it, so that should be the smaller one.
        if grad.shape[2] <= x.shape[2]:
            weight_grad = _products(grad.mT, x.mT)
        else:
            weight_grad = _products(x.mT, grad.mT).mT
        return x_grad, weight_grad, grad.sum(1)
