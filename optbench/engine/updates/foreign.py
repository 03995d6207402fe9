"""Torch optimizers that we did not write, each stepping on views of its own row."""

import inspect
import random
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optbench.engine.protocols import Objective, Step
from optbench.engine.updates import baselines
from optbench.engine.updates.base import BaseUpdate
from optbench.engine.updates.modifiers import Schedules, clip
from optbench.engine.updates.snapshots import Snapshots
from optbench.plugins import Registry
from optbench.results.progress import Outcome
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.runs import Configuration


class ForeignUpdate(BaseUpdate):
    """Whatever a run's optimizer raises ends that run alone."""

    def __init__(
        self,
        configurations: Sequence[Configuration],
        objective: Objective,
        steps: int,
        plugins: Registry,
    ) -> None:
        super().__init__(configurations, objective)
        scheduled = any(each.schedule for each in configurations)
        cpu = torch.device("cpu")
        self._schedules = Schedules(configurations, steps, cpu) if scheduled else None
        self._steps = 0
        self._runs: dict[int, ForeignRun] = {}
        self._failures: dict[int, Outcome] = {}
        for row, configuration in enumerate(configurations):
            with self._guard(row):
                self._runs[row] = ForeignRun(configuration, objective, row, plugins)

    def step(self, loss: Tensor) -> Step:
        factors = [1.0] * self._width
        if self._schedules:
            factors = self._schedules.factors(torch.tensor(self._steps)).tolist()
        self._steps += 1
        rates, passes = [0.0] * self._width, [0] * self._width
        for row, run in list(self._runs.items()):
            with self._guard(row):
                rates[row] = run.step(loss[row], self._steps, factors[row])
            passes[row] = run.passes
        extra = torch.tensor(passes, device=loss.device) if any(passes) else None
        stopped = {row: self._failures[row] for row in self._live if row in self._failures}
        return Step(loss.new_tensor(rates), forward=extra, backward=extra, stopped=stopped)

    def retire(self, run: int) -> None:
        super().retire(run)
        self._runs.pop(run, None)

    @contextmanager
    def evaluating(self) -> Iterator[Mapping[int, Outcome]]:
        if self._switch("eval"):
            self._objective.refresh_buffers()
        try:
            yield self._failures
        finally:
            self._switch("train")

    def state(self, run: int) -> dict[str, Any]:
        with self._guard(run):
            if run in self._runs:
                return {"steps": self._steps, "snapshot": self._runs[run].snapshots.save()}
        failure = self._failures.get(run)
        return {"steps": self._steps, "failure": failure and asdict(failure)}

    def restore(self, run: int, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        if state.get("failure"):
            self._fail(run, Outcome(**state["failure"]))
        elif "snapshot" in state and run in self._runs:
            with self._guard(run):
                self._runs[run].snapshots.restore(state["snapshot"])

    def _switch(self, mode: str) -> bool:
        switched = False
        for row, run in list(self._runs.items()):
            with self._guard(row):
                switched |= run.switch(mode)
        return switched

    @contextmanager
    def _guard(self, row: int) -> Iterator[None]:
        try:
            yield
        except (torch.OutOfMemoryError, torch.AcceleratorError, MemoryError):
            raise  # The device's trouble, not the run's: a narrower stack or a new process helps.
        except (Exception, SystemExit) as error:
            # Where a tensor would become infinite, a Python number raises: that is divergence too.
            if isinstance(error, OverflowError) or "without overflow" in str(error):
                self._fail(row, Outcome("diverged", "overflow"))
            else:
                self._fail(row, Outcome("failed", "error", traceback.format_exc()))

    def _fail(self, row: int, outcome: Outcome) -> None:
        self._failures[row] = outcome
        self._runs.pop(row, None)


class ForeignRun:
    """One run's optimizers, with parameters that look to them like a plain model's."""

    def __init__(
        self, configuration: Configuration, objective: Objective, row: int, plugins: Registry
    ) -> None:
        self._configuration, self._objective, self._row = configuration, objective, row
        self._weights, self._grads = objective.weights[row], objective.grads[row]
        is_plugin = configuration.source is not None
        may_call = is_plugin or OPTIMIZERS[configuration.optimizer].line_search
        # A closure's first call repeats the step's own pass, which is kept to answer it.
        self._start = torch.empty_like(self._weights) if may_call else None
        self._given = torch.empty_like(self._grads) if may_call else self._grads
        self.passes = 0

        layers = baselines.layers_seen_by(configuration, objective.layers)
        self._views = [self._weights[each.start : each.stop].view(each.shape) for each in layers]
        self._grad_views = [self._given[each.start : each.stop].view(each.shape) for each in layers]
        self._params = [nn.Parameter(view) for view in self._views]
        self._seed(0)
        named = list(zip(layers, self._params, strict=True))
        self._optimizers = baselines.build(configuration, named, plugins)
        self._takes_closure = may_call and bool(
            inspect.signature(self._optimizers[0].step).parameters
        )
        self._groups_lr: list[Any] = [group.get("lr") for group in self._groups()]
        if configuration.schedule and None in self._groups_lr:
            raise ValueError(f"{configuration.optimizer} has no lr to schedule; remove schedule")
        if configuration.no_decay and "weight_decay" not in self._optimizers[0].defaults:
            raise ValueError(f"{configuration.optimizer} has no weight_decay; remove no_decay")
        self.switch("train")
        self.snapshots = Snapshots(self._optimizers, self._params)

    def step(self, loss: Tensor, step: int, factor: float) -> float:
        """Take a step, and return its rate. `passes` counts the further ones that it needed."""
        self.passes = 0
        self._seed(step)
        if self._configuration.schedule:
            for group, lr in zip(self._groups(), self._groups_lr, strict=True):
                group["lr"] = lr * factor
        self._hand_over_grads()
        first = self._optimizers[0]
        before = dict(first.param_groups[0])
        with torch.enable_grad():
            if self._takes_closure and self._start is not None:
                self._start.copy_(self._weights)
                first.step(lambda *_, **__: self._closure(loss))  # type: ignore[arg-type]
            else:
                for optimizer in self._optimizers:
                    optimizer.step()
        self._take_back_weights()
        return baselines.rate_of(self._configuration, first, before)

    def switch(self, mode: str) -> bool:
        """Call `train()` or `eval()`, and say whether there is one."""
        methods = [getattr(optimizer, mode, None) for optimizer in self._optimizers]
        for method in filter(callable, methods):
            method()
        self._take_back_weights()
        return any(map(callable, methods))

    def _closure(self, first_loss: Tensor) -> Tensor:
        self._take_back_weights()
        assert self._start is not None
        loss = first_loss
        if self.passes or not torch.equal(self._start, self._weights):
            self.passes += 1
            with torch.enable_grad():
                loss = self._objective.loss_and_grad(self._row)[0]
        self._hand_over_grads()
        # Some optimizers call `backward` on it themselves; their gradients are already there.
        return loss.detach().clone().requires_grad_()

    def _hand_over_grads(self) -> None:
        if self._given is not self._grads:
            self._given.copy_(self._grads)
        if self._configuration.clip_grad_norm is not None:
            clip(self._given, self._configuration.clip_grad_norm)
        for p, grad in zip(self._params, self._grad_views, strict=True):
            p.grad = grad.detach()  # a new object, since `p.grad.data = ...` rebinds the old one

    def _take_back_weights(self) -> None:
        """An optimizer that rebinds `p.data` leaves the stack's buffer behind."""
        for p, view in zip(self._params, self._views, strict=True):
            if not p.is_set_to(view):
                view.copy_(p.detach())
                p.data = view

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _seed(self, step: int) -> None:
        """A plugin's random numbers depend on the seed and the step, and on nothing else."""
        if self._configuration.source is None:
            return
        seed = hash((self._objective.seeds[self._row], step)) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self._weights.is_cuda:
            torch.cuda.default_generators[self._weights.device.index].manual_seed(seed)
