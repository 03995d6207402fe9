"""Small problems in plain torch, and reference trajectories from an independent implementation."""

import json
from pathlib import Path

import torch
from hypothesis import strategies as st
from torch import nn

AUTOSGM_TERMS = st.fixed_dictionaries(
    {
        "beta_i": st.sampled_from([0, 0.3, 0.9]),
        "beta_e": st.sampled_from([0.4, 0.99]),
        "beta_d": st.sampled_from([0, 0.5]),
        "beta_o": st.sampled_from([0, 0.8]),
        "weight_decay": st.sampled_from([0, 0.1]),
        "eta_i": st.sampled_from([None, 0.5]),
        "debias": st.booleans(),
        "decoupled_decay": st.booleans(),
    }
)
VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())


def rosenbrock(w):
    return 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2


def cubic_sine(w):
    return (w**3 * torch.sin(1 / w)).sum()


def quartic(w):
    return (w**4).sum()


def point(*coordinates):
    return nn.Parameter(torch.tensor(coordinates, dtype=torch.float64))


def closure_of(optimizer, loss_of):
    def closure():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        return loss.detach()

    return closure


def descend(optimizer, loss_of, steps):
    for _ in range(steps):
        optimizer.step(closure_of(optimizer, loss_of))


def network(*middle):
    """The same float64 network and its loss at every call."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), *middle, nn.Tanh(), nn.Linear(8, 2)).double()
    inputs, targets = torch.randn(16, 5).double(), torch.randn(16, 2).double()
    return model, lambda: nn.functional.mse_loss(model(inputs), targets)


def flat(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()])
