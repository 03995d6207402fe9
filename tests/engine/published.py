"""Habits of published models and losses. Each problem is also trained in a loop of its own."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

import optbench

X = torch.linspace(-1, 1, 60).view(20, 3).mul(5).sin()
Y = X.sum(1, keepdim=True).sin()
step = 0


class Merging(nn.Linear):
    """As loralib's layers do, it adds its low-rank term to the weight for evaluation."""

    def __init__(self):
        super().__init__(3, 1)
        self.weight.requires_grad, self.merged = False, False
        self.up, self.down = nn.Parameter(torch.randn(1, 2)), nn.Parameter(torch.randn(2, 3))

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += self.up @ self.down * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ (self.up @ self.down).T)


class GrowsItsTable(nn.Linear):
    """As rotary embeddings do, for the longest input so far."""

    def __init__(self):
        super().__init__(3, 1)
        self.length = 0
        self.register_buffer("table", torch.zeros(0), persistent=False)

    def forward(self, x):
        if (length := 1 if self.training else 2) > self.length:
            self.length, self.table = length, torch.arange(length) / 10
        return super().forward(x) + self.table[length - 1]


class Recomputed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def _layers():
    return nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1)


@optbench.problem
def published(habit: str = ""):
    backbone, start, calls = nn.Linear(3, 3), torch.randn(1, 3), 0

    def from_start():
        model = nn.Linear(3, 1)
        model.weight = nn.Parameter(start)
        return model

    def loss(model, batch):
        nonlocal calls
        global step
        x, y = (each.to(next(model.parameters()).dtype) for each in batch)
        error = F.mse_loss(model(x), y)
        optbench.log("error", error)
        if habit == "annealed loss" and model.training:
            calls += 1
            return error * min(1, calls / 10)
        if habit == "global step" and model.training:
            step += 1
            return error / step
        return error

    models = {
        "merged in eval": Merging,
        "growing table": GrowsItsTable,
        "recomputed": lambda: Recomputed(*_layers()),
        "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(3, 1)),
        "compiled": lambda: torch.compile(nn.Sequential(*_layers()), backend="eager"),
        "bfloat16": lambda: nn.Linear(3, 1).bfloat16(),
        "one backbone": lambda: nn.Sequential(backbone, nn.Linear(3, 1)),
        "one start": from_start,
        "dropout": lambda: nn.Sequential(nn.Dropout(), nn.Linear(3, 1)),
    }

    def summarise(model):
        if habit == "dropout":
            return {"outputs": model(X[:2]).flatten(), "counts": np.arange(2)}
        return {"remark": "fine"} if habit == "text summary" else {}

    return optbench.Problem(
        model=models.get(habit, lambda: nn.Linear(3, 1)),
        loss=loss,
        train=TensorDataset(X, Y),
        validation=TensorDataset(X[:5] / 2, Y[:5]),
        evaluate=lambda model, batches: {"score": np.ones(3) if habit == "array" else 1},
        metrics={"score": "higher"},
        summarise=summarise,
    )


class AnnealsAndAverages(torch.optim.SGD):
    """It holds torch's own scheduler and average of the weights."""

    def __init__(self, model, lr=0.1):
        super().__init__(model.parameters(), lr)
        self.model, self.inner = model, torch.optim.SGD(model.parameters(), lr, momentum=0.5)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.inner, 12)
        self.average = swa_utils.AveragedModel(model, avg_fn=swa_utils.get_ema_avg_fn(0.9))

    def step(self):
        self.inner.step()
        self.scheduler.step()
        self.average.update_parameters(self.model)
        optbench.log("average", self.average.module.bias)


class TakesAFlag(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)

    def step(self, skip=False):
        if not skip:
            super().step()


class TakesItSecond(TakesAFlag):
    def step(self, skip=None, *, closure):
        closure()
        super().step(skip)
