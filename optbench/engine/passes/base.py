"""What every accelerator of passes has: the runs' weights side by side in one tensor."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.protocols import Layer, Unfit


class FlatWeights:
    runs_module = False

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._feed = runs, runs[0].feed
        working = [run for run in runs if not run.failure]
        for run in working:
            if obstacle := run.obstacle_to_other_passes():
                raise Unfit(obstacle)
        dtype, *others = {p.dtype for p in runs[0].params}
        if others or dtype not in (torch.float32, torch.float64):
            raise Unfit("its parameters are not all float32, or all float64")
        if len({tuple(p.shape for p in run.params) for run in runs}) > 1:
            raise Unfit("its shapes differ from seed to seed")
        members = working[0].optimizers.members
        stops = accumulate(member.parameter.numel() for member in members)
        self.layers = tuple(
            Layer(name, tuple(p.shape), stop - p.numel(), stop, role)
            for (name, role, p), stop in zip(members, stops, strict=True)
        )
        self.weights = runs[0].params[0].new_empty(len(runs), self.layers[-1].stop)
        self.grads = torch.zeros_like(self.weights)
        self.deterministic = self._feed.deterministic
        self._live = dict(enumerate(runs))
        self.notes: dict[str, str] = {}
        self._rows = [*zip(*(view.unbind() for view in self.views(self.weights)), strict=True)]
        for row in range(len(runs)):
            self.read(row)

    def retire(self, row: int) -> None:
        del self._live[row]

    def views(self, flat: Tensor) -> list[Tensor]:
        return [
            flat[..., layer.start : layer.stop].view(*flat.shape[:-1], *layer.shape)
            for layer in self.layers
        ]

    def read(self, row: int) -> None:
        with torch._C._AutoDispatchBelowAutograd():  # as `no_grad`, at a tenth of its cost
            torch._foreach_copy_(self._rows[row], [*self._runs[row].params])

    @torch.no_grad()
    def write(self, row: int) -> None:
        torch._foreach_copy_([*self._runs[row].params], self._rows[row])

    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
        """In the plain loop, run by run."""
        scores = {}
        for row in rows:
            self.write(row)
            with self._runs[row].guarded():
                scores[row] = self._runs[row].evaluate()
        return scores
