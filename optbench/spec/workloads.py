"""A spec's `workload` as the concrete workloads that it stands for."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

from optbench.spec.axes.grids import Grid, describe
from optbench.spec.catalog.datasets import FINEWEB, SHARDS, DatasetChoice
from optbench.spec.catalog.lookup import Catalog, list_fields
from optbench.spec.catalog.models import BinaryLogistic, DataShape, ModelInfo
from optbench.spec.catalog.problems import ProblemInfo
from optbench.spec.errors import SpecError, within
from optbench.spec.fields import Named
from optbench.spec.job import BatchFields, FunctionFields, ModelFields, ProblemFields
from optbench.spec.limits import Limits
from optbench.spec.metrics import Metric, default_metric
from optbench.spec.runs import (
    CONVEX_EVALUATIONS,
    FunctionWorkload,
    ModelWorkload,
    ProblemWorkload,
    Sourced,
    Workload,
)

EVALUATIONS = 20

Fields = TypeVar("Fields", bound=BatchFields)


class PlannedWorkload(BaseModel):
    label: str
    workload: Workload
    metric: str
    target: dict[str, float] | None = None


def require_metric(workload: Workload, name: str, field: str) -> Metric:
    if name not in (known := workload.metrics):
        raise SpecError(field, f"this workload has no {name}; choose from {', '.join(known)}")
    return known[name]


def at_length(workload: Workload, steps: int) -> Workload:
    """Schedules are shares of the steps, so they stretch with it."""
    return workload.model_copy(update={"steps": steps})


def workload_grid(written: dict[str, Any], catalog: Catalog) -> Grid:
    tables = catalog.models, catalog.functions, catalog.problems
    options = [info.options for table in tables for info in table.values()]
    return Grid(written, list_fields(FunctionFields, *options))


def expand_workload(
    grid: Grid, metric: str | None, catalog: Catalog, limits: Limits
) -> Iterator[tuple[PlannedWorkload, dict[str, Any]]]:
    """Each point of the grid, and how a spec would write it with every default filled in."""
    for written, varied in grid.points():
        fields: FunctionFields | ModelFields | ProblemFields
        workload: Workload
        if "function" in written:
            fields, workload = _function_workload(FunctionFields.model_validate(written), catalog)
        elif "problem" in written:
            fields, workload = _problem_workload(ProblemFields.model_validate(written), catalog)
        else:
            fields, workload = _model_workload(ModelFields.model_validate(written), catalog, limits)
        workload = workload.model_copy(update={"measure": sorted({*fields.measure})})
        budget = "epochs" if getattr(fields, "epochs", None) else "steps"
        limits.require("max_steps", workload.steps, budget, "train for less")
        for target in fields.target or ():
            require_metric(workload, target, "target")
        name = workload.name[:100]
        if not fields.label:
            varied = {key: value for key, value in varied.items() if str(value) not in name.split()}
        label = describe(fields.label or name, varied)[:200]
        planned = PlannedWorkload(
            label=label,
            workload=workload,
            metric=metric or default_metric(workload.metrics).name,
            target=fields.target,
        )
        yield planned, fields.model_dump(mode="json", exclude_none=True) | {"label": label}


def _function_workload(
    fields: FunctionFields, catalog: Catalog
) -> tuple[FunctionFields, FunctionWorkload]:
    with within("function"):
        info = catalog.find("function", catalog.functions, fields.function.name)
        options = info.options.model_validate(fields.function.options)
    start = options.start_from(fields.start)
    function = Named(name=info.name, **options.model_dump(mode="json"))
    workload = FunctionWorkload(
        function=function, start=start, steps=fields.steps, grad_tol=fields.grad_tol
    )
    return fields.model_copy(update={"function": function}), workload


def _model_workload(
    fields: ModelFields, catalog: Catalog, limits: Limits
) -> tuple[ModelFields, ModelWorkload]:
    with within("model"):
        info = catalog.find("model", catalog.models, fields.model.name)
        options = info.options.model_validate(fields.model.options)
    with within("dataset"):
        _require_shards(fields.dataset.name, catalog)
        data = catalog.find("data set", catalog.datasets, fields.dataset.name)
        dataset = data.choose(fields.dataset)
    shape = DataShape(data.task, data.input_shape(dataset), dataset.vocabulary or data.outputs)
    with within("model"):
        task, parameters = options.task(shape), options.parameters(shape)
    limits.require("max_parameters", parameters or 0, "model", "choose a smaller model")

    if fields.label_smoothing and task not in ("classification", "language"):
        raise SpecError("label_smoothing", f"{task} has no labels to smooth; remove it")
    if isinstance(options, BinaryLogistic) and data.outputs != 2:
        place = f", and the rarest is in {data.rarest_class}" if data.rarest_class else ""
        raise SpecError(
            "model",
            f"binary_logistic needs labels of two values, but {data.name} has {data.outputs}"
            f"{place}; mend them, or use logistic",
        )
    fields, batching = _batching(_in_steps(fields, info, dataset), info, dataset.fitted_size)
    chosen = options.model_dump(mode="json")
    workload = ModelWorkload(
        model=Sourced(name=info.name, source=info.source, **chosen),
        dataset=dataset,
        task=task,
        parameters=parameters,
        label_smoothing=fields.label_smoothing,
        l2=fields.l2,
        **batching,
    )
    if workload.is_convex and fields.steps and not fields.eval_every:
        often = math.ceil(fields.steps / CONVEX_EVALUATIONS)
        workload = workload.model_copy(update={"eval_every": often})
    filled = {
        "model": Named(name=info.name, **chosen),
        "dataset": dataset.written(),
    }
    return fields.model_copy(update=filled), workload


def _require_shards(name: str, catalog: Catalog) -> None:
    held = [each.removeprefix(SHARDS) for each in catalog.datasets if each.startswith(SHARDS)]
    if name.startswith(SHARDS) and name not in catalog.datasets:
        raise SpecError(
            "shards",
            f"no live worker has a folder {name.removeprefix(SHARDS)!r} in OPTBENCH_DATA_DIR with "
            f"train.bin or *_train_*.bin; those at hand: {', '.join(held) or 'none'}",
        )


def _in_steps(fields: ModelFields, model: ModelInfo, dataset: DatasetChoice) -> ModelFields:
    """A budget in tokens as the fewest steps that read as many."""
    if not fields.tokens:
        if dataset.name == FINEWEB and not (fields.steps or fields.epochs):
            raise SpecError("tokens", "all of fineweb is 20 GB; give a budget, such as 2e8")
        return fields
    if not dataset.context:
        raise SpecError("tokens", f"{dataset.name} is not text; give `steps` or `epochs`")
    if fields.steps or fields.epochs:
        raise SpecError("tokens", "give one of `tokens`, `steps` and `epochs`")
    size = fields.batch_size or model.batch_size
    examples = dataset.fitted_size if size == "full" else min(size, dataset.fitted_size)
    steps = math.ceil(fields.tokens / (examples * dataset.context))
    return fields.model_copy(update={"tokens": None, "steps": steps})


def _problem_workload(
    fields: ProblemFields, catalog: Catalog
) -> tuple[ProblemFields, ProblemWorkload]:
    with within("problem"):
        info = catalog.find("problem", catalog.problems, fields.problem.name)
        chosen = info.options.model_validate(fields.problem.options).model_dump(mode="json")
    if fields.precision == "float64":
        raise SpecError(
            "precision", "a problem's types are its own; make its model and data float64"
        )
    fields, batching = _batching(fields, info, info.outline.train_size)
    problem = Sourced(name=info.name, source=info.source, **chosen)
    workload = ProblemWorkload(problem=problem, outline=info.outline, **batching)
    return fields.model_copy(update={"problem": Named(name=info.name, **chosen)}), workload


def _batching(
    fields: Fields, defaults: ModelInfo | ProblemInfo, examples: int
) -> tuple[Fields, dict[str, Any]]:
    """The fields with their batch size and budget filled in, and those of a `BatchedWorkload`."""
    batch_size = fields.batch_size or min(defaults.batch_size, examples)
    per_epoch = _steps_per_epoch(batch_size, examples, fields.drop_last, defaults.smallest_batch)
    epochs = None if fields.steps else fields.epochs or defaults.epochs
    steps = fields.steps or (epochs or 0) * per_epoch
    eval_every = fields.eval_every or (per_epoch if epochs else math.ceil(steps / EVALUATIONS))
    size = batch_size if isinstance(batch_size, int) else examples
    micro_batch = fields.micro_batch and min(fields.micro_batch, size)
    sizes = [size] if fields.drop_last else [size, examples % size or size]
    if micro_batch and any(
        (n % micro_batch or micro_batch) < defaults.smallest_batch for n in sizes
    ):
        raise SpecError("micro_batch", "leaves BatchNorm a single example; give another size")
    return fields.model_copy(update={"batch_size": batch_size, "epochs": epochs}), {
        "batch_size": batch_size,
        "micro_batch": micro_batch,
        "drop_last": fields.drop_last,
        "precision": fields.precision,
        "steps": steps,
        "steps_per_epoch": per_epoch,
        "eval_every": eval_every,
    }


def _steps_per_epoch(batch_size: int | str, examples: int, drop_last: bool, smallest: int) -> int:
    size = batch_size if isinstance(batch_size, int) else examples
    if size > examples:
        raise SpecError(
            "batch_size", f"only {examples:,} examples are trained on; give fewer, or `full`"
        )
    whole, left_over = divmod(examples, size)
    last = size if drop_last else left_over or size
    if last < smallest:
        raise SpecError(
            "batch_size",
            f"this model's BatchNorm cannot train on a batch of {last}; "
            f"give at least {smallest}, and keep `drop_last`",
        )
    return whole + (last < size)
