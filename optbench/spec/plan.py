"""From a spec to its runs. Every limit is checked before anything is expanded."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from optbench.spec.axes.grids import Grid
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.entries import Candidate, EntryGrid, PlannedEntry
from optbench.spec.errors import SpecError, unknown, within
from optbench.spec.job import JobSpec, Tune, job_spec_of
from optbench.spec.lengths import FURTHEST, ladder
from optbench.spec.limits import Limits
from optbench.spec.runs import Configuration, ModelWorkload, RunSpec, Workload
from optbench.spec.searches import RACE_SEEDS, is_lm
from optbench.spec.workloads import (
    PlannedWorkload,
    at_length,
    expand_workload,
    require_metric,
    workload_grid,
)

Phase = Literal["search", "final", "length", "timing"]

FIRST_SEARCH_SEED = 1_000_000
FEWER_RUNS = "use fewer values, workloads or seeds"


class Plan(BaseModel):
    """What a spec would run."""

    spec: JobSpec
    """With every default filled in. Posting it runs the same job."""
    workloads: list[PlannedWorkload]
    entries: list[PlannedEntry]
    seeds: list[int]
    search_seeds: list[int]
    """Those that every configuration tries, and then those of the race."""
    runs: int
    """In the search and the final stage together, with the most that a speed-up can need."""
    steps: int

    @property
    def model_workloads(self) -> list[ModelWorkload]:
        workloads = (each.workload for each in self.workloads)
        return [each for each in workloads if isinstance(each, ModelWorkload)]

    def run_of(
        self, workload: Workload, configuration: Configuration, seed: int, phase: Phase
    ) -> RunSpec:
        return RunSpec(
            workload=workload,
            configuration=configuration,
            seed=seed,
            timing=phase == "timing",
            keep=self.spec.keep if phase == "final" else [],
        )

    def runs_of(
        self,
        index: int,
        workload: Workload,
        candidates: Mapping[str, Sequence[Candidate]],
        seed: int,
        phase: Phase,
    ) -> Iterator["PlannedRun"]:
        """Each label's candidates, on one seed."""
        for label, own in candidates.items():
            for name, varied, configuration in own:
                spec = self.run_of(workload, configuration, seed, phase)
                yield PlannedRun(index, label, name, varied, phase, spec)

    def explored(self, workload: Workload) -> Workload:
        """What the first stage trains."""
        short = self.spec.tune and self.spec.tune.short
        return at_length(workload, math.ceil(short * workload.steps)) if short else workload

    def seeds_for(self, workload: Workload, phase: Phase) -> list[int]:
        if workload.is_exact:
            return [0]
        if phase == "search" and self.spec.tune:
            return self.search_seeds[: self.spec.tune.seeds]
        return self.seeds

    def race_seeds(self, workload: Workload) -> list[int]:
        """On these, each entry's best few train before one is chosen."""
        tune = self.spec.tune
        return self.search_seeds[tune.seeds :] if tune and not workload.is_exact else []


class PlannedRun(NamedTuple):
    """A run, and its place in one job."""

    workload_index: int
    label: str
    config: str
    varied: dict[str, Any]
    phase: Phase
    spec: RunSpec


def make_plan(document: Any, catalog: Catalog, limits: Limits) -> tuple[Plan, list[PlannedRun]]:
    """The plan and the runs of its first stage. Raises SpecError."""
    spec = _with_race(job_spec_of(document))
    grids = _workload_grids(spec, catalog)
    by_role = all(is_lm(grid.node.get("model")) for grid in grids.values())
    entry_grids = _entry_grids(spec, catalog, by_role)
    runs = _count_runs(spec, grids, entry_grids, limits)

    def require_small(part: BaseModel) -> None:
        """Every run holds its own copy, so a short spec could otherwise fill the memory."""
        size = runs * len(part.model_dump_json())
        limits.require("max_job_bytes", size, "", "use fewer runs, dimensions or values in a list")

    # Data sets come last, so that a command hears of other faults before it uploads a file.
    entries, candidates = _expand_entries(entry_grids, require_small)
    workloads, written = _expand_workloads(spec, grids, catalog, limits, require_small)
    filled = {
        "workload": written if len(written) > 1 else written[0],
        "optimizers": [
            grid.filled(candidates[grid.label][0].configuration) for grid in entry_grids
        ],
    }
    seeds = spec.seeds if isinstance(spec.seeds, list) else list(range(spec.seeds))
    plan = Plan(
        spec=spec.model_copy(update=filled),
        workloads=workloads,
        entries=entries,
        seeds=seeds,
        search_seeds=fresh_seeds(_search_seeds(spec.tune), seeds, FIRST_SEARCH_SEED),
        runs=0,
        steps=0,
    )
    plan = counted(plan)
    # Only the expanded entries show how many of their configurations race.
    limits.require("max_runs", plan.runs, "optimizers", FEWER_RUNS)
    return plan, _first_stage(plan, candidates)


def counted(plan: Plan) -> Plan:
    """The plan with `runs` and `steps` worked out from the rest of it."""
    tried = sum(entry.configurations for entry in plan.entries)
    finalists = len(plan.entries) if plan.spec.tune else tried
    searched = tried if plan.spec.tune else 0
    explored = sum(entry.search.rounds[0] for entry in plan.entries if entry.search)
    racing = [entry for entry in plan.entries if entry.finalists > 1]
    runs = steps = 0
    for workload in (each.workload for each in plan.workloads):
        count = finalists * len(plan.seeds_for(workload, "final"))
        count += searched * len(plan.seeds_for(workload, "search"))
        saved = (workload.steps - plan.explored(workload).steps) * explored
        for entry in racing:
            raced = entry.finalists * len(plan.race_seeds(workload))
            is_refined = entry.search and len(entry.search.rounds) > 1
            runs += raced
            steps += raced * (workload if is_refined else plan.explored(workload)).steps
        if plan.spec.speedup:
            further = [*ladder(workload.steps), *[workload.steps] * len(plan.entries)]
            seeds = len(plan.seeds_for(workload, "final"))
            runs += seeds * (len(further) - 2)
            steps += seeds * (sum(further) - 2 * workload.steps)
        runs += count
        steps += count * workload.steps - saved * len(plan.seeds_for(workload, "search"))
    return plan.model_copy(update={"runs": runs, "steps": steps})


def fresh_seeds(count: int, used: Sequence[int], start: int = 0) -> list[int]:
    unused = itertools.filterfalse(set(used).__contains__, itertools.count(start))
    return list(itertools.islice(unused, count))


def _with_race(spec: JobSpec) -> JobSpec:
    """A job that can afford few final seeds can afford few for its race."""
    if spec.tune is None or spec.tune.race is not None:
        return spec
    race = min(RACE_SEEDS, _final_seeds(spec) - 1)
    return spec.model_copy(update={"tune": spec.tune.model_copy(update={"race": race})})


def _final_seeds(spec: JobSpec) -> int:
    return len(spec.seeds) if isinstance(spec.seeds, list) else spec.seeds


def _search_seeds(tune: Tune | None) -> int:
    return tune.seeds + (tune.race or 0) if tune else 0


def _entry_grids(spec: JobSpec, catalog: Catalog, by_role: bool) -> list[EntryGrid]:
    grids: dict[str, EntryGrid] = {}
    for index, entry in enumerate(spec.optimizers):
        with within("optimizers", index):
            grid = EntryGrid.of(entry, spec.tune, catalog, by_role)
            if grids.setdefault(grid.label, grid) is not grid:
                raise SpecError(
                    "label", f"two entries are called {grid.label!r}; give each its own `label`"
                )
    if spec.baseline is not None and spec.baseline not in grids:
        raise SpecError("baseline", unknown("label", spec.baseline, grids))
    return list(grids.values())


def _workload_grids(spec: JobSpec, catalog: Catalog) -> dict[str, Grid]:
    """By the field that each is written in."""
    if isinstance(spec.workload, dict):
        return {"workload": workload_grid(spec.workload, catalog)}
    template = workload_grid({}, catalog)
    return {
        f"workload[{index}]": template._replace(node=each)
        for index, each in enumerate(spec.workload)
    }


def _count_runs(
    spec: JobSpec, workloads: dict[str, Grid], entries: list[EntryGrid], limits: Limits
) -> int:
    """Without expanding anything. Raises SpecError past the limit."""
    tried = 0
    for index, entry in enumerate(entries):
        with within("optimizers", index):
            tried += entry.size
    seeds = _final_seeds(spec)
    search_seeds = spec.tune.seeds if spec.tune else 0
    finalists = len(entries) if spec.tune else tried
    finalists += len(ladder(100)) + len(entries) - 2 if spec.speedup else 0
    runs = 0
    for field, grid in workloads.items():
        function = grid.node.get("function")
        once = function is not None and "'noise'" not in repr(function)
        each = (
            tried * min(search_seeds, 1) + finalists
            if once
            else tried * search_seeds + finalists * seeds
        )
        with within(field):
            runs += grid.size * each
    limits.require("max_runs", runs, "optimizers", FEWER_RUNS)
    limits.require("max_runs", seeds + _search_seeds(spec.tune), "seeds", "use fewer seeds")
    return runs


def _expand_workloads(
    spec: JobSpec,
    grids: dict[str, Grid],
    catalog: Catalog,
    limits: Limits,
    check: Callable[[BaseModel], None],
) -> tuple[list[PlannedWorkload], list[dict[str, Any]]]:
    workloads, written = [], []
    labels: Counter[str] = Counter()
    for field, grid in grids.items():
        expanded = []
        with within(field):
            for planned, filled in expand_workload(grid, spec.metric, catalog, limits):
                check(planned.workload)
                expanded.append((planned, filled))
        for planned, filled in expanded:
            require_metric(planned.workload, planned.metric, "metric")
            if spec.speedup:
                mend = f"the baseline may train {FURTHEST} times as long, so train for less"
                limits.require("max_steps", FURTHEST * planned.workload.steps, "speedup", mend)
            labels[planned.label] += 1
            if (number := labels[planned.label]) > 1:
                planned.label = filled["label"] = f"{planned.label[:190]} ({number})"
            workloads.append(planned)
            written.append(filled)
    return workloads, written


def _expand_entries(
    grids: list[EntryGrid], check: Callable[[BaseModel], None]
) -> tuple[list[PlannedEntry], dict[str, list[Candidate]]]:
    entries, candidates = [], {}
    for index, grid in enumerate(grids):
        with within("optimizers", index):
            entry, candidates[grid.label] = grid.expand(check)
        entries.append(entry)
    return entries, candidates


def _first_stage(plan: Plan, candidates: dict[str, list[Candidate]]) -> list[PlannedRun]:
    """Seed by seed, so that a partial job already pairs its entries."""
    phase: Phase = "search" if plan.spec.tune else "final"
    return [
        run
        for index, planned in enumerate(plan.workloads)
        for seed in plan.seeds_for(planned.workload, phase)
        for run in plan.runs_of(index, plan.explored(planned.workload), candidates, seed, phase)
    ]
