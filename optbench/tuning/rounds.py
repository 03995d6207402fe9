"""A search's next round: new points around the best of those tried."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import scores
from optbench.results.jobs import JobRun
from optbench.spec.axes.grids import assign, describe
from optbench.spec.axes.sampling import (
    DRAWS_FOR_EACH_POINT,
    in_order,
    quantile_of,
    quantiles,
    value_at,
)
from optbench.spec.axes.spaces import Range
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.entries import Candidate
from optbench.spec.runs import Configuration, Group
from optbench.spec.searches import ROLE_RATES

# The share of the configurations tried that shapes the box.
ELITE = 0.2
# The box's reach from its centre, in standard deviations of the elite.
REACH = 1.6
# Its least reach from the best, as a share of the distance between evenly spread points.
LEAST_REACH = 0.7
# How far one round goes past the outermost rate, as a share of the default range.
WIDENING = 0.4
RUNNER_UP = 0.6
EVEN_STRETCH = 4


def next_round(contest: Contest, contender: Contender) -> list[Candidate]:
    """Empty once the budget is used, or while no configuration has a result."""
    entry, search = contender.entry, contender.entry.search
    had = {run.config for run in contender.runs if run.phase == "search"}
    if search is None or not contender.tried or len(had) >= entry.configurations:
        return []
    ends = entry.configurations - np.cumsum([0, *search.rounds[:0:-1]])
    wanted = int(ends[ends > len(had)].min()) - len(had)
    found: dict[str, Candidate] = {}
    for parent, moved in _proposals(contest, contender, len(had), wanted):
        varied = parent.varied | moved
        name = describe(entry.label, varied)
        if name not in had and (configuration := _moved(parent.configuration, moved)):
            found.setdefault(name, Candidate(name, varied, configuration))
        if len(found) == wanted:
            break
    return list(found.values())


def _proposals(
    contest: Contest, contender: Contender, used: int, wanted: int
) -> Iterator[tuple[JobRun, dict[str, Any]]]:
    """New values on each range, and one of the elite whose choices go with them."""
    search, space = contender.entry.search, contender.entry.space
    assert search is not None
    axes = {name: axis for name in in_order(space) if isinstance(axis := space[name], Range)}
    if not contest.selected_on.split and "weight_decay" in search.deferred:
        del axes["weight_decay"]  # it can only raise the training loss
    tried = [runs[0] for runs in contender.tried.values()]
    sound = [
        runs[0]
        for runs in contender.tried.values()
        if None not in scores(runs, contest.selected_on)
    ]
    elite = sound[: max(2, round(ELITE * len(tried)))]
    least = LEAST_REACH * len(tried) ** (-1 / len(axes)) / len(axes) ** 0.5
    boxes = [
        _extent(
            _places(axes, name, elite), _places(axes, name, tried), least, name in search.widening
        )
        for name in axes
    ]
    low, high = np.transpose(boxes)
    if elite and "lr" in axes:  # which is often best just short of a cliff
        beside = _bracket(_places(axes, "lr", elite), _places(axes, "lr", tried), widens=False)
        high[0] = max(high[0], beside[-1])
    # A stretch of the sequence is even where it starts at a multiple of a power of two.
    start = math.ceil(used / EVEN_STRETCH) * EVEN_STRETCH
    drawn = quantiles(len(axes), start + wanted * DRAWS_FOR_EACH_POINT)[start:]
    rows = (low + drawn * (high - low)).tolist()
    if sound and contender.entry.axes == 1:
        [name] = axes
        best = _places(axes, name, sound[: max(1, round(ELITE * len(tried))) + 1])
        along = _between(best, _places(axes, name, tried), name in search.widening, wanted)
        # The box stands in for any of these that the optimizer refuses.
        rows = [[place] for place in along] + rows
    for parent, row in zip(itertools.cycle(elite or tried), rows):
        moved = {
            name: value_at(axis, quantile, name in search.whole)
            for (name, axis), quantile in zip(axes.items(), row, strict=True)
        }
        yield parent, moved


def _between(best: list[float], tried: list[float], widens: bool, count: int) -> list[float]:
    """On a lone axis, new places that split the widest gaps beside the best.

    The last of `best` is a runner-up, in case noise has misplaced it. Its gaps count for less.
    """
    marks, inner = (_bracket(each, tried, widens) for each in (best, best[:-1] or best))
    gaps = list(itertools.pairwise(marks))
    widths = np.diff(marks) * [1 if {*ends} <= {*inner} else RUNNER_UP for ends in gaps]
    pieces = np.ones(len(gaps), int)
    for _ in range(count):
        pieces[np.argmax(widths / pieces)] += 1
    split = (np.linspace(*ends, parts + 1)[1:-1] for ends, parts in zip(gaps, pieces, strict=True))
    return [float(place) for places in split for place in places]


def _bracket(best: list[float], tried: list[float], widens: bool) -> list[float]:
    """The places tried from one neighbour of the best to the other, in order."""
    ends = (min(tried) - WIDENING, max(tried) + WIDENING) if widens else (0, 1)
    low = max((each for each in tried if each < min(best)), default=ends[0])
    high = min((each for each in tried if each > max(best)), default=ends[1])
    return sorted({low, high, *(each for each in tried if low < each < high)})


def _places(axes: dict[str, Range], name: str, runs: list[JobRun]) -> list[float]:
    """Until a role's rate has been varied, it stands where the entry's rate does in its range."""
    stand_in = "lr" if name in ROLE_RATES else name
    known = ((run, name if name in run.varied else stand_in) for run in runs)
    return [quantile_of(axes[key], run.varied[key]) for run, key in known if key in run.varied]


def _extent(
    elite: list[float], tried: list[float], least: float, widens: bool
) -> tuple[float, float]:
    """The box along one axis, in quantiles of its range."""
    if not elite:  # everything diverged, or the best still have this axis at its default
        return (min(tried) - WIDENING, min(tried)) if widens else (0, 1)
    weights = np.log(len(elite) + 0.5) - np.log(np.arange(1, len(elite) + 1))
    centre = np.average(elite, weights=weights)
    spread = np.sqrt(np.average((elite - centre) ** 2, weights=weights))
    best = elite[0]
    low = min(float(centre - REACH * spread), best - least)
    high = max(float(centre + REACH * spread), best + least)
    if not widens:
        return max(low, 0), min(high, 1)
    return (
        min(low, best - WIDENING) if best == min(tried) else low,
        max(high, best + WIDENING) if best == max(tried) else high,
    )


def _moved(parent: Configuration, values: dict[str, Any]) -> Configuration | None:
    """None where a built-in optimizer refuses the values, as it may beyond its default range."""
    fields = parent.model_dump(mode="json")
    if any(name.startswith("schedule.") for name in values):
        fields["schedule"] = fields["schedule"] or {"name": "constant"}
    for name in values.keys() & ROLE_RATES:
        fields.setdefault("groups", {}).setdefault(name.split(".")[1], {"hyperparameters": {}})
    try:
        moved = Configuration.model_validate(
            assign(fields, {_path(parent, name): value for name, value in values.items()})
        )
        parts: list[Configuration | Group] = [moved, *moved.groups.values()]
        for part in parts:
            owner, inherited = (part, {}) if part.optimizer else (moved, moved.hyperparameters)
            if owner.optimizer and not owner.source:
                schema = OPTIMIZERS[owner.optimizer].hyperparameters
                schema.model_validate(inherited | part.hyperparameters)
    except ValueError:
        return None
    return moved


def _path(configuration: Configuration, axis: str) -> str:
    """Where a configuration holds what an entry writes as `axis`."""
    root, _, rest = axis.partition(".")
    if root in configuration.hyperparameters:
        return f"hyperparameters.{axis}"
    if root == "groups":
        role, _, name = rest.partition(".")
        return f"groups.{role}.hyperparameters.{name}"
    return axis
