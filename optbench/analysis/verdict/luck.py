"""How much better or worse another search of the same space and budget might have ended.

A search stops within a step of the best configuration, as a rounded number is within a step of the
true one. Its finalists show what a step is worth.
"""

import math
from collections.abc import Iterable

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import mean_of_all, scores, survivors
from optbench.analysis.verdict.statistics import Sample
from optbench.results.jobs import JobRun
from optbench.spec.axes.sampling import size_of

# The standard deviation of an error that is spread evenly over one step.
ROUNDING = 1 / math.sqrt(12)
MOST_BUDGET_NEEDED = 1024


def with_luck(
    gap: Sample, contest: Contest, leader: Contender, other: Contender, of_logs: bool
) -> Sample:
    """Two entries' gap, or that of their logarithms, with the error that their searches add.

    A lead is false only where the other's search fell short. One that did can see little of its own
    luck, so the leader's counts too, as far as the other's tries leave room for it.
    """

    def values(configurations: Iterable[list[JobRun]]) -> list[float]:
        """In the compared metric: a choice that suits only the validation data is luck too."""
        means = survivors(mean_of_all(scores(runs, contest.metric)) for runs in configurations)
        return [math.log(abs(each)) for each in means if each] if of_logs else means

    def room(contender: Contender) -> float:
        if not contender.is_tuned or not contender.entry.axes:
            return 0.0
        sound = values(contender.comparable.values())
        better_half = _range(sound[: len(contender.tried) // 2 + 1])
        # With nothing untried, only noise can have misled it.
        return min(better_half, gap.std or 0) if _tried_all(contender) else better_half

    def luck(contender: Contender) -> float:
        axes, finalists = contender.entry.axes, contender.finalists.values()
        best = values(finalists)[: axes + 1]
        steps = max(len(best) - 1, 1)
        step = min(_range(best), room(contender), room(other)) / steps
        seeds = min(map(len, finalists), default=1)
        # What noise alone would put between them does not add up over the axes, as a slope does.
        noise = min(step, (gap.std or 0) / math.sqrt(seeds * steps))
        slopes = axes + _is_cornered(contender)
        return ROUNDING * math.hypot(noise, slopes * math.sqrt(step**2 - noise**2))

    readings = _readings(leader) + _readings(other)
    return gap._replace(luck=math.hypot(luck(leader), luck(other)), readings=readings)


def budget_needed(budget: int, luck: float, allowed: float) -> int | None:
    """A power of two that would shrink the luck to what is allowed, if twice as much halves it."""
    if luck <= allowed or not allowed:
        return None
    growth = 8.0 if luck == math.inf else min(luck / allowed, MOST_BUDGET_NEEDED)
    needed: int = 2 ** math.ceil(math.log2(budget * growth))
    return needed if needed <= MOST_BUDGET_NEEDED else None


def _is_cornered(contender: Contender) -> bool:
    """Among several axes, the best may lie against a cliff, which is as hard as one more axis.

    There is one where a try diverged, or the worst had a higher rate than the best.
    """
    if contender.entry.axes < 2 or not contender.chosen:
        return False
    *_, worst = contender.tried.values()
    best, last = (run.varied.get("lr") for run in (contender.chosen, worst[0]))
    is_higher = isinstance(best, float) and isinstance(last, float) and last > best
    return is_higher or None in scores(worst, contender.selected_on)


def _readings(contender: Contender) -> int:
    """Several axes show two steps, unless further rounds or a cliff drew the finalists together."""
    entry = contender.entry
    is_refined_again = entry.search and len(entry.search.rounds) > 2
    return 1 if entry.axes < 2 or is_refined_again or _is_cornered(contender) else 2


def _range(values: list[float]) -> float:
    """One value sets no limit."""
    return max(values) - min(values) if len(values) > 1 else math.inf


def _tried_all(contender: Contender) -> bool:
    space, search = contender.entry.space, contender.entry.search
    return size_of(space, search.whole if search else ()) <= len(contender.tried)
