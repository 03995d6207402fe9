"""One run, with every default filled in: all that the engine needs to train it."""

from typing import Any, Literal

from pydantic import Field

from optbench.spec.catalog.datasets import DatasetChoice, Task
from optbench.spec.fields import Count, Named, Options, Positive, Strict
from optbench.spec.schedules import Schedule

DeviceType = Literal["cpu", "cuda"]
Precision = Literal["float32", "bf16"]
NoDecay = Literal["bias", "norm"]


class ModelChoice(Named):
    source: str | None = None
    """The hash of the plugin that defines it; none for a built-in model."""


class ModelWorkload(Strict):
    model: ModelChoice
    dataset: DatasetChoice
    task: Task
    parameters: int | None
    """How many the model has; unknown for a plugin's."""
    batch_size: Count | Literal["full"]
    drop_last: bool
    precision: Precision
    steps: Count
    steps_per_epoch: Count
    eval_every: Count

    @property
    def name(self) -> str:
        return f"{self.model.name} on {self.dataset.name}"


class FunctionWorkload(Strict):
    function: Named
    """A built-in function, or `{name: expression, expression: "x**4"}`."""
    start: list[float]
    steps: Count
    grad_tol: float

    @property
    def name(self) -> str:
        return str(self.function.options.get("expression", self.function.name))


Workload = ModelWorkload | FunctionWorkload


class Configuration(Strict):
    """An optimizer with one value for each hyperparameter."""

    optimizer: str
    source: str | None = None
    """The hash of the plugin that defines it; none for a built-in optimizer."""
    hyperparameters: Options
    schedule: Schedule | None = None
    clip_grad_norm: Positive | None = None
    no_decay: list[NoDecay] = Field(default_factory=list)


class RunSpec(Strict):
    workload: Workload
    configuration: Configuration
    seed: int
    timing: bool = False
    """Train alone for a moment, after a warm-up, to report `seconds_per_pass` and nothing else."""

    @property
    def plugins(self) -> set[str]:
        """The hashes of the plugins that a trainer needs for this run."""
        parts: list[Any] = [self.configuration]
        if isinstance(self.workload, ModelWorkload):
            parts += [self.workload.model, self.workload.dataset]
        return {part.source for part in parts if part.source}
