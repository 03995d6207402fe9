"""What runs measure. A metric is declared once, and the rest of optbench reads the declaration."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, get_args

from pydantic import StringConstraints

from optbench.spec.fields import Strict

Direction = Literal["higher", "lower"]
Split = Literal["val", "test"]
Unit = Literal["fraction"]
MetricName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.@-]{0,63}$")]

_SPLIT_TITLES = {"train": "training", "val": "validation"}


class Metric(Strict):
    name: MetricName
    better: Direction
    unit: Unit | None = None
    """`fraction` is a share of the examples, from 0 to 1, and is shown in percent."""

    @property
    def higher_is_better(self) -> bool:
        return self.better == "higher"

    @property
    def is_fraction(self) -> bool:
        return self.unit == "fraction"

    @property
    def split(self) -> Split | None:
        """The held-out split that a workload's metric is measured on."""
        return next((each for each in get_args(Split) if self.name.startswith(f"{each}_")), None)

    @property
    def title(self) -> str:
        split, _, rest = self.name.partition("_")
        return f"{_SPLIT_TITLES.get(split, split)} {rest.replace('_', ' ')}".strip()

    def as_loss(self, value: float) -> float:
        """The value with the sign that makes lower better."""
        return -value if self.higher_is_better else value

    def on(self, split: Split) -> "Metric":
        """`accuracy` on `test` is `test_accuracy`."""
        return self.model_copy(update={"name": f"{split}_{self.name}"})


LOSS = Metric(name="loss", better="lower")
ACCURACY = Metric(name="accuracy", better="higher", unit="fraction")
TRAIN_LOSS = Metric(name="train_loss", better="lower")
VAL_LOSS = LOSS.on("val")
SUBOPTIMALITY = Metric(name="suboptimality", better="lower")


def measured(
    declared: Iterable[Metric], splits: Iterable[Split], *others: Metric
) -> dict[str, Metric]:
    """By name: each declared metric and the loss on each split, `others`, the training loss."""
    on_each = [*declared, LOSS]
    metrics = [*(metric.on(split) for split in splits for metric in on_each), *others, TRAIN_LOSS]
    return {metric.name: metric for metric in metrics}


def default_metric(metrics: Mapping[str, Metric]) -> Metric:
    return next(iter(metrics.values()))


def selection_metric(metrics: Mapping[str, Metric], compared: Metric) -> Metric:
    """What chooses among configurations: the same on validation data, or the training loss."""
    twin = f"val_{compared.name.partition('_')[2]}" if compared.split else compared.name
    return metrics.get(twin, TRAIN_LOSS)
