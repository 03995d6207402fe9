"""The job spec, as users write it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from optbench.spec.catalog.datasets import SHARDS
from optbench.spec.catalog.plugins import BUNDLE_ID
from optbench.spec.errors import SpecError, within
from optbench.spec.fields import (
    Count,
    Fraction,
    Named,
    NonNegative,
    Positive,
    Real,
    Strict,
    Text,
    Whole,
    unwritten,
)
from optbench.spec.runs import DeviceType, Keepsake, Measure, NoDecay, Precision, Role
from optbench.spec.schedules import Schedule

Priority = Literal["low", "normal", "high"]
Target = Annotated[dict[Text, Real], Field(min_length=1, max_length=1)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([smhd])")


def _read_seeds(value: Any) -> int | list[int]:
    """Validated by shape, so that an error speaks of one form and not of both."""
    if not isinstance(value, list):
        count: int = TypeAdapter(Count).validate_python(value)
        return count
    seeds = TypeAdapter(list[Whole]).validate_python(value)
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("give a count, or a list of different seeds")
    return seeds


Seeds = Annotated[Count | list[Whole], BeforeValidator(_read_seeds)]


class WorkloadFields(Strict):
    label: Text | None = None
    """Its name in results."""
    target: Target | None = None
    """A value to reach, such as `{val_loss: 1.6}`. Its cost is reported; it never stops a run."""
    measure: list[Measure] = unwritten([])
    """`[sharpness]` records the Hessian's largest eigenvalue as the run goes."""


class BatchFields(WorkloadFields):
    batch_size: Count | Literal["full"] | None = None
    """Examples in a step, or `full`. The default is the model's."""
    micro_batch: Count | None = None
    """The most examples in one pass. A step adds up the gradients of its batch's pieces."""
    epochs: Count | None = None
    """The budget in passes over the data. The default is the model's."""
    steps: Count | None = None
    """The budget in updates, in place of `epochs`."""
    eval_every: Count | None = None
    """Steps between evaluations; by default each epoch, or 20 times with `steps`."""
    drop_last: bool = True
    """Leave out an epoch's short last batch."""
    precision: Precision = "float32"
    """The arithmetic of the forward and backward passes."""

    @field_validator("batch_size", mode="before")
    @classmethod
    def _count_or_full(cls, value: Any) -> Any:
        if isinstance(value, str) and not value.isdecimal() and value != "full":
            raise ValueError("give a whole number, or `full`")
        return value if value in (None, "full") else TypeAdapter(Count).validate_python(value)

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both")
        return self


class ModelFields(BatchFields):
    """A workload that trains a model. A list of values makes one workload for each."""

    model: Named
    """A name from the catalogue, or `{name: mlp, hidden: [64]}`."""
    dataset: Named
    """A name from the catalogue, or `{name: cifar10, train_size: 5000}`."""
    label_smoothing: Fraction = unwritten(0.0)
    """The share of each label that training spreads evenly over the classes."""
    l2: NonNegative | None = None
    """Add ½·l2·‖w‖² to the training loss. With it, a linear model's optimum is solved for."""
    tokens: Count | None = None
    """For text, the budget in tokens, in place of `epochs` or `steps`."""

    @field_validator("dataset", mode="before")
    @classmethod
    def _name_shards(cls, value: Any) -> Any:
        if not (isinstance(value, dict) and "shards" in value and "name" not in value):
            return value
        folder = str(value["shards"])
        if re.search(r"[/\\]", folder) or folder in (".", ".."):
            raise ValueError("`shards` is the name of a folder in OPTBENCH_DATA_DIR, not a path")
        return {key: each for key, each in value.items() if key != "shards"} | {
            "name": SHARDS + folder
        }


class ProblemFields(BatchFields):
    """A workload that trains a plugin's problem: its own model, data, loss and metrics."""

    problem: Named
    """Its name, or `{name: vae, latent: 32}`."""


class FunctionFields(WorkloadFields):
    """A workload that minimises a test function, in float64."""

    function: Named
    """A name from the catalogue, or `{expression: "x**4 + y**4"}`."""
    start: list[Real] | None = None
    """The first point. The default is the function's."""
    steps: Count = 1000
    """The budget in updates."""
    grad_tol: NonNegative = 1e-10
    """Stop once the gradient's norm is this small."""

    @field_validator("function", mode="before")
    @classmethod
    def _name_an_expression(cls, value: Any) -> Any:
        unnamed = isinstance(value, dict) and "expression" in value
        return {"name": "expression"} | value if unnamed else value


class EntryFields(Strict):
    """What an entry may hold beside its optimizer's hyperparameters."""

    schedule: Schedule | None = None
    """How the rate changes over the budget."""
    clip_grad_norm: Positive | None = None
    """Scale the gradient down to this norm."""
    no_decay: list[NoDecay] = Field(default_factory=list)
    """Kinds of parameter that weight decay leaves alone."""
    groups: dict[Role, dict[str, Any]] = Field(default_factory=dict)
    """By role: other values for some hyperparameters, or the `name` of an optimizer to take it."""
    create_graph: bool = False
    """Give the optimizer gradients that it can differentiate."""


class Entry(Named):
    """An optimizer with its hyperparameters: each a value, a list of values or a range."""

    label: Text | None = None


class Tune(Strict):
    budget: Count
    """Configurations to try for each entry and workload."""
    seeds: Count = 1
    """Search seeds for each configuration. They are never the final seeds."""
    short: Annotated[float, Field(gt=0, lt=1)] | None = unwritten(None)
    """Train the first round for this share of the steps, each run with its whole schedule."""
    race: Whole | None = unwritten(None)
    """Further search seeds for each entry's best few. By default 3, or one fewer than `seeds`."""


class JobSpec(Strict):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "autosgm-vs-adam",
                    "workload": {"model": "mlp", "dataset": "digits", "epochs": 2},
                    "optimizers": [
                        {"name": "autosgm", "lr": [0.001, 0.01]},
                        {"name": "adam", "lr": [0.001, 0.01]},
                    ],
                }
            ]
        }
    )

    name: Text = "untitled"
    """What people call the job."""
    workload: dict[str, Any] | list[dict[str, Any]]
    """What is minimised, or a list of such."""
    optimizers: Annotated[list[Entry], Field(min_length=1)]
    """The entries to compare."""
    seeds: Seeds = 5
    """How many, counted from 0; or a list."""
    tune: Tune | None = None
    """Search each entry's ranges equally, then train its best on the final seeds."""
    metric: Text | None = None
    """What the verdict compares, such as `val_loss`; by default the workload's first metric."""
    baseline: Text | None = None
    """The label that the other entries are compared with; by default, every pair is."""
    speedup: bool = unwritten(False)
    """Find how much longer the `baseline` must train to reach each entry's result."""
    device: Literal["auto", DeviceType] = "auto"
    """`auto` prefers a GPU for a model, where a worker has one."""
    cache: bool = True
    """Reuse equal runs that anyone has finished or is training."""
    keep: list[Keepsake] = unwritten([])
    """What each final run stores beside its series."""
    bundle: Annotated[str, Field(pattern=BUNDLE_ID)] | None = unwritten(None)
    """The id of the code that was sent with it. `submit --plugin` fills it in."""
    tags: Annotated[list[Text], Field(max_length=32)] = Field(default_factory=list)
    """Words to find the job by."""
    priority: Priority = "normal"
    """Its place among your own jobs."""
    time_limit: Text | None = None
    """Stop after this much training, summed over devices, such as `90m` or `2h`."""

    @field_validator("workload", mode="before")
    @classmethod
    def _mappings(cls, value: Any) -> Any:
        workloads = value if isinstance(value, list) else [value]
        if not workloads or not all(isinstance(each, dict) for each in workloads):
            raise ValueError(
                "give a mapping such as {model: mlp, dataset: digits}, or a list of them"
            )
        return value

    @field_validator("time_limit")
    @classmethod
    def _has_unit(cls, value: str | None) -> str | None:
        if value is not None:
            seconds_of(value)
        return value

    @field_validator("speedup")
    @classmethod
    def _has_baseline(cls, value: bool, info: ValidationInfo) -> bool:
        if value and info.data.get("baseline") is None:
            raise ValueError("a speed-up is over one entry: name it in `baseline`")
        return value

    @property
    def time_limit_seconds(self) -> float | None:
        return seconds_of(self.time_limit) if self.time_limit else None


def seconds_of(duration: str) -> float:
    if not ((match := _DURATION.fullmatch(duration)) and float(match[1])):
        raise ValueError("give a positive number with s, m, h or d, such as 90m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def require_mapping(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise SpecError("", "a spec is a mapping with `workload` and `optimizers`")
    return document


def job_spec_of(document: Any) -> JobSpec:
    """Raises SpecError for the faults that no catalogue could mend."""
    with within():
        return JobSpec.model_validate(require_mapping(document))


class MoreSeeds(Strict):
    seeds: Seeds
    """How many to add, or a list of new ones."""
