"""A run in miniature. Whatever compiled code has read for it shows in the outcome."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch

from optbench.engine.feed import Feed, Piece
from optbench.engine.loop import Run
from optbench.engine.resources import Resources
from optbench.plugins.globals import claim_weights, numbers_held, shared_state
from optbench.spec.metrics import Split
from optbench.spec.runs import FunctionWorkload, RunSpec


class _ShortFeed(Feed):
    def held_out(self, split: Split) -> Iterator[Piece]:
        return islice(super().held_out(split), 1)


def rehearse(spec: RunSpec, resources: Resources, device_name: str) -> list[Any] | None:
    """What a step and an evaluation of one batch give, and all numbers that the run then holds.

    None if it could not take the step.
    """
    spec = spec.model_copy(update={"seed": 0, "keep": []})
    device = torch.device("cpu" if isinstance(spec.workload, FunctionWorkload) else device_name)
    problem, plugins = resources.problem(spec.workload, device), resources.plugins
    feed, found = _ShortFeed(problem, spec.workload, [0], device), list[Any]()
    with _repeatably():
        run = Run(spec, problem, feed, device, plugins)
        if run.failure:
            return None
        claim_weights(run.params)  # If they were made only once, no run may now start from them.
        before, feed.sign_of_life = shared_state(problem), resources.sign_of_life
        feed.sign_of_life()  # Loading is over, so from here on silence means that it hangs.
        with run.guarded():
            run.update(loss := run.differentiate())
            found.append(loss)
        if found:
            with run.guarded():  # A metric may have no value for so few examples.
                found += run.scores().values()
                found += run.conclude().values()
    feed.stop_reading_ahead()
    holders = [found, run.model, run.optimizers.parts, *filter(callable, vars(problem).values())]
    numbers = [*numbers_held(holders, plugins.inputs.files_of(spec.plugins))]
    if not before.items() <= shared_state(problem).items():
        resources.renew_plugins()
    return numbers if found else None


@contextmanager
def _repeatably() -> Iterator[None]:
    threads, mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    torch.set_num_threads(1)
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_deterministic_debug_mode(mode)
