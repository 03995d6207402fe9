"""A researcher's code that was written without sight of the engine.

Never tune optbench on these.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Optimizer

import optbench


class MADGRAD(Optimizer):
    """Momentumized, adaptive, dual averaged gradient (Defazio and Jelassi, 2021).

    Sensible rates: 1e-4 to 1e-2.
    """

    def __init__(self, params, lr=1e-3, momentum=0.9, weight_decay=0.0, eps=1e-6):
        if lr < 0:
            raise ValueError(f"Invalid learning rate: {lr}")
        if not 0 <= momentum < 1:
            raise ValueError(f"Invalid momentum: {momentum}")
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, defaults)

    def step(self, closure=None):
        loss = None
        if closure is not None:
            loss = closure()

        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                grad = p.grad.data
                state = self.state[p]

                if len(state) == 0:
                    state["step"] = 0
                    state["x0"] = p.data.clone()
                    state["grad_sum"] = torch.zeros_like(p.data)
                    state["grad_sum_sq"] = torch.zeros_like(p.data)

                state["step"] += 1
                lamb = group["lr"] * math.sqrt(state["step"])

                if group["weight_decay"] != 0:
                    grad = grad.add(p.data, alpha=group["weight_decay"])

                state["grad_sum"].add_(grad, alpha=lamb)
                state["grad_sum_sq"].addcmul_(grad, grad, value=lamb)

                denom = state["grad_sum_sq"].pow(1 / 3).add_(group["eps"])
                z = state["x0"].addcdiv(state["grad_sum"], denom, value=-1)
                p.data.mul_(group["momentum"]).add_(z, alpha=1 - group["momentum"])

        return loss


class SM3(Optimizer):
    """SM3-II with one accumulator for each axis of a tensor (Anil et al., 2019).

    Sensible rates: 3e-3 to 3e-1.
    """

    def __init__(self, params, lr: float = 0.03, momentum: float = 0.9, eps: float = 1e-12):
        super().__init__(params, {"lr": lr, "momentum": momentum, "eps": eps})

    @staticmethod
    def _second_moment(accumulators, grad):
        nu = accumulators[0]
        for acc in accumulators[1:]:
            nu = torch.minimum(nu, acc)
        nu = nu + grad**2

        for axis in range(len(accumulators)):
            others = [d for d in range(grad.ndim) if d != axis]
            accumulators[axis] = nu.amax(dim=others, keepdim=True) if others else nu
        return nu

    @torch.no_grad()
    def step(self, closure=None):
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        for group in self.param_groups:
            lr, beta, eps = group["lr"], group["momentum"], group["eps"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p]
                if not state:
                    state["m"] = torch.zeros_like(p)
                    state["accumulators"] = [p.new_zeros(()) for _ in range(max(p.ndim, 1))]

                nu = self._second_moment(state["accumulators"], p.grad)
                update = p.grad / torch.sqrt(nu + eps)
                state["m"] = beta * state["m"] + (1 - beta) * update
                p -= lr * state["m"]

        return loss


class DoG(Optimizer):
    """Distance over gradients (Ivgi, Hinder and Carmon, 2023). `lr` scales the derived step size.

    Sensible rates: 0.1 to 1.
    """

    def __init__(self, params, lr=1.0, reps_rel=1e-4, eps=1e-8):
        super().__init__(params, {"lr": lr})
        self.eps = eps
        self.weights = [p for group in self.param_groups for p in group["params"]]
        self.start = self._flatten(self.weights)
        self.max_distance = reps_rel * (1 + self.start.norm().item())
        self.grad_sq_sum = 0.0

    @staticmethod
    def _flatten(tensors):
        return torch.cat([t.detach().reshape(-1) for t in tensors])

    @torch.no_grad()
    def step(self):
        distance = (self._flatten(self.weights) - self.start).norm().item()
        self.max_distance = max(self.max_distance, distance)
        self.grad_sq_sum += sum(
            p.grad.pow(2).sum().item() for p in self.weights if p.grad is not None
        )
        eta = self.max_distance / math.sqrt(self.grad_sq_sum + self.eps)

        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    p.add_(p.grad, alpha=-group["lr"] * eta)


class RowReader(nn.Module):
    """A bidirectional GRU over the rows of an image, pooled with additive attention."""

    def __init__(self, width, classes, dim=32, hidden=40, dropout=0.1):
        super().__init__()
        self.proj = nn.Linear(width, dim)
        self.rnn = nn.GRU(dim, hidden, batch_first=True, bidirectional=True)
        self.score = nn.Sequential(
            nn.Linear(2 * hidden, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False)
        )
        self.norm = nn.LayerNorm(2 * hidden)
        self.drop = nn.Dropout(dropout)
        self.fc = nn.Linear(2 * hidden, classes)

    def forward(self, x):
        rows = x.permute(0, 2, 1, 3).flatten(2)
        states, _ = self.rnn(F.relu(self.proj(rows)))
        attention = F.softmax(self.score(states), dim=1)
        pooled = (attention * states).sum(dim=1)
        return self.fc(self.drop(self.norm(pooled)))


class DenseLayer(nn.Module):
    def __init__(self, channels, growth):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, 4 * growth, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(4 * growth)
        self.conv2 = nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False)

    def forward(self, x):
        out = self.conv1(F.relu(self.bn1(x)))
        out = self.conv2(F.relu(self.bn2(out)))
        return torch.cat([x, out], dim=1)


class DenseNet(nn.Module):
    """A small DenseNet-BC (Huang et al., 2017)."""

    def __init__(self, in_channels, classes, growth=12, depths=(2, 3, 3)):
        super().__init__()
        channels = 2 * growth
        layers = [nn.Conv2d(in_channels, channels, 3, padding=1, bias=False)]
        for i, depth in enumerate(depths):
            for _ in range(depth):
                layers.append(DenseLayer(channels, growth))
                channels += growth
            if i < len(depths) - 1:
                layers += [
                    nn.BatchNorm2d(channels),
                    nn.ReLU(inplace=True),
                    nn.Conv2d(channels, channels // 2, 1, bias=False),
                    nn.AvgPool2d(2),
                ]
                channels //= 2
        self.features = nn.Sequential(*layers)
        self.bn = nn.BatchNorm2d(channels)
        self.classifier = nn.Linear(channels, classes)

        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, nonlinearity="relu")

    def forward(self, x):
        out = F.relu(self.bn(self.features(x)))
        out = F.adaptive_avg_pool2d(out, 1)
        return self.classifier(out.view(out.size(0), -1))


@optbench.model
def row_gru(data):
    channels, _, width = data.inputs
    return RowReader(channels * width, data.outputs)


@optbench.model
def small_densenet(data):
    return DenseNet(data.inputs[0], data.outputs)
