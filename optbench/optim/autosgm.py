"""AutoSGM as a torch optimizer."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from optbench.optim import lowpass
from optbench.optim.blocks import Blocks
from optbench.optim.lowpass import Debiasing, Gains, Terms
from optbench.spec.catalog.hyperparameters import AutoSGM as Settings

Group = dict[str, Any]


class AutoSGM(Optimizer):
    """A lowpass-filtered gradient method with an automatic rate; `lowpass` has the equations.

    A scheduler multiplies the rate by the group's `lr` over its value at construction. With
    `beta_o`, call `eval()` before evaluating and `train()` after it.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        beta_i: float = 0.9,
        beta_e: float = 0.999,
        beta_d: float = 0,
        beta_o: float = 0,
        eps: float = 1e-8,
        weight_decay: float = 0,
        lr_mode: Literal["element", "layer", "constant"] = "element",
        restart_threshold: float = 1e-5,
        eta_i: float | None = None,
        debias: bool = True,
        normalize: bool = True,
        decoupled_decay: bool = False,
    ) -> None:
        arguments = locals()
        super().__init__(params, {name: arguments[name] for name in Settings.model_fields})

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks()

    def add_param_group(self, param_group: Group) -> None:
        group = self.defaults | param_group
        param_group |= {"base_lr": float(group["lr"]), "swapped": False}
        _settings(group | param_group)
        super().add_param_group(param_group)

    @property
    def last_lr(self) -> float:
        """The rate of the last step, as a mean over all weights; 0 before the first."""
        sums, count = getattr(self, "_applied", ([], 0))
        return sum(factor * float(total) for factor, total in sums) / max(count, 1)

    def automatic_rate(self, p: Tensor) -> Tensor | None:
        """The mean rate of one parameter's last step, where the rate is automatic."""
        if "a" not in self.state.get(p, {}):
            return None
        group = next(each for each in self.param_groups if any(p is q for q in each["params"]))
        rate: Tensor = self.state[p]["a"].abs().mean() * (float(group["lr"]) / group["base_lr"])
        return rate

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if any(group["swapped"] for group in self.param_groups):
            raise RuntimeError("the averaged weights are swapped in; call train() before step()")
        with torch.enable_grad():
            loss = closure() if closure else None
        sums, count = [], 0
        for group in self.param_groups:
            for (step, *_), params in self._alike(group).items():
                factor = float(group["lr"]) / group["base_lr"]
                sums.append((factor, self._step_alike(params, _settings(group), step, factor)))
                count += sum(p.numel() for p in params)
        self._applied = sums, count
        self._blocks.end_step()
        return loss

    def eval(self) -> None:
        """Swap the averaged weights ŵ into the parameters."""
        self._swap(True)

    def train(self) -> None:
        """Swap the weights that gradients are taken at back in."""
        self._swap(False)

    @torch.no_grad()
    def _swap(self, swapped: bool) -> None:
        for group in self.param_groups:
            if group["beta_o"] and group["swapped"] != swapped:
                group["swapped"] = swapped
                for p in group["params"]:
                    if "w_hat" in self.state.get(p, {}):
                        lowpass.swap(p, self.state[p]["w_hat"])

    def _alike(self, group: Group) -> dict[tuple[int, torch.dtype, torch.device], list[Tensor]]:
        """Count this step for each parameter that has a gradient; sort them by shared gains."""
        alike = defaultdict(list)
        for p in group["params"]:
            if p.grad is None or not p.numel():
                continue
            if p.grad.is_sparse or p.is_complex():
                raise RuntimeError("AutoSGM needs dense gradients and real parameters")
            step = self.state[p]["step"] = self.state[p].get("step", 0) + 1
            alike[step, p.dtype, p.device].append(p)
        return alike

    def _step_alike(self, params: list[Tensor], s: Settings, step: int, factor: float) -> Tensor:
        """Step parameters that share their gains, and return the sum of their rates."""
        terms, gains = Terms.of(s), _gains(s, step, factor, params[0])
        states = [self.state[p] for p in params]
        if step == 1:
            for p, state in zip(params, states, strict=True):
                state |= lowpass.initial_state(p, terms, gains.lr)
        sums = []
        for w, g, state, scratch in self._blocks.of(params, states, terms.lr_mode == "layer"):
            rate = lowpass.update(w, g, state, terms, gains, scratch)
            total = rate.sum(dtype=torch.promote_types(rate.dtype, torch.float32))
            sums.append(total if rate.shape == w.shape else total * w.numel())
        return torch.stack(sums).sum()


def _settings(group: Group) -> Settings:
    return Settings(
        **{name: group[name] for name in Settings.model_fields} | {"lr": group["base_lr"]}
    )


def _gains(s: Settings, step: int, factor: float, like: Tensor) -> Gains:
    debiasing = Debiasing.of(s)
    values = lowpass.fixed_gains(s)
    values |= debiasing.gains(1 - debiasing.beta_i**step, 1 - debiasing.beta_e**step)
    if factor != 1:
        values["schedule"] = factor
    if s.weight_decay:
        values["weight_decay"] = s.weight_decay
    return Gains(**dict(zip(values, like.new_tensor(list(values.values())), strict=True)))
