import pytest
import torch
import torch.nn.functional as F

from optbench.engine.examples import Examples
from optbench.engine.losses import FEW_CLASSES, mean_losses


@pytest.mark.parametrize("size", [1, 3, FEW_CLASSES + 8])
@pytest.mark.parametrize("task", ["classification", "regression", "reconstruction"])
def test_a_written_gradient_is_autograds(task, size):
    torch.manual_seed(0)
    outputs = torch.randn(4, 5, size, dtype=torch.float64, requires_grad=True)
    numbers = torch.randn(1, 5, size, dtype=torch.float64)
    targets = torch.randint(size, (1, 5)) if task == "classification" else numbers
    plain = F.cross_entropy if task == "classification" else F.mse_loss
    expected = torch.stack([plain(run, targets[0]) for run in outputs])
    grad = torch.empty(4, size, 16, dtype=torch.float64)[..., :5].mT  # as a recording lays it out

    losses = mean_losses(task, outputs.detach(), Examples(numbers, targets), grad)

    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(grad, *torch.autograd.grad(expected.sum(), outputs))
