"""How much better or worse another search of the same space and budget might have ended."""

import math

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import mean_of_all, scores, survivors
from optbench.analysis.verdict.statistics import Sample
from optbench.spec.axes.sampling import size_of

# Three are compared, and four from this budget on, where rounds have drawn the best together.
LARGE_BUDGET = 16
# As a share of the range of the best few. benchmarks/verdict.py and searches.py check it.
LUCK_OF_AN_AXIS = 0.36
# About the range that noise alone gives them, in standard deviations.
RANGE_OF_NOISE = 1.8
GROWTH_WITH_AXES = 0.7
# Luck falls about as this power of the budget.
DECLINE = 0.6
MOST_BUDGET_NEEDED = 1024
# In standard deviations over seeds. No seed would put a configuration so far behind first.
OUT_OF_REACH = 3


def with_luck(
    gap: Sample, contest: Contest, leader: Contender, other: Contender, of_logs: bool
) -> Sample:
    """Two entries' gap, or that of their logarithms, with the error that their searches add.

    A lead is false where the other's search fell short; a better one would only help the leader.
    But a search that missed the good region sees little of its own luck, and its rival's shows it.
    """
    noise = (gap.std or 0) / math.sqrt(2)
    behind, ahead = (_luck(contest, each, noise, of_logs) for each in (other, leader))
    return gap._replace(luck=math.sqrt(behind * ahead) if behind < ahead < math.inf else behind)


def _luck(contest: Contest, contender: Contender, noise: float, of_logs: bool) -> float:
    """Where the best few lie far apart, another search could end about as far from this one.

    They are the best on validation data, measured in the compared metric: a choice that suits
    only the validation data is luck too.
    """
    space, search = contender.entry.space, contender.entry.search
    size = size_of(space, search.whole if search else ())
    if not contender.is_tuned or size == 1:
        return 0.0
    tried = contender.comparable.values()
    means = survivors(mean_of_all(scores(runs, contest.metric)) for runs in tried)
    best = [math.log(abs(each)) for each in means if each] if of_logs else means
    best = best[: 3 if len(contender.tried) < LARGE_BUDGET else 4]
    if size <= len(contender.tried):  # nothing is untried, so only noise can have misled it
        near = [each for each in best if abs(each - best[0]) <= OUT_OF_REACH * noise]
        return LUCK_OF_AN_AXIS * (max(near, default=0) - min(near, default=0))
    if len(best) < 2:
        return math.inf
    width = (max(best) - min(best)) * (2 if len(best) == 2 else 1)
    # Each further axis leaves more room between the points, which matters where there is a slope.
    axes = sum(size_of({name: axis}, ()) > 1 for name, axis in space.items())
    slope = max(width - RANGE_OF_NOISE * noise, 0)
    return LUCK_OF_AN_AXIS * (width + (math.pow(axes, GROWTH_WITH_AXES) - 1) * slope)


def budget_needed(budget: int, luck: float, allowed: float) -> int | None:
    """About what would shrink the luck to what is allowed: a power of two."""
    if luck <= allowed or not allowed:
        return None
    growth = 8.0 if luck == math.inf else min(luck / allowed, MOST_BUDGET_NEEDED) ** (1 / DECLINE)
    needed: int = 2 ** math.ceil(math.log2(budget * growth))
    return needed if needed <= MOST_BUDGET_NEEDED else None
