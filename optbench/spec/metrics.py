"""What runs measure. A metric is declared once, and the rest of optbench reads the declaration."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import StringConstraints

from optbench.spec.fields import Strict

Direction = Literal["higher", "lower"]
Split = Literal["val", "test"]
MetricName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.@-]{0,63}$")]


class Metric(Strict):
    name: MetricName
    better: Direction
    unit: Literal["fraction"] | None = None
    """`fraction` is a share of the examples, from 0 to 1, and is shown in percent."""

    def on(self, split: Split) -> "Metric":
        """`accuracy` on `test` is `test_accuracy`."""
        return self.model_copy(update={"name": f"{split}_{self.name}"})


LOSS = Metric(name="loss", better="lower")
ACCURACY = Metric(name="accuracy", better="higher", unit="fraction")
TRAIN_LOSS = Metric(name="train_loss", better="lower")


def measured(declared: Iterable[Metric], splits: Iterable[Split]) -> dict[str, Metric]:
    """By name: each declared metric and the loss on each split, and then the training loss."""
    on_each = [*declared, LOSS]
    metrics = [*(metric.on(split) for split in splits for metric in on_each), TRAIN_LOSS]
    return {metric.name: metric for metric in metrics}
