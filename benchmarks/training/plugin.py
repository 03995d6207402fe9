"""Optimizers and models as a researcher would first write them. Both sides train this code."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

import optbench


class SignMomentum(torch.optim.Optimizer):
    def __init__(self, params, lr: float = 1e-3, beta: float = 0.9):
        super().__init__(params, {"lr": lr, "beta": beta})

    def step(self, closure=None):
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    if not (state := self.state[p]):
                        state["momentum"] = torch.zeros_like(p)
                    state["momentum"].lerp_(p.grad, 1 - group["beta"])
                    p.add_(state["momentum"].sign(), alpha=-group["lr"])
        return loss


class OwnAdam(torch.optim.Optimizer):
    def __init__(self, params, lr: float = 1e-3, betas=(0.9, 0.999), eps: float = 1e-8):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                if not (state := self.state[p]):
                    state.update(step=0, mean=torch.zeros_like(p), square=torch.zeros_like(p))
                state["step"] += 1
                state["mean"].lerp_(p.grad, 1 - beta1)
                state["square"].mul_(beta2).addcmul_(p.grad, p.grad, value=1 - beta2)
                size = state["square"].sqrt() / math.sqrt(1 - beta2 ** state["step"])
                rate = group["lr"] / (1 - beta1 ** state["step"])
                p.addcdiv_(state["mean"], size.add_(group["eps"]), value=-rate)


class OwnMuon(torch.optim.Optimizer):
    """Orthogonalised momentum for matrices and filters, and its sign for vectors."""

    def __init__(self, params, lr: float = 1e-3, momentum: float = 0.95):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                if not (state := self.state[p]):
                    state["momentum"] = torch.zeros_like(p)
                momentum = state["momentum"].lerp_(p.grad, 1 - group["momentum"])
                direction = _orthogonalised(momentum) if p.ndim > 1 else momentum.sign()
                p.add_(direction, alpha=-group["lr"])


def _orthogonalised(tensor):
    """Newton-Schulz iterations, scaled to the size of Adam's step."""
    x = tensor.flatten(1).to(torch.bfloat16 if tensor.is_cuda else tensor.dtype)
    is_tall = x.shape[0] > x.shape[1]
    x = (x.T if is_tall else x) / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return (x.T if is_tall else x).reshape(tensor.shape) * 0.2 * math.sqrt(x.shape[1])


@optbench.model
def own_mlp(data, width: int = 64):
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(data.inputs), width),
        nn.GELU(),
        nn.Linear(width, width),
        nn.GELU(),
        nn.Linear(width, data.outputs),
    )


@optbench.model
def own_cnn(data):
    layers = []
    for inputs, outputs in pairwise([data.inputs[0], 16, 32, 64]):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(math.prod(data.inputs[1:]), data.outputs))


class _Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        query, key, value = self.qkv(x).unflatten(2, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class _Decoder(nn.Module):
    def __init__(self, context, vocabulary, width):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.body = nn.Sequential(_Block(width), _Block(width), nn.LayerNorm(width))
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        return self.head(self.body(self.tokens(tokens) + self.places.weight))


@optbench.model
def own_transformer(data, width: int = 64):
    return _Decoder(data.inputs[0], data.outputs, width)
