"""Everything that a spec can name: what is built in, with a team's plugins and uploads."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model

from optbench.spec.catalog.datasets import DATASETS, DatasetInfo
from optbench.spec.catalog.functions import FUNCTIONS, FunctionInfo
from optbench.spec.catalog.models import MODELS, ModelInfo, ModelOptions
from optbench.spec.catalog.optimizers import OPTIMIZERS, OptimizerInfo, search_around
from optbench.spec.catalog.plugins import PluginEntry, Plugins, ProblemEntry
from optbench.spec.catalog.problems import ProblemInfo
from optbench.spec.errors import SpecError, unknown
from optbench.spec.fields import NotBoolean, Real, Strict

Info = TypeVar("Info", OptimizerInfo, ModelInfo, DatasetInfo, FunctionInfo, ProblemInfo)
Base = TypeVar("Base", bound=Strict)

_JSON_TYPES: dict[str, Any] = {
    "number": Real,
    "integer": Annotated[int, NotBoolean],
    "boolean": bool,
    "string": str,
    "array": list[JsonValue],
}


class AmbiguousPlugin(SpecError):
    """Live workers hold different code under one name."""


@dataclass(frozen=True)
class Catalog:
    optimizers: dict[str, OptimizerInfo] = field(default_factory=OPTIMIZERS.copy)
    models: dict[str, ModelInfo] = field(default_factory=MODELS.copy)
    datasets: dict[str, DatasetInfo] = field(default_factory=DATASETS.copy)
    functions: dict[str, FunctionInfo] = field(default_factory=FUNCTIONS.copy)
    problems: dict[str, ProblemInfo] = field(default_factory=dict)
    ambiguous: set[str] = field(default_factory=set)
    broken: dict[str, str] = field(default_factory=dict)
    withheld: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, workers: Iterable[Plugins] = (), uploads: Iterable[DatasetInfo] = ()) -> Self:
        catalog = cls()
        catalog.datasets.update({upload.name: upload for upload in uploads})
        for plugins in workers:
            catalog._add(catalog.optimizers, map(_plugin_optimizer, plugins.optimizers))
            catalog._add(catalog.models, map(_plugin_model, plugins.models))
            catalog._add(catalog.datasets, plugins.datasets)
            catalog._add(catalog.problems, map(_plugin_problem, plugins.problems))
            catalog.broken.update(plugins.broken)
            catalog.withheld.update(plugins.withheld)
        return catalog

    def find(self, kind: str, table: Mapping[str, Info], name: str) -> Info:
        """The exact spelling wins; otherwise letter case is ignored."""
        alike = (info for known, info in table.items() if known.lower() == name.lower())
        # A broken or absent plugin's `Muon` must not turn into the built-in `muon`.
        info = table.get(name) or (None if name in self.withheld else next(alike, None))
        if info is None:
            hint = "\nIf it is your own, give its file with --plugin." * (name in self.withheld)
            raise SpecError("", unknown(kind, name, table) + (self.why_broken or hint))
        if info.name in self.ambiguous:
            raise AmbiguousPlugin(
                "", f"workers hold different code for {info.name!r}; give them the same plugin"
            )
        return info

    @property
    def why_broken(self) -> str:
        """For the end of a message about a name that is missing."""
        return "".join(
            f"\nThe plugin {file} did not load:\n{why}" for file, why in self.broken.items()
        )

    def _add(self, table: dict[str, Any], additions: Iterable[Any]) -> None:
        for info in additions:
            if table.setdefault(info.name, info).source != info.source:
                self.ambiguous.add(info.name)


@cache
def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _fields(models: Iterable[type[BaseModel]]) -> Iterator[tuple[str, set[str | None], Any]]:
    """Each field's name, JSON types and default."""
    for model in models:
        for name, schema in _schema(model)["properties"].items():
            types = {option.get("type") for option in schema.get("anyOf", [schema])}
            yield name, types, schema.get("default")


def list_fields(*models: type[BaseModel]) -> set[str]:
    """The fields that are themselves lists, so that a list there is no grid axis."""
    return {name for name, types, _ in _fields(models) if "array" in types}


def whole_fields(*models: type[BaseModel]) -> set[str]:
    """Those that count something. A plugin's `k=5` does, and its `weight_decay=0` does not."""
    return {
        name
        for name, types, default in _fields(models)
        if "integer" in types or (isinstance(default, int) and default > 1)
    }


def _plugin_optimizer(entry: PluginEntry) -> OptimizerInfo:
    options = _options_model(entry.model_dump_json(), Strict)
    lr = entry.options.get("properties", {}).get("lr", {}).get("default")
    space = search_around(lr) if isinstance(lr, int | float) and lr > 0 else {}
    return OptimizerInfo(
        entry.name,
        entry.summary,
        "torch",
        options,
        space,
        lr_is_applied=False,
        source=entry.source,
        takes_groups=entry.takes_groups,
    )


def _plugin_model(entry: PluginEntry) -> ModelInfo:
    options = _options_model(entry.model_dump_json(), ModelOptions)
    return ModelInfo(entry.name, entry.summary, options, source=entry.source)


def _plugin_problem(entry: ProblemEntry) -> ProblemInfo:
    options = _options_model(entry.model_dump_json(), Strict)
    return ProblemInfo(entry.name, entry.summary, options, entry.outline, entry.source)


@cache
def _options_model(entry_json: str, base: type[Base]) -> type[Base]:
    """A plugin's JSON Schema as a model, so that it is checked as a built-in one is."""
    entry = PluginEntry.model_validate_json(entry_json)
    fields: dict[str, Any] = {}
    for name, schema in entry.options.get("properties", {}).items():
        kind = _JSON_TYPES.get(str(schema.get("type")), JsonValue)
        default = ... if name in entry.options.get("required", ()) else schema.get("default")
        described = Field(default, description=schema.get("description"))
        fields[name] = (kind | None if default is None else kind, described)
    config = ConfigDict(extra="allow" if entry.options.get("additionalProperties") else "forbid")
    return create_model(entry.name, __base__=base, __config__=config, **fields)
