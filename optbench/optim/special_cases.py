"""The classic methods, as settings of AutoSGM."""

from collections.abc import Mapping
from typing import Any

from optbench.spec.catalog.hyperparameters import AutoSGM as Settings
from optbench.spec.catalog.optimizers import OPTIMIZERS


def settings_of(name: str, hyperparameters: Mapping[str, Any]) -> Settings:
    """The AutoSGM that equals the catalogue's `name`, given torch's names for hyperparameters."""
    given = OPTIMIZERS[name].hyperparameters(**hyperparameters).model_dump()
    if name == "autosgm":
        return Settings(**given)
    if name in ("adam", "adamw"):
        given["beta_i"], given["beta_e"] = given.pop("betas")
        return Settings(**given, lr_mode="constant", decoupled_decay=name == "adamw")
    momentum, nesterov = given.pop("momentum"), given.pop("nesterov", name == "nesterov")
    return Settings(
        **given,
        lr_mode="constant",
        beta_i=momentum,
        beta_d=momentum if nesterov else 0,
        eta_i=1,
        debias=False,
        normalize=False,
    )
