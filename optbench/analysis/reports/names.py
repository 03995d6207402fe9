"""Other names for a job's entries and workloads, such as those of a paper."""

from collections.abc import Sequence
from typing import NamedTuple

from optbench.results.jobs import JobRun
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan


class Renamed(NamedTuple):
    plan: Plan
    runs: list[JobRun]
    names: dict[str, str]
    """The new name of each entry, configuration and workload that has one."""

    def name(self, old: str) -> str:
        return self.names.get(old, old)


def renamed(plan: Plan, runs: list[JobRun], changes: Sequence[str]) -> Renamed:
    """Each change is `OLD=NEW`. The results are those of a job that had such labels all along."""
    if not changes:
        return Renamed(plan, runs, {})
    known = [each.label for part in (plan.entries, plan.workloads) for each in part]
    names = dict(_parted(change, known) for change in changes)
    labelled = {
        field: [
            each.model_copy(update={"label": names.get(each.label, each.label)}) for each in part
        ]
        for field, part in (("entries", plan.entries), ("workloads", plan.workloads))
    }
    if any(len({each.label for each in part}) < len(part) for part in labelled.values()):
        raise SpecError("rename", "it gives two of them one name; give each its own")
    names |= {
        run.config: names[run.label] + run.config.removeprefix(run.label)
        for run in runs
        if run.label in names
    }
    baseline = plan.spec.baseline and names.get(plan.spec.baseline, plan.spec.baseline)
    spec = plan.spec.model_copy(update={"baseline": baseline})
    runs = [
        run.model_copy(update={"label": names[run.label], "config": names[run.config]})
        if run.label in names
        else run
        for run in runs
    ]
    return Renamed(plan.model_copy(update=labelled | {"spec": spec}), runs, names)


def _parted(change: str, known: Sequence[str]) -> tuple[str, str]:
    """A label may itself hold `=`, so the longest that fits is meant."""
    old = max((label for label in known if change.startswith(f"{label}=")), key=len, default=None)
    if old is None and "=" in change:
        raise SpecError("rename", unknown("label", change.rpartition("=")[0], known))
    if old is None or not (new := change[len(old) + 1 :].strip()):
        raise SpecError("rename", "write it as OLD=NEW, such as adamw=AdamW")
    return old, new
