"""The loss of `problems.supervised`, for many runs at once and with its gradient written out."""

import torch
from torch import Tensor

from optbench.kernels.layouts import for_each_run
from optbench.problems.examples import Batch
from optbench.problems.supervised import Supervision

# Below this many classes, a softmax is faster with its vectors across the examples.
FEW_CLASSES = 32


def mean_losses(
    loss: Supervision, outputs: Tensor, batch: Batch, grad: Tensor | None = None
) -> Tensor:
    """Cross-entropy in nats or squared error, [K], in float32 or better.

    A pass without autograd gives `grad`, [K, N, outputs], to be filled with their gradient.
    """
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    if not loss.has_labels:
        wanted = (batch.targets if loss.task == "regression" else batch.inputs).flatten(1)
        return _squared_error(outputs.flatten(1), for_each_run(wanted, len(outputs)), grad)
    labels = for_each_run(batch.targets.flatten(1), len(outputs))
    return _cross_entropy(outputs.flatten(1, -2), labels, loss.label_smoothing, grad)


def _squared_error(outputs: Tensor, wanted: Tensor, grad: Tensor | None) -> Tensor:
    errors = outputs - wanted
    if grad is not None:
        torch.mul(errors.view(grad.shape), 2 / errors.shape[1], out=grad)
    return errors.square().mean(1)


def _cross_entropy(scores: Tensor, labels: Tensor, smoothing: float, grad: Tensor | None) -> Tensor:
    (_, count, classes), dim = scores.shape, 2
    if classes < FEW_CLASSES:
        scores, dim = scores.mT, 1
    logs, labels = scores.log_softmax(dim), labels.unsqueeze(dim)
    chosen = logs.gather(dim, labels)
    if grad is not None:
        slopes = torch.exp(logs, out=grad.mT if dim == 1 else grad)
        slopes.scatter_(dim, labels, chosen.expm1() + smoothing if smoothing else chosen.expm1())
        (slopes.sub_(smoothing / classes) if smoothing else slopes).div_(count)
    plain = chosen.mean((1, 2))
    return (plain.lerp(logs.mean((1, 2)), smoothing) if smoothing else plain).neg()


def correct_counts(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.max(-1).indices == targets).flatten(1).sum(1)
