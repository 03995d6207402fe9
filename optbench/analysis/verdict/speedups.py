"""How long the baseline must train to reach an entry's result.

The baseline trains at several lengths, each with its whole schedule. The answer is read between
those lengths, and never beyond them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from optbench.analysis.verdict.contenders import Contender, Contest, mean_passes
from optbench.analysis.verdict.minima import at_one_minimum
from optbench.analysis.verdict.scores import grouped, scores, survivors, with_results
from optbench.analysis.verdict.statistics import ALPHA, mean
from optbench.results.comparison import Ratio, Speedup
from optbench.results.jobs import JobRun
from optbench.spec.lengths import fine_length, ladder

Values = NDArray[np.float64]
Rungs = dict[int, list[JobRun]]
"""The baseline's runs by their planned steps, rising, each in the order of seeds."""

POINTS = 1024


class Reach(NamedTuple):
    """The steps in which the baseline reaches a result, with their interval. None is unknown."""

    steps: float | None
    low: float | None
    high: float | None


def speedups(contest: Contest, ranked: list[Contender], baseline: Contender) -> list[Speedup]:
    rungs = _rungs(contest, baseline)
    return [
        _speedup(each, baseline, _stated(contest, _reach(contest, each, rungs)))
        for each in _measurable(contest, ranked, baseline)
    ]


def further_lengths(contest: Contest, baseline: Contender) -> set[int]:
    """Those that the baseline has trained at, and the next that any entry's answer needs."""
    own = contest.planned.workload.steps
    had = {own, *(run.workload.steps for run in _at_other_lengths(baseline))}
    wanted, rungs, coarse = set(had), _rungs(contest, baseline), ladder(own)
    for contender in _measurable(contest, contest.contenders, baseline):
        steps, low, high = _reach(contest, contender, rungs)
        # Past a length at which it diverged or failed, the baseline has nothing more to show.
        if low is None and min(had) in rungs:
            wanted.update([each for each in coarse if each < min(had)][-1:])
        if high is None and max(had) in rungs:
            wanted.update([each for each in coarse if each > max(had)][:1])
        if steps is not None and low != high:
            below = max((each for each in had if each <= steps), default=None)
            above = min((each for each in had if each >= steps), default=None)
            if below in coarse and above in coarse:
                wanted.add(fine_length(own, steps))
    return wanted - {own}


def _measurable(
    contest: Contest, contenders: list[Contender], baseline: Contender
) -> Iterator[Contender]:
    if _is_sound(contest, baseline.results):
        sound = (each for each in contenders if _is_sound(contest, each.results))
        yield from (each for each in sound if each is not baseline)


def _is_sound(contest: Contest, runs: list[JobRun]) -> bool:
    has_all = [run.seed for run in runs] == sorted(contest.seeds)
    return has_all and None not in scores(runs, contest.metric) and all(run.steps for run in runs)


def _at_other_lengths(baseline: Contender) -> list[JobRun]:
    config = baseline.chosen and baseline.chosen.config
    return [run for run in baseline.runs if run.phase == "length" and run.config == config]


def _rungs(contest: Contest, baseline: Contender) -> Rungs:
    further = (run for run in _at_other_lengths(baseline) if run.seed in contest.seeds)
    runs = with_results([*baseline.results, *further], contest.metric)
    by_length = grouped(runs, lambda run: run.workload.steps)
    return {at: by_length[at] for at in sorted(by_length) if _is_sound(contest, by_length[at])}


def _reach(contest: Contest, contender: Contender, rungs: Rungs) -> Reach:
    if contest.exact:
        for [run] in rungs.values():
            if at_one_minimum(run, contender.results[0]):
                return Reach(run.steps, run.steps, run.steps)
    # A run that stopped by itself took fewer steps than it was given.
    taken = {_steps(runs): runs for runs in rungs.values()}
    lengths = np.log(sorted(taken))
    gaps = _gaps(contest, [taken[each] for each in sorted(taken)], contender.results)
    if len(contest.seeds) == 1:
        along, curve = _between(lengths, gaps, smooth=True)
        # With no noise to be seen, the lengths on either side are the interval.
        found = _crossing(along, curve, np.zeros(len(along)))
        around = _crossing(lengths, gaps, np.zeros(len(lengths)))
        return around._replace(steps=found.steps)
    smooth, straight = (
        _crossing(along, curve, _margin(curve))
        for along, curve in (_between(lengths, gaps, each) for each in (True, False))
    )
    # How far two ways of joining the lengths differ shows the error of joining them at all.
    return Reach(
        smooth.steps,
        smooth.low and straight.low and min(smooth.low, straight.low),
        smooth.high and straight.high and max(smooth.high, straight.high),
    )


def _stated(contest: Contest, reach: Reach) -> Reach:
    """One seed of a noisy workload gives no interval."""
    is_blind = len(contest.seeds) == 1 and not contest.exact and reach.steps is not None
    return Reach(reach.steps, None, None) if is_blind else reach


def _gaps(contest: Contest, rungs: list[list[JobRun]], results: list[JobRun]) -> Values:
    """[lengths, seeds]: how much worse the baseline is. Losses fall straighter in logarithms."""
    metric = contest.metric
    values = np.array([survivors(scores(runs, metric)) for runs in (*rungs, results)])
    if not metric.is_fraction and (values > 0).all():
        values = np.log(values)
    gaps: Values = (values[:-1] - values[-1]) * metric.as_loss(1)
    return gaps


def _between(lengths: Values, gaps: Values, smooth: bool) -> tuple[Values, Values]:
    """Each seed's gap on a fine grid of lengths."""
    from scipy.interpolate import PchipInterpolator, make_interp_spline  # slow to import

    if len(lengths) == 1:
        return lengths, gaps
    along = np.union1d(np.linspace(lengths[0], lengths[-1], POINTS), lengths)
    joined = PchipInterpolator(lengths, gaps) if smooth else make_interp_spline(lengths, gaps, k=1)
    return along, joined(along)


def _margin(gaps: Values) -> Values:
    """Half the paired t interval at each length."""
    seeds = gaps.shape[1]
    half: Values = stdtrit(seeds - 1, 1 - ALPHA / 2) * gaps.std(1, ddof=1) / math.sqrt(seeds)
    return half


def _crossing(along: Values, gaps: Values, margin: Values) -> Reach:
    """Where the mean gap first closes, between where it is clearly open and clearly overtaken."""
    gap, steps = gaps.mean(1), np.exp(along)
    first = int(np.argmax(gap <= 0)) if (gap <= 0).any() else len(gap)
    behind, ahead = steps[:first][(gap > margin)[:first]], steps[first:][(gap < -margin)[first:]]
    is_inside = first < len(gap) and (first > 0 or gap[0] == 0)
    return Reach(
        float(steps[first]) if is_inside else None,
        float(behind[-1]) if len(behind) else None,
        float(ahead[0]) if len(ahead) else None,
    )


def _steps(runs: list[JobRun]) -> float:
    return mean([run.steps for run in runs])


def _speedup(contender: Contender, baseline: Contender, reach: Reach) -> Speedup:
    def ratio(factor: float | None) -> Ratio:
        steps, low, high = (each and factor and each * factor for each in reach)
        return Ratio(ratio=steps, interval=(low, high))

    per_step = (mean_passes(baseline.results) or 0) / _steps(baseline.results)
    by_passes = per_step / (mean_passes(contender.results) or math.inf)
    theirs, ours = baseline.seconds_per_pass, contender.seconds_per_pass
    return Speedup(
        label=contender.label,
        over=baseline.label,
        steps=ratio(1 / _steps(contender.results)),
        passes=ratio(by_passes),
        seconds=ratio(by_passes * theirs / ours if theirs and ours else None),
    )
