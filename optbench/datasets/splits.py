"""The part of a data set that one workload trains, validates and tests on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optbench.datasets import builtin, stored
from optbench.datasets.arrays import Array
from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.raw import RawData, Split
from optbench.spec.catalog.datasets import DatasetChoice, DataTask

VALUES_PER_CHUNK = 2**16


@dataclass(frozen=True)
class Data:
    """Inputs are uint8 or float32 images (n, c, h, w), or float or int64 rows (n, features).

    Targets are int64 (n,), standardised float32 (n, outputs), or int64 (n, context).
    The arrays may share memory, so never write to them.
    """

    train: Split
    validation: Split
    test: Split
    task: DataTask
    outputs: int
    mean: NDArray[np.float64] | None
    """For each channel or feature of `train`, in the inputs' own units, if it is scaled."""
    std: NDArray[np.float64] | None


def load(choice: DatasetChoice, folders: Folders, plugin: RawData | None = None) -> Data:
    """The same arrays for the same choice, whatever the seed. Raises DataUnavailable."""
    if plugin is not None:
        raw = plugin
    elif choice.content:
        raw = stored.read(folders.uploads / f"{choice.content}.npz")
    else:
        raw = builtin.read(choice.name, folders)
    takes_all = not choice.test_size and choice.train_size > len(raw.train)
    drawn = _leading(raw.train + raw.test if takes_all else raw.train, choice.train_size, choice)
    train, validation = drawn[: choice.fitted_size], drawn[choice.fitted_size :]
    if raw.validation and choice.own_validation:
        validation = _leading(raw.validation, choice.own_validation, choice)
    splits = [train, validation, _leading(raw.test, choice.test_size, choice)]
    if raw.task == "regression" and choice.standardize:
        centre, spread = map(np.float32, _moments(train.targets))
        splits = [Split(each.inputs, (each.targets - centre) / spread) for each in splits]
    is_scaled = choice.standardize and raw.task != "language"
    mean, std = _moments(train.inputs) if is_scaled else (None, None)
    train, validation, test = splits
    return Data(train, validation, test, raw.task, raw.outputs, mean, std)


def _leading(split: Split, size: int, choice: DatasetChoice) -> Split:
    """The first `size` examples, or windows of text."""
    needed = size * choice.context + 1 if choice.context else size
    if needed > len(split):
        raise DataUnavailable(f"{choice.name} is smaller than it was when the job was submitted")
    if choice.context:
        tokens = split.inputs[:needed].astype(np.int64)
        return Split(*(each.reshape(size, choice.context) for each in (tokens[:-1], tokens[1:])))
    if size == len(split):
        return split
    # A view would keep the whole set in memory.
    return Split(split.inputs[:size].copy(), split.targets[:size].copy())


def _moments(values: Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and deviation along every axis but the second. A constant's deviation is 1."""
    values = values.reshape(*values.shape[:2], -1)
    # Measured from one of the values, so that a large offset cannot cancel the variance.
    origin = values[0, :, 0].astype(np.float64)
    total, squares = np.zeros((2, len(origin)))
    rows = max(1, VALUES_PER_CHUNK // values[0].size)
    for start in range(0, len(values), rows):
        chunk = values[start : start + rows].astype(np.float64)
        chunk -= origin[:, None]
        total += np.einsum("ncp->c", chunk)
        squares += np.einsum("ncp,ncp->c", chunk, chunk)
    count = values.size // len(origin)
    variance = np.maximum(squares / count - (total / count) ** 2, 0)
    std = np.sqrt(variance)
    return origin + total / count, np.where(std.astype(np.float32) > 0, std, 1)
