"""AutoSGM as its authors ship it in January 2026, at github.com/somefunAgba/autosgm.

It is not the paper's algorithm: it has no restarts and no output filter, and one rate for each
tensor. All state starts at 0, and for t = 1, 2, ...:

    g = ∇f(w) + weight_decay·w                        the second term only if coupled
    m = β·m + (1 − β)·g
    v = (m − γ·m_prev) / (1 − γ) / (1 − β^t)          without 1 / (1 − γ) at t = 1
    s = βa·s + (1 − βa)·(g + eps)²                    D = √(s / (1 − βa^t)) + eps
    v̄ = v / D + (1 − β) / (1 − γ)·weight_decay·w      the second term only if decoupled
    w = w − r·v̄                                       r = lr in mode 0; else see `_estimate`
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from optbench.spec.catalog.hyperparameters import AutoSGM26 as Settings

Group = dict[str, Any]

_AVERAGES = {0: "ms", 1: "mscq", 2: "mscqx", 3: "msc"}


class AutoSGM26(Optimizer):
    """After a step, `last_lr` is its rate, as a mean over all weights."""

    last_lr: Tensor | float = 0.0

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        mode: int = 0,
        beta: float = 0.9,
        gamma: float = 0,
        beta_a: float = 0.999,
        beta_n: float = 0.9999,
        eps: float = 1e-10,
        weight_decay: float = 0,
        decoupled_decay: bool = False,
    ) -> None:
        arguments = locals()
        super().__init__(params, {name: arguments[name] for name in Settings.model_fields})

    def add_param_group(self, param_group: Group) -> None:
        group = self.defaults | param_group
        Settings(**{name: group[name] for name in Settings.model_fields})
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        total: Tensor | float = 0.0
        count = 0
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    total = total + _update(p, p.grad, self.state[p], group) * p.numel()
                    count += p.numel()
        self.last_lr = total / max(count, 1)
        return loss


def _update(w: Tensor, g: Tensor, state: dict[str, Any], group: Group) -> Tensor | float:
    """Step one tensor, and return its rate."""
    beta, gamma, beta_a, eps = (group[name] for name in ("beta", "gamma", "beta_a", "eps"))
    if not state:
        state.update({name: torch.zeros_like(w) for name in _AVERAGES[group["mode"]]})
        state.update(step=0, r=w.new_zeros(()))
    t = state["step"] = state["step"] + 1
    if not group["decoupled_decay"]:
        g = g + group["weight_decay"] * w
    m_prev, m = state["m"], torch.lerp(state["m"], g, 1 - beta)
    v = (m if t == 1 else (m - gamma * m_prev) / (1 - gamma)) / (1 - beta**t)
    s = state["s"].lerp_((g + eps).square(), 1 - beta_a)
    d = (s / (1 - beta_a**t)).sqrt() + eps
    v_bar, state["m"] = v / d, m
    if group["decoupled_decay"]:
        v_bar += (1 - beta) / (1 - gamma) * group["weight_decay"] * w
    r: Tensor | float = group["lr"]
    if group["mode"]:
        r = state["r"] = 0.1 * state["r"] + 0.9 * _estimate(w, v_bar, g / d, state, group).mean()
    w.sub_(r * v_bar)
    return r


def _estimate(w: Tensor, v_bar: Tensor, g_bar: Tensor, state: Group, group: Group) -> Tensor:
    """e, of which r = 0.1·r + 0.9·mean(e). With q = βn·q + (1 − βn)·w², C = 1 + q and y = w·v̄:

    mode 1:  c = βn·c + lr·y                          e = min(|c|, lr·C)
    mode 2:  x = βa·x + (1 − βa)·|y|
             c = βn·c + lr·sign(y)·min(|y|, 4x) / C   e = min(|c|, lr·C)
    mode 3:  c = βn·c + (1 − βn)·lr·(g / D)²          e = min(c, lr)
    """
    lr, beta_n = group["lr"], group["beta_n"]
    c: Tensor = state["c"]
    if group["mode"] == 3:
        return c.lerp_(lr * g_bar.square(), 1 - beta_n).clamp(max=lr)
    y, size = w * v_bar, 1 + state["q"].lerp_(w.square(), 1 - beta_n)
    if group["mode"] == 2:
        x = state["x"].lerp_(y.abs(), 1 - group["beta_a"])
        y = y.sign() * torch.minimum(y.abs(), 4 * x) / size
    return torch.minimum(c.mul_(beta_n).add_(lr * y).abs(), lr * size)
