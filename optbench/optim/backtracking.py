"""Armijo backtracking as a torch optimizer."""

from typing import Any, get_args

from torch.optim.optimizer import ParamsT

from optbench.optim.armijo import Found, Line, Search, Variant, variant_search
from optbench.optim.line_search import LineSearch
from optbench.spec.catalog import hyperparameters


class Backtracking(LineSearch):
    """Gradient descent at a rate that meets Armijo's condition; `armijo` has the search."""

    _schema = hyperparameters.Backtracking

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        alpha: float = 0.5,
        beta: float = 0.7,
        variant: Variant = "backtracking",
        weight_decay: float = 0,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "beta": beta, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"variant": variant})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if (self.defaults | param_group)["variant"] not in get_args(Variant):
            raise ValueError(f"variant must be one of {', '.join(get_args(Variant))}")
        super().add_param_group(param_group)

    def search(self, last: Found, line: Line) -> Search:
        group = self.param_groups[0]
        return variant_search(
            line, group["variant"], group["lr"], group["alpha"], group["beta"], last.exponent
        )
