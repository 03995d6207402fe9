"""Any module on a GPU: a CUDA graph for each run, replayed side by side on streams of their own."""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from optbench.engine.feed import Piece
from optbench.engine.lockstep.cohort import uncompiled
from optbench.engine.loop import Run
from optbench.engine.passes.blocks import compiled_blocks, repays_compiling
from optbench.engine.passes.channels_last import ChannelsLast, gains_from_channels_last
from optbench.engine.passes.modules import ModulePasses, dense, log_for, saved, tried
from optbench.engine.passes.python_state import PythonState
from optbench.engine.passes.tracks import Track
from optbench.engine.protocols import Unfit
from optbench.engine.randomness import Purpose, watch_host_generators
from optbench.logbook import Notepad

DEVICE_TYPE = "cuda"
MOST_BATCH_SHAPES = 4


class LanePasses(ModulePasses):
    gains_from_threads = False

    def __init__(self, runs: Sequence[Run], compiled: bool = False) -> None:
        first = runs[0]
        if first.device.type != DEVICE_TYPE or first.spec.timing:
            raise Unfit
        if compiled and not tried(lambda: repays_compiling(first, len(runs))):
            raise Unfit
        super().__init__(runs)
        self._compiled, self._losses = compiled, self.weights.new_zeros(len(runs))
        self._lanes: list[Lane] = []
        self._batches: dict[tuple[int, Hashable], list[Piece]] = {}

    def _later_pass(self) -> Tensor:
        graphs = tried(self._graphs)  # From here on nothing can fail, so the runs may change.
        self.notes["capture_seconds"] = f"{sum(lane.setup_seconds for lane in self._lanes):.4f}"
        Track.replay_all(
            [
                (lane.track, graph.replay, lane.run.generators.seed_for(Purpose.PASS, self._done))
                for lane, graph in graphs
            ]
        )
        for lane, graph in graphs:
            log_for(lane.run, graph.logged)
        return self._losses.clone()

    def _graphs(self) -> list[tuple["Lane", "Graph"]]:
        """Each live run's graph for this step, with the batch in the memory that it reads."""
        self._lanes = self._lanes or [
            Lane(run, self.views(weights), self.views(grads), loss, self._compiled)
            for run, weights, grads, loss in zip(
                self._runs, self.weights, self.grads, self._losses, strict=True
            )
        ]
        lanes = [self._lanes[row] for row in self._live]
        keys = {seed: self._load(seed) for seed in {lane.run.spec.seed for lane in lanes}}
        return [(lane, lane.graph_for(self._batches[keys[lane.run.spec.seed]])) for lane in lanes]

    def _load(self, seed: int) -> tuple[int, Hashable]:
        pieces = self._feed.pieces(seed, self._done, whole=False)
        leaves, structure = tree_flatten(pieces)
        if (key := (seed, (structure, *map(_outline, leaves)))) in self._batches:
            torch._foreach_copy_(_tensors(self._batches[key]), _tensors(leaves))
        elif sum(each == seed for each, _ in self._batches) < MOST_BATCH_SHAPES:
            self._batches[key] = tree_map_only(Tensor, torch.clone, pieces)
        else:
            raise Unfit("its batches keep changing shape; pad them to one")
        return key


class Graph(NamedTuple):
    replay: Callable[[], None]
    logged: dict[str, Any]
    """A replay writes its tensors anew."""


class Lane:
    """A copy of the run's module with parameters of its own, and the run's own buffers.

    Views of the stack's weights would be misaligned, which rules out the fastest kernels.
    """

    def __init__(
        self, run: Run, weights: list[Tensor], grads: list[Tensor], loss: Tensor, compiled: bool
    ) -> None:
        self.run, self.track = run, Track(run.device)
        self._weights, self._grads, self._loss = weights, grads, loss
        trained = {*map(id, run.params)}
        held = [x for x in PythonState(run.model, None).tensors if id(x) not in trained]
        self._params = [nn.Parameter(p.detach().clone()) for p in run.params]
        memo = {id(x): x for x in held} | dict(zip(map(id, run.params), self._params, strict=True))
        self._stand_in = run.stand_in(deepcopy(run.model, memo))
        self._changeable = [x for x in held if not isinstance(x, nn.Parameter)]
        self._compiled, self._notepad = compiled, Notepad()
        self._graphs: dict[int, Graph] = {}
        # The compiler chooses layouts itself.
        self._layout = (
            ChannelsLast if gains_from_channels_last(run) and not compiled else nullcontext
        )
        self.setup_seconds = 0.0

    def graph_for(self, pieces: list[Piece]) -> Graph:
        if id(pieces) not in self._graphs:
            self.run.feed.sign_of_life()
            start, put_back = time.perf_counter(), saved(self._changeable)
            try:
                self._graphs[id(pieces)] = self._capture(lambda: self._pass(pieces))
            finally:
                put_back()
            self.setup_seconds += time.perf_counter() - start
        return self._graphs[id(pieces)]

    def _capture(self, one_pass: Callable[[], None]) -> Graph:
        self._require_repeatable(one_pass)
        with compiled_blocks(self._stand_in.model) if self._compiled else nullcontext():
            with self.track.rehearsing(may_wait=True):  # Kernels are chosen and compiled here.
                one_pass()
            return Graph(self.track.capture(one_pass), self._notepad.take())

    def _require_repeatable(self, one_pass: Callable[[], None]) -> None:
        """A replay runs no Python, so the pass must depend on nothing but tensors on the device."""
        state = PythonState(self._stand_in.model, self.run.problem.loss)
        has_drawn = watch_host_generators()
        with state.unchanged(), self.track.rehearsing(may_wait=False), uncompiled():
            one_pass()
        if has_drawn():
            raise Unfit("its pass draws random numbers on the CPU")

    def _pass(self, pieces: list[Piece]) -> None:
        with torch.no_grad():
            torch._foreach_copy_([*self._params], self._weights)
        if self.run.spec.workload.plugins:  # which may change their batch in place
            pieces = tree_map_only(Tensor, torch.clone, pieces)
        with self._notepad, torch.enable_grad(), self._layout():
            self._loss.copy_(self._stand_in.loss_over(pieces, backward=True))
        torch._foreach_copy_(self._grads, dense([p.grad for p in self._params]))
        for p in self._params:
            p.grad = None


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _outline(leaf: Any) -> Hashable:
    """What a graph fixes of one part of a batch."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.stride(), leaf.dtype
    if isinstance(leaf, int | float | str | None):
        return leaf
    raise Unfit(f"its batches hold a {type(leaf).__name__}; give tensors, in tuples or dicts")
