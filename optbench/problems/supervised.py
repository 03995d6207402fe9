"""The problem that `model` with `dataset` is shorthand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.models import build_model
from optbench.models.airbench import WHITENING_IMAGES, Airbench
from optbench.problems.contract import Problem
from optbench.problems.examples import Batch, DeviceData, Examples
from optbench.problems.windows import TokenData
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
        return self.of_outputs(*self._predict(model, batch), self.label_smoothing * model.training)

    def evaluate(self, model: nn.Module, batches: Iterable[Batch]) -> dict[str, Tensor]:
        loss: Any = 0
        correct: Any = 0
        count = 0
        for batch in batches:
            outputs, wanted = self._predict(model, batch)
            loss += self.of_outputs(outputs, wanted).double() * len(wanted)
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

    def of_outputs(self, outputs: Tensor, wanted: Tensor, smoothing: float = 0.0) -> Tensor:
        if self.has_labels:
            return F.cross_entropy(outputs, wanted, label_smoothing=smoothing)
        return F.mse_loss(outputs, wanted)


@dataclass(frozen=True)
class Penalised:
    """A loss plus ½·l2·‖w‖² over every trained parameter."""

    loss: Supervision
    l2: float

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        squares = sum(p.square().sum() for p in model.parameters() if p.requires_grad)
        return self.loss(model, batch) + self.l2 / 2 * squares


def supervised_problem(
    workload: ModelWorkload, data: DeviceData | TokenData, plugin: Callable[..., nn.Module] | None
) -> Problem:
    is_double = workload.precision == "float64"
    train, validation, test = data.splits(
        workload, torch.float64 if is_double else torch.get_default_dtype()
    )

    def model() -> nn.Module:
        if plugin:
            module = plugin(data.shape, **workload.model.options)
        else:
            module = build_model(workload.model, data.shape)
        if isinstance(module, Airbench) and isinstance(train, Examples):
            module.whitening.fit(train.take(slice(WHITENING_IMAGES)).inputs, len(train))
        return module.double() if is_double else module

    loss = Supervision(workload.task, workload.label_smoothing)
    return Problem(
        model=model,
        loss=Penalised(loss, workload.l2) if workload.l2 else loss,
        train=train,
        validation=validation,
        test=test,
        evaluate=loss.evaluate,
        metrics={ACCURACY.name: ACCURACY} if loss.has_labels else {},
        collate=data.collate,
        piece=None if plugin else _piece(workload, data.shape, data.device),
    )


def _piece(workload: ModelWorkload, shape: DataShape, device: torch.device) -> int | None:
    piece = MODELS[workload.model.name].options(**workload.model.options).piece(shape)
    return piece and piece * (GPU_PIECE_FACTOR if device.type == "cuda" else 1)


def _require(fits: bool, outputs: Tensor, wanted: str) -> None:
    if not fits:
        raise ValueError(f"the model must return {wanted}, not shape {tuple(outputs.shape)}")
