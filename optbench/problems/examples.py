"""Data sets that lie on the device, where a whole batch is fetched at once."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from optbench.datasets import Data, Split
from optbench.spec.catalog.models import DataShape
from optbench.spec.runs import ModelWorkload

# Inputs of up to this size are standardised once, which saves a small step three operations.
FEW_NUMBERS = 2**20


class DeviceDataset(Dataset[Any]):
    """Like torch's TensorDataset. A subclass may transform what it holds, in several variants."""

    variants = 0
    """How many forms an example has to be drawn from; 0 where it has just the one."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors: tuple[Tensor, ...] = tensors
        self.device = tensors[0].device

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
        self,
        stored: Batch,
        dtype: torch.dtype,
        moments: list[Tensor] | None,
        cropper: "Cropper | None" = None,
    ) -> None:
        super().__init__(*stored)
        self._dtype, self._moments, self._cropper = dtype, moments, cropper
        self.variants = cropper.choices if cropper else 0
        if moments and not cropper and stored.inputs.numel() <= FEW_NUMBERS:
            self.tensors, self._moments = self.take(slice(None)), None

    def take(self, rows: Tensor | slice, variants: Tensor | None = None) -> Batch:
        inputs, targets = super().take(rows)
        if self._cropper and variants is not None:
            inputs = self._cropper(inputs, variants)
        if not self._moments:
            return Batch(inputs.to(self._dtype), targets)
        mean, std = self._moments
        return Batch(inputs.to(self._dtype, copy=True).sub_(mean).div_(std), targets)


class SparseExamples(DeviceDataset):
    """A wide set's rows stay with scipy, and each batch becomes a sparse tensor."""

    def __init__(self, split: Split, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(torch.tensor(split.targets, device=device))
        self.rows, self._dtype = split.inputs, dtype

    def take(self, rows: Tensor | slice, variants: Tensor | None = None) -> Batch:
        taken = self.rows[rows if isinstance(rows, slice) else rows.cpu().numpy()].tocoo()
        inputs = torch.sparse_coo_tensor(
            torch.as_tensor(np.stack(taken.coords)),
            torch.as_tensor(taken.data, dtype=self._dtype),
            taken.shape,
            check_invariants=False,
            is_coalesced=True,
        )
        return Batch(inputs.to(self.device), *super().take(rows))


class DeviceData:
    """A data set's splits on the device."""

    collate = None

    def __init__(self, data: Data, device: torch.device) -> None:
        self._data, self.device = data, device
        self._splits = data.train, data.validation, data.test
        self._stored = [_on_device(each, device) for each in self._splits if not each.is_sparse]
        self.shape = DataShape(data.task, data.train.inputs.shape[1:], data.outputs)

    def splits(self, workload: ModelWorkload, dtype: torch.dtype) -> Sequence[DeviceDataset]:
        """For training, validation and testing."""
        if self._data.train.is_sparse:
            return [SparseExamples(split, dtype, self.device) for split in self._splits]
        choice, (train, *held_out) = workload.dataset, self._stored
        moments = None
        if train.inputs.dtype == torch.int64 and (workload.is_own or choice.context):
            dtype = torch.int64  # ids stay ids
        elif choice.standardize:
            shape = (-1, *[1] * (train.inputs.ndim - 2))
            rounded = torch.float64 if workload.precision == "float64" else torch.float32
            moments = [
                torch.tensor(moment, dtype=rounded).to(self.device, dtype).view(shape)
                for moment in (self._data.mean, self._data.std)
            ]
        size = self.shape.inputs[1:]
        cropper = Cropper(size, self.device, choice.shift) if choice.augment else None
        return [
            Examples(train, dtype, moments, cropper),
            *(Examples(each, dtype, moments) for each in held_out),
        ]


def _on_device(split: Split, device: torch.device) -> Batch:
    with warnings.catch_warnings():
        # On a CPU the tensors share the arrays' memory, and nothing writes to them.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return Batch(*(torch.as_tensor(x, device=device) for x in (split.inputs, split.targets)))


class Cropper:
    """A crop of the padded image and a horizontal flip, as one gather."""

    def __init__(self, size: tuple[int, ...], device: torch.device, shift: int) -> None:
        self.choices, self._shift = 2 * (2 * shift + 1) ** 2, shift
        height, width = size
        shifts = torch.arange(2 * shift + 1, device=device)[:, None]
        rows = (shifts + torch.arange(height, device=device)) * (width + 2 * shift)
        columns = shifts + torch.arange(width, device=device)
        columns = torch.cat([columns, columns.flip(1)])
        self._pixels = (rows[:, None, :, None] + columns[:, None]).view(self.choices, 1, -1)

    def __call__(self, images: Tensor, choices: Tensor) -> Tensor:
        """images is [N, C, H, W], and choices is [N], each below `self.choices`."""
        padded = F.pad(images, [self._shift] * 4).flatten(2)
        pixels = self._pixels.index_select(0, choices).expand(-1, images.shape[1], -1)
        return padded.gather(2, pixels).view(images.shape)
