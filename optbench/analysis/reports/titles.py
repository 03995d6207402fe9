"""What a series is called on an axis or in a menu."""

from typing import cast

from optbench.analysis.reports.wording import metric_name
from optbench.spec.job import Metric

_TITLES = {"lr": "learning rate", "grad_norm": "gradient norm"}


def title_of(series: str) -> str:
    kind, _, part = series.partition("/")
    if part:
        return f"{_TITLES[kind]} of {part}" if kind in _TITLES else series
    return _TITLES.get(series) or metric_name(cast(Metric, series))
