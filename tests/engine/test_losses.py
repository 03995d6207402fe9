from functools import partial

import pytest
import torch
import torch.nn.functional as F

from optbench.engine.passes.losses import FEW_CLASSES, mean_losses
from optbench.problems.examples import Batch
from optbench.problems.supervised import Supervision


@pytest.mark.parametrize("size", [1, 3, FEW_CLASSES + 8])
@pytest.mark.parametrize(
    ("task", "smoothing"),
    [("classification", 0), ("classification", 0.2), ("regression", 0), ("reconstruction", 0)],
)
def test_a_written_gradient_is_autograds(task, smoothing, size):
    torch.manual_seed(0)
    outputs = torch.randn(4, 5, size, dtype=torch.float64, requires_grad=True)
    numbers = torch.randn(1, 5, size, dtype=torch.float64)
    targets = torch.randint(size, (1, 5)) if task == "classification" else numbers
    plain = (
        partial(F.cross_entropy, label_smoothing=smoothing)
        if task == "classification"
        else F.mse_loss
    )
    expected = torch.stack([plain(run, targets[0]) for run in outputs])
    grad = torch.empty(4, size, 16, dtype=torch.float64)[..., :5].mT  # as a recording lays it out

    losses = mean_losses(
        Supervision(task, smoothing), outputs.detach(), Batch(numbers, targets), grad
    )

    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(grad, *torch.autograd.grad(expected.sum(), outputs))
