"""Checks on a user's arrays, and their conversion to the types that training takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optbench.spec.catalog.datasets import DataTask
from optbench.spec.errors import SpecError

Array = NDArray[Any]

MOST_CHANNELS = 4
MOST_CLASSES = 100_000
NUMERIC = "biuf"
TEXTUAL = "US"


def examples(pair: Any) -> tuple[Array, Array]:
    """A copy of the inputs, as features or NCHW images, and targets of shape (n, k)."""
    try:
        inputs, targets = map(np.asarray, pair)
    except (TypeError, ValueError) as error:
        raise SpecError("", f"must be two arrays, inputs and targets: {error}") from None
    if targets.dtype == object and all(isinstance(each, str) for each in targets.flat):
        targets = targets.astype(str)
    if inputs.dtype.kind not in NUMERIC:
        raise SpecError("inputs", f"must be numbers, not {inputs.dtype}")
    if targets.dtype.kind not in NUMERIC + TEXTUAL:
        raise SpecError("targets", f"must be numbers or text, not {targets.dtype}")
    if not 1 <= inputs.ndim <= 4 or not inputs.size:
        raise SpecError("inputs", f"must be rows of features, or images; got shape {inputs.shape}")
    if targets.ndim not in (1, 2) or len(targets) != len(inputs) or not targets.size:
        raise SpecError(
            "targets", f"must have a row for each of {len(inputs)} inputs; got {targets.shape}"
        )
    if targets.dtype.kind == "f":
        _float32("targets", targets)
    return _inputs(inputs), targets.reshape(len(targets), -1)


def require_alike(pair: tuple[Array, Array], trained: tuple[Array, Array]) -> None:
    """Held-out inputs and targets must have the form of those that are trained on."""
    for name, held, usual in zip(("inputs", "targets"), _form(pair), _form(trained), strict=True):
        if held != usual:
            raise SpecError(name, f"are {held}, but for training they are {usual}")


def _form(pair: tuple[Array, Array]) -> tuple[str, str]:
    inputs, targets = pair
    kind = "text" if targets.dtype.kind in TEXTUAL else "numbers"
    return f"{inputs.dtype} of shape {inputs.shape[1:]}", f"{kind} of shape {targets.shape[1:]}"


def encode_targets(targets: Array, task: DataTask | None) -> tuple[DataTask, int, Array]:
    """The task, its number of outputs, and a copy of (n, k) targets as it takes them."""
    if _is_one_hot(targets) and task != "regression":
        targets = targets.argmax(axis=1, keepdims=True)
    task = task or _evident_task(targets)
    if task == "regression":
        if targets.dtype.kind in TEXTUAL:
            raise SpecError("task", "regression needs numbers to predict, but the targets are text")
        return task, targets.shape[1], _float32("targets", targets)
    if targets.shape[1] > 1:
        raise SpecError("targets", "classification needs one class for each example")
    classes, numbered = np.unique(targets[:, 0], return_inverse=True)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise SpecError(
            "targets", f"classification needs 2 to {MOST_CLASSES:,} classes; got {len(classes):,}"
        )
    return task, len(classes), numbered.astype(np.int64)


def rarest(labels: Array) -> int:
    """The first row with the least frequent label: where a stray one would be."""
    _, first, counts = np.unique(labels, return_index=True, return_counts=True)
    return int(first[counts.argmin()])


def _evident_task(targets: Array) -> DataTask:
    if targets.dtype.kind in TEXTUAL:
        return "classification"
    values = np.unique(targets).astype(np.float64)
    if targets.shape[1] > 1 or (values % 1).any():
        return "regression"
    counted = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if len(values) <= 2 or (counted and 2 * len(values) <= len(targets)):
        return "classification"
    raise SpecError(
        "task",
        f"the targets are {len(values):,} different whole numbers from {values[0]:g} to "
        f"{values[-1]:g}; set it to classification or regression",
    )


def _is_one_hot(targets: Array) -> bool:
    if targets.shape[1] == 1 or targets.dtype.kind in TEXTUAL:
        return False
    return bool(((targets == 0) | (targets == 1)).all() and (targets.sum(axis=1) == 1).all())


def _inputs(inputs: Array) -> Array:
    if inputs.ndim <= 2:
        rows = inputs.reshape(len(inputs), -1)
        # They may be token ids, which a plugin's model must get as they are.
        whole = rows.dtype.kind in "iu" and rows.max() <= np.iinfo(np.int64).max
        return rows.astype(np.int64, order="C") if whole else _float32("inputs", rows)
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.shape[3] <= MOST_CHANNELS < inputs.shape[1]:
        inputs = inputs.transpose(0, 3, 1, 2)
    return inputs.copy() if inputs.dtype == np.uint8 else _float32("inputs", inputs)


def _float32(field: str, array: Array) -> Array:
    with np.errstate(over="ignore"):
        converted = array.astype(np.float32, order="C")
    finite = np.isfinite(converted)
    if not finite.all():
        index = tuple(map(int, np.unravel_index(finite.argmin(), finite.shape)))
        raise SpecError(
            field, f"hold {array[index]} at {list(index)}; values must be finite in float32"
        )
    return converted
