"""What a run's plugins read, as the trainer reports it and the store keeps it."""

from collections.abc import Mapping

Inputs = dict[str, str]
"""A hash for each name, such as `file:settings.json`. The API never shows them."""

UNSURE = "unsure"
"""In place of a hash, for what changed during a run or cannot be checked. It never holds."""

PINNED = "pinned:"
"""It begins a second name for each input that must be the same throughout a job, on any worker.
Whatever follows a line break in that name tells it from others, and is not shown."""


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
