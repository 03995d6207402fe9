"""A model and an optimizer with each habit that an accelerator could get wrong."""

import random
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

import optbench

LATE = 6


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(6, 6), nn.LayerNorm(6)

    def forward(self, x):
        return x + self.norm(self.linear(x)).tanh()


class Net(nn.Module):
    def __init__(self, habit, filters):
        super().__init__()
        self.filters = nn.Conv2d(2, 2, 3, padding=1) if filters else None
        self.habit, self.calls, self.cache = habit, 0, None
        self.first, self.blocks = nn.Linear(4, 6), nn.Sequential(Block(), Block())
        self.head, self.norm = nn.Linear(6, 3), nn.BatchNorm1d(6, affine=False)
        self.projections = [torch.randn(6, 6)]
        self.count, self.random = torch.zeros(()), np.random.default_rng(np.random.randint(99))
        self.seed = torch.initial_seed()
        self.limit = self.head.bias.abs().max().item() + 1e-3
        self.register_buffer("slow", torch.ones(()))
        self.first.bias.requires_grad_(False)
        self.view = self.head.bias.detach() if habit == "a view of a weight" else None
        self.teacher = nn.Parameter(torch.zeros(()), requires_grad=False)

    def forward(self, x):
        if self.filters:
            images = self.filters(torch.stack([x, x.flip(1)], 1).view(-1, 2, 2, 2))
            if self.habit == "a late write through a view" and len(x) == 5:
                images.view(len(x), -1)[:, 3] = 0
            images = F.dropout(images, 0.2, self.training and self.habit == "dropout")
            x = images.view(len(x), -1)[:, 2:6]
        x = self.blocks(self.norm(self.first(x)) @ self.projections[0])
        is_late = self.training and len(x) < 8  # an epoch's short last batch
        match self.habit:
            case "dropout":
                x = F.dropout(x, 0.3, self.training)
            case "noise in evaluation too":
                x = x + 0.1 * torch.randn_like(x)
            case "numpy's numbers":
                x = x * np.random.uniform(0.5, 1) * random.uniform(0.5, 1)
            case "its own generator":
                x = x * self.random.uniform(0.5, 1)
            case "a cache":
                self.cache = torch.arange(6.0) / 6 if self.cache is None else self.cache
                x = x * self.cache
            case "a counter":
                self.calls += 1
                x = x * (1 if self.calls < LATE else 0.5)
            case "a tensor that counts":
                x = x / self.count.add_(1).sqrt()
            case "a counter of evaluations":
                self.calls += not self.training
                x = x / (1 + self.calls)
            case "reading back":
                x = x / x.abs().max().item()
            case "logging":
                optbench.log("size", x.norm())
            case "late dropout" if is_late:
                x = F.dropout(x, 0.3)
            case "late reading back" if is_late and x.sum() > 0:
                x = x * 2
            case "a late counter":
                self.calls += is_late
                x = x / (1 + self.calls)
            case "a late unused layer" if is_late:
                return x[:, :3]
            case "a list of its values":
                x = x / max(x[0].abs().tolist())
            case "a mask":
                x = x - x[x > 0].mean()
            case "a constant that it changes":
                x = x * torch.tensor(1.0).add_(x.detach().mean().tanh())
            case "a clamp that bites late":
                self.head.bias.data.clamp_(-self.limit, self.limit)
            case "a slow mean":
                self.slow.data = self.slow.lerp(x.detach().mean(), 1e-4 * self.training)
                x = x * self.slow
            case "recomputing with dropout":
                faint = partial(F.dropout, p=1e-3 * self.training)
                x = checkpoint(faint, x, use_reentrant=False) if self.training else x
            case "a tensor made of tensors":
                x = x / (1 + torch.tensor([self.slow.add_(1) > LATE]))
            case "a branch in inference mode":
                with torch.inference_mode():
                    factor = 0.5 if self.slow.add_(1) > LATE else 1
                x = x * factor
            case "a late error that it handles":
                try:
                    torch.linalg.cholesky((LATE - self.slow.add_(1)).view(1, 1))
                except torch.linalg.LinAlgError:
                    x = x * self.slow / LATE
            case "a late error":
                share = self.slow.add_(self.training) / LATE
                x = x * F.binary_cross_entropy(share, torch.zeros(())).tanh()
            case "a frozen teacher":
                x = x / self.teacher.add_(self.training).clamp(min=LATE)
            case "a view of a weight" if is_late:
                x = x * self.view.sum().exp()
            case "reading a weight's attribute":
                x = x * getattr(self.head.weight, "temperature", 1)
            case "evaluating with a weight's attribute" if not self.training:
                x = x * getattr(self.head.weight, "temperature", 1)
            case "curvature in evaluation" if not self.training:
                with torch.enable_grad():
                    images = F.conv2d(images[:, :1], x.new_ones(16, 1, 1, 1)).requires_grad_()
                    top = F.max_pool2d(images, 2).sin().sum()
                    x = x * torch.autograd.grad(top, images, create_graph=True)[0].mean()
            case "raising for one seed" if self.seed == 1:
                raise ValueError("this seed")
        return self.head(x)


def accuracy(model, batches):
    hits = [(model(x).argmax(1) == y).double() for x, y in batches]
    return {"accuracy": torch.cat(hits).mean()}


@optbench.problem
def habitual(habit: str = "none", filters: bool = False):
    """Each epoch has six batches of 8, and one of 5."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(73, 4, generator=generator, dtype=torch.float64).to(torch.get_default_dtype())
    y = x[:, :3].argmax(1)
    return optbench.Problem(
        model=lambda: Net(habit, filters),
        loss=lambda model, batch: F.cross_entropy(model(batch[0].mul_(2)), batch[1]),
        train=TensorDataset(x[:53], y[:53]),
        validation=TensorDataset(x[53:], y[53:]),
        evaluate=accuracy,
        metrics={"accuracy": "higher"},
    )


class Habitual(torch.optim.Optimizer):
    def __init__(self, params, lr: float = 0.01, habit: str = "none", weight_decay: float = 0.1):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.habit, self.count = habit, 0

    def step(self, closure):
        loss = closure()
        self.count += 1
        is_late = self.count >= LATE
        for group in self.param_groups:
            for p in filter(lambda p: p.requires_grad, group["params"]):
                last, self.state[p]["last"] = self.state[p].get("last", 0), p.grad
                p.data = p.data - group["lr"] * (p.grad + last + group["weight_decay"] * p.data)
        match self.habit:
            case "logging":
                optbench.log("loss", loss)
                optbench.log("rate", 2 * group["lr"])
            case "late noise" if is_late:
                p.data.add_(torch.randn_like(p), alpha=0.01 * random.random())
            case "a late probe" if is_late:
                p.data.mul_(closure().detach().sigmoid())
            case "a late attribute" if is_late:
                group["params"][-2].temperature = 0.5
            case "freezing late" if is_late:
                p.requires_grad_(False)
            case "raising for one rate" if is_late and 0.015 < group["lr"] < 0.025:
                raise ValueError("this rate")
