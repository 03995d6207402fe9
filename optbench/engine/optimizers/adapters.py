"""How the baselines are built whose classes need more than parameters and their own arguments.

Each takes the library's class first. Most of them undo a default that would quietly leave part of
the method, or of the entry, without effect.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.backends import opt_einsum
from torch.optim import Optimizer

from optbench.spec.runs import Role

Factory = Callable[..., Optimizer]
Group = dict[str, Any]

# What torch's strong Wolfe search allows itself when it is given no limit.
WOLFE_TRIALS = 25


def groups_of(params: list[Any]) -> list[Group]:
    return params if isinstance(params[0], dict) else [{"params": params}]


def tensors_of(params: list[Any]) -> list[Tensor]:
    return [p for group in groups_of(params) for p in group["params"]]


def _lbfgs(cls: Factory, params: list[Any], max_iter: int, **options: Any) -> Optimizer:
    """torch's budget of 1.25 passes an iteration cuts a step short, and can leave it no trial."""
    return cls(params, max_iter=max_iter, max_eval=1 + max_iter * (1 + WOLFE_TRIALS), **options)


def _decoupled(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    """As in these methods' papers."""
    return cls(params, weight_decouple=True, **options)


def _soap(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    """With nothing to precondition it would be Adam."""
    matrices = [p for p in tensors_of(params) if p.dim() > 1]
    shortest = min(side for p in matrices or tensors_of(params) for side in p.shape)
    if options["max_precondition_dim"] < shortest:
        raise ValueError(f"soap would be Adam; raise max_precondition_dim to {shortest} or more")
    return cls(params, precondition_1d=not matrices, **options)


def _mars(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    """Vectors take AdamW, whose rate and decay would otherwise ignore the entry's."""
    groups = [
        group | {"weight_decay_1d": (options | group)["weight_decay"]}
        for group in groups_of(params)
    ]
    has_matrices = any(p.dim() > 1 for p in tensors_of(params))
    return cls(groups, lr_1d=options["lr"], optimize_1d=not has_matrices, **options)


def _sam(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    return cls(params, torch.optim.SGD, **options)


def _shampoo(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    """At the length of RMSprop's step, so that one rate suits AdamW too."""
    from pytorch_optimizer.optimizer.shampoo.utils import LayerWiseGrafting

    return cls(
        params,
        graft_type=LayerWiseGrafting.RMSPROP,
        start_preconditioning_step=1,
        # Or a small matrix would be merged into a vector, and a large one passed over.
        shape_interpretation=False,
        no_preconditioning_for_layers_with_dim_gt=math.inf,
        moving_average_for_momentum=True,
        decoupled_weight_decay=True,
        **options,
    )


def _normuon(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    optimizer = cls([group | {"use_muon": True} for group in groups_of(params)], **options)
    optimizer.defaults |= options  # It heeds each group's, but does not say so.
    return optimizer


def _kron(cls: Factory, params: list[Any], **options: Any) -> Optimizer:
    """Its factors are rebalanced at each update, where numpy's unseeded generator would choose."""
    if not opt_einsum.is_available():  # Without it, torch multiplies in a ruinous order.
        raise ModuleNotFoundError("kron needs opt_einsum on each worker: pip install opt_einsum")
    return cls(params, balance_prob=1.0, **options)


def _scion(
    cls: Factory,
    params: list[Any],
    roles: Mapping[Role, list[Tensor]],
    sign_scale: float,
    **options: Any,
) -> Optimizer:
    """As in its paper, embeddings and the head step by their signs."""
    from pytorch_optimizer.optimizer.scion import LMONorm

    ends = {p for p in roles["embedding"] + roles["head"] if p.dim() == 2}
    norms = {False: {}, True: {"norm_type": LMONorm.SIGN, "scale": sign_scale}}
    groups = [
        group | norm | {"params": [p for p in group["params"] if (p in ends) == is_end]}
        for group in groups_of(params)
        for is_end, norm in norms.items()
    ]
    for each in (options, *groups):  # The library's momentum is the new gradient's share.
        each |= {"momentum": 1 - each["momentum"]} if "momentum" in each else {}
    return cls([group for group in groups if group["params"]], **options)


ADAPTERS: dict[str, Factory] = {
    "lbfgs": _lbfgs,
    "ademamix": _decoupled,
    "dadapt_adam": _decoupled,
    "soap": _soap,
    "mars": _mars,
    "sam": _sam,
    "shampoo": _shampoo,
    "normuon": _normuon,
    "kron": _kron,
    "scion": _scion,
}
