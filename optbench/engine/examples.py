"""A data set on the device, and the way from its stored examples to a model's inputs."""

import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from optbench.datasets import Data, Split
from optbench.spec.catalog.models import DataShape

PADDING = 4


class Examples(NamedTuple):
    inputs: Tensor
    targets: Tensor


class DeviceData:
    """Images stay uint8, a quarter of the size, and are standardised a batch at a time."""

    def __init__(self, data: Data, device: torch.device) -> None:
        self.train = _on_device(data.train, device)
        self.held_out = {
            name: _on_device(split, device)
            for name, split in [("val", data.validation), ("test", data.test)]
            if len(split)
        }
        self.shape = DataShape(data.task, data.train.inputs.shape[1:], data.outputs)
        self._moments = None
        if data.mean is not None and data.std is not None:
            shape = (-1, *[1] * (len(self.shape.inputs) - 1))
            self._moments = [
                torch.tensor(moment, dtype=torch.get_default_dtype(), device=device).view(shape)
                for moment in (data.mean, data.std)
            ]

    def standardised(self, inputs: Tensor) -> Tensor:
        if self._moments is None:
            return inputs
        mean, std = self._moments
        return inputs.to(mean.dtype, copy=True).sub_(mean).div_(std)


def _on_device(split: Split, device: torch.device) -> Examples:
    with warnings.catch_warnings():
        # On a CPU the tensors share the arrays' memory, and nothing writes to them.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return Examples(*(torch.as_tensor(x, device=device) for x in (split.inputs, split.targets)))


class Cropper:
    """A crop of the padded image and a horizontal flip, as one gather."""

    CHOICES = 2 * (2 * PADDING + 1) ** 2

    def __init__(self, size: tuple[int, ...], device: torch.device) -> None:
        height, width = size
        shifts = torch.arange(2 * PADDING + 1, device=device)[:, None]
        rows = (shifts + torch.arange(height, device=device)) * (width + 2 * PADDING)
        columns = shifts + torch.arange(width, device=device)
        columns = torch.cat([columns, columns.flip(1)])
        self._pixels = (rows[:, None, :, None] + columns[:, None]).view(self.CHOICES, 1, -1)

    def __call__(self, images: Tensor, choices: Tensor) -> Tensor:
        """images is [N, C, H, W], and choices is [N], each below CHOICES."""
        padded = F.pad(images, [PADDING] * 4).flatten(2)
        pixels = self._pixels.index_select(0, choices).expand(-1, images.shape[1], -1)
        return padded.gather(2, pixels).view(images.shape)
