"""From an entry's configuration to its optimizers, each with its groups of parameters."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

from torch import nn
from torch.optim import Optimizer

from optbench.engine.failures import ask_for_wrapper
from optbench.engine.feed import Feed
from optbench.engine.optimizers.library import library_class
from optbench.plugins import Registry
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.runs import Configuration, Role


class Context:
    """What an optimizer gets for an argument named `context`."""

    def __init__(self, model: nn.Module, members: list["Member"], steps: int, feed: Feed) -> None:
        self._model, self.has_shown_model = model, False
        self.roles: dict[Role, list[nn.Parameter]] = {role: [] for role in get_args(Role)}
        for member in members:
            self.roles[member.role].append(member.parameter)
        self.steps, self.steps_per_epoch = steps, feed.steps_per_epoch
        self.batch_size, self.train_size = feed.batch_size, len(feed.train)

    @property
    def model(self) -> nn.Module:
        self.has_shown_model = True  # It may set hooks, so its passes must be the module's own.
        return self._model


class Member(NamedTuple):
    name: str
    role: Role
    parameter: nn.Parameter


@dataclass(frozen=True)
class Part:
    """One optimizer of an entry, before it is built."""

    optimizer: str
    is_plugin: bool
    hyperparameters: dict[str, Any]
    members: list[Member]


def parts_of(configuration: Configuration, members: list[Member]) -> list[Part]:
    """The entry's own optimizer comes first. Roles that go to equal optimizers share one."""
    first = configuration.optimizer, bool(configuration.source), configuration.hyperparameters
    parts = [Part(*first, [])]
    takers: dict[Role, Part] = {}
    for role, group in configuration.groups.items():
        if group.optimizer:
            part = Part(group.optimizer, bool(group.source), group.hyperparameters, [])
            parts += [] if part in parts[1:] else [part]
            takers[role] = parts[parts.index(part, 1)]
    for member in members:
        takers.get(member.role, parts[0]).members.append(member)
    return [each for part in parts for each in _with_companions(part)]


def _with_companions(part: Part) -> Iterator[Part]:
    """Muon and its kin take hidden matrices only. Embeddings and the head go to AdamW too."""
    if part.is_plugin or not OPTIMIZERS[part.optimizer].hidden_only:
        yield part
        return
    own = dict(part.hyperparameters)
    adamw = {"lr": own.pop("adamw_lr") or own["lr"], "betas": own.pop("adamw_betas")}
    hidden = {m.name for m in part.members if m.role == "weight" and m.parameter.dim() > 1}
    yield replace(part, hyperparameters=own, members=[m for m in part.members if m.name in hidden])
    if rest := [m for m in part.members if m.name not in hidden]:
        yield Part("adamw", False, adamw | {"weight_decay": own["weight_decay"]}, rest)


def build(
    part: Part, configuration: Configuration, context: Context, plugins: Registry
) -> Optimizer:
    groups = _groups(part, configuration)
    changed = {name for group in groups for name in group} - {"params"}
    params = groups if changed else groups[0]["params"]
    if part.is_plugin:
        optimizer = _of_plugin(part, params, bool(changed), context, plugins)
    else:
        optimizer = _of_library(part, params, context)
    for name in sorted(changed - getattr(optimizer, "defaults", {}).keys()):
        if name == "weight_decay" and configuration.no_decay:
            raise ValueError(f"{part.optimizer} has no weight_decay; remove no_decay")
        raise ValueError(
            f"{part.optimizer} keeps no {name} for each group. Hand the role to a second one: "
            f"groups: {{ROLE: {{name: {part.optimizer}, {name}: ...}}}}"
        )
    return optimizer


def _groups(part: Part, configuration: Configuration) -> list[dict[str, Any]]:
    """Those that keep the entry's values come first, since the `lr` series is the first group's."""
    groups: dict[str, dict[str, Any]] = {"{}": {"params": []}}
    for _, role, parameter in part.members:
        given = configuration.groups.get(role)
        values: dict[str, Any] = (
            dict(given.hyperparameters) if given and not given.optimizer else {}
        )
        values |= {"weight_decay": 0.0} if role in configuration.no_decay else {}
        values = {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}
        groups.setdefault(repr(values), {"params": [], **values})["params"].append(parameter)
    return [group for group in groups.values() if group["params"]]


def _of_library(part: Part, params: list[Any], context: Context) -> Optimizer:
    info, make = OPTIMIZERS[part.optimizer], library_class(part.optimizer)
    options = info.hyperparameters.model_validate(part.hyperparameters).model_dump()
    if info.hidden_only:
        del options["adamw_lr"], options["adamw_betas"]
    offers = {
        "steps_per_epoch": context.steps_per_epoch,
        "batch_share": context.batch_size / context.train_size,
        "roles": context.roles,
    }
    asked = offers.keys() & inspect.signature(make).parameters.keys()
    return make(params, **options, **{name: offers[name] for name in asked})


def _of_plugin(
    part: Part, params: list[Any], has_groups: bool, context: Context, plugins: Registry
) -> Optimizer:
    factory = plugins.optimizer(part.optimizer)
    if has_groups and "params" not in factory.asks_for.values():
        raise ValueError(
            f"{part.optimizer} is not given a list of parameters, and so makes its own groups; "
            "remove `no_decay`, and the `groups` that name no optimizer"
        )
    offers: dict[str, Callable[[], Any]] = {
        "params": lambda: params,
        "named_parameters": lambda: [(member.name, member.parameter) for member in part.members],
        "model": lambda: context.model,
        "context": lambda: context,
    }
    supplied = {name: offers[wanted]() for name, wanted in factory.asks_for.items()}
    try:
        optimizer: Optimizer = factory(*supplied.values(), **part.hyperparameters)
    except Exception as error:
        ask_for_wrapper(error, part.optimizer)
        raise
    if not (hasattr(optimizer, "step") and getattr(optimizer, "param_groups", None)):
        raise TypeError(f"{part.optimizer} must give a torch optimizer, not {type(optimizer)}")
    return optimizer
