"""How far a wide model's outputs are from their targets."""

import torch
from torch import Tensor

from optbench.engine.examples import Examples
from optbench.kernels.layouts import for_each_run
from optbench.spec.catalog.datasets import Task

# Below this many classes, a softmax is faster with its vectors across the examples.
FEW_CLASSES = 32


def mean_losses(task: Task, outputs: Tensor, batch: Examples, grad: Tensor | None = None) -> Tensor:
    """Cross-entropy in nats or squared error, [K], in float32 or better.

    A pass without autograd gives `grad`, [K, N, outputs], to be filled with their gradient.
    """
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    if task in ("regression", "reconstruction"):
        wanted = (batch.targets if task == "regression" else batch.inputs).flatten(1)
        _require(outputs[0].numel() == wanted.shape[1], outputs, "one number for each target")
        return _squared_error(outputs.flatten(1), for_each_run(wanted, len(outputs)), grad)
    _require(outputs.shape[1:-1] == batch.targets.shape[1:], outputs, "scores for each label")
    labels = for_each_run(batch.targets.flatten(1), len(outputs))
    return _cross_entropy(outputs.flatten(1, -2), labels, grad)


def _squared_error(outputs: Tensor, wanted: Tensor, grad: Tensor | None) -> Tensor:
    errors = outputs - wanted
    if grad is not None:
        torch.mul(errors.view(grad.shape), 2 / errors.shape[1], out=grad)
    return errors.square().mean(1)


def _cross_entropy(scores: Tensor, labels: Tensor, grad: Tensor | None) -> Tensor:
    (_, count, classes), dim = scores.shape, 2
    if classes < FEW_CLASSES:
        scores, dim = scores.mT, 1
    logs, labels = scores.log_softmax(dim), labels.unsqueeze(dim)
    chosen = logs.gather(dim, labels)
    if grad is not None:
        slopes = torch.exp(logs, out=grad.mT if dim == 1 else grad)
        slopes.scatter_(dim, labels, chosen.expm1()).div_(count)
    return chosen.mean((1, 2)).neg()


def correct_counts(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.max(-1).indices == targets).flatten(1).sum(1)


def _require(fits: bool, outputs: Tensor, wanted: str) -> None:
    if not fits:
        raise ValueError(f"the model must return {wanted}, not shape {tuple(outputs.shape[1:])}")
