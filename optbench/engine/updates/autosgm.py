"""AutoSGM and its special cases on a stack, with static shapes and no host reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optbench.engine.protocols import Logged, Objective, Step
from optbench.engine.updates.bands import Band, bands_of
from optbench.engine.updates.base import BaseUpdate
from optbench.engine.updates.gain_columns import GainColumns
from optbench.engine.updates.lowpass_kernel import fused_update
from optbench.engine.updates.modifiers import Schedules, clip, decay_of
from optbench.optim import lowpass
from optbench.optim.lowpass import BLOCK, Gains, Terms
from optbench.optim.special_cases import settings_of
from optbench.spec.runs import Configuration

# From this many parameters on, a call to torch's fused Adam for each run beats shared operations.
FUSED_FROM_ON_CPU, FUSED_FROM_ON_GPU = 2**20, 2**22


class Form(NamedTuple):
    """Rows of one form share their tensor operations; none pays for another's."""

    terms: Terms
    clipped: bool
    fused: bool


class Task(NamedTuple):
    rows: list[int]
    run: Callable[[], Any]


class AutoSGMUpdate(BaseUpdate):
    """A step refreshes the gains in place, then runs tasks whose views were all made in advance."""

    capturable = True

    def __init__(
        self, configurations: Sequence[Configuration], objective: Objective, steps: int
    ) -> None:
        super().__init__(objective)
        weights = objective.weights
        self._configurations = configurations
        self._settings = [settings_of(c.optimizer, c.hyperparameters) for c in configurations]
        self._forms = [self._form(row) for row in self._live]
        schedules = [each.schedule for each in configurations]
        scheduled = any(schedules)
        self._schedules = Schedules(schedules, steps, weights.device) if scheduled else None
        self._gains = GainColumns(self._settings, weights)
        self._factors = weights.new_ones(self._width, 1)
        self._rates = self._gains.columns["lr"].clone()
        self._applied = self._rates.clone() if scheduled else self._rates
        self._scratch = weights.new_empty(2, 0)
        self._states: list[dict[str, Tensor]] = [{} for _ in self._live]
        self._tasks: list[Task] = []
        height = max(BLOCK // weights.shape[1], 1) if weights.is_cpu else self._width
        for alike in bands_of(self._forms):
            for band in alike.split(1 if self._forms[alike.rows[0]].fused else height):
                self._tasks += [Task(band.rows, run) for run in self._plan(band)]
        self._report = self._applied[:, 0]

    @torch.no_grad()
    def step(self, loss: Tensor) -> Step:
        if self._schedules:
            self._factors.copy_(self._schedules.factors(self._gains.steps).unsqueeze(1))
        self._gains.advance()
        for task in self._tasks:
            task.run()
        if self._schedules:
            torch.mul(self._rates, self._factors, out=self._applied)
        return Step(self._report)

    def retire(self, run: int) -> None:
        super().retire(run)
        live = set(self._live)
        self._tasks = [task for task in self._tasks if not live.isdisjoint(task.rows)]

    def layer_rates(self) -> Iterator[Logged]:
        layers = self._objective.layers
        sizes = [each.stop - each.start for each in layers]
        rates = {}
        for row in self._live:
            if self._forms[row].terms.lr_mode == "layer":
                rates[row] = self._states[row]["a"].abs()
            elif self._forms[row].terms.lr_mode == "element":
                parts = self._states[row]["a"].abs().split(sizes)
                rates[row] = torch.stack([part.mean() for part in parts])
        if rates:
            applied = torch.stack([rate * self._factors[row] for row, rate in rates.items()])
            yield Logged(tuple(f"lr/{each.name}" for each in layers), tuple(rates), applied)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state(self, run: int) -> dict[str, Any]:
        return {name: tensor.clone() for name, tensor in self._tensors(run).items()}

    def restore(self, run: int, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors(run).items():
            tensor.copy_(state[name])

    def _tensors(self, run: int) -> dict[str, Tensor]:
        return self._states[run] | {
            "steps": self._gains.steps,
            "powers": self._gains.powers[:, run],
        }

    @torch.no_grad()
    def _swap(self) -> None:
        for w, state in zip(self._objective.weights, self._states, strict=True):
            if "w_hat" in state:
                lowpass.swap(w, state["w_hat"])

    def _form(self, row: int) -> Form:
        configuration, weights = self._configurations[row], self._objective.weights
        is_adam = configuration.optimizer in ("adam", "adamw") and not configuration.no_decay
        least = FUSED_FROM_ON_CPU if weights.is_cpu else FUSED_FROM_ON_GPU
        fused = is_adam and weights.shape[1] >= least
        terms = Terms.of(self._settings[row])
        terms = terms._replace(momentum=terms.momentum or fused)
        return Form(terms, configuration.clip_grad_norm is not None, fused)

    def _plan(self, band: Band) -> Iterator[Callable[[], Any]]:
        """Make a band's state, and yield what steps it."""
        objective, rows = self._objective, band.rows
        form, lr = self._forms[rows[0]], band.of(self._gains.columns["lr"])
        state = lowpass.initial_state(
            band.of(objective.weights), form.terms, lr, len(objective.layers)
        )
        for name, tensor in state.items():
            for row, part in zip(rows, tensor.view(len(rows), -1), strict=True):
                self._states[row][name] = part
        if form.clipped:
            most = lr.new_tensor([self._configurations[row].clip_grad_norm for row in rows])
            yield partial(clip, band.of(objective.grads), most.view(lr.shape))
        if form.fused:
            yield self._fused_adam(rows[0])
        else:
            yield from self._plan_blocks(band, form.terms, state)

    def _plan_blocks(
        self, band: Band, terms: Terms, state: dict[str, Tensor]
    ) -> Iterator[Callable[[], Any]]:
        weights, grads, rates = map(
            band.of, (self._objective.weights, self._objective.grads, self._rates)
        )
        gains = Gains(**{name: band.of(column) for name, column in self._gains.columns.items()})
        if any(self._configurations[row].schedule for row in band.rows):
            gains = gains._replace(schedule=band.of(self._factors))
        decay, blocks = self._decay(band), self._blocks(terms)
        means = rates if len(blocks) == 1 else rates.new_empty(*rates.shape[:2], len(blocks))
        for i, block in enumerate(blocks):
            w, g, mean = weights[..., block], grads[..., block], means[..., i : i + 1]
            views = {name: x[..., block] for name, x in state.items()}
            if terms.lr_mode == "layer":
                views["a"] = state["a"][..., i : i + 1]
            k = gains if decay is None else gains._replace(weight_decay=decay[..., block])
            if w.is_cpu and terms.lr_mode != "layer":
                yield fused_update(w, g, views, terms, k, mean)
            else:
                yield partial(_update, w, g, views, terms, k, self._spare(w), mean)
        if means is not rates and terms.lr_mode != "constant":
            shares = rates.new_tensor([(b.stop - b.start) / weights.shape[2] for b in blocks])
            yield lambda: torch.sum(means * shares, 2, keepdim=True, out=rates)

    def _blocks(self, terms: Terms) -> list[slice]:
        weights = self._objective.weights
        if terms.lr_mode == "layer":
            return [slice(layer.start, layer.stop) for layer in self._objective.layers]
        size = weights.shape[1]
        length = BLOCK if weights.is_cpu else size
        return [slice(start, min(start + length, size)) for start in range(0, size, length)]

    def _decay(self, band: Band) -> Tensor | None:
        if not any(self._settings[row].weight_decay for row in band.rows):
            return None
        each = [
            decay_of(self._configurations[row], self._objective, self._settings[row].weight_decay)
            for row in band.rows
        ]
        shape = band.of(self._objective.weights).shape
        return torch.stack(torch.broadcast_tensors(*each)).view(*shape[:2], -1).expand(shape)

    def _spare(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Two views of memory that all tasks share, and that so stays in the cache."""
        if self._scratch.shape[1] < like.numel():
            self._scratch = like.new_empty(2, max(like.numel(), BLOCK))
        first, second = self._scratch[:, : like.numel()]
        return first.view(like.shape), second.view(like.shape)

    def _fused_adam(self, row: int) -> Callable[[], None]:
        s, state, objective = self._settings[row], self._states[row], self._objective
        kernel = partial(
            torch._fused_adamw_ if s.decoupled_decay else torch._fused_adam_,
            *([x] for x in (objective.weights[row], objective.grads[row], state["m"], state["s"])),
            [],
            beta1=s.beta_i,
            beta2=s.beta_e,
            weight_decay=s.weight_decay,
            eps=s.eps,
            amsgrad=False,
            maximize=False,
        )
        steps, factor = self._gains.steps, self._factors[row, 0]
        scheduled = self._configurations[row].schedule is not None
        if objective.weights.is_cpu:
            return lambda: kernel([steps], lr=factor * s.lr if scheduled else s.lr)
        # The CUDA kernel reads both as float32.
        return lambda: kernel([steps.float()], lr=(factor * s.lr).float() if scheduled else s.lr)


def _update(
    w: Tensor,
    g: Tensor,
    state: lowpass.State,
    terms: Terms,
    gains: Gains,
    scratch: tuple[Tensor, Tensor],
    mean_rate: Tensor,
) -> None:
    rate = lowpass.update(w, g, state, terms, gains, scratch)
    if terms.lr_mode != "constant":
        torch.mean(rate, dim=-1, keepdim=True, out=mean_rate)
