"""What each parameter of a module is for."""

import re
from typing import get_args

from torch import nn

from optbench.spec.runs import Role

_HEAD_NAMES = ("head", "lm_head", "classifier")
_PARAMETRIZED = re.compile(r"\bparametrizations\.(\w+)\.original\d*$")


def roles_of(model: nn.Module) -> dict[str, Role]:
    """By the name of each trained parameter. The model's `parameter_roles` have the last word."""
    if (compiled := model._modules.get("_orig_mod")) is not None:
        return {f"_orig_mod.{name}": role for name, role in roles_of(compiled).items()}
    modules = dict(model.named_modules())
    tables = [x for x in modules.values() if isinstance(x, nn.Embedding | nn.EmbeddingBag)]
    looked_up = {parameter for table in tables for parameter in table.parameters()}
    linears = [name for name, module in modules.items() if isinstance(module, nn.Linear)]
    head = ([name for name in linears if name in _HEAD_NAMES] or linears or [None])[-1]
    roles = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            path, _, own_name = _PARAMETRIZED.sub(r"\1", name).rpartition(".")
            role = _role(modules[path], own_name, parameter, path == head)
            roles[name] = "embedding" if parameter in looked_up else role
    for name, role in getattr(model, "parameter_roles", {}).items():
        if name not in roles or role not in get_args(Role):
            raise ValueError(
                f"`parameter_roles` gives {name!r} the role {role!r}; "
                f"name a trained parameter, and one of {', '.join(get_args(Role))}"
            )
        roles[name] = role
    return roles


def _role(owner: nn.Module, name: str, parameter: nn.Parameter, is_head: bool) -> Role:
    kind, has_matrix = type(owner).__name__, any(p.dim() > 1 for p in owner.parameters())
    if re.search(r"Norm(\d[dD])?$", kind) or ("Norm" in kind and not has_matrix):
        return "norm"
    if "embed" in name:
        return "embedding"
    if "bias" in name or parameter.dim() < 2:
        return "bias"
    return "head" if is_head else "weight"
