"""The files that a job can be taken away as, and how to ask for them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from optbench.results.curves import XAxis
from optbench.spec.fields import Strict, Text

ChartName = Literal[
    "curves", "layers", "sensitivity", "tuning", "boxes", "paths", "profiles", "transfer", "gaps"
]
Format = Literal[
    "csv", "parquet", "latex", "markdown", "html", "svg", "png", "pdf", "spec", "paper"
]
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
    "paper": ".zip",
}

# In points. A column is ICML's, and a page that of NeurIPS and ICLR.
FITS = {"column": 234.0, "page": 396.0}
_POINTS = {"pt": 1, "in": 72, "mm": 72 / 25.4, "cm": 72 / 2.54}
_LENGTH = re.compile(rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(_POINTS)})")
_FIT_RANGE = (144, 1440)


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


Names = Annotated[list[Text], Field(max_length=1000), BeforeValidator(_as_list)]
Limit = Annotated[float, Field(ge=-1e300, le=1e300)]
Font = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9 -]{0,63}$")]


class ChartQuery(Strict):
    chart: ChartName = "curves"
    """What `svg`, `png` and `pdf` draw."""
    series: Text | None = None
    """By default `train_loss` in a chart, and every series in `csv` and `parquet`."""
    workload: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Only the workload at this place, counted from 0."""
    label: Names = Field(default_factory=list)
    """Only these entries, in a chart, `csv` or `parquet`."""
    hide: Names = Field(default_factory=list)
    """Entries, configurations or layers to leave out of a chart."""
    rename: Names = Field(default_factory=list)
    """Such as `adamw=AdamW`: what charts and tables call an entry or a workload."""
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
    x_min: Limit | None = None
    """With `x_max`, `y_min` and `y_max`: where a chart's axes end."""
    x_max: Limit | None = None
    y_min: Limit | None = None
    y_max: Limit | None = None
    smooth: bool = False
    """Draw `train_loss` or `grad_norm` as its mean between evaluations."""
    hyperparameter: Text | None = None
    """What `sensitivity` runs along; by default, a panel for each."""
    cost: Literal["passes", "seconds"] = "passes"
    """What `profiles` counts."""
    width: Annotated[int, Field(ge=160, le=1600)] = 360
    """Of one panel, in points."""
    height: Annotated[int, Field(ge=100, le=1200)] = 230
    fit: Text | None = None
    """The width of a whole figure or table: `column`, `page`, or a length such as `8.5cm`."""
    font: Font | None = None
    """`serif`, `sans`, or a family that the server has. By default `serif` where `fit` is given."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for axis, (low, high) in self.limits.items():
            if low is not None and high is not None and low >= high:
                raise ValueError(f"{axis}_min must be less than {axis}_max")
        if self.fit and not _FIT_RANGE[0] <= (self.fit_points or 0) <= _FIT_RANGE[1]:
            raise ValueError("fit is column, page, or 2in to 20in written in pt, in, mm or cm")
        return self

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        return {"x": (self.x_min, self.x_max), "y": (self.y_min, self.y_max)}

    @property
    def fit_points(self) -> float | None:
        length = _LENGTH.fullmatch(self.fit or "")
        return float(length[1]) * _POINTS[length[2]] if length else FITS.get(self.fit or "")


class ExportQuery(ChartQuery):
    format: Format
    baseline: Text | None = None
    """The entry that tables compare the others with."""
    with_data: bool = False
    """Put the job's uploaded data into `paper`, which otherwise has only its checksum."""
