"""Which points of a series a chart gets: few enough to draw, and still true to the whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from optbench.analysis.charts.source import Source
from optbench.analysis.curves import curves
from optbench.analysis.series import means_over
from optbench.analysis.verdict.scores import grouped, survivors
from optbench.results.curves import Curve, CurveQuery
from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.runs import BatchedWorkload
from optbench.spec.series import SeriesInfo, series_info

POINTS_A_PANEL = 12_000
POINTS_A_CURVE = 600
UNEQUAL_LENGTHS = 100


@dataclass(frozen=True)
class Sampler:
    """One series on one workload."""

    source: Source
    series: str
    workload: int
    label: str | None
    configs: Literal["all", "best"]

    @cached_property
    def runs(self) -> list[JobRun]:
        return [run for run in self.source.asked_runs if run.workload_index == self.workload]

    @property
    def info(self) -> SeriesInfo:
        return series_info(self.series, self.source.plan.workloads[self.workload].workload.metrics)

    @cached_property
    def ceiling(self) -> float:
        return self.source.ceiling(self.workload, self.series)

    @property
    def is_log(self) -> bool:
        """Whether steps go on a log axis."""
        if (asked := self.source.query.x_scale) != "auto":
            return asked == "log"
        ended = [run for run in self.runs if run.state == "succeeded" and run.phase != "timing"]
        lengths = [run.steps for run in ended if run.steps]
        return bool(lengths) and max(lengths) > UNEQUAL_LENGTHS * min(lengths)

    def lines_and_bands(self) -> tuple[list[Curve], list[Curve]]:
        """Thinned batch noise would be a solid block: draw its mean, and its spikes in the band."""
        workload, smooth = (
            self.source.plan.workloads[self.workload].workload,
            self.source.query.smooth,
        )
        noisy = workload if self.info.noisy and isinstance(workload, BatchedWorkload) else None
        found = self.curves(noisy.eval_every if noisy and smooth else 1)
        if smooth or self.is_log or not (noisy and any(curve.downsampled for curve in found)):
            return found, found
        stretch = max(math.ceil(2 * curve.points / max(len(curve.x), 1)) for curve in found)
        return self.curves(stretch), list(map(_envelope, found))

    def curves(self, stretch: int = 1) -> list[Curve]:
        """Each point is a mean over `stretch` steps. A log axis is thinned a decade at a time."""
        decades = [10**power for power in range(2, len(str(self._longest)))] if self.is_log else []
        spans = list(pairwise([0, *decades, math.inf]))
        lines = len({run.config for run in self.runs}) if self.configs == "all" else 1
        most = max(min(POINTS_A_PANEL // max(lines, 1), POINTS_A_CURVE) // len(spans), 20)
        parts = [curve for span in spans for curve in self._part(span, stretch, most)]
        found = list(map(_joined, grouped(parts, lambda curve: curve.config).values()))
        return found if any(curve.x for curve in found) else []

    @property
    def _longest(self) -> int:
        return max((run.steps for run in self.runs), default=0)

    def _part(self, span: tuple[float, float], stretch: int, most: int) -> list[Curve]:
        def kept(points: Points) -> Points:
            step, value = means_over(points, stretch) if stretch > 1 else points
            inside = slice(*np.searchsorted(step, span, side="right"))
            return Points(step[inside], value[inside])

        def read(
            ids: Sequence[str], name: str, start: int | None = None, stop: int | None = None
        ) -> dict[str, Points]:
            # Cut between stretches, or the mean of a few steps would stand out as a spike.
            start = start and (start - 1) // stretch * stretch + 1
            found = self.source.read(ids, name, start, stop and stop // stretch * stretch)
            return (
                {run_id: kept(own) for run_id, own in found.items()}
                if name == self.series
                else found
            )

        asked = CurveQuery(
            series=self.series,
            x=self.source.query.x,
            workload=self.workload,
            label=self.label,
            metric=self.source.query.metric,
            configs="tried" if self.configs == "all" else "best",
            x_min=self.source.query.x_min,
            x_max=self.source.query.x_max,
            max_points=most,
        )
        return curves(self.source.plan, self.runs, read, asked).curves


def _joined(parts: list[Curve]) -> Curve:
    lists = ("x", "mean", "low", "high", "count")
    whole = {name: [item for part in parts for item in getattr(part, name)] for name in lists}
    return parts[0].model_copy(update=whole)


def _envelope(curve: Curve) -> Curve:
    """Thinning keeps peaks and troughs in turn, so the band needs its neighbours' extremes."""

    def widest(values: list[float | None], pick: Callable[..., float | None]) -> list[float | None]:
        near = (values[max(at - 1, 0) : at + 2] for at in range(len(values)))
        return [pick(survivors(each), default=None) for each in near]

    return curve.model_copy(update={"low": widest(curve.low, min), "high": widest(curve.high, max)})
