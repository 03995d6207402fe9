"""Many runs' tensors side by side.

Shapes, throughout this package: K runs, N examples, and G groups of neighbouring runs that share a
batch. Inputs are [G, N, ...], outputs are [K, N, ...], and each parameter is [K, ...].
"""

import torch
from torch import Tensor


def as_channels(images: Tensor) -> Tensor:
    """[K, N, C, H, W] as [N, K·C, H, W] in channels-last memory, for a grouped convolution."""
    return images.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)


def as_runs(images: Tensor, runs: int) -> Tensor:
    """The inverse of `as_channels`, as a view."""
    return torch.unflatten(images, 1, (runs, -1)).transpose(0, 1)


def for_each_run(shared: Tensor, runs: int) -> Tensor:
    """[G, ...] as [K, ...]."""
    groups, *rest = shared.shape
    if groups == runs:
        return shared
    return shared.unsqueeze(1).expand(groups, runs // groups, *rest).flatten(0, 1)
