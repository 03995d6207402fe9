"""The catalogue as the API returns it."""

from typing import Any, Self

from pydantic import BaseModel, Field

from optbench.spec.axes.spaces import Space
from optbench.spec.catalog.datasets import DatasetInfo, DatasetOptions, UploadOptions
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.job import EntryFields, FunctionFields, JobSpec, ModelFields, ProblemFields
from optbench.spec.limits import Limits

Schema = dict[str, Any]


class Upload(UploadOptions):
    name: str = Field(pattern=r"^\w[\w.-]{0,63}$", description="What specs will call it.")

    @property
    def options(self) -> UploadOptions:
        return UploadOptions(**self.model_dump(exclude={"name"}))


class SentBundle(BaseModel):
    id: str = Field(description="What a job names as its `bundle`.")
    files: list[str] = Field(description="Those that were kept: the private ones are not.")
    offers: list[str] = Field(description="The names that a job with it can use.")


class Listed(BaseModel):
    name: str
    summary: str
    options: Schema = Field(description="The JSON Schema of its options or hyperparameters.")
    source: str | None = Field(None, description="The hash of its plugin.")


class ListedOptimizer(Listed):
    search_space: Space
    line_search: bool
    lr_is_applied: bool = Field(description="False where the `lr` series may be only nominal.")


class Listing(BaseModel):
    optimizers: list[ListedOptimizer]
    models: list[Listed]
    functions: list[Listed]
    problems: list[Listed]
    datasets: list[DatasetInfo]
    fields: dict[str, Schema] = Field(description="The JSON Schema of each part of a spec.")
    limits: Limits
    broken_plugins: dict[str, str]

    @classmethod
    def of(cls, catalog: Catalog, limits: Limits) -> Self:
        parts: dict[str, type[BaseModel]] = {
            "job": JobSpec,
            "model_workload": ModelFields,
            "function_workload": FunctionFields,
            "problem_workload": ProblemFields,
            "dataset": DatasetOptions,
            "entry": EntryFields,
        }
        return cls(
            optimizers=[
                ListedOptimizer(**vars(info), options=info.hyperparameters.model_json_schema())
                for info in catalog.optimizers.values()
            ],
            models=[_listed(info) for info in catalog.models.values()],
            functions=[_listed(info) for info in catalog.functions.values()],
            problems=[_listed(info) for info in catalog.problems.values()],
            datasets=list(catalog.datasets.values()),
            fields={name: part.model_json_schema() for name, part in parts.items()},
            limits=limits,
            broken_plugins=catalog.broken,
        )


def _listed(info: Any) -> Listed:
    return Listed(**vars(info) | {"options": info.options.model_json_schema()})
