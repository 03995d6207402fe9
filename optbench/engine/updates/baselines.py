"""Build the torch optimizers of one run: a library's baseline, or a plugin's."""

from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import groupby
from numbers import Real
from typing import Any, cast

import torch
from torch import nn
from torch.optim import Optimizer

from optbench.engine.protocols import Layer
from optbench.plugins import Registry
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.runs import Configuration

Parameters = Sequence[tuple[Layer, nn.Parameter]]


def layers_seen_by(configuration: Configuration, layers: Sequence[Layer]) -> Sequence[Layer]:
    """A method that ignores shapes gets as few vectors as `no_decay` allows, to save operations."""
    if configuration.source or not OPTIMIZERS[configuration.optimizer].elementwise:
        return layers
    merged = []
    for _, (first, *others) in groupby(layers, lambda each: each.kind in configuration.no_decay):
        stop = others[-1].stop if others else first.stop
        merged.append(first._replace(shape=(stop - first.start,), stop=stop))
    return merged


def build(configuration: Configuration, params: Parameters, plugins: Registry) -> list[Optimizer]:
    if configuration.source:
        factory = plugins.optimizer(configuration.optimizer)
        return [factory(_groups(configuration, params), **configuration.hyperparameters)]
    options = (
        OPTIMIZERS[configuration.optimizer]
        .hyperparameters.model_validate(configuration.hyperparameters)
        .model_dump()
    )
    if configuration.optimizer == "muon":
        return _muon_with_adamw(configuration, params, options)
    return [_library_class(configuration.optimizer)(_groups(configuration, params), **options)]


def rate_of(configuration: Configuration, optimizer: Any, before: dict[str, Any]) -> float:
    """The rate that a step applied, given the first parameter group as it was `before` it."""
    if configuration.source:
        rates = getattr(optimizer, "last_lr", None), before.get("lr"), torch.nan
        return next(float(rate) for rate in rates if isinstance(rate, Real | torch.Tensor))
    after = optimizer.param_groups[0]
    if configuration.optimizer == "prodigy":
        t, (beta1, beta2) = before["k"] + 1, before["betas"]
        debias = (1 - beta2**t) ** 0.5 / (1 - beta1**t) if before["use_bias_correction"] else 1
        return float(before["d"] * before["lr"] * debias)
    if configuration.optimizer == "adagrad":
        done = float(optimizer.state[after["params"][0]]["step"]) - 1
        return float(before["lr"] / (1 + done * before["lr_decay"]))
    return float(after.get("scheduled_lr", before["lr"]))


def _groups(configuration: Configuration, params: Parameters) -> list[Any]:
    exempt = [p for layer, p in params if layer.kind in configuration.no_decay]
    decayed = [p for layer, p in params if layer.kind not in configuration.no_decay]
    if not exempt:
        return decayed
    groups = [{"params": decayed}, {"params": exempt, "weight_decay": 0.0}]
    return groups if decayed else groups[1:]


def _library_class(name: str) -> Callable[..., Optimizer]:
    module, _, attribute = str(OPTIMIZERS[name].library_class).rpartition(".")
    try:
        return cast(type[Optimizer], getattr(import_module(module), attribute))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{name} needs {module}; install it on each worker: pip install {module}"
        ) from error


def _muon_with_adamw(
    configuration: Configuration, params: Parameters, options: dict[str, Any]
) -> list[Optimizer]:
    """Muon takes hidden matrices only; its authors leave embeddings and the head to AdamW too."""
    hidden = {layer.name for layer, p in params if layer.kind == "weight" and p.dim() == 2}
    matrices = [p for layer, p in params if layer.name in hidden]
    rest = [(layer, p) for layer, p in params if layer.name not in hidden]
    lr, betas = options.pop("adamw_lr") or options["lr"], options.pop("adamw_betas")
    optimizers = [_library_class("muon")(matrices, **options)] if matrices else []
    if rest:
        groups, decay = _groups(configuration, rest), options["weight_decay"]
        optimizers.append(torch.optim.AdamW(groups, lr, betas, weight_decay=decay, fused=True))
    return optimizers
