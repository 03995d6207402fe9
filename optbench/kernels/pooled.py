"""LeNet's block: a convolution with few channels, ReLU and 2×2 pooling."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from optbench.kernels.layouts import as_channels, as_runs
from optbench.kernels.triton_support import MOST_VALUES, has_triton, is_sound, whole_numbers


def pooled_convolution(x: Tensor, weight: Tensor, bias: Tensor, pool: str) -> Tensor:
    """x [G, N, in, H, W], weight [K, out, in, 5, 5] and bias [K, out] give [K, N, out, h, w]."""
    if not torch.is_autocast_enabled("cuda") and _suits_triton(x, weight, pool):
        from optbench.kernels import pooled_cuda

        return pooled_cuda.pooled_convolution(x, weight, bias, pool)
    operands = as_channels(x), weight.flatten(0, 1), bias.flatten()
    if pool == "avg":
        pooled = F.avg_pool2d(F.conv2d(*operands, groups=len(x)).relu_(), 2)
    else:
        pooled = F.max_pool2d(F.conv2d(*operands, groups=len(x)), 2).relu()
    return as_runs(pooled, len(weight))


def _suits_triton(x: Tensor, weight: Tensor, pool: str) -> bool:
    return (
        x.dtype == torch.float32
        and has_triton(x.device)
        and len(weight) * weight.shape[1] * x[0].numel() < MOST_VALUES
        and kernel_is_sound(x.shape[2:], weight.shape[1], pool, x.device)
    )


@cache
def kernel_is_sound(image: tuple[int, ...], outputs: int, pool: str, device: torch.device) -> bool:
    from optbench.kernels import pooled_cuda

    operands = whole_numbers((2, 7, *image), (6, outputs, image[0], 5, 5), (6, outputs))
    return is_sound(
        "LeNet's convolutions",
        lambda x, weight, bias: [pooled_cuda.pooled_convolution(x, weight, bias, pool)],
        lambda x, weight, bias: [pooled_convolution(x, weight, bias, pool)],
        [operand.float() for operand in operands],
        device,
    )
