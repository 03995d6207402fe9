"""The catalogue's optimizers as torch classes."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.optim import Optimizer

from optbench.engine.optimizers.adapters import ADAPTERS, Factory, groups_of, tensors_of
from optbench.optim import SLS, SPS, AutoSGM, AutoSGM26, Backtracking, PoNoS
from optbench.optim.mbt import MBT
from optbench.spec.catalog.optimizers import OPTIMIZERS


class _Unguarded(Optimizer):
    add_param_group = inspect.unwrap(Optimizer.add_param_group)


def _light(cls: type[Optimizer]) -> Any:
    """The class without torch's guards against its compiler, which take a second to import."""
    is_torchs = cls.__module__.startswith("torch.")
    methods = {"step": torch.no_grad()(inspect.unwrap(cls.step))} if is_torchs else {}
    return type(cls.__name__, (cls, _Unguarded), methods)


_Backtracking = _light(Backtracking)
_SGD, _Adam, _AdamW = map(_light, (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW))


def _fused(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    fits = all(p.is_floating_point() and p.is_contiguous() for p in tensors_of(params))
    return cls(params, fused=fits or None, **options)


def _nesterov(params: list[Any], momentum: float, **options: Any) -> Optimizer:
    optimizer: Optimizer = _SGD(params, momentum=momentum, nesterov=momentum > 0, **options)
    return optimizer


class FilterMuon(torch.optim.Muon):
    """torch's Muon takes matrices alone. As its author does, this flattens each filter to a row."""

    def __init__(self, params: list[Any], renormalize: bool = False, **options: Any) -> None:
        self._renormalize = renormalize
        groups = groups_of(params)
        self._matrices = {p: p.detach().flatten(1) for group in groups for p in group["params"]}
        flat = [each | {"params": [self._matrices[p] for p in each["params"]]} for each in groups]
        super().__init__(flat, **options)

    def step(self) -> None:  # type: ignore[override]
        for p, matrix in self._matrices.items():
            matrix.grad = None if p.grad is None else p.grad.flatten(1)
            if self._renormalize:
                matrix.mul_(len(matrix) ** 0.5 / matrix.norm())
        super().step()
        for p, matrix in self._matrices.items():
            if not p.is_contiguous():  # Then flattening made a copy.
                p.detach().copy_(matrix.view(p.shape))
            matrix.grad = None


_OURS: dict[str, Factory] = {
    "autosgm": _light(AutoSGM),
    "autosgm26": _light(AutoSGM26),
    "sgd": _SGD,
    "heavy_ball": _SGD,
    "nesterov": _nesterov,
    "adam": partial(_fused, _Adam),
    "adamw": partial(_fused, _AdamW),
    "backtracking": _Backtracking,
    "two_way_backtracking": partial(_Backtracking, variant="two_way"),
    "unbounded_backtracking": partial(_Backtracking, variant="unbounded"),
    "uncapped_backtracking": partial(_Backtracking, variant="uncapped"),
    "sls": _light(SLS),
    "sps": _light(SPS),
    "ponos": _light(PoNoS),
    "mbt": _light(MBT),
    "muon": FilterMuon,
}


def library_class(name: str) -> Factory:
    if name in _OURS:
        return _OURS[name]
    module, _, attribute = str(OPTIMIZERS[name].library_class).rpartition(".")
    package = OPTIMIZERS[name].distribution
    try:
        factory: Factory = getattr(import_module(module), attribute)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{name} needs {module}; install it on each worker: pip install {package}"
        ) from error
    return partial(ADAPTERS[name], factory) if name in ADAPTERS else factory


def applied_rate(name: str, optimizer: Optimizer, before: dict[str, Any]) -> Any:
    """The rate of a library's step, given the first parameter group as it was `before` it."""
    after = optimizer.param_groups[0]
    if name == "prodigy":
        t, (beta1, beta2) = before["k"] + 1, before["betas"]
        debias = (1 - beta2**t) ** 0.5 / (1 - beta1**t) if before["use_bias_correction"] else 1
        return before["d"] * before["lr"] * debias
    if name == "dadapt_adam":
        return before["d"] * before["lr"]
    if name == "dog":
        return after["eta"][0]
    if name == "adagrad":
        done = max(float(optimizer.state[p]["step"]) for p in after["params"]) - 1
        return before["lr"] / (1 + done * before["lr_decay"])
    return after.get("scheduled_lr", before["lr"])
