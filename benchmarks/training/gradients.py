"""Whether optbench computes a plain module's gradient. An accuracy is far too noisy to tell."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.training.loops import folders, model_of
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.runs import RunSpec

# In float64, where not even 50 layers of BatchNorm amplify rounding this far.
TOLERANCE = 1e-6
COMPARED_STEPS = 3


def worst_error(stack: Stack, model: nn.Module, loss: Callable[..., Tensor]) -> float:
    """Over some steps past the stack's own check, its runs and their tensors; NaN if any is.

    Each error is a share of that tensor's gradient, so one wrong bias is not lost among the rest.
    """
    [*stack.train(lambda: True)]
    training, params, errors = stack.training, [*model.parameters()], []
    for _ in range(COMPARED_STEPS):
        stepper, weights = training.stepper, training.stepper.weights().clone()
        losses = stepper.differentiate(training.done)["train_loss"]
        for row, run in enumerate(training.runs):
            nn.utils.vector_to_parameters(weights[row].clone(), params)
            ((batch, _),) = run.feed.pieces(run.spec.seed, training.done, whole=True)
            expected = torch.autograd.grad(loss(model, batch), params)
            objective = getattr(stepper, "objective", None)
            found = (
                objective.views(objective.grads[row]) if objective else [p.grad for p in run.params]
            )
            # A gradient that is zero in theory, as that of a key's bias, is all rounding.
            floor = 1e-3 * max(each.norm() for each in expected)
            pairs = zip(found, expected, strict=True)
            errors += [(ours - theirs).norm() / (theirs.norm() + floor) for ours, theirs in pairs]
        stepper.update(losses)
        training.done += 1
    return torch.stack(errors).max().item()


def error_against_baseline(run: RunSpec, device: str) -> float:
    """Of the run's first steps in float64, against the module that the baselines train."""
    workload = run.workload.model_copy(update={"precision": "float32"})
    resources = Resources(folders(), Registry.load([Path(__file__).with_name("plugin.py")]))
    torch.set_default_dtype(torch.float64)
    try:
        stack = Stack([run.model_copy(update={"workload": workload})], device, resources, 1)
        return worst_error(
            stack,
            model_of(workload).to(device),
            lambda model, batch: F.cross_entropy(model(batch.inputs), batch.targets),
        )
    finally:
        torch.set_default_dtype(torch.float32)
