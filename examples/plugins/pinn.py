"""A physics-informed network for −u″ = π²·sin(πx) on [0, 1], with u = 0 at both ends."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import optbench


def solution(network, x):
    return x * (1 - x) * network(x)


def residual(network, batch):
    x = batch[0].requires_grad_()
    (slope,) = torch.autograd.grad(solution(network, x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    return (curvature + torch.pi**2 * torch.sin(torch.pi * x)).square().mean()


def largest_error(network, batches):
    errors = [solution(network, x) - torch.sin(torch.pi * x) for (x,) in batches]
    return {"error": torch.cat(errors).abs().max()}


@optbench.problem
def poisson(width: int = 16):
    return optbench.Problem(
        model=lambda: nn.Sequential(nn.Linear(1, width), nn.Tanh(), nn.Linear(width, 1)),
        train=TensorDataset(torch.rand(256, 1)),
        validation=TensorDataset(torch.rand(64, 1)),
        test=TensorDataset(torch.linspace(0, 1, 101)[:, None]),
        loss=residual,
        evaluate=largest_error,
        metrics={"error": "lower"},
    )
