"""Reading series, and thinning them without losing what a reader looks for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.metrics import TRAIN_LOSS, Metric


class ReadSeries(Protocol):
    def __call__(
        self, ids: Sequence[str], name: str, start: int | None = None, stop: int | None = None, /
    ) -> dict[str, Points]:
        """One series of several runs, by id, between two steps. One that lacks it is left out."""


Window = tuple[int | None, int | None]
"""A first and a last step. None leaves that end open."""

Values = NDArray[np.floating[Any]]

# The most that is read at a time, so that memory does not grow with a job.
POINTS_AT_ONCE = 500_000

# One forward and one backward. A run whose cost varies has a `passes` series.
PASSES_A_STEP = 2


def windows(last: int, start: int | None = None, stop: int | None = None) -> list[Window]:
    """Equal stretches of a run's `last` steps, each few enough to hold in memory.

    Without a `stop` the final one is open, since a run in training may have gone on.
    """
    steps = range(start or 0, min(last, last if stop is None else stop) + 1)
    count = max(math.ceil(len(steps) / POINTS_AT_ONCE), 1)
    cuts = [steps[len(steps) * at // count] for at in range(1, count)]
    return list(zip([start, *cuts], [*(cut - 1 for cut in cuts), stop], strict=True))


def packs(runs: Iterable[JobRun]) -> Iterator[list[JobRun]]:
    """Runs that can be read together: short ones by the dozen, and a long one alone."""
    pack: list[JobRun] = []
    steps = 0
    for run in runs:
        if pack and steps + run.steps >= POINTS_AT_ONCE:
            yield pack
            pack, steps = [], 0
        pack.append(run)
        steps += run.steps
    if pack:
        yield pack


def thin(points: Points, max_points: int) -> Points:
    """At most `max_points` of the points: both ends, non-finite values, peaks and troughs."""
    if len(points.step) <= max_points:
        return points
    kept = telling_places(points.value, points.value, ~np.isfinite(points.value), max_points)
    return Points(points.step[kept], points.value[kept])


def telling_places(
    low: Values, high: Values, broken: NDArray[np.bool_], most: int
) -> NDArray[np.intp]:
    """Both ends and, in each of equal stretches, the first broken, highest and lowest point."""
    size, room = len(low), most - 2
    if size <= most:
        return np.arange(size)
    claims: list[NDArray[Any]] = [high, -low]
    if broken.any():
        claims = [broken, *(np.where(np.isfinite(each), each, -np.inf) for each in claims)]
    claims = claims[:room]
    places = [np.array([0, size - 1])]
    for claim in claims:
        places.append(1 + _peaks(claim[1:-1], room // len(claims)))
    return np.unique(np.concatenate(places))


def _peaks(values: NDArray[Any], stretches: int) -> NDArray[np.intp]:
    width = math.ceil(len(values) / stretches)
    whole = len(values) // width * width
    peaks = values[:whole].reshape(-1, width).argmax(axis=1) + np.arange(0, whole, width)
    return np.append(peaks, whole + values[whole:].argmax()) if whole < len(values) else peaks


def nullable(values: Values) -> list[float | None]:
    listed: list[float | None] = np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
    return listed


def learning_curves(runs: Sequence[JobRun], metric: Metric, read: ReadSeries) -> dict[str, Points]:
    """A metric against the updates taken, measured as the runs' summaries measure it."""
    return {
        run.id: _training_curve(run, points) if metric == TRAIN_LOSS else points
        for pack in packs(runs)
        for found in [read([run.id for run in pack], metric.name)]
        for run in pack
        if (points := found.get(run.id)) is not None and len(points.step)
    }


def _training_curve(run: JobRun, loss: Points) -> Points:
    if run.workload.is_exact:
        # The series holds the value before each update, and the summary the one after the last.
        last = run.summary.get(TRAIN_LOSS.name) if run.state == "succeeded" else None
        return Points(
            np.append(loss.step - 1, run.steps),
            np.append(loss.value, np.nan if last is None else last),
        )
    # One lucky batch is no progress: take the mean between evaluations.
    return means_over(loss, run.workload.eval_every)


def means_over(points: Points, stretch: int) -> Points:
    """The mean of each `stretch` points, at the last of their steps."""
    starts = np.arange(0, len(points.step), stretch)
    stops = np.append(starts[1:], len(points.step))
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(points.value, starts, dtype=np.float64)
    return Points(points.step[stops - 1], sums / (stops - starts))
