"""What `tune` searches for an entry, and in which rounds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from optbench.spec.axes.grids import is_range
from optbench.spec.axes.sampling import size_of
from optbench.spec.axes.spaces import Choice, LogUniform, Range, Space, Uniform
from optbench.spec.catalog.optimizers import OptimizerInfo

NARROWEST_ROUND = 4
MOST_ROUNDS = 5
RACE_SEEDS = 3
FEWEST_FINALISTS = 3
# A default space gains an axis for each this many configurations beyond the first as many.
BUDGET_FOR_AN_AXIS = 12

DECAY = LogUniform(log_uniform=(1e-5, 1.0))
MOMENTUM = Uniform(uniform=(0.5, 0.99))
WARM_UP = Uniform(uniform=(0.0, 0.2))
# On `lm`, each range is this many times the rate's. Its embedding starts far larger than the rest.
ROLE_RATES = {"groups.embedding.lr": 10, "groups.head.lr": 1}


class Search(BaseModel):
    rounds: list[int]
    """How many configurations each tries. The first explores, and the others refine."""
    whole: list[str]
    """The axes that count something."""
    widening: list[str]
    """The default ranges of rates, which grow where the best lies at their edge."""
    deferred: list[str]
    """The axes that stay at their defaults until the first round has found the rate."""


def default_rates(
    written: dict[str, Any], info: OptimizerInfo, takers: Mapping[str, OptimizerInfo], is_bare: bool
) -> Space:
    """The rates that an entry leaves unset. One with no range gets its optimizer's whole space."""
    space = {
        name: axis
        for name, axis in info.search_space.items()
        if name not in written
        and (is_bare or (isinstance(axis, Range) and not is_range(written.get("lr"))))
    }
    for role, taker in takers.items():
        own = default_rates(written["groups"][role], taker, {}, is_bare=False)
        space |= {f"groups.{role}.{name}": axis for name, axis in own.items()}
    return space


def role_rates(written: dict[str, Any], info: OptimizerInfo) -> Iterator[tuple[str, Range]]:
    """For an optimizer that keeps a rate for each group, and the roles that its entry leaves."""
    rate = info.search_space.get("lr")
    has_one_rate = info.line_search or not info.takes_groups or "lr" in info.shared
    has_own_groups = "groups" in info.hyperparameters.model_fields or written.get("adamw_lr")
    if has_one_rate or has_own_groups or not isinstance(rate, LogUniform):
        return
    for name, factor in ROLE_RATES.items():
        if name.split(".")[1] not in (written.get("groups") or {}):
            low, high = (float(f"{factor * end:.3g}") for end in rate.bounds)
            yield name, LogUniform(log_uniform=(low, high))


def is_lm(model: Any) -> bool:
    """Every value of a workload's `model`, as a spec writes it."""
    match model:
        case str():
            return model.lower() == "lm"
        case list():
            return all(map(is_lm, model))
        case {"name": inner} | {"values": inner}:
            return is_lm(inner)
    return False


def further_axes(written: dict[str, Any], info: OptimizerInfo) -> Iterator[tuple[str, Range]]:
    """What matters after the rate, the most first. Known by name, so that a plugin has them too."""
    defaults = {name: field.default for name, field in info.hyperparameters.model_fields.items()}
    if "weight_decay" in defaults and "weight_decay" not in written:
        yield "weight_decay", DECAY
    names = ["momentum", "betas", "beta_i", "beta1", *([] if info.line_search else ["beta"])]
    name = next((name for name in names if name in defaults), None)
    if name and name not in written:
        if isinstance(defaults[name], list | tuple):
            yield f"{name}.0", MOMENTUM
        elif isinstance(defaults[name], int | float) and 0 <= defaults[name] < 1:
            yield name, MOMENTUM
    has_warm_up = "warmup" in str(written.get("schedule")) or "warmup_steps" in defaults
    if "lr" in defaults and not info.line_search and not has_warm_up:
        yield "schedule.warmup_fraction", WARM_UP


def affordable_axes(budget: int) -> int:
    """How many of the further axes a budget can search."""
    return max(0, budget // BUDGET_FOR_AN_AXIS - 1)


def finalists_of(budget: int, axes: int) -> int:
    """How many of the best race: enough to span the axes, if a quarter of the budget is."""
    return min(budget, max(FEWEST_FINALISTS, min(axes + 1, budget // 4)))


def rounds_of(
    budget: int, explored: Space, whole: list[str], has_deferred: bool, has_open_end: bool
) -> list[int]:
    """A space with nothing between its points is drawn from once."""
    if (size := size_of(explored, whole)) < math.inf:
        return [int(min(budget, size))]
    choices: Space = {name: axis for name, axis in explored.items() if isinstance(axis, Choice)}
    ranges = len(explored) - len(choices)
    # Later rounds keep the choices of the best, so the first must give each its chance.
    least = NARROWEST_ROUND * int(size_of(choices, []))
    # Too few points for their dimensions would settle on the first slope that they meet.
    first = max(math.ceil(budget / (4 if has_deferred else 3)), 2 * ranges, least)
    # One round of refinement is worth more than those points, and only it can widen a range.
    if budget >= NARROWEST_ROUND + (NARROWEST_ROUND if has_open_end else least):
        first = min(first, budget - NARROWEST_ROUND)
    left = budget - first
    if left < NARROWEST_ROUND:
        return [budget]
    count = min(max(left // max(NARROWEST_ROUND, 2 * ranges), 1), MOST_ROUNDS - 1)
    return [first, *((left + turn) // count for turn in reversed(range(count)))]
