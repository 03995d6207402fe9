"""Published optimizers and models, as a researcher would write them again."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Optimizer

import optbench


class Yogi(Optimizer):
    """Yogi (Zaheer et al., 2018): Adam, with a second moment that changes additively.

    Sensible rates: 1e-3 to 1e-1.
    """

    def __init__(self, params, lr=1e-2, betas=(0.9, 0.999), eps=1e-3, weight_decay=0.0):
        if lr <= 0.0:
            raise ValueError(f"Invalid learning rate: {lr}")
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def step(self, closure=None):
        loss = None
        if closure is not None:
            loss = closure()

        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                grad = p.grad.data
                if grad.is_sparse:
                    raise RuntimeError("Yogi does not support sparse gradients")

                state = self.state[p]
                if len(state) == 0:
                    state["step"] = 0
                    state["exp_avg"] = torch.zeros_like(p.data)
                    state["exp_avg_sq"] = torch.full_like(p.data, 1e-6)

                exp_avg, exp_avg_sq = state["exp_avg"], state["exp_avg_sq"]
                beta1, beta2 = group["betas"]
                state["step"] += 1
                bias_correction1 = 1 - beta1 ** state["step"]
                bias_correction2 = 1 - beta2 ** state["step"]

                if group["weight_decay"] != 0:
                    grad = grad.add(p.data, alpha=group["weight_decay"])

                exp_avg.mul_(beta1).add_(grad, alpha=1 - beta1)
                grad_sq = grad * grad
                exp_avg_sq.addcmul_(torch.sign(exp_avg_sq - grad_sq), grad_sq, value=beta2 - 1)

                denom = (exp_avg_sq.sqrt() / math.sqrt(bias_correction2)).add_(group["eps"])
                p.data.addcdiv_(exp_avg, denom, value=-group["lr"] / bias_correction1)

        return loss


class NovoGrad(Optimizer):
    """NovoGrad (Ginsburg et al., 2019): momentum over gradients normalised layer by layer.

    Sensible rates: 1e-3 to 5e-2.
    """

    def __init__(self, params, lr=1e-2, beta1=0.95, beta2=0.25, eps=1e-8, weight_decay=1e-3):
        defaults = {
            "lr": lr,
            "beta1": beta1,
            "beta2": beta2,
            "eps": eps,
            "weight_decay": weight_decay,
        }
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            lr, b1, b2 = group["lr"], group["beta1"], group["beta2"]
            for w in filter(lambda w: w.grad is not None, group["params"]):
                s = self.state[w]
                norm_sq = torch.sum(w.grad**2)
                s["v"] = b2 * s["v"] + (1 - b2) * norm_sq if "v" in s else norm_sq
                d = w.grad / (torch.sqrt(s["v"]) + group["eps"]) + group["weight_decay"] * w
                s["m"] = b1 * s["m"] + d if "m" in s else d
                w -= lr * s["m"]


def _adan_update(param, grad, m, v, n, previous, *, step, lr, betas, eps, weight_decay):
    beta1, beta2, beta3 = betas
    change = grad - previous
    m.lerp_(grad, 1 - beta1)
    v.lerp_(change, 1 - beta2)
    n.lerp_((grad + beta2 * change).square(), 1 - beta3)
    previous.copy_(grad)

    direction = m / (1 - beta1**step) + beta2 * v / (1 - beta2**step)
    scale = (n / (1 - beta3**step)).sqrt_().add_(eps)
    param.sub_(direction / scale, alpha=lr).div_(1 + lr * weight_decay)


class Adan(Optimizer):
    """Adan (Xie et al., 2022): adaptive Nesterov momentum, from differences of gradients.

    Sensible rates: 1e-3 to 3e-2.
    """

    def __init__(
        self,
        params,
        lr: float = 5e-3,
        betas: tuple[float, float, float] = (0.98, 0.92, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.02,
    ):
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    @torch.no_grad()
    def step(self, closure=None):
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        for group in self.param_groups:
            group["step"] = group.get("step", 0) + 1
            settings = {key: group[key] for key in ("step", "lr", "betas", "eps", "weight_decay")}
            for param in group["params"]:
                if param.grad is None:
                    continue
                state = self.state[param]
                if not state:
                    for name in ("m", "v", "n"):
                        state[name] = torch.zeros_like(param)
                    state["previous"] = param.grad.clone()
                _adan_update(param, param.grad, **state, **settings)

        return loss


class _HighwayLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.transform = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        nn.init.constant_(self.gate.bias, -1.0)

    def forward(self, x):
        t = torch.sigmoid(self.gate(x))
        return t * F.elu(self.transform(x)) + (1 - t) * x


class _HighwayNet(nn.Module):
    def __init__(self, features, classes, width, depth):
        super().__init__()
        self.fc_in = nn.Linear(features, width)
        self.bn = nn.BatchNorm1d(width)
        self.layers = nn.ModuleList(_HighwayLayer(width) for _ in range(depth))
        self.fc_out = nn.Linear(width, classes)

    def forward(self, x):
        x = x.view(x.size(0), -1)
        x = torch.tanh(self.bn(self.fc_in(x)))
        for layer in self.layers:
            x = layer(x)
        return self.fc_out(x)


@optbench.model
def highway(data, width: int = 56, depth: int = 3):
    """A highway network (Srivastava et al., 2015), for `digits`."""
    return _HighwayNet(math.prod(data.inputs), data.outputs, width, depth)


class _BasicBlock(nn.Module):
    def __init__(self, in_planes, planes, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(in_planes, planes, 3, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(planes)
        self.conv2 = nn.Conv2d(planes, planes, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(planes)
        self.squeeze = nn.Linear(planes, planes // 4)
        self.excite = nn.Linear(planes // 4, planes)
        self.shortcut = nn.Sequential(
            nn.Conv2d(in_planes, planes, 1, stride=stride, bias=False), nn.BatchNorm2d(planes)
        )

    def forward(self, x):
        out = F.relu(self.bn1(self.conv1(x)), inplace=True)
        out = self.bn2(self.conv2(out))
        weights = self.excite(F.relu(self.squeeze(out.mean(dim=(2, 3))))).sigmoid()
        out = out * weights[:, :, None, None]
        out += self.shortcut(x)
        return F.relu(out)


class _SEResNet(nn.Module):
    def __init__(self, channels, classes, width):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(channels, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        self.layer1 = _BasicBlock(width, 2 * width, stride=2)
        self.layer2 = _BasicBlock(2 * width, 4 * width, stride=2)
        self.fc = nn.Linear(4 * width, classes)

    def forward(self, x):
        x = self.layer2(self.layer1(self.stem(x)))
        return self.fc(torch.flatten(F.adaptive_avg_pool2d(x, 1), 1))


@optbench.model
def se_resnet(data, width: int = 12):
    """A small residual network with squeeze-and-excitation (Hu et al., 2018), for 28x28 images."""
    return _SEResNet(data.inputs[0], data.outputs, width)
