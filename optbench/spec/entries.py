"""A spec's entries as the configurations that they stand for."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from optbench.spec.axes.grids import Grid, Point, assign, describe
from optbench.spec.axes.sampling import sample, size_of
from optbench.spec.axes.spaces import Choice, Range, Space
from optbench.spec.catalog.lookup import Catalog, list_fields, whole_fields
from optbench.spec.catalog.optimizers import OptimizerInfo
from optbench.spec.errors import SpecError, unknown, within
from optbench.spec.fields import digest
from optbench.spec.job import Entry, EntryFields, Tune
from optbench.spec.runs import Configuration, Group
from optbench.spec.schedules import Schedule
from optbench.spec.searches import (
    ROLE_RATES,
    Search,
    affordable_axes,
    default_rates,
    finalists_of,
    further_axes,
    role_rates,
    rounds_of,
)


class PlannedEntry(BaseModel):
    label: str
    optimizer: str
    configurations: int
    """How many it tries on each workload: its tuning budget."""
    space: Space
    """Its grid's axes, or what tuning draws from."""
    search: Search | None = None

    @property
    def axes(self) -> int:
        """Those with more than one value."""
        return sum(size_of({name: axis}, ()) > 1 for name, axis in self.space.items())

    @property
    def finalists(self) -> int:
        return finalists_of(self.configurations, self.axes)


class Candidate(NamedTuple):
    name: str
    varied: dict[str, Any]
    configuration: Configuration


@dataclass(frozen=True)
class EntryGrid:
    """An entry whose size is known, and which is not yet expanded."""

    label: str
    optimizer: OptimizerInfo
    takers: dict[str, OptimizerInfo]
    """The optimizers that `groups` hands roles to, by role."""
    grid: Grid
    tune: Tune | None
    rates: Space
    """The default axes that tuning adds to the grid's own."""
    further: Space
    """Those that it adds after them, as the budget allows."""

    @classmethod
    def of(cls, entry: Entry, tune: Tune | None, catalog: Catalog, by_role: bool) -> Self:
        with within("name"):
            info = catalog.find("optimizer", catalog.optimizers, entry.name)
        _refuse_unknown_fields(entry.options, info)
        _require_arguments(entry.options, info)
        takers = _takers(_split(entry.options, info)[0].get("groups"), catalog)
        schemas = [each.hyperparameters for each in (info, *takers.values())]
        grid = Grid(entry.options, list_fields(*schemas, EntryFields, Schedule))
        is_bare = bool(tune) and all(isinstance(axis, Choice) for axis in grid.space().values())
        rates = default_rates(entry.options, info, takers, is_bare) if tune else {}
        has_rate = any(isinstance(rates.get(name), Range) for name in info.search_space)
        further: Space = {}
        if is_bare and has_rate:
            further.update(role_rates(entry.options, info) if by_role else ())
            further.update(further_axes(entry.options, info))
        return cls(entry.label or info.name, info, takers, grid, tune, rates, further)

    @property
    def size(self) -> int:
        return self.tune.budget if self.tune else self.grid.size

    def expand(
        self, check: Callable[[Configuration], None]
    ) -> tuple[PlannedEntry, list[Candidate]]:
        points: Iterable[Point] = self.grid.points()
        space, search = self._search(self.tune) if self.tune else ({}, None)
        if search:
            explored = {name: axis for name, axis in space.items() if name not in search.deferred}
            drawn = sample(explored, search.rounds[0], search.whole)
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
            configurations=len(candidates) + sum(search.rounds[1:] if search else ()),
            space=space if search else _axes(candidates),
            search=search,
        )
        return planned, candidates

    def filled(self, example: Configuration) -> Entry:
        """The entry as a spec would write it, with its optimizer's defaults."""
        names = {"name": self.optimizer.name, "label": self.label}
        # A default space is left unwritten, since a range that a user wrote is searched otherwise.
        searched = {name.partition(".")[0] for name in self.rates | self.further}
        fixed = {key: each for key, each in example.hyperparameters.items() if key not in searched}
        return Entry.model_validate(fixed | self.grid.node | names)

    def _search(self, tune: Tune) -> tuple[Space, Search]:
        explored = self.grid.space() | self.rates
        deferred = dict(itertools.islice(self.further.items(), affordable_axes(tune.budget)))
        optimizers = self.optimizer, *self.takers.values()
        counts = whole_fields(*(each.hyperparameters for each in optimizers), Schedule)
        whole = [
            name
            for name, axis in explored.items()
            if name.rpartition(".")[2] in counts
            and isinstance(axis, Range)
            and all(end.is_integer() for end in axis.bounds)
        ]
        widening = [name for name, axis in self.rates.items() if isinstance(axis, Range)]
        rounds = rounds_of(tune.budget, explored, whole, bool(deferred), bool(widening))
        widening += [name for name in deferred if name in ROLE_RATES]
        search = Search(rounds=rounds, whole=whole, widening=widening, deferred=list(deferred))
        return explored | deferred, search

    def _candidate(self, point: Point) -> Candidate:
        general, own = _split(point.value, self.optimizer)
        fields = EntryFields.model_validate(general)
        for key in ("schedule", "clip_grad_norm"):
            if self.optimizer.line_search and getattr(fields, key):
                raise SpecError(key, f"{self.optimizer.name} searches for its own rate; remove it")
        if fields.no_decay:
            with within("no_decay"):
                self._refuse_shared(["weight_decay"])
        hyperparameters = self.optimizer.hyperparameters.model_validate(own).model_dump(mode="json")
        configuration = Configuration(
            optimizer=self.optimizer.name,
            source=self.optimizer.source,
            hyperparameters=hyperparameters,
            schedule=fields.schedule,
            clip_grad_norm=fields.clip_grad_norm,
            no_decay=sorted(set(fields.no_decay)),
            groups={role: self._group(role, given, own) for role, given in fields.groups.items()},
            create_graph=fields.create_graph
            or own.get("create_graph") is True
            or any(each.create_graph for each in (self.optimizer, *self.takers.values())),
        )
        varied = {key: hyperparameters.get(key, value) for key, value in point.varied.items()}
        return Candidate(describe(self.label, varied), varied, configuration)

    def _refuse_shared(self, names: Iterable[str]) -> None:
        if shared := sorted({*names} & {*self.optimizer.shared}):
            raise SpecError(
                "",
                f"{self.optimizer.name} heeds one {shared[0]} for all of its parameters; remove "
                "this, or hand the role to a second optimizer with `groups: {ROLE: {name: ...}}`",
            )

    def _group(self, role: str, given: dict[str, Any], entry: dict[str, Any]) -> Group:
        with within("groups", role):
            taker = self.takers.get(role)
            searching = [each for each in (self.optimizer, taker) if each and each.line_search]
            if searching and (taker or given.keys() != {"weight_decay"}):
                raise SpecError(
                    "",
                    f"{searching[0].name} searches for one rate for all parameters, "
                    "so roles can differ only in weight_decay",
                )
            if taker is None:
                self._refuse_shared(given)
                values = self.optimizer.hyperparameters.model_validate(entry | given)
                return Group(hyperparameters=values.model_dump(mode="json", include=set(given)))
            options = {key: value for key, value in given.items() if key != "name"}
            filled = taker.hyperparameters.model_validate(options).model_dump(mode="json")
            return Group(optimizer=taker.name, source=taker.source, hyperparameters=filled)


def _split(written: dict[str, Any], info: OptimizerInfo) -> tuple[dict[str, Any], dict[str, Any]]:
    """An entry's general fields, and its optimizer's own."""
    claimed = {"groups", "create_graph"} & info.hyperparameters.model_fields.keys()
    names = EntryFields.model_fields.keys() - claimed
    general = {key: value for key, value in written.items() if key in names}
    return general, {key: value for key, value in written.items() if key not in names}


def _takers(groups: Any, catalog: Catalog) -> dict[str, OptimizerInfo]:
    takers: dict[str, OptimizerInfo] = {}
    for role, given in EntryFields(groups=groups or {}).groups.items():
        if (name := given.get("name")) is not None:
            with within("groups", role, "name"):
                if not isinstance(name, str):
                    raise SpecError("", "give one optimizer's name; use an entry for each")
                takers[role] = catalog.find("optimizer", catalog.optimizers, name)
    return takers


def _refuse_unknown_fields(written: dict[str, Any], info: OptimizerInfo) -> None:
    if info.hyperparameters.model_config["extra"] == "allow":
        return
    known = {*info.hyperparameters.model_fields, *EntryFields.model_fields, "label"}
    if typo := next((key for key in written if key not in known), None):
        raise SpecError(typo[:80], unknown("field", typo, known))


def _require_arguments(written: dict[str, Any], info: OptimizerInfo) -> None:
    for name, field in info.hyperparameters.model_fields.items():
        if field.is_required() and name not in written:
            raise SpecError(
                name,
                f"{info.name} needs it. Give it in the entry or, if it is a class or a function, "
                "build the optimizer in a function that is marked @optbench.optimizer",
            )


def _axes(candidates: list[Candidate]) -> Space:
    values: dict[str, dict[str, Any]] = {}
    for candidate in candidates:
        for key, value in candidate.varied.items():
            values.setdefault(key, {})[digest(value)] = value
    return {key: Choice(values=list(taken.values())) for key, taken in values.items()}
