"""The problem that `model` with `dataset` is shorthand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.models import build_model
from optbench.problems.contract import Problem
from optbench.problems.examples import Batch, Cropper, DeviceData, Examples
from optbench.spec.catalog.datasets import Task
from optbench.spec.catalog.models import MODELS, DataShape
from optbench.spec.metrics import ACCURACY
from optbench.spec.runs import ModelWorkload

GPU_PIECE_FACTOR = 16


@dataclass(frozen=True)
class Supervision:
    """The loss: cross-entropy in nats for labels and text, and otherwise the squared error."""

    task: Task
    label_smoothing: float = 0.0

    @property
    def has_labels(self) -> bool:
        return self.task in ("classification", "language")

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        return self._loss(*self._predict(model, batch), self.label_smoothing * model.training)

    def evaluate(self, model: nn.Module, batches: Iterable[Batch]) -> dict[str, Tensor]:
        loss: Any = 0
        correct: Any = 0
        count = 0
        for batch in batches:
            outputs, wanted = self._predict(model, batch)
            loss += self._loss(outputs, wanted).double() * len(wanted)
            correct += (outputs.argmax(-1) == wanted).sum().double() if self.has_labels else 0
            count += len(wanted)
        return {"loss": loss / count} | ({"accuracy": correct / count} if self.has_labels else {})

    def _predict(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """The outputs, in float32 or better, and what they should be: a row for each target."""
        wanted = batch.inputs.clone() if self.task == "reconstruction" else batch.targets
        outputs = model(batch.inputs)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        if self.has_labels:
            _require(outputs.shape[:-1] == wanted.shape, outputs, "scores for each label")
            return outputs.flatten(0, -2), wanted.flatten()
        _require(outputs.numel() == wanted.numel(), outputs, "one number for each target")
        return outputs.flatten(), wanted.flatten().to(outputs.dtype)

    def _loss(self, outputs: Tensor, wanted: Tensor, smoothing: float = 0.0) -> Tensor:
        if self.has_labels:
            return F.cross_entropy(outputs, wanted, label_smoothing=smoothing)
        return F.mse_loss(outputs, wanted)


def supervised_problem(
    workload: ModelWorkload, data: DeviceData, plugin: Callable[..., nn.Module] | None
) -> Problem:
    inputs, device = data.train.inputs, data.train.inputs.device
    shape = DataShape(data.task, tuple(inputs.shape[1:]), data.outputs)
    model: Callable[[], nn.Module] = partial(build_model, workload.model, shape)
    moments, piece = data.moments, None
    if plugin:
        model = partial(plugin, shape, **workload.model.options)
        moments = None if inputs.dtype == torch.int64 else moments  # ids stay ids
    else:
        piece = MODELS[workload.model.name].options(**workload.model.options).piece(shape)
    cropper = Cropper(shape.inputs[1:], device) if workload.dataset.augment else None
    loss = Supervision(workload.task, workload.label_smoothing)
    return Problem(
        model=model,
        loss=loss,
        train=Examples(data.train, moments, cropper),
        validation=Examples(data.validation, moments),
        test=Examples(data.test, moments),
        evaluate=loss.evaluate,
        metrics={ACCURACY.name: ACCURACY} if loss.has_labels else {},
        piece=piece and piece * (GPU_PIECE_FACTOR if device.type == "cuda" else 1),
    )


def _require(fits: bool, outputs: Tensor, wanted: str) -> None:
    if not fits:
        raise ValueError(f"the model must return {wanted}, not shape {tuple(outputs.shape)}")
