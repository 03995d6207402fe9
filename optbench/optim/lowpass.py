"""The AutoSGM update, for one optimizer's parameters or for a stack of runs.

Somefun, Lee and Mathews, "AutoSGM: A Unified Lowpass Regularization Framework for Accelerated
Learning", Algorithm 1. Element-wise, for t = 1, 2, ...:

    g = ∇f(w) + weight_decay·w
    m = βi·m + ηi·g                  m̂ = m / (1 − βi^t)
    v = m̂ + βd·(m̂ − m̂_prev)          d = g + βd·(g − g_prev)
    s = βe·s + (1 − βe)·d²           v̄ = v / (√(s / (1 − βe^t)) + eps)
    a = βe·a + (1 − βe)·w·v̄          rate = |a|; below restart_threshold, a = rate = lr
    w = w − rate·v̄
    ŵ = βo·ŵ + (1 − βo)·w

Every line works in place, and terms that a setting makes zero are left out.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optbench.spec.catalog.hyperparameters import AutoSGM as Settings

# Elements that go through all the equations together, so that they stay in a CPU's cache.
BLOCK = 2**16

State = Mapping[str, Tensor]


class Terms(NamedTuple):
    """Which parts of the update a setting needs."""

    momentum: bool
    derivative: bool
    normalize: bool
    lr_mode: str
    decoupled_decay: bool
    averages_weights: bool

    @classmethod
    def of(cls, s: Settings) -> "Terms":
        return cls(
            s.beta_i > 0, s.beta_d > 0, s.normalize, s.lr_mode, s.decoupled_decay, s.beta_o > 0
        )


class Gains(NamedTuple):
    """One step's coefficients: tensors that broadcast, so each row of a stack has its own."""

    lr: Tensor
    restart_threshold: Tensor
    beta_d: Tensor
    new_i: Tensor  # 1 − βi
    new_e: Tensor  # 1 − βe
    new_o: Tensor  # 1 − βo
    m_hat: Tensor  # m̂ over the stored m, which is kept at ηi = 1 − βi
    root_e: Tensor  # √(1 − βe^t): moved out of the denominator, to save a pass
    eps: Tensor  # eps·root_e
    v_bar: Tensor  # m_hat·root_e
    schedule: Tensor | None = None
    weight_decay: Tensor | None = None


def fixed_gains(s: Settings) -> dict[str, float]:
    return {
        "lr": s.lr,
        "restart_threshold": s.restart_threshold,
        "beta_d": s.beta_d,
        "new_i": 1 - s.beta_i,
        "new_e": 1 - s.beta_e,
        "new_o": 1 - s.beta_o,
    }


class Debiasing(NamedTuple):
    """What the time-varying gains are made from: floats, or columns of them."""

    beta_i: Any  # 0 where m is not debiased
    beta_e: Any  # 0 where there is no s
    input_gain: Any
    eps: Any

    @classmethod
    def of(cls, s: Settings) -> "Debiasing":
        input_gain = 1.0 if s.eta_i is None else s.eta_i / (1 - s.beta_i)
        return cls(s.beta_i * s.debias, s.beta_e * s.normalize, input_gain, s.eps)

    def gains(self, settled_i: Any, settled_e: Any) -> dict[str, Any]:
        """The gains at a step where `settled_i` = 1 − βi^t and `settled_e` = 1 − βe^t."""
        m_hat, root_e = self.input_gain / settled_i, settled_e**0.5
        return {"m_hat": m_hat, "root_e": root_e, "eps": self.eps * root_e, "v_bar": m_hat * root_e}


def initial_state(w: Tensor, terms: Terms, lr: Tensor, layers: int = 1) -> dict[str, Tensor]:
    """Only what these terms need. Layer mode keeps mean(a) alone, since the filter is linear."""
    zeros = {
        "m": terms.momentum,
        "s": terms.normalize,
        "m_prev": terms.derivative,
        "g_prev": terms.derivative and terms.normalize,
    }
    state = {name: torch.zeros_like(w) for name, needed in zeros.items() if needed}
    if terms.lr_mode == "element":
        state["a"] = torch.empty_like(w).copy_(lr)
    if terms.lr_mode == "layer":
        state["a"] = lr.expand(*lr.shape[:-1], layers).clone()
    if terms.averages_weights:
        state["w_hat"] = w.detach().clone()
    return state


def update(
    w: Tensor, g: Tensor, state: State, terms: Terms, k: Gains, scratch: tuple[Tensor, Tensor]
) -> Tensor:
    """Step `w`, and return the rates before the schedule, which last until `scratch` is reused.

    In layer mode the last dimension is one whole layer. `g` is left as it is.
    """
    first, second = scratch
    if k.weight_decay is not None and not terms.decoupled_decay:
        g = torch.addcmul(g, w, k.weight_decay, out=second)
    v_bar = _direction(g, state, terms, k, out=first, spare=second)
    rate = k.lr if terms.lr_mode == "constant" else _automatic_rate(w, v_bar, state, k, second)
    if k.weight_decay is not None and terms.decoupled_decay:
        v_bar.addcmul_(w, k.weight_decay)
    if k.schedule is not None:
        v_bar.mul_(k.schedule)
    w.addcmul_(rate, v_bar, value=-1)
    if terms.averages_weights:
        state["w_hat"].lerp_(w, k.new_o)
    return rate


def _direction(
    g: Tensor, state: State, terms: Terms, k: Gains, out: Tensor, spare: Tensor
) -> Tensor:
    """v̄, in `out`. `spare` may be `g` itself, so it is written only after g's last use."""
    m = state["m"].lerp_(g, k.new_i) if terms.momentum else g
    v, gain = m, k.v_bar
    if terms.derivative:
        v, gain = _look_ahead(torch.mul(m, k.m_hat, out=out), state["m_prev"], k.beta_d), k.root_e
    if not terms.normalize:
        return torch.mul(v, gain, out=out)
    d = _look_ahead(spare.copy_(g), state["g_prev"], k.beta_d) if terms.derivative else g
    work = spare if terms.derivative else out
    s = state["s"].lerp_(torch.mul(d, d, out=work), k.new_e)
    return torch.div(v, _root(s, out=work).add_(k.eps), out=out).mul_(gain)


def _root(s: Tensor, out: Tensor) -> Tensor:
    """√s. MKL's `sqrt` is twice as slow on the zeros of dead units, and 30 times on denormals."""
    return torch.rsqrt(s, out=out).reciprocal_() if s.is_cpu else torch.sqrt(s, out=out)


def _look_ahead(x: Tensor, previous: Tensor, beta_d: Tensor) -> Tensor:
    """x + βd·(x − previous), in x; and `previous` becomes x."""
    change = x - previous
    previous.copy_(x)
    return x.addcmul_(change, beta_d)


def _automatic_rate(w: Tensor, v_bar: Tensor, state: State, k: Gains, out: Tensor) -> Tensor:
    a, work = state["a"], torch.mul(w, v_bar, out=out)
    if a.shape != work.shape:
        work = work.mean(dim=-1, keepdim=True)
    a.lerp_(work, k.new_e)
    # A mask of floats selects exactly, and several times faster than one of booleans.
    restarts = torch.abs(a, out=work).lt_(k.restart_threshold)
    return torch.abs(a.lerp_(k.lr, restarts), out=work)


def swap(w: Tensor, w_hat: Tensor) -> None:
    held = w.clone()
    w.copy_(w_hat)
    w_hat.copy_(held)
