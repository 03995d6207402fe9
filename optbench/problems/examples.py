"""Data sets that lie on the device, where a whole batch is fetched at once."""

import warnings
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from optbench.datasets import Data, Split

PADDING = 4


class DeviceDataset(Dataset[Any]):
    """Like torch's TensorDataset. A subclass may transform what it holds, in several variants."""

    variants = 0
    """How many forms an example has to be drawn from; 0 where it has just the one."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors, self.device = tensors, tensors[0].device

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> Any:
        return tuple(part[0] for part in self.take(torch.tensor([index], device=self.device)))

    def take(self, rows: Tensor | slice, variants: Tensor | None = None) -> Any:
        """The batch of these rows. With a slice, it may share the data set's memory."""
        if isinstance(rows, slice):
            return [stored[rows] for stored in self.tensors]
        return [stored.index_select(0, rows) for stored in self.tensors]


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor


class Examples(DeviceDataset):
    """Inputs and targets. Images stay uint8, and are standardised a batch at a time."""

    def __init__(
        self, stored: Batch, moments: list[Tensor] | None, cropper: "Cropper | None" = None
    ) -> None:
        super().__init__(*stored)
        self._moments, self._cropper = moments, cropper
        self.variants = Cropper.CHOICES if cropper else 0

    def take(self, rows: Tensor | slice, variants: Tensor | None = None) -> Batch:
        inputs, targets = super().take(rows)
        if self._cropper and variants is not None:
            inputs = self._cropper(inputs, variants)
        if self._moments:
            mean, std = self._moments
            inputs = inputs.to(mean.dtype, copy=True).sub_(mean).div_(std)
        return Batch(inputs, targets)


class DeviceData:
    """A data set's splits on the device."""

    def __init__(self, data: Data, device: torch.device) -> None:
        self.train, self.validation, self.test = (
            _on_device(split, device) for split in (data.train, data.validation, data.test)
        )
        self.task, self.outputs = data.task, data.outputs
        self.moments = None
        if data.mean is not None and data.std is not None:
            shape = (-1, *[1] * (data.train.inputs.ndim - 2))
            self.moments = [
                torch.tensor(moment, dtype=torch.get_default_dtype(), device=device).view(shape)
                for moment in (data.mean, data.std)
            ]


def _on_device(split: Split, device: torch.device) -> Batch:
    with warnings.catch_warnings():
        # On a CPU the tensors share the arrays' memory, and nothing writes to them.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return Batch(*(torch.as_tensor(x, device=device) for x in (split.inputs, split.targets)))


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
