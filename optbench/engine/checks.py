"""No accelerator is taken on trust: its first steps are taken beside plain runs, and compared."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from optbench.engine.lockstep.cohort import uncompiled
from optbench.engine.loop import Run
from optbench.engine.passes.traces import Writes
from optbench.engine.protocols import Step, Unfit
from optbench.engine.steppers import FastStepper, flat
from optbench.plugins.importer import is_plugin_code
from optbench.spec.fields import digest
from optbench.spec.runs import RunSpec

# Some accelerators leave a run's first step to the run. The third has another batch and other
# weights than their first, so it finds whatever that one froze.
CHECKED_STEPS = 3
MOST_TWINS = 4
# Relative to a vector's norm. Rounding can tip a ReLU or a maximum, which moves a whole term.
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-2}
BF16_TOLERANCE = 0.1


class Disagreement(Unfit):
    def __init__(self, accelerator: str, reason: str) -> None:
        super().__init__(reason)
        self.accelerator = accelerator


def _differed(accelerator: str, what: str) -> Disagreement:
    return Disagreement(accelerator, f"its {what} differed from the plain loop's")


class CheckedStepper:
    """Each twin starts a pass from the accelerator's weights, and an update from its gradients.

    So the two halves are checked apart, and training cannot amplify their rounding.
    """

    def __init__(self, fast: FastStepper, twins: Mapping[int, Run]) -> None:
        self._fast, self._twins, self._objective = fast, dict(twins), fast.objective
        self._tolerance = TOLERANCE.get(self._objective.weights.dtype, BF16_TOLERANCE)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fast, name)

    def differentiate(self, done: int) -> dict[str, Tensor]:
        try:
            objective, readings = self._objective, self._fast.differentiate(done)
        except Unfit as unfit:  # The next accelerator can still have its turn.
            raise Disagreement(self.notes["passes"], str(unfit)) from unfit
        for row, twin in self._twins.items():
            twin.feed.sign_of_life()
            with torch.no_grad():
                torch._foreach_copy_([*twin.params], objective.views(objective.weights[row]))
            with twin.guarded(), _attributes_read() as attributes:
                twin.begin_step(done)
                loss, keeps_weights = _watched_pass(twin)
            grads = [p.grad for p in twin.params if p.grad is not None and not p.grad.is_sparse]
            tolerance = BF16_TOLERANCE if twin.is_bf16 else self._tolerance
            if twin.failure or len(grads) < len(twin.params):
                raise _differed(self.notes["passes"], "set of gradients")
            if not keeps_weights:
                raise Disagreement(self.notes["passes"], "its pass changes its own weights")
            if attributes:
                reason = f"its pass reads a parameter's {min(attributes)}; keep that in the module"
                raise Disagreement(self.notes["passes"], reason)
            if not _agree(loss, readings["train_loss"][row], tolerance):
                raise _differed(self.notes["passes"], "loss")
            if not _agree(flat(grads), objective.grads[row], tolerance):
                raise _differed(self.notes["passes"], "gradient")
            buffers = zip(twin.model.buffers(), self._fast.runs[row].model.buffers(), strict=False)
            if not all(_agree(expected, found, tolerance, 1e-6) for expected, found in buffers):
                raise _differed(self.notes["passes"], "buffers")
            for p, grad in zip(twin.params, objective.views(objective.grads[row]), strict=True):
                p.grad = grad.clone()
        return readings

    def update(self, loss: Tensor) -> Step:
        if self.notes["update"] == "plain":
            return self._fast.update(loss)
        losses, step = loss.clone(), self._fast.update(loss)
        for row, twin in [*self._twins.items()]:
            twin.feed.sign_of_life()
            start = flat(twin.params)
            with twin.guarded():
                twin.update(losses[row])
            if row in step.stopped and (twin.failure or step.stopped[row].state != "failed"):
                del self._twins[row]
                continue
            expected, found = flat(twin.params) - start, self._objective.weights[row] - start
            rounding = 4 * torch.finfo(start.dtype).eps * start.norm()
            if twin.failure or not _agree(expected, found, self._tolerance, rounding):
                raise _differed(self.notes["update"], "step")
        return step

    def retire(self, row: int) -> None:
        self._twins.pop(row, None)
        self._fast.retire(row)


def _watched_pass(twin: Run) -> tuple[Tensor, bool]:
    """The loss, and whether the weights were left alone. A clamp need not move them at first."""
    twin.snapshots  # noqa: B018 (making them is no part of the pass)
    memory = [p.untyped_storage() for p in twin.params]
    with uncompiled(), Writes() as writes:
        loss = twin.differentiate()
    is_same = all(map(is_, memory, map(Tensor.untyped_storage, twin.params)))
    return loss, is_same and writes.addresses.isdisjoint(each.data_ptr() for each in memory)


@contextmanager
def _attributes_read() -> Iterator[set[str]]:
    """Those that a plugin looks for on a parameter. A stand-in never has what an optimizer sets."""
    names, usual = set[str](), {*dir(nn.Parameter)}

    def get(p: nn.Parameter, name: str) -> Any:
        if name not in usual and not name.startswith("__"):
            caller = sys.modules.get(sys._getframe(1).f_globals.get("__name__", ""))
            names.update([name] * is_plugin_code(caller))
        return object.__getattribute__(p, name)

    nn.Parameter.__getattribute__ = get  # type: ignore[method-assign, assignment]
    try:
        yield names
    finally:
        del nn.Parameter.__getattribute__


def rows_to_check(specs: Sequence[RunSpec], live: list[int]) -> list[int]:
    """One of each form of configuration, and the last, whose seed and place are furthest off."""
    firsts = {_form(specs[row]): row for row in reversed(live)}
    return sorted({*sorted(firsts.values())[: MOST_TWINS - 1], *live[-1:]})


def use_of(specs: Sequence[RunSpec], *circumstances: object) -> str:
    """Equal for two stacks that would take an accelerator through the same code."""
    workload = specs[0].workload.model_dump(mode="json", exclude={"steps", "eval_every"})
    return digest([workload, sorted({*map(_form, specs)}), len(specs), *circumstances])


def _form(spec: RunSpec) -> str:
    """Its configuration, with only whether each rate or decay is zero."""

    def outline(value: Any) -> Any:
        if isinstance(value, dict):
            return [(key, outline(each)) for key, each in value.items()]
        return [*map(outline, value)] if isinstance(value, list) else _sign(value)

    return repr(outline(spec.configuration.model_dump(mode="json")))


def _sign(value: Any) -> Any:
    return bool(value) if isinstance(value, float) else value


def _agree(expected: Tensor, found: Tensor, tolerance: float, slack: Tensor | float = 0) -> bool:
    """One that has diverged need only have diverged in both."""
    kind = torch.promote_types(expected.dtype, torch.float32)
    size, error = expected.to(kind).norm(), (found.to(kind) - expected.to(kind)).norm()
    return bool(error <= tolerance * size + slack or not (size.isfinite() or error.isfinite()))
