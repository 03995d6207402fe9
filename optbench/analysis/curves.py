"""One series of a job, as a mean and a band over seeds for each configuration."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.analysis.series import PASSES_A_STEP, ReadSeries, Values, nullable, telling_places
from optbench.analysis.verdict.contenders import contests
from optbench.analysis.verdict.scores import grouped
from optbench.results.curves import Curve, CurveQuery, Curves, Divergence, XAxis
from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan
from optbench.spec.runs import ModelWorkload, Workload

Steps = NDArray[np.int64]


class Seeds(NamedTuple):
    """The runs of one configuration on one workload."""

    runs: list[JobRun]
    best: bool
    seconds_per_pass: float | None


class Band(NamedTuple):
    step: Steps
    total: Values
    low: Values
    high: Values
    seeds: NDArray[np.int32]


def curves(plan: Plan, runs: Sequence[JobRun], read: ReadSeries, query: CurveQuery) -> Curves:
    require_known(plan, query.workload, query.label)
    groups = list(_asked_for(plan, runs, query))
    if query.x == "seconds":
        if not (plan.spec.speedup or any(each.target for each in plan.workloads)):
            raise SpecError("x", "this job times no run; give it `speedup: true` or a `target`")
        groups = [group for group in groups if group.seconds_per_pass]
    ids = [run.id for group in groups for run in group.runs]
    series = read(ids, query.series) if ids else {}
    passes = read(ids, "passes") if ids and query.x in ("passes", "seconds") else {}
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


def _curve(
    group: Seeds, series: dict[str, Points], passes: dict[str, Points], query: CurveQuery
) -> Curve:
    first = group.runs[0]
    band = _band([series[run.id] for run in group.runs if run.id in series])
    if query.x_min is not None or query.x_max is not None:
        band = _within(band, _along(query.x, band.step, group, passes), query)
    diverged = [run for run in group.runs if run.state == "diverged"]
    kept = telling_places(band.low, band.high, ~np.isfinite(band.total), query.max_points)
    step, count = band.step[kept], band.seeds[kept]
    mean = band.total[kept] / count
    if diverged:
        mean[step > min(run.steps for run in diverged)] = np.nan
    ends = _along(query.x, np.array([run.steps for run in diverged], np.int64), group, passes)
    return Curve(
        workload_index=first.workload_index,
        label=first.label,
        config=first.config,
        phase=first.phase,
        best=group.best,
        seeds=[run.seed for run in group.runs],
        run_ids=[run.id for run in group.runs],
        x=_along(query.x, step, group, passes).tolist(),
        mean=nullable(mean),
        low=nullable(band.low[kept]),
        high=nullable(band.high[kept]),
        count=count.tolist(),
        diverged=[
            Divergence(seed=run.seed, run_id=run.id, x=x)
            for run, x in zip(diverged, ends.tolist(), strict=True)
        ],
        downsampled=len(kept) < len(band.step),
        points=len(band.step),
    )


def _within(band: Band, x: NDArray[np.number], query: CurveQuery) -> Band:
    """A neighbour on each side lets a line run to the edge."""
    start = 0 if query.x_min is None else max(np.searchsorted(x, query.x_min, "right") - 1, 0)
    stop = None if query.x_max is None else np.searchsorted(x, query.x_max) + 1
    step, total, low, high, seeds = band
    kept = slice(start, stop)
    return Band(step[kept], total[kept], low[kept], high[kept], seeds[kept])


def _band(seeds: list[Points]) -> Band:
    step, places = _aligned([points.step for points in seeds])
    kind = np.result_type(np.float32, *(points.value.dtype for points in seeds))
    total, count = np.zeros(len(step)), np.zeros(len(step), np.int32)
    low, high = np.full((2, len(step)), np.nan, kind)
    for place, (_, value) in zip(places, seeds, strict=True):
        is_finite = np.isfinite(value)
        value = value if is_finite.all() else np.where(is_finite, value, np.nan)
        total[place] += value
        count[place] += 1
        low[place] = np.fmin(low[place], value)
        high[place] = np.fmax(high[place], value)
    return Band(step, total, low, high, count)


def _aligned(steps: list[Steps]) -> tuple[Steps, Sequence[slice | NDArray[np.intp]]]:
    """Every step that any seed has, and where each seed's own lie among them."""
    longest = max(steps, key=len, default=np.empty(0, np.int64))
    if all(_begins(longest, own) for own in steps):
        return longest, [slice(len(own)) for own in steps]
    union = np.unique(np.concatenate(steps))
    return union, [np.searchsorted(union, own) for own in steps]


def _begins(steps: Steps, prefix: Steps) -> bool:
    size = len(prefix)
    # Steps rise from 1, so the last one shows that none is left out.
    if size and steps[0] == prefix[0] == 1 and steps[size - 1] == prefix[-1] == size:
        return True
    return np.array_equal(steps[:size], prefix)


def _along(axis: XAxis, step: Steps, group: Seeds, passes: dict[str, Points]) -> NDArray[np.number]:
    if axis == "epochs":
        return step / group.runs[0].workload.steps_per_epoch
    if axis == "tokens":
        return step * _tokens_per_step(group.runs[0].workload)
    if axis == "steps":
        return step
    spent = _passes_by(step, [passes[run.id] for run in group.runs if run.id in passes])
    return spent * (group.seconds_per_pass or 0) if axis == "seconds" else spent


def _tokens_per_step(workload: Workload) -> int:
    if not (isinstance(workload, ModelWorkload) and workload.tokens_per_step):
        raise SpecError("x", f"{workload.name} reads no tokens; choose steps, or one `workload`")
    return workload.tokens_per_step


def _passes_by(step: Steps, costs: list[Points]) -> NDArray[np.number]:
    """The running total of the seeds' mean cost, which still rises where a seed stops."""
    if not len(step) or not any(len(each.step) for each in costs):
        return PASSES_A_STEP * step
    cost = _band(costs)
    spent = np.append(0, np.cumsum(cost.total / cost.seeds))
    known = np.searchsorted(cost.step, step, side="right")
    total: NDArray[np.number] = spent[known] + PASSES_A_STEP * (step - known)
    return total
