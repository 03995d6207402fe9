"""Problems, models and optimizers as users bring them."""

import os
import random
import tempfile
import time
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import Dataset, TensorDataset

import optbench
from optbench.datasets import RawData

X = torch.linspace(-1, 1, 120).view(40, 3)
Y = X.sum(1, keepdim=True).sin()


class Records(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return {"x": X[index], "nested": {"y": Y[index], "id": index}, "name": f"row {index}"}


def records_loss(model, batch):
    assert (batch["nested"]["id"].dtype, type(batch["name"][0])) == (torch.int64, str)
    return F.mse_loss(model(batch.pop("x").mul_(2)), batch["nested"]["y"])


@optbench.problem
def records(fault: str = ""):
    if fault == "raises":
        raise OSError("the share is not mounted")
    return optbench.Problem(
        model=lambda: nn.Linear(3, 1),
        train=Records(),
        validation=torch.utils.data.Subset(Records(), range(3 if fault == "resized" else 10)),
        loss=(lambda model, batch: model(batch["x"])) if fault == "no mean" else records_loss,
        evaluate=lambda model, batches: {} if fault == "no metric" else {"batches": len(batches)},
        metrics={"batches": "higher"},
    )


class SlowFile(Dataset):
    """It seeks in one open file, and augments at random."""

    def __init__(self, seconds):
        with tempfile.NamedTemporaryFile() as written:
            written.write(X.float().numpy().tobytes())
            written.flush()
            self.file = open(written.name, "rb", buffering=0)  # noqa: PTH123, SIM115
        self.seconds = seconds

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        self.file.seek(12 * index)
        time.sleep(self.seconds)
        x = torch.tensor(np.frombuffer(self.file.read(12), np.float32))
        return x + torch.rand(3) * random.random() * np.random.rand(), Y[index], os.getpid()


def reading_loss(model, batch):
    optbench.log("is_from_elsewhere", (batch[2] != os.getpid()).all())
    return F.mse_loss(model(batch[0]), batch[1])


@optbench.problem
def from_file(seconds: float = 0.0):
    return optbench.Problem(
        model=lambda: nn.Linear(3, 1), train=SlowFile(seconds), loss=reading_loss
    )


class ComplexTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(40, 1, dtype=torch.cfloat))

    def forward(self, rows):
        return self.table[rows]


@optbench.problem
def unusual_parameters(kind: str = "sparse"):
    models = {
        "sparse": lambda: nn.Embedding(40, 1, sparse=True),
        "complex": lambda: ComplexTable(),
        "lazy": lambda: nn.Sequential(nn.Embedding(40, 2), nn.LazyLinear(1)),
    }
    return optbench.Problem(
        model=models[kind],
        train=TensorDataset(torch.arange(40), Y),
        loss=lambda model, batch: (model(batch[0]) - batch[1]).abs().square().mean(),
    )


class RandomFeatures(nn.Module):
    """With plain attributes that `state_dict` misses, from each of the three generators."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.directions = torch.randn(inputs, 32) / 8 + np.random.rand() * random.random()
        self.calls, self.drop, self.head = 0, nn.Dropout(0.2), nn.Linear(32, outputs)

    def forward(self, x):
        self.calls += self.training
        return self.head(self.drop(torch.cos(x.flatten(1) @ self.directions + self.calls / 50)))


@optbench.model
def features(data):
    return RandomFeatures(prod(data.inputs), data.outputs)


@optbench.dataset
def token_ids():
    ids = np.random.default_rng(0).integers(20, size=(200, 4))
    return RawData.from_arrays((ids, ids[:, 0] % 2))


@optbench.model
def tied(data):
    model = nn.Sequential(
        nn.Embedding(20, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 20), nn.Flatten()
    )
    model[3].weight = model[0].weight
    return model.append(nn.Linear(80, data.outputs))


@optbench.model
def chain(data):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.ReLU(inplace=True), nn.Linear(9, 10))


class Orthogonal(torch.optim.Optimizer):
    """A bare Muon: it refuses anything but matrices."""

    def __init__(self, params, lr=0.02):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                left, _, right = torch.linalg.svd(p.grad, full_matrices=False)
                p -= group["lr"] * (left[:, :2] @ right[:2])


class Probes(torch.optim.SGD):
    def __init__(self, params, lr=0.1, use="compares", radius=0.1):
        super().__init__(params, lr)
        self.use, self.radius = use, radius

    @torch.no_grad()
    def step(self, closure):
        first = self.param_groups[0]["params"][0]
        before, grad, noise = closure(), first.grad, torch.rand(())
        first += self.radius
        if self.use == "compares":
            optbench.log("repeats", closure() == closure())
            optbench.log("rises", closure() > before)
        else:
            closure()
        first -= self.radius
        assert first.grad is grad
        optbench.log("noise", noise)
        optbench.log("later_noise", torch.rand(()))
        super().step()


class Asks(torch.optim.SGD):
    def __init__(self, params, context, lr=0.1):
        super().__init__(params, lr)
        self.facts = {name: len(each) for name, each in context.roles.items()}
        self.facts |= {n: getattr(context, n) for n in ("steps", "batch_size", "train_size")}

    def step(self):
        for name, value in self.facts.items():
            optbench.log(name, value)
