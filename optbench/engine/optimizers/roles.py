"""What each parameter of a module is for."""

from typing import get_args

from torch import nn

from optbench.spec.runs import Role

_HEAD_NAMES = ("head", "lm_head", "classifier")


def roles_of(model: nn.Module) -> dict[str, Role]:
    """By the name of each trained parameter. The model's `parameter_roles` have the last word."""
    modules = dict(model.named_modules())
    linears = [name for name, module in modules.items() if isinstance(module, nn.Linear)]
    head = ([name for name in linears if name in _HEAD_NAMES] or linears or [None])[-1]
    roles = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            path, _, own_name = name.rpartition(".")
            roles[name] = _role(modules[path], own_name, parameter, path == head)
    for name, role in getattr(model, "parameter_roles", {}).items():
        if name not in roles or role not in get_args(Role):
            raise ValueError(
                f"`parameter_roles` gives {name!r} the role {role!r}; "
                f"name a trained parameter, and one of {', '.join(get_args(Role))}"
            )
        roles[name] = role
    return roles


def _role(owner: nn.Module, name: str, parameter: nn.Parameter, is_head: bool) -> Role:
    if "Norm" in type(owner).__name__:
        return "norm"
    if isinstance(owner, nn.Embedding | nn.EmbeddingBag) or "embed" in name:
        return "embedding"
    if "bias" in name or parameter.dim() < 2:
        return "bias"
    return "head" if is_head else "weight"
