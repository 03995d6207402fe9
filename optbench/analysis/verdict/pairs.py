"""Entries two at a time, seed by seed."""

import itertools
import math
import operator
from typing import NamedTuple

from optbench.analysis.reports.wording import counted
from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.luck import budget_needed, with_luck
from optbench.analysis.verdict.minima import at_one_minimum
from optbench.analysis.verdict.scores import scores, survivors
from optbench.analysis.verdict.statistics import (
    ALPHA,
    Sample,
    counted_sample,
    finite,
    holm,
    is_heavy_tailed,
    log_ratios,
    p_of_a_sweep,
    sample,
)
from optbench.results.comparison import Basis, Obstacle, Pair, Verdict

# Past this many entries, only the leader's pairs are listed. The correction still counts them all.
MOST_ENTRIES_FOR_ALL_PAIRS = 20


class Gap(NamedTuple):
    a: Contender
    b: Contender
    seeds: list[int]
    differences: list[float | None]
    basis: Basis = "differences"
    tested: Sample | None = None
    """Of what `basis` names, with the sign that makes a lead of `a` negative."""
    p: float | None = None

    @property
    def a_leads(self) -> bool:
        return self.tested is not None and self.tested.mean < 0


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
    corrected = holm([gap.p for gap in gaps], family)
    return [_pair(contest, gap, p, family) for gap, p in zip(gaps, corrected, strict=True)]


def _gap(contest: Contest, a: Contender, b: Contender) -> Gap:
    of_a, of_b = ({run.seed: run for run in each.results} for each in (a, b))
    seeds = [seed for seed in of_a if seed in of_b]
    ours, theirs = (scores((own[seed] for seed in seeds), contest.metric) for own in (of_a, of_b))
    differences = list(map(_difference, ours, theirs))
    if not seeds:
        return Gap(a, b, seeds, differences)
    broke = [contest.broke(of_a[seed]) - contest.broke(of_b[seed]) for seed in seeds]
    is_sweep = len(seeds) > 1 and abs(sum(broke)) == len(seeds)
    basis: Basis
    if None in differences or is_sweep:
        # What the t test tends to as a broken seed is given an ever worse score.
        basis, tested = "breakdowns", counted_sample(broke, 1)
    else:
        basis, tested = _finite_gaps(contest, survivors(ours), survivors(theirs), len(seeds))
        leader, other = (a, b) if tested.mean < 0 else (b, a)
        tested = with_luck(tested, contest, leader, other, of_logs=basis == "log_ratios")
    p = min(p_of_a_sweep(len(seeds)), tested.p or 0) if is_sweep else tested.p
    return Gap(a, b, seeds, differences, basis, tested, p)


def _finite_gaps(
    contest: Contest, a: list[float], b: list[float], seeds: int
) -> tuple[Basis, Sample]:
    """One wild seed would hide every gap in its own variance, so then ratios are tested."""
    a, b = (list(map(contest.metric.as_loss, values)) for values in (a, b))
    if contest.exact and a:
        # A test function's losses lie decades apart, and have no noise.
        if min(*a, *b) > 0:
            return "log_ratios", Sample(1, log_ratios(a, b)[0], 0)
        return "differences", Sample(1, a[0] - b[0], 0)
    ties = [0.0] * (seeds - len(a))  # both diverged
    plain = counted_sample([*map(operator.sub, a, b), *ties], _unit(contest))
    if a and not contest.metric.is_fraction and is_heavy_tailed(a, b):
        ratios = sample([*log_ratios(a, b), *ties])
        # A winner must also be ahead in the mean, which ranks the entries.
        if ratios.mean * plain.mean > 0:
            return "log_ratios", ratios
    return "differences", plain


def _difference(a: float | None, b: float | None) -> float | None:
    if a is None or b is None:
        return 0.0 if a is b else None
    return a - b


def _unit(contest: Contest) -> float:
    """One example's share of a fraction; 0 for any other metric."""
    metric, sizes = contest.metric, contest.planned.workload.held_out
    return 1 / sizes[metric.split] if metric.is_fraction and metric.split else 0.0


def _pair(contest: Contest, gap: Gap, p: float | None, family: int) -> Pair:
    verdict, obstacle, reason = _judge(contest, gap, p, ALPHA / family)
    measured = _measured(contest, gap)
    unsettled = gap.tested if obstacle in ("noise", "search") else None
    alpha, budget = ALPHA / family, max(gap.a.entry.configurations, gap.b.entry.configurations)
    return Pair(
        a=gap.a.label,
        b=gap.b.label,
        seeds=gap.seeds,
        differences=gap.differences,
        mean=measured.mean if measured else None,
        interval=measured.interval if measured else None,
        search_luck=finite(measured.luck) if measured else None,
        p=None if contest.exact else p,
        p_uncorrected=None if contest.exact else gap.p,
        basis=gap.basis,
        verdict=verdict,
        obstacle=obstacle,
        reason=reason,
        seeds_needed=unsettled and unsettled.size_needed(alpha),
        budget_needed=unsettled
        and budget_needed(budget, unsettled.luck, unsettled.luck_allowed(alpha)),
    )


def _measured(contest: Contest, gap: Gap) -> Sample | None:
    """The gap in the metric's own units, whatever was tested."""
    if None in gap.differences or not gap.seeds:
        return None
    leader, other = (gap.a, gap.b) if gap.a_leads else (gap.b, gap.a)
    found = counted_sample(survivors(gap.differences), _unit(contest))
    return with_luck(found, contest, leader, other, of_logs=False)


def _judge(contest: Contest, gap: Gap, p: float | None, alpha: float) -> Judgement:
    a, b = gap.a, gap.b
    if missing := a.missing + b.missing:
        return _open("unfinished", f"the result of {counted(missing, 'run')} is missing")
    if all(map(contest.broke, (*a.results, *b.results))):
        return _open("both_diverged", "both diverged")
    if not gap.seeds:
        return _open("one_seed", "no seed is shared")
    tied = contest.exact and at_one_minimum(a.results[0], b.results[0])
    if tied or all(each == 0 for each in gap.differences):
        return Judgement("identical")
    if not contest.tuned and len(a.tried) != len(b.tried):
        sizes = f"{len(a.tried)} and {len(b.tried)} configurations"
        return _open("unequal_grids", f"the grids are unequal ({sizes}); match them, or add `tune`")
    if p is not None and p >= ALPHA and gap.tested and _is_up_to_the_search(gap.tested, alpha):
        return _open("search", "the gap is within the luck of the search")
    if not contest.exact:
        if p is None:
            return _open("one_seed", "one seed cannot tell a gap from noise")
        if p >= ALPHA:
            return _open("noise", _too_noisy(contest, gap))
        if not contest.tuned and p * _extra_chances(gap) >= ALPHA:
            return _open("reused_seeds", "the gap may be a lucky pick from a grid; add `tune`")
    return Judgement("a" if gap.a_leads else "b")


def _is_up_to_the_search(tested: Sample, alpha: float) -> bool:
    """Its luck is most of the error, or the seeds alone would have named a winner."""
    of_seeds = tested._replace(luck=0)
    return bool(tested.luck) and (tested.luck > of_seeds.error or (of_seeds.p or 0) < alpha)


def _too_noisy(contest: Contest, gap: Gap) -> str:
    broken = {each.label: sum(map(contest.broke, each.results)) for each in (gap.a, gap.b)}
    label, seeds = max(broken, key=broken.__getitem__), len(gap.seeds)
    if broken[label]:
        return f"the {broken[label]} of {seeds} seeds on which {label} broke down may be chance"
    return f"the gap is within the noise of {seeds} seeds"


def _open(obstacle: Obstacle, reason: str) -> Judgement:
    return Judgement("inconclusive", obstacle, reason)


def _extra_chances(gap: Gap) -> float:
    """Grids of one size still favour the entry that has more good configurations to be lucky with.

    The ratio would be Bonferroni's bound. Its root is enough, as benchmarks/verdict.py shows.
    """
    leader, other = (gap.a, gap.b) if gap.a_leads else (gap.b, gap.a)
    return math.sqrt(max(1, leader.in_contention / other.in_contention))
