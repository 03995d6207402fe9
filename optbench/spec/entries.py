"""A spec's entries as the configurations that they stand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from optbench.spec.axes.grids import Grid, Point, assign, describe
from optbench.spec.axes.sampling import sample
from optbench.spec.axes.spaces import Choice, Space
from optbench.spec.catalog.lookup import Catalog, list_fields, whole_fields
from optbench.spec.catalog.optimizers import OptimizerInfo
from optbench.spec.errors import SpecError, unknown, within
from optbench.spec.fields import digest
from optbench.spec.job import Entry, EntryFields, Tune
from optbench.spec.runs import Configuration
from optbench.spec.schedules import Schedule


class PlannedEntry(BaseModel):
    label: str
    optimizer: str
    configurations: int
    """How many it tries on each workload: its tuning budget."""
    space: Space
    """Its grid's axes, or what tuning draws from."""


class Candidate(NamedTuple):
    name: str
    varied: dict[str, Any]
    configuration: Configuration


@dataclass(frozen=True)
class EntryGrid:
    """An entry whose size is known, and which is not yet expanded."""

    label: str
    optimizer: OptimizerInfo
    grid: Grid
    tune: Tune | None

    @classmethod
    def of(cls, entry: Entry, tune: Tune | None, catalog: Catalog) -> Self:
        with within("name"):
            info = catalog.find("optimizer", catalog.optimizers, entry.name)
        _refuse_unknown_fields(entry.options, info)
        grid = Grid(entry.options, list_fields(info.hyperparameters, EntryFields, Schedule))
        if tune and all(isinstance(axis, Choice) for axis in grid.space().values()):
            defaults = {
                key: axis.model_dump(mode="json") for key, axis in info.search_space.items()
            }
            grid = grid._replace(node=defaults | entry.options)
        return cls(entry.label or info.name, info, grid, tune)

    @property
    def size(self) -> int:
        return self.tune.budget if self.tune else self.grid.size

    def expand(
        self, check: Callable[[Configuration], None]
    ) -> tuple[PlannedEntry, list[Candidate]]:
        points: Iterable[Point] = self.grid.points()
        if self.tune:
            whole = whole_fields(self.optimizer.hyperparameters, Schedule)
            drawn = sample(self.grid.space(), self.tune.budget, whole)
            points = (Point(assign(self.grid.node, varied), varied) for varied in drawn)
        # A repeated value would count twice toward the entry's tuning budget.
        distinct: dict[str, Candidate] = {}
        for point in points:
            candidate = self._candidate(point)
            check(candidate.configuration)
            distinct.setdefault(candidate.configuration.model_dump_json(), candidate)
        candidates = list(distinct.values())
        planned = PlannedEntry(
            label=self.label,
            optimizer=self.optimizer.name,
            configurations=len(candidates),
            space=self.grid.space() if self.tune else _axes(candidates),
        )
        return planned, candidates

    def filled(self, example: Configuration) -> Entry:
        """The entry as a spec would write it, with its optimizer's defaults."""
        names = {"name": self.optimizer.name, "label": self.label}
        return Entry.model_validate(example.hyperparameters | self.grid.node | names)

    def _candidate(self, point: Point) -> Candidate:
        general = {
            key: value for key, value in point.value.items() if key in EntryFields.model_fields
        }
        own = {key: value for key, value in point.value.items() if key not in general}
        fields = EntryFields.model_validate(general)
        for key in ("schedule", "clip_grad_norm"):
            if self.optimizer.line_search and getattr(fields, key):
                raise SpecError(key, f"{self.optimizer.name} searches for its own rate; remove it")
        hyperparameters = self.optimizer.hyperparameters.model_validate(own).model_dump(mode="json")
        configuration = Configuration(
            optimizer=self.optimizer.name,
            source=self.optimizer.source,
            hyperparameters=hyperparameters,
            schedule=fields.schedule,
            clip_grad_norm=fields.clip_grad_norm,
            no_decay=sorted(set(fields.no_decay)),
        )
        varied = {key: hyperparameters.get(key, value) for key, value in point.varied.items()}
        return Candidate(describe(self.label, varied), varied, configuration)


def _refuse_unknown_fields(written: dict[str, Any], info: OptimizerInfo) -> None:
    if info.hyperparameters.model_config["extra"] == "allow":
        return
    known = {*info.hyperparameters.model_fields, *EntryFields.model_fields, "label"}
    if typo := next((key for key in written if key not in known), None):
        raise SpecError(typo[:80], unknown("field", typo, known))


def _axes(candidates: list[Candidate]) -> Space:
    values: dict[str, dict[str, Any]] = {}
    for candidate in candidates:
        for key, value in candidate.varied.items():
            values.setdefault(key, {})[digest(value)] = value
    return {key: Choice(values=list(taken.values())) for key, taken in values.items()}
