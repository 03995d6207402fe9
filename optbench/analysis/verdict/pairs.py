"""Entries two at a time, seed by seed."""

import itertools
import math
from typing import NamedTuple

from optbench.analysis.reports.wording import counted
from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.minima import at_one_minimum
from optbench.analysis.verdict.scores import scores, scores_by_seed, survivors
from optbench.analysis.verdict.statistics import ALPHA, Sample, counted_sample, holm
from optbench.results.comparison import Obstacle, Pair, Verdict

# Past this many entries, only the leader's pairs are listed. The correction still counts them all.
MOST_ENTRIES_FOR_ALL_PAIRS = 20


class Gap(NamedTuple):
    a: Contender
    b: Contender
    seeds: list[int]
    differences: list[float | None]
    tested: Sample | None
    """Of `differences`; or, if one entry diverged where the other did not, of who diverged."""
    a_leads: bool


class Judgement(NamedTuple):
    verdict: Verdict
    obstacle: Obstacle | None = None
    reason: str | None = None


def pairs(contest: Contest, ranked: list[Contender], baseline: str | None) -> list[Pair]:
    """Every pair with the better ranked as `a`, or each entry with the baseline as `b`."""
    present = [each for each in ranked if each.results]
    family = math.comb(len(present), 2)
    if baseline is not None:
        matches = [(a, b) for b in present if b.label == baseline for a in present if a is not b]
        family = len(matches)
    elif len(present) > MOST_ENTRIES_FOR_ALL_PAIRS:
        matches = [(present[0], other) for other in present[1:]]
    else:
        matches = list(itertools.combinations(present, 2))
    gaps = [_gap(contest, a, b) for a, b in matches]
    corrected = holm([gap.tested.p if gap.tested else None for gap in gaps], family)
    return [_pair(contest, gap, p, family) for gap, p in zip(gaps, corrected, strict=True)]


def _gap(contest: Contest, a: Contender, b: Contender) -> Gap:
    of_a, of_b = (scores_by_seed(each.results, contest.metric) for each in (a, b))
    seeds = [seed for seed in of_a if seed in of_b]
    differences = [_difference(of_a[seed], of_b[seed]) for seed in seeds]
    if not seeds:
        return Gap(a, b, seeds, differences, None, False)
    if None in differences:
        # What the t test tends to as a diverged seed is given an ever worse score.
        tested = counted_sample([(of_a[seed] is None) - (of_b[seed] is None) for seed in seeds], 1)
        return Gap(a, b, seeds, differences, tested, tested.mean < 0)
    tested = counted_sample(survivors(differences), _unit(contest))
    return Gap(a, b, seeds, differences, tested, contest.metric.as_loss(tested.mean) < 0)


def _difference(a: float | None, b: float | None) -> float | None:
    if a is None or b is None:
        return 0.0 if a is b else None
    return a - b


def _unit(contest: Contest) -> float:
    """One example's share of a fraction; 0 for any other metric."""
    metric, sizes = contest.metric, contest.planned.workload.held_out
    return 1 / sizes[metric.split] if metric.is_fraction and metric.split else 0.0


def _pair(contest: Contest, gap: Gap, p: float | None, family: int) -> Pair:
    verdict, obstacle, reason = _judge(contest, gap, p)
    measured = gap.tested if None not in gap.differences else None
    noisy = gap.tested if obstacle == "noise" else None
    return Pair(
        a=gap.a.label,
        b=gap.b.label,
        seeds=gap.seeds,
        differences=gap.differences,
        mean=measured.mean if measured else None,
        interval=measured.interval if measured else None,
        p=p,
        p_uncorrected=gap.tested.p if gap.tested else None,
        verdict=verdict,
        obstacle=obstacle,
        reason=reason,
        seeds_needed=noisy.size_needed(ALPHA / family) if noisy else None,
    )


def _judge(contest: Contest, gap: Gap, p: float | None) -> Judgement:
    a, b = gap.a, gap.b
    if missing := a.missing + b.missing:
        return _open("unfinished", f"the result of {counted(missing, 'run')} is missing")
    if not survivors(scores((*a.results, *b.results), contest.metric)):
        return _open("both_diverged", "both diverged")
    tied = contest.exact and at_one_minimum(a.results[0], b.results[0])
    if tied or all(each == 0 for each in gap.differences):
        return Judgement("identical")
    if not contest.tuned and len(a.tried) != len(b.tried):
        sizes = f"{len(a.tried)} and {len(b.tried)} configurations"
        return _open("unequal_grids", f"the grids are unequal ({sizes}); match them, or add `tune`")
    if not contest.exact:
        if p is None:
            return _open("one_seed", "one seed cannot tell a gap from noise")
        if p >= ALPHA:
            return _open("noise", f"the gap is within the noise of {len(gap.seeds)} seeds")
        if not contest.tuned and p * _extra_chances(gap) >= ALPHA:
            return _open("reused_seeds", "the gap may be a lucky pick from a grid; add `tune`")
    return Judgement("a" if gap.a_leads else "b")


def _open(obstacle: Obstacle, reason: str) -> Judgement:
    return Judgement("inconclusive", obstacle, reason)


def _extra_chances(gap: Gap) -> float:
    """Grids of one size still favour the entry that has more good configurations to be lucky with.

    The ratio would be Bonferroni's bound. Its root is enough, as benchmarks/verdict.py shows.
    """
    leader, other = (gap.a, gap.b) if gap.a_leads else (gap.b, gap.a)
    return math.sqrt(max(1, leader.in_contention / other.in_contention))
