"""What a run's plugins read, as the trainer reports it and the store keeps it."""

from collections.abc import Mapping
from typing import Any

from optbench.spec.fields import digest
from optbench.spec.runs import RunSpec

Inputs = dict[str, str]
"""A hash for each name, such as `file:settings.json`. The API never shows them."""

UNSURE = "unsure"
"""In place of a hash, for what changed during a run or cannot be checked. It never holds."""

PINNED = "pinned:"
"""It begins a second name for each input that must be the same throughout a job, on any worker.
Whatever follows a line break in that name tells it from others, and is not shown."""

_REHEARSAL = "rehearsal:"


def rehearsal_of(run: RunSpec) -> str:
    """The name of an input that a run shares with its other seeds, and not with all its stack."""
    return _REHEARSAL + digest(run.model_dump(mode="json", include={"workload", "configuration"}))


def without_neighbours(inputs: Mapping[str, str], spec: Mapping[str, Any]) -> Inputs:
    """One run's part of its stack's inputs."""
    if others := {name for name in inputs if name.startswith(_REHEARSAL)}:
        others.discard(rehearsal_of(RunSpec.model_validate(spec)))
    return {name: was for name, was in inputs.items() if name not in others}


def joined(*parts: Mapping[str, str]) -> Inputs:
    inputs: Inputs = {}
    for part in parts:
        for name, was in part.items():
            inputs[name] = was if inputs.get(name, was) == was else UNSURE
    return inputs


def still_hold(inputs: Mapping[str, str], present: Mapping[str, str]) -> bool:
    read = ((name, was) for name, was in inputs.items() if not name.startswith(PINNED))
    return all(was != UNSURE and present.get(name) == was for name, was in read)


def pinned(inputs: Mapping[str, str]) -> Inputs:
    return {name.removeprefix(PINNED): x for name, x in inputs.items() if name.startswith(PINNED)}
