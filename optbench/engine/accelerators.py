"""Choosing the fastest way to train a stack that its code turns out to allow."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from optbench.engine.loop import Run
from optbench.engine.passes.channels_last import ChannelsLastPasses
from optbench.engine.passes.formulas import FormulaPasses
from optbench.engine.passes.graphs import chain_passes
from optbench.engine.passes.lanes import LanePasses
from optbench.engine.passes.products import OneDNNProducts, gains_from_onednn
from optbench.engine.passes.traced import TracedPasses
from optbench.engine.passes.vmap import VmapPasses
from optbench.engine.protocols import Objective, Stepper, Unfit, Update
from optbench.engine.steppers import FastStepper, PlainStepper
from optbench.engine.updates.lockstep import LockstepUpdate
from optbench.engine.updates.own import OwnUpdate
from optbench.engine.updates.stacked import stacked_update, unstack

Accelerator = TypeVar("Accelerator")
Stacked = Sequence[dict[str, Any] | None]

# The fastest first. Each raises Unfit, with a reason where the user could mend it.
PASSES: dict[str, Callable[[Sequence[Run]], Objective]] = {
    "formula": FormulaPasses,
    "kernels": chain_passes,
    "compiled lanes": partial(LanePasses, compiled=True),
    "lanes": LanePasses,
    "vmap": VmapPasses,
    "traced": TracedPasses,
    "channels last": ChannelsLastPasses,
}
# Those that work from the runs' own optimizers, for where no stacked update is written.
UPDATES: dict[str, Callable[[Sequence[Run], Objective], Update]] = {"lockstep": LockstepUpdate}


def fastest_stepper(runs: Sequence[Run], stacked: Stacked, refused: dict[str, str]) -> Stepper:
    """`stacked` is what a stacked update left for each resumed run; it is empty at the start.

    `refused` says why some accelerators are not to be used, by name, and gains further reasons.
    """
    passes, objective = _first_fit(PASSES, refused, runs)
    if objective is None:
        stepper = plain_stepper(runs, stacked)
        if gains_from_onednn(runs[0]):
            stepper.notes["passes"] = "plain, with oneDNN's products"
            for run in runs:
                run.arithmetic = OneDNNProducts
        return stepper
    states = [state for state in stacked if state is not None]
    name, update = "plain", None
    if len(states) == len(stacked):  # A run's own optimizer has no way back into a stacked one.
        name, update = _first_fit({"stacked": stacked_update}, refused, runs, objective)
    if update:
        for row, state in enumerate(states):
            update.restore(row, state)
    else:
        _unstack_all(runs, stacked)
        name, update = _first_fit(UPDATES, refused, runs, objective)
    objective.notes |= {"passes": passes, "update": name}
    return FastStepper(runs, objective, update or OwnUpdate(runs, objective))


def plain_stepper(runs: Sequence[Run], stacked: Stacked) -> PlainStepper:
    _unstack_all(runs, stacked)
    return PlainStepper(runs)


def _unstack_all(runs: Sequence[Run], stacked: Stacked) -> None:
    for run, state in zip(runs, stacked, strict=False):
        if state is not None:
            unstack(state, run)


def _first_fit(
    table: Mapping[str, Callable[..., Accelerator]], refused: dict[str, str], *arguments: Any
) -> tuple[str, Accelerator | None]:
    for name, make in table.items():
        try:
            if name not in refused:
                return name, make(*arguments)
        except Unfit as unfit:
            refused[name] = str(unfit)
    return "plain", None
