"""One series of a job, as a mean and a band over seeds for each configuration."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.analysis.series import (
    PASSES_A_STEP,
    ReadSeries,
    Values,
    Window,
    nullable,
    packs,
    telling_places,
    windows,
)
from optbench.analysis.verdict.contenders import contests
from optbench.analysis.verdict.scores import grouped
from optbench.results.curves import Curve, CurveQuery, Curves, Divergence, XAxis
from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan
from optbench.spec.runs import ModelWorkload, Workload

Steps = NDArray[np.int64]

ReadSeeds = Callable[[list[JobRun], Window], Iterator[Points]]
"""One series of each of these runs that has it, read as it is consumed."""


class Seeds(NamedTuple):
    """The runs of one configuration on one workload."""

    runs: list[JobRun]
    best: bool
    seconds_per_pass: float | None


class Band(NamedTuple):
    step: Steps
    x: NDArray[np.number]
    total: Values
    low: Values
    high: Values
    seeds: NDArray[np.int32]

    def at(self, places: slice | NDArray[np.intp]) -> "Band":
        columns: Iterable[NDArray[Any]] = self
        return Band._make(column[places] for column in columns)


class Cost(NamedTuple):
    """The seeds' mean passes beyond those of plain steps, which still rise where a seed stops."""

    step: Steps
    surplus: Values
    """The running total before the first of these steps, and by each."""


def curves(plan: Plan, runs: Sequence[JobRun], read: ReadSeries, query: CurveQuery) -> Curves:
    require_known(plan, query.workload, query.label)
    groups = list(_asked_for(plan, runs, query))
    if query.x == "seconds":
        if not (plan.spec.speedup or any(each.target for each in plan.workloads)):
            raise SpecError("x", "this job times no run; give it `speedup: true` or a `target`")
        groups = [group for group in groups if group.seconds_per_pass]
    in_order = [run for group in groups for run in group.runs]
    series, passes = (_reading_ahead(read, name, in_order) for name in (query.series, "passes"))
    drawn = (_curve(group, series, passes, query) for group in groups)
    kept = [curve for curve in drawn if curve.x or curve.diverged]
    return Curves(series=query.series, x=query.x, curves=kept)


def require_known(plan: Plan, workload: int | None, *asked: str | None) -> None:
    if workload is not None and workload >= len(plan.workloads):
        raise SpecError("workload", f"this job's workloads are 0 to {len(plan.workloads) - 1}")
    labels = [entry.label for entry in plan.entries]
    for label in asked:
        if label is not None and label not in labels:
            raise SpecError("label", unknown("label", label, labels))


def _asked_for(plan: Plan, runs: Sequence[JobRun], query: CurveQuery) -> Iterator[Seeds]:
    phase = "final" if any(run.phase == "final" for run in runs) else "search"
    for contest in contests(plan, runs, query.metric):
        for contender in contest.contenders if query.workload in (None, contest.index) else ():
            shown = [run for run in contender.runs if run.phase == phase]
            if query.configs == "tried":
                further = {run.config for run in shown}
                searched = (run for run in contender.runs if run.phase == "search")
                shown += [run for run in searched if run.config not in further]
            if not shown or query.label not in (None, contender.label):
                continue
            # Until a run has ended, the one that is furthest along stands for its entry.
            best = contender.chosen or max(shown, key=lambda run: run.steps)
            for config, own in grouped(shown, lambda run: run.config).items():
                if query.configs != "best" or config == best.config:
                    yield Seeds(
                        sorted(own, key=lambda run: run.seed),
                        config == best.config,
                        contender.seconds_per_pass,
                    )


def _reading_ahead(read: ReadSeries, name: str, runs: list[JobRun]) -> ReadSeeds:
    """A short run is read together with those that will be asked for next."""
    ids = [tuple(run.id for run in pack) for pack in packs(runs)]
    pack_of = {run_id: pack for pack in ids for run_id in pack}
    load = lru_cache(maxsize=1)(lambda pack, window: read(pack, name, *window))

    def read_seeds(seeds: list[JobRun], window: Window) -> Iterator[Points]:
        for run in seeds:
            if (points := load(pack_of[run.id], window).get(run.id)) is not None:
                yield points

    return read_seeds


def _curve(group: Seeds, series: ReadSeeds, passes: ReadSeeds, query: CurveQuery) -> Curve:
    first = group.runs[0]
    diverged = [run for run in group.runs if run.state == "diverged"]
    last_steps = np.array([run.steps for run in diverged], np.int64)
    # Each window is thinned as it is read, and then what is left of them all.
    parts, left_out, ends = [], 0, np.zeros(len(diverged))
    cost = Cost(np.empty(0, np.int64), np.zeros(1))
    for window in windows(max(run.steps for run in group.runs)):
        if query.x in ("passes", "seconds"):
            cost = _cost(passes(group.runs, window), cost)
        band = _band(series(group.runs, window))
        band = _within(band._replace(x=_along(query.x, band.step, group, cost)), query)
        parts.append(_thinned(band, query.max_points))
        left_out += len(band.step) - len(parts[-1].step)
        is_reached = last_steps >= (window[0] or 0)
        ends = np.where(is_reached, _along(query.x, last_steps, group, cost), ends)
    band = _within(Band._make(map(np.concatenate, zip(*parts, strict=True))), query)
    points, band = left_out + len(band.step), _thinned(band, query.max_points)
    mean = band.total / band.seeds
    if diverged:
        mean[band.step > last_steps.min()] = np.nan
    return Curve(
        workload_index=first.workload_index,
        label=first.label,
        config=first.config,
        phase=first.phase,
        best=group.best,
        seeds=[run.seed for run in group.runs],
        run_ids=[run.id for run in group.runs],
        x=band.x.tolist(),
        mean=nullable(mean),
        low=nullable(band.low),
        high=nullable(band.high),
        count=band.seeds.tolist(),
        diverged=[
            Divergence(seed=run.seed, run_id=run.id, x=x)
            for run, x in zip(diverged, ends.tolist(), strict=True)
        ],
        downsampled=len(band.step) < points,
        points=points,
    )


def _thinned(band: Band, most: int) -> Band:
    return band.at(telling_places(band.low, band.high, ~np.isfinite(band.total), most))


def _within(band: Band, query: CurveQuery) -> Band:
    """A neighbour on each side lets a line run to the edge."""
    x = band.x
    start = 0 if query.x_min is None else max(np.searchsorted(x, query.x_min, "right") - 1, 0)
    stop = None if query.x_max is None else np.searchsorted(x, query.x_max) + 1
    return band.at(slice(start, stop))


def _band(seeds: Iterable[Points]) -> Band:
    """A seed at a time, so that only one is in memory. Its `x` is the step."""
    band = _blank(np.empty(0, np.int64))
    for own, value in seeds:
        step, (earlier, place) = _aligned([band.step, own])
        if len(step) > len(band.step):
            band, narrower = _blank(step), band
            for column, known in zip(band[2:], narrower[2:], strict=True):
                column[earlier] = known
        is_finite = np.isfinite(value)
        value = value if is_finite.all() else np.where(is_finite, value, np.nan)
        band.total[place] += value
        band.seeds[place] += 1
        band.low[place] = np.fmin(band.low[place], value)
        band.high[place] = np.fmax(band.high[place], value)
    return band


def _blank(step: Steps) -> Band:
    low, high = np.full((2, len(step)), np.nan)
    return Band(step, step, np.zeros(len(step)), low, high, np.zeros(len(step), np.int32))


def _aligned(steps: list[Steps]) -> tuple[Steps, Sequence[slice | NDArray[np.intp]]]:
    """Every step that any seed has, and where each seed's own lie among them."""
    longest = max(steps, key=len, default=np.empty(0, np.int64))
    if all(_begins(longest, own) for own in steps):
        return longest, [slice(len(own)) for own in steps]
    union = np.unique(np.concatenate(steps))
    return union, [np.searchsorted(union, own) for own in steps]


def _begins(steps: Steps, prefix: Steps) -> bool:
    size = len(prefix)
    # Steps rise, so the two ends show that none is left out.
    if size and steps[0] == prefix[0] and steps[size - 1] == prefix[-1] == prefix[0] + size - 1:
        return True
    return np.array_equal(steps[:size], prefix)


def _along(axis: XAxis, step: Steps, group: Seeds, cost: Cost) -> NDArray[np.number]:
    if axis == "epochs":
        return step / group.runs[0].workload.steps_per_epoch
    if axis == "tokens":
        return step * _tokens_per_step(group.runs[0].workload)
    if axis == "steps":
        return step
    spent = PASSES_A_STEP * step + cost.surplus[np.searchsorted(cost.step, step, side="right")]
    return spent * (group.seconds_per_pass or 0) if axis == "seconds" else spent


def _tokens_per_step(workload: Workload) -> int:
    if not (isinstance(workload, ModelWorkload) and workload.tokens_per_step):
        raise SpecError("x", f"{workload.name} reads no tokens; choose steps, or one `workload`")
    return workload.tokens_per_step


def _cost(passes: Iterable[Points], earlier: Cost) -> Cost:
    band = _band(passes)
    surplus = band.total / band.seeds - PASSES_A_STEP
    return Cost(band.step, np.cumsum(np.append(earlier.surplus[-1], surplus)))
