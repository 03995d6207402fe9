"""`optbench.Problem`. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from optbench.spec.catalog.problems import ProblemOutline
from optbench.spec.metrics import LOSS, Direction, Metric, Split

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.utils.data import Dataset


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A model, its data, a loss and metrics."""

    model: Callable[[], nn.Module]
    """Makes a new module. It is called for each run, under that run's seed."""
    loss: Callable[[Any, Any], Tensor]
    """From the model and a batch to the mean loss of its examples."""
    train: Dataset[Any]
    validation: Dataset[Any] | None = None
    test: Dataset[Any] | None = None
    evaluate: Callable[[Any, Iterable[Any]], Mapping[str, Any]] | None = None
    """From the model and a split's batches to each of `metrics`, and if it likes the `loss`."""
    metrics: Mapping[str, Direction | Metric] = field(default_factory=dict)
    """Whether `higher` or `lower` is better. The first is the verdict's default."""
    collate: Callable[[list[Any]], Any] | None = None
    """From a list of examples to a batch, as for a DataLoader."""
    piece: int | None = None
    """The most examples in one pass. Give it only where examples cannot affect each other."""
    series: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By name: from the model to one more number to record at each evaluation."""
    summarise: Callable[[Any], Mapping[str, Any]] | None = None
    """From the trained model to further numbers for its run's summary."""

    @property
    def held_out(self) -> dict[Split, Dataset[Any]]:
        splits: dict[Split, Any] = {"val": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None and len(split)}

    @property
    def declared(self) -> list[Metric]:
        return [
            given if isinstance(given, Metric) else Metric(name=name, better=given)
            for name, given in self.metrics.items()
            if name != LOSS.name
        ]

    @property
    def scored(self) -> list[str]:
        """The series that an evaluation adds to."""
        names = dict.fromkeys([LOSS.name, *self.metrics])
        return [*(f"{split}_{name}" for split in self.held_out for name in names), *self.series]

    def outline(self) -> ProblemOutline:
        """Raises ValueError for a problem that could not be trained."""
        if hasattr(self.model, "parameters") and not isinstance(self.model, type):
            raise ValueError("`model` must make a new module for each run: model=lambda: Net()")
        directions = (getattr(given, "better", given) for given in self.metrics.values())
        if any(each not in ("higher", "lower") for each in directions):
            raise ValueError('give each metric as {"name": "higher"} or {"name": "lower"}')
        if not (size := _size("train", self.train)):
            raise ValueError("`train` holds no examples")
        validation, test = _size("validation", self.validation), _size("test", self.test)
        if self.declared and not (self.evaluate and validation + test):
            raise ValueError("`metrics` need `evaluate`, and a `validation` or `test` split")
        return ProblemOutline(
            train_size=size, validation_size=validation, test_size=test, metrics=self.declared
        )


def _size(name: str, split: Any) -> int:
    if split is None:
        return 0
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(split).__mro__)
    if is_stream or not (hasattr(split, "__len__") and hasattr(split, "__getitem__")):
        raise ValueError(
            f"`{name}` must be a Dataset with __len__ and __getitem__, not a "
            f"{type(split).__name__}; optbench makes the batches itself"
        )
    return len(split)
