"""How much better or worse another search of the same space and budget might have ended.

A search can fall short in two ways. Noise can put the wrong finalist first, and the best
configuration can lie between those tried. The race shows both: how its results vary from seed to
seed, and how much further apart the finalists lie than that explains.
"""

import math
from collections.abc import Iterable

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import scores, survivors
from optbench.analysis.verdict.statistics import Sample, mean, residual_std
from optbench.results.jobs import JobRun
from optbench.spec.axes.sampling import size_of

# These were fitted to simulated and real searches: see benchmarks/verdict.py and searches.py.
SHARE_OF_A_STEP = 0.5
# What noise alone may put between two neighbouring finalists, in standard errors, squared.
NOISE_IN_A_STEP = 2.5
# With few tries for each axis, or many axes, finalists share a corner and hide what lies beyond.
FEW_TRIES = 4
MANY_AXES = 4
HIDDEN_STEPS = 1.5
MOST_BUDGET_NEEDED = 1024


def with_luck(
    gap: Sample, contest: Contest, leader: Contender, other: Contender, of_logs: bool
) -> Sample:
    """Two entries' gap, or that of their logarithms, with the error that their searches add.

    A lead is false only where the other's search fell short. One that did can see little of its own
    luck, so the leader's counts too, as far as the other's tries leave room for it.
    """
    of_a_run = (gap.std or 0) / math.sqrt(2)

    def table(configurations: Iterable[list[JobRun]]) -> list[list[float]]:
        """In the compared metric: a choice that suits only the validation data is luck too."""
        rows = (scores(runs, contest.metric) for runs in configurations)
        sound = [survivors(row) for row in rows if None not in row]
        return [[math.log(abs(x)) for x in row] for row in sound if all(row)] if of_logs else sound

    def room(contender: Contender) -> float:
        if not contender.is_tuned or not contender.entry.axes:
            return 0.0
        better_half = _range(table(contender.comparable.values())[: len(contender.tried) // 2 + 1])
        # With nothing untried, only noise can have misled it.
        return min(better_half, gap.std or 0) if _tried_all(contender) else better_half

    def shortfalls(contender: Contender) -> tuple[float, float]:
        """By noise, and by the step between the finalists."""
        most = min(room(contender), room(other))
        finalists = table(contender.finalists.values())
        seeds = min(map(len, finalists), default=1)
        finalists = [row[:seeds] for row in finalists]
        best = finalists[: contender.entry.axes + 1]
        steps = max(len(best) - 1, 1)
        width = min(_range(best), most)
        # Without a race, nothing shows how much of that is noise.
        by_noise = (residual_std(best) or 0) * math.sqrt(NOISE_IN_A_STEP * steps / seeds)
        step = math.sqrt(max(width - by_noise, 0)) * math.sqrt(width + by_noise) / steps
        # A finalist that stumbles on a seed has lost the race, and says little of the others.
        raced = residual_std(finalists)
        noise = (of_a_run if raced is None else min(raced, 2 * of_a_run)) / math.sqrt(seeds)
        return min(noise, most), SHARE_OF_A_STEP * step * _steps_away(contender)

    by_kind = zip(shortfalls(leader), shortfalls(other), strict=True)
    return gap._replace(luck=math.hypot(*map(mean, by_kind)))


def budget_needed(budget: int, luck: float, allowed: float) -> int | None:
    """A power of two that would shrink the luck to what is allowed, if twice as much halves it."""
    if luck <= allowed or not allowed:
        return None
    growth = 8.0 if luck == math.inf else min(luck / allowed, MOST_BUDGET_NEEDED)
    needed: int = 2 ** math.ceil(math.log2(budget * growth))
    return needed if needed <= MOST_BUDGET_NEEDED else None


def _steps_away(contender: Contender) -> float:
    """One for each axis, and more where several are hard to search."""
    axes = contender.entry.axes
    if axes < 2 or not contender.chosen:
        return axes
    if _is_at_a_cliff(contender, contender.chosen):
        return 2 * axes
    is_sparse = len(contender.tried) <= FEW_TRIES * axes or axes >= MANY_AXES
    return axes + HIDDEN_STEPS * is_sparse


def _is_at_a_cliff(contender: Contender, chosen: JobRun) -> bool:
    """A try diverged, or the worst had a higher rate than the best."""
    *_, worst = contender.tried.values()
    best, last = (run.varied.get("lr") for run in (chosen, worst[0]))
    is_higher = isinstance(best, float) and isinstance(last, float) and last > best
    return is_higher or None in scores(worst, contender.selected_on)


def _range(table: list[list[float]]) -> float:
    """Of its rows' means. One row sets no limit."""
    means = list(map(mean, table))
    return max(means) - min(means) if len(means) > 1 else math.inf


def _tried_all(contender: Contender) -> bool:
    space, search = contender.entry.space, contender.entry.search
    return size_of(space, search.whole if search else ()) <= len(contender.tried)
