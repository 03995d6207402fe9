"""One run, with every default filled in: all that the engine needs to train it."""

import math
from typing import Any, ClassVar, Literal

from pydantic import Field

from optbench.spec.catalog.datasets import DatasetChoice, Task
from optbench.spec.catalog.problems import ProblemOutline
from optbench.spec.fields import (
    Count,
    Fraction,
    Named,
    NonNegative,
    Options,
    Positive,
    Strict,
    unwritten,
)
from optbench.spec.metrics import ACCURACY, SUBOPTIMALITY, Metric, Split, measured
from optbench.spec.schedules import Schedule

DeviceType = Literal["cpu", "cuda"]
Precision = Literal["float32", "bf16", "float64"]
NoDecay = Literal["bias", "norm"]
Role = Literal["embedding", "head", "weight", "bias", "norm"]
Measure = Literal["sharpness"]
Keepsake = Literal["weights"]

CONVEX_EVALUATIONS = 100


class Sourced(Named):
    source: str | None = None
    """The hash of the plugin that defines it; none for what is built in."""


class BatchedWorkload(Strict):
    """A workload that trains on batches of examples, with seeds."""

    batch_size: Count | Literal["full"]
    micro_batch: Count | None = unwritten(None)
    drop_last: bool
    precision: Precision
    steps: Count
    steps_per_epoch: Count
    eval_every: Count
    measure: list[Measure] = unwritten([])

    @property
    def train_size(self) -> int:
        """Examples that are really trained on."""
        raise NotImplementedError

    @property
    def held_out(self) -> dict[Split, int]:
        """The size of each split that is evaluated, the test split first."""
        raise NotImplementedError

    @property
    def is_exact(self) -> bool:
        return False

    @property
    def axes(self) -> list[str]:
        """What its curves can run along, the usual one first."""
        return ["steps", "epochs", "passes"]

    @property
    def examples_per_step(self) -> int:
        return self.train_size if self.batch_size == "full" else self.batch_size


class ModelWorkload(BatchedWorkload):
    model: Sourced
    dataset: DatasetChoice
    task: Task
    parameters: int | None
    """How many the model has; unknown for a plugin's."""
    label_smoothing: Fraction = unwritten(0.0)
    l2: NonNegative | None = unwritten(None)

    @property
    def name(self) -> str:
        return f"{self.model.name} on {self.dataset.name}"

    @property
    def train_size(self) -> int:
        return self.dataset.fitted_size

    @property
    def held_out(self) -> dict[Split, int]:
        return _sizes(self.dataset.test_size, self.dataset.validation_size)

    @property
    def metrics(self) -> dict[str, Metric]:
        declared = [ACCURACY] if self.task == "classification" else []
        return measured(declared, self.held_out, *[SUBOPTIMALITY] * self.is_convex)

    @property
    def is_convex(self) -> bool:
        """Whether its optimum is solved for. Giving `l2`, even 0, asks for that."""
        name = None if self.model.source or self.dataset.augment else self.model.name
        return name == "binary_logistic" or (name in ("logistic", "linear") and self.l2 is not None)

    @property
    def axes(self) -> list[str]:
        if self.is_convex:
            return ["passes", "steps", "epochs"]
        return super().axes + ["tokens"] * bool(self.tokens_per_step)

    @property
    def needed_data(self) -> DatasetChoice:
        """Of a corpus on disk, no more than the budget reads."""
        if not self.dataset.vocabulary:
            return self.dataset
        needed = min(self.dataset.train_size, self.steps * self.examples_per_step)
        return self.dataset.model_copy(update={"train_size": needed})

    @property
    def tokens_per_step(self) -> int:
        return self.examples_per_step * (self.dataset.context or 0)

    @property
    def plugins(self) -> set[str]:
        return _sources(self.model, self.dataset)

    @property
    def is_own(self) -> bool:
        return self.model.source is not None


class ProblemWorkload(BatchedWorkload):
    problem: Sourced
    outline: ProblemOutline

    is_own: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.problem.name

    @property
    def train_size(self) -> int:
        return self.outline.train_size

    @property
    def held_out(self) -> dict[Split, int]:
        return _sizes(self.outline.test_size, self.outline.validation_size)

    @property
    def metrics(self) -> dict[str, Metric]:
        return measured(self.outline.metrics, self.held_out)

    @property
    def plugins(self) -> set[str]:
        return _sources(self.problem)


class FunctionWorkload(Strict):
    function: Named
    """A built-in function, or `{name: expression, expression: "x**4"}`."""
    start: list[float]
    steps: Count
    grad_tol: float
    measure: list[Measure] = unwritten([])

    is_own: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return str(self.function.options.get("expression", self.function.name))

    @property
    def metrics(self) -> dict[str, Metric]:
        return measured([], []) if self.is_exact else measured([], [], SUBOPTIMALITY)

    @property
    def is_exact(self) -> bool:
        """Nothing is random, so one run says all that there is to say."""
        return not self.function.options.get("noise")

    @property
    def axes(self) -> list[str]:
        return ["steps", "passes"]

    @property
    def eval_every(self) -> int:
        return self.steps if self.is_exact else math.ceil(self.steps / CONVEX_EVALUATIONS)

    @property
    def held_out(self) -> dict[Split, int]:
        return {}

    @property
    def steps_per_epoch(self) -> int:
        return 1

    @property
    def plugins(self) -> set[str]:
        return set()


Workload = ModelWorkload | ProblemWorkload | FunctionWorkload
"""Each has a `name`, its `metrics` with the default first, and the hashes of its `plugins`.
It `is_own` where its passes run a plugin's code."""


class Group(Strict):
    """How the parameters of one role are trained."""

    optimizer: str | None = None
    """The one that takes the role. With none, the hyperparameters replace some of the entry's."""
    source: str | None = None
    hyperparameters: Options


class Configuration(Strict):
    """An optimizer with one value for each hyperparameter."""

    optimizer: str
    source: str | None = None
    """The hash of the plugin that defines it; none for a built-in optimizer."""
    hyperparameters: Options
    schedule: Schedule | None = None
    clip_grad_norm: Positive | None = None
    no_decay: list[NoDecay] = Field(default_factory=list)
    groups: dict[Role, Group] = unwritten({})
    create_graph: bool = unwritten(False)

    @property
    def plugins(self) -> set[str]:
        return _sources(self, *self.groups.values())


class RunSpec(Strict):
    workload: Workload
    configuration: Configuration
    seed: int
    timing: bool = False
    """Train alone for a moment, after a warm-up, to report `seconds_per_pass` and nothing else."""
    keep: list[Keepsake] = unwritten([])

    @property
    def plugins(self) -> set[str]:
        """The hashes of the plugins that a trainer needs for this run."""
        return self.workload.plugins | self.configuration.plugins

    @property
    def is_own(self) -> bool:
        """Whether its steps run a plugin's code, of which nothing can be assumed."""
        return self.workload.is_own or bool(self.configuration.plugins)


def _sources(*parts: Any) -> set[str]:
    return {part.source for part in parts if part.source}


def _sizes(test: int, validation: int) -> dict[Split, int]:
    sizes: dict[Split, int] = {"test": test, "val": validation}
    return {split: size for split, size in sizes.items() if size}
