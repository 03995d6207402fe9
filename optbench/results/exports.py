"""The files that a job can be taken away as, and how to ask for them."""

from typing import Annotated, Literal

from pydantic import Field

from optbench.results.curves import XAxis
from optbench.spec.fields import Strict, Text

Format = Literal["csv", "parquet", "latex", "markdown", "html", "svg", "png", "pdf", "spec"]
ChartName = Literal["curves", "layers", "sensitivity", "tuning", "boxes", "paths", "profiles"]
AxisScale = Literal["auto", "linear", "log"]

SUFFIXES: dict[Format, str] = {
    "csv": ".csv",
    "parquet": ".parquet",
    "latex": ".tex",
    "markdown": ".md",
    "html": ".html",
    "svg": ".svg",
    "png": ".png",
    "pdf": ".pdf",
    "spec": ".yaml",
}


class ChartQuery(Strict):
    chart: ChartName = "curves"
    """What `svg`, `png` and `pdf` draw."""
    series: Text | None = None
    """By default `train_loss` in a chart, and every series in `csv` and `parquet`."""
    workload: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Only the workload at this place, counted from 0."""
    label: Text | None = None
    """Only this entry, in a chart, `csv` or `parquet`."""
    metric: Text | None = None
    """What is compared, in place of the job's own metric."""
    x: XAxis = "steps"
    """What `curves` and `layers` run along."""
    configs: Literal["best", "all"] = "best"
    """Whether a chart shows each entry's best configuration, or every one."""
    config: Text | None = None
    """Draw the configurations with these words in their name, such as `lr=0.003`."""
    scale: AxisScale = "auto"
    """Of a chart's vertical axis."""
    x_scale: AxisScale = "auto"
    """Of `x`; `auto` is `log` where some runs end a hundred times sooner than others."""
    smooth: bool = False
    """Draw `train_loss` or `grad_norm` as its mean between evaluations."""
    hyperparameter: Text | None = None
    """What `sensitivity` runs along; by default, a panel for each."""
    cost: Literal["passes", "seconds"] = "passes"
    """What `profiles` counts."""
    width: Annotated[int, Field(ge=160, le=1600)] = 360
    """Of one panel, in points."""
    height: Annotated[int, Field(ge=100, le=1200)] = 230


class ExportQuery(ChartQuery):
    format: Format
    baseline: Text | None = None
    """The entry that tables compare the others with."""
