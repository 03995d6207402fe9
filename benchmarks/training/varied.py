"""More of a researcher's code, in other styles than that of `plugin.py`."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import optbench


class Lamb(torch.optim.Optimizer):
    """Adam's direction, at a length in proportion to each tensor's own."""

    def __init__(self, params, lr: float = 1e-2, beta1: float = 0.9, beta2: float = 0.99):
        super().__init__(params, {"lr": lr, "beta1": beta1, "beta2": beta2})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["beta1"], group["beta2"]
            for p in group["params"]:
                state = self.state[p]
                state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * p.grad
                state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * p.grad**2
                direction = state["m"] / (state["v"].sqrt() + 1e-6)
                trust = p.norm().clamp(min=0.1) / direction.norm().clamp(min=1e-6)
                p -= group["lr"] * trust * direction


class Cautious(torch.optim.Optimizer):
    """Normalised momentum, which moves only the weights on which it agrees with the gradient."""

    def __init__(self, params, lr: float = 1e-3, beta: float = 0.9, weight_decay: float = 0.01):
        super().__init__(params, {"lr": lr, "beta": beta, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            params = group["params"]
            grads = [p.grad for p in params]
            if "momenta" not in group:
                group["momenta"] = [torch.zeros_like(p) for p in params]
            torch._foreach_lerp_(group["momenta"], grads, 1 - group["beta"])
            torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
            for p, grad, momentum in zip(params, grads, group["momenta"], strict=True):
                kept = torch.where(momentum * grad > 0, momentum, 0)
                p.sub_(kept / (kept.square().mean().sqrt() + 1e-12), alpha=group["lr"])


class Factored(torch.optim.Optimizer):
    """RMSprop whose mean square is kept only for a matrix's rows and columns."""

    def __init__(self, params, lr: float = 1e-3, power: float = 0.8):
        super().__init__(params, {"lr": lr, "power": power})
        self.steps = 0

    @torch.no_grad()
    def step(self, closure=None):
        self.steps += 1
        for group in self.param_groups:
            share = self.steps ** -group["power"]
            for p in group["params"]:
                square = p.grad.reshape(len(p), -1).pow(2) + 1e-20
                if not (state := self.state[p]):
                    state.update(rows=p.new_zeros(len(p)), columns=p.new_zeros(square.shape[1]))
                rows = state["rows"].lerp_(square.mean(1), share)
                columns = state["columns"].lerp_(square.mean(0), share)
                scale = torch.outer((rows / rows.mean()).rsqrt(), columns.rsqrt())
                p.data.add_(p.grad * scale.view(p.shape), alpha=-group["lr"])


class _Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.both = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(self, x):
        value, gate = self.both(self.norm(x)).chunk(2, dim=-1)
        return x + value * F.silu(gate)


@optbench.model
def gated_residual(data, width: int = 48):
    first = nn.Linear(math.prod(data.inputs), width)
    return nn.Sequential(nn.Flatten(), first, _Gated(width), nn.Linear(width, data.outputs))


@optbench.model
def separable_cnn(data, width: int = 48):
    layers = [nn.Conv2d(data.inputs[0], width, 4, stride=4)]
    for _ in range(2):
        layers += [
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.GroupNorm(4, width),
            nn.Conv2d(width, width, 1),
            nn.GELU(),
        ]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(width, data.outputs)
    return nn.Sequential(*layers, *head)
