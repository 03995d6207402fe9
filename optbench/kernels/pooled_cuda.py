"""A 5×5 convolution, ReLU and 2×2 pooling as one matrix product on a GPU's tensor cores.

One pooled value depends on a 6×6 patch. So the rows of the product are the patches, gathered on
the fly, and its columns are (channel, corner): the kernel laid at each corner of the patch. The
convolution's output never reaches memory. Four bits for each pooled value say which corners it came
from, and that is all that the backward pass needs. Nothing adds with atomics, so results repeat.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv, next_power_of_2

from optbench.kernels import pooled_triton as kernels

FORWARD = {"ROWS": 128, "TAPS": 32, "num_warps": 4, "num_stages": 1}
WEIGHT_GRADIENT = {"ROWS": 32, "TAPS": 128, "num_warps": 4, "num_stages": 2}
INPUT_GRADIENT = {"ROWS": 128, "num_warps": 8, "num_stages": 1}
# The weights' gradient is summed in parts of this many rows, so that it fills the device.
ROWS_IN_A_PART = 512
MOST_PARTS = 64
CHANNELS = 16


def pooled_convolution(x: Tensor, weight: Tensor, bias: Tensor, pool: str) -> Tensor:
    """x [G, N, in, H, W], weight [K, out, in, 5, 5] and bias [K, out] give [K, N, out, h, w]."""
    corners = F.pad(weight, (1, 1, 1, 1)).unfold(3, 6, 1).unfold(4, 6, 1).flip(3, 4)
    columns = corners.permute(0, 1, 3, 4, 2, 5, 6).contiguous()  # [K, out, 2, 2, in, 6, 6]
    pooled: Tensor = _Product.apply(x.contiguous(), columns, bias.contiguous(), pool == "max")
    return pooled


def _sizes(x: Tensor, columns: Tensor) -> dict[str, Any]:
    runs, outputs = columns.shape[:2]
    return {
        "examples": x.shape[1],
        "channels": runs // len(x) * outputs,
        "INPUTS": x.shape[2],
        "HEIGHT": x.shape[3],
        "WIDTH": x.shape[4],
        "OUTPUTS": outputs,
        "CHANNELS": CHANNELS,
        "PRECISION": "tf32" if torch.backends.cudnn.conv.fp32_precision == "tf32" else "ieee",  # type: ignore[attr-defined]
    }


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, columns: Tensor, bias: Tensor, takes_max: bool) -> Tensor:
        (groups, examples, _, height, width), sizes = x.shape, _sizes(x, columns)
        pooled = x.new_empty(len(bias), examples, bias.shape[1], height // 2 - 2, width // 2 - 2)
        sources = torch.empty_like(pooled, dtype=torch.uint8)
        rows = pooled[0, :, 0].numel()
        grid = cdiv(rows, FORWARD["ROWS"]), cdiv(sizes["channels"], CHANNELS), groups
        kernels.forward[grid](x, columns, bias, pooled, sources, MAX=takes_max, **sizes, **FORWARD)
        ctx.save_for_backward(x, columns, sources)
        ctx.takes_max = takes_max
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        x, columns, sources = ctx.saved_tensors
        grad = (grads[0] if ctx.takes_max else grads[0] / 4).contiguous()
        x_grad = _input_gradient(x, columns, grad, sources) if ctx.needs_input_grad[0] else None
        return x_grad, *_weight_gradient(x, columns, grad, sources), None


def _weight_gradient(
    x: Tensor, columns: Tensor, grad: Tensor, sources: Tensor
) -> tuple[Tensor, Tensor]:
    sizes, rows = _sizes(x, columns), grad[0, :, 0].numel()
    parts = min(cdiv(rows, ROWS_IN_A_PART), MOST_PARTS)
    column_parts = x.new_empty(parts, *columns.shape)
    bias_parts = x.new_empty(parts, *columns.shape[:2])
    tap_tiles = cdiv(36 * x.shape[2], WEIGHT_GRADIENT["TAPS"])
    grid = parts, tap_tiles * cdiv(sizes["channels"], CHANNELS), len(x)
    kernels.weight_gradient[grid](
        x, grad, sources, column_parts, bias_parts, **sizes, **WEIGHT_GRADIENT
    )
    return column_parts.sum(0), bias_parts.sum(0)


def _input_gradient(x: Tensor, columns: Tensor, grad: Tensor, sources: Tensor) -> Tensor:
    groups, examples, inputs, height, width = x.shape
    x_grad, squares = torch.empty_like(x), examples * cdiv(height, 2) * cdiv(width, 2)
    kernels.input_gradient[cdiv(squares, INPUT_GRADIENT["ROWS"]), groups](
        columns,
        grad,
        sources,
        x_grad,
        SQUARE=max(16, next_power_of_2(4 * inputs)),
        **_sizes(x, columns),
        **INPUT_GRADIENT,
    )
    return x_grad
