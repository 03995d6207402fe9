"""Small modules on a CPU: their Python runs once a step, on the tensors of all the runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from optbench.engine.feed import Piece
from optbench.engine.lockstep.cohort import uncompiled
from optbench.engine.loop import Run
from optbench.engine.passes.batches import HeldBatches
from optbench.engine.passes.ensemble import Ensemble, batched
from optbench.engine.passes.modules import (
    ModulePasses,
    dense,
    log_for,
    saved,
    tried,
    work_of,
)
from optbench.engine.passes.python_state import PythonState
from optbench.engine.passes.traces import Trace, trace
from optbench.engine.protocols import DENSE_THREADS_FROM, Unfit
from optbench.engine.randomness import PYTHONS_AND_NUMPYS, Purpose, watch_host_generators
from optbench.logbook import Notepad
from optbench.spec.catalog.optimizers import OPTIMIZERS

NARROWEST = 3
# The weights times the positions of one run's step. Above it, arithmetic outweighs Python.
MOST_WORK = 2**23

Results = tuple[Tensor, dict[str, Any]]
"""A pass's losses, and what it logged."""


class VmapPasses(ModulePasses):
    """Runs of different seeds go together until they draw random numbers, or their batches differ
    in shape. From then on those of each seed do, and draw what each would draw alone.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        first = runs[0]
        searches = getattr(OPTIMIZERS.get(first.spec.configuration.optimizer), "line_search", False)
        if first.device.type != "cpu" or len(runs) < NARROWEST or searches:
            raise Unfit
        if any(isinstance(each, nn.modules.conv._ConvNd) for each in first.model.modules()):
            raise Unfit
        work = tried(lambda: work_of(first))
        if work > MOST_WORK:
            raise Unfit
        if first.is_bf16:
            raise Unfit("vmap cannot compute in bf16")
        super().__init__(runs)
        self.gains_from_threads = work * len(runs) >= DENSE_THREADS_FROM
        self._groups: list[Group] = []
        self._evaluates_together = not first.spec.keep

    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
        first = self._runs[0]
        refreshes_buffers = first.optimizers.swaps_weights and any(1 for _ in first.model.buffers())
        has_attributes = any(vars(p) for row in rows for p in self._runs[row].params)
        if self._groups and self._evaluates_together and not (refreshes_buffers or has_attributes):
            with suppress(Unfit):
                scores = [each for group in self._groups for each in tried(group.evaluate)]
                return {row: scores[row] for row in rows}
            self._evaluates_together = False
        return super().evaluate(rows)

    def _later_pass(self) -> Tensor:
        self._groups = self._groups or [tried(partial(self._group, range(len(self._runs))))]
        try:
            losses = [tried(partial(group.differentiate, self._done)) for group in self._groups]
        except _Unlike as unlike:
            by_seed = groupby(range(len(self._runs)), lambda row: self._runs[row].spec.seed)
            rows = [[*same] for _, same in by_seed]
            if len(rows) * NARROWEST > len(self._runs):
                raise Unfit from unlike
            self._groups = [self._group(range(same[0], same[-1] + 1)) for same in rows]
            return self._later_pass()
        for group in self._groups:  # Only now is it certain that the step stands.
            group.commit()
        return torch.cat(losses)

    def _group(self, rows: range) -> "Group":
        part = slice(rows.start, rows.stop)
        weights, grads = self.views(self.weights[part]), self.views(self.grads[part])
        return Group(self._runs[part], weights, grads)


class _Unlike(Unfit):
    """Runs of different seeds cannot take this pass together."""


class Group:
    def __init__(self, runs: Sequence[Run], weights: list[Tensor], grads: list[Tensor]) -> None:
        self._runs, self._grads, first = runs, grads, runs[0]
        self._seeds = [run.spec.seed for run in runs]
        self._shares_seed = len({*self._seeds}) == 1
        self._ensemble = Ensemble([run.model for run in runs], first.params, weights)
        self._stand_in = first.stand_in(self._ensemble.root)
        self._state = PythonState(
            self._ensemble.root, first.problem.loss, self._ensemble.attributes
        )
        self._logged: dict[str, Any] = {}
        self._is_traceable, self._batches = True, HeldBatches()
        self._traces: dict[int, tuple[Trace, Results]] = {}

    def differentiate(self, done: int) -> Tensor:
        """It leaves the runs as they were, until `commit`."""
        run, piece = self._stand_in, self._batch(done)
        traced, results = self._trace_for(piece) or (None, None)
        if self._shares_seed and (traced is None or traced.draws):
            run.generators.seed(Purpose.PASS, done)
        if traced:
            traced.replay()
        losses, self._logged = results or self._pass(piece, self._impartial(run.loss_over))
        return losses

    def commit(self) -> None:
        self._ensemble.give_back()
        for row, run in enumerate(self._runs) if self._logged else ():
            log_for(run, tree_map_only(Tensor, itemgetter(row), self._logged))

    def evaluate(self) -> list[dict[str, Any]]:
        problem = self._stand_in.problem
        run = self._stand_in.stand_in(self._ensemble.root)
        evaluate = problem.evaluate and self._impartial(problem.evaluate)
        run.problem = replace(problem, loss=self._impartial(problem.loss), evaluate=evaluate)
        with (notepad := Notepad()):
            scores = self._call(run.scores)
        if notepad.take():
            raise Unfit
        columns = [column.reshape(len(self._runs)).tolist() for column in scores.values()]
        return [dict(zip(scores, row, strict=True)) for row in zip(*columns, strict=True)]

    def _pass(self, piece: Piece, loss_over: Callable[..., Tensor]) -> Results:
        notepad = Notepad()
        piece = tree_map_only(Tensor, lambda x: batched(x.clone()), piece)
        with notepad, torch.enable_grad():
            losses, logged = self._call(lambda: (loss_over([piece], False), notepad.take()))
        leaves = self._ensemble.leaves
        grads = torch.autograd.grad(losses, leaves, torch.ones_like(losses), allow_unused=True)
        torch._foreach_copy_(self._grads, dense(grads))
        return losses.detach(), logged

    def _trace_for(self, piece: Piece) -> tuple[Trace, Results] | None:
        """Where there can be none, the pass itself will show whether vmap can go on."""
        if not self._is_traceable:
            return None
        try:
            held = self._batches.load(piece)
            if id(held) not in self._traces:
                self._traces[id(held)] = tried(partial(self._traced_pass, held))
        except Unfit:
            self._is_traceable = False
            return None
        return self._traces[id(held)]

    def _traced_pass(self, piece: Piece) -> tuple[Trace, Results]:
        put_back = saved(self._ensemble.buffers)
        try:
            return trace(partial(self._pass, piece, _undrawn(self._stand_in.loss_over)))
        finally:
            put_back()

    def _call(self, function: Callable[[], Any]) -> Any:
        try:
            with self._state.unchanged(), uncompiled():
                return self._ensemble.call(function, self._shares_seed)
        except RuntimeError as error:
            if "randomness" in str(error) and not self._shares_seed:
                raise _Unlike from error
            raise

    def _impartial(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, if it draws no number that would be one seed's alone."""
        return function if self._shares_seed else _undrawn(function)

    def _batch(self, done: int) -> Piece:
        feed, batches = self._stand_in.feed, {}
        for seed in dict.fromkeys(self._seeds):
            (batch, size), *others = feed.shared_pieces(seed, done)
            if others:
                raise Unfit
            batches[seed] = tree_flatten(batch)
        structure, *structures = (structure for _, structure in batches.values())
        if any(other != structure for other in structures):
            raise _Unlike
        leaves = zip(*(batches[seed][0] for seed in self._seeds), strict=True)
        return Piece(tree_unflatten([*map(self._joined, leaves)], structure), size)

    def _joined(self, leaves: Sequence[Any]) -> Any:
        first = leaves[0]
        if isinstance(first, Tensor) and all(x.shape == first.shape for x in leaves):
            return torch.stack([*leaves])
        is_simple = isinstance(first, int | float | str | None)
        if self._shares_seed or (is_simple and leaves.count(first) == len(leaves)):
            return deepcopy(first)
        raise _Unlike


def _undrawn(function: Callable[..., Any]) -> Callable[..., Any]:
    """It must not draw from numpy or Python. vmap sees to torch's generator itself."""

    def watched(*arguments: Any) -> Any:
        has_drawn, result = watch_host_generators(PYTHONS_AND_NUMPYS), function(*arguments)
        if has_drawn():
            raise _Unlike
        return result

    return watched
