"""What runs record as they train. A series is declared once, and pages and charts read this."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from optbench.spec.metrics import (
    SUBOPTIMALITY,
    TRAIN_LOSS,
    Metric,
    default_metric,
    selection_metric,
)


@dataclass(frozen=True)
class SeriesInfo:
    title: str
    noisy: bool = False
    """It changes from batch to batch, so a chart draws its mean and keeps its spikes in a band."""
    scale: Literal["auto", "linear", "log"] = "auto"
    """`auto` is `log` where the values span a wide range."""
    leading: bool = False
    """A page draws it without being asked."""
    metric: Metric | None = None
    """Its direction and unit, where it has them."""


SERIES = {
    TRAIN_LOSS.name: SeriesInfo(TRAIN_LOSS.title, noisy=True, metric=TRAIN_LOSS),
    SUBOPTIMALITY.name: SeriesInfo("f − f*", scale="log", leading=True, metric=SUBOPTIMALITY),
    "lr": SeriesInfo("learning rate", scale="log", leading=True),
    # Runs record it where `lr` is only nominal.
    "effective_lr": SeriesInfo("effective learning rate", scale="log", leading=True),
    "sharpness": SeriesInfo("sharpness", scale="log", leading=True),
    "grad_norm": SeriesInfo("gradient norm", noisy=True),
    "trials": SeriesInfo("trials"),
    "passes": SeriesInfo("passes"),
}
LOGGED = "log/"
"""Starts the name of a series that a user's own code records."""


def series_info(name: str, metrics: Mapping[str, Metric]) -> SeriesInfo:
    """For any name, on a workload with these metrics. `lr/fc1` is `lr` for one part of a model."""
    kind, _, part = name.partition("/")
    if kind in SERIES:
        whole = SERIES[kind]
        return replace(whole, title=f"{whole.title} of {part}", leading=False) if part else whole
    if metric := metrics.get(name):
        return SeriesInfo(metric.title, scale="linear" if metric.unit else "auto", metric=metric)
    return SeriesInfo(name.removeprefix(LOGGED) or name)


def leading_series(names: Collection[str], metrics: Mapping[str, Metric]) -> list[str]:
    """Those of `names` that a page draws first: the loss, one held-out metric, and the rates."""
    default = default_metric(metrics)
    chooser = selection_metric(metrics, default)
    held_out = chooser if chooser.split else default
    first = [TRAIN_LOSS.name, held_out.name, *(name for name in SERIES if SERIES[name].leading)]
    return [name for name in dict.fromkeys(first) if name in names]
