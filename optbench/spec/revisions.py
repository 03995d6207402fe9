"""The parts that decide a run's numbers, and the revision of each.

A run is reused while every part that it uses keeps its revision. So raise a part's revision in
the change that moves its numbers, and in no other. `make golden` holds you to that.
"""

from optbench.spec.runs import Configuration, FunctionWorkload, Group, ModelWorkload, RunSpec

REVISIONS: dict[str, int] = {
    # A part that is not listed is at revision 1.
    "loop": 1,
    # Of the format. Finished runs outlive a change of it, and unfinished ones do not.
    "checkpoint": 1,
}


def revision(part: str) -> int:
    return REVISIONS.get(part, 1)


def parts_of(run: RunSpec) -> list[str]:
    """A plugin is no part: the spec has its hash."""
    workload, configuration = run.workload, run.configuration
    parts = {"loop"}
    if isinstance(workload, FunctionWorkload):
        parts.add(f"function/{workload.function.name}")
    elif isinstance(workload, ModelWorkload):
        dataset = workload.dataset
        parts.add(f"dataset/{'own' if dataset.source or dataset.content else dataset.name}")
        if not workload.model.source:
            parts.add(f"model/{workload.model.name}")
    takers: list[Configuration | Group] = [configuration, *configuration.groups.values()]
    parts |= {
        f"optimizer/{each.optimizer}" for each in takers if each.optimizer and not each.source
    }
    if configuration.schedule:
        parts.add(f"schedule/{configuration.schedule.name}")
    return sorted(parts)
