"""Which examples each step trains on."""

from collections.abc import Sequence
from itertools import groupby
from math import gcd
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optbench.engine.randomness import Purpose, generator
from optbench.problems.examples import DeviceDataset


class Order:
    """A draw, [2, G, N], names each group's examples, and the variant of each, such as its crop.

    A group is some neighbouring runs with one seed. All groups are of one size.
    """

    def __init__(self, train: Any, size: int, steps_per_epoch: int, seeds: Sequence[int]) -> None:
        self.size, self._steps_per_epoch, self._count = size, steps_per_epoch, len(train)
        is_on_device = isinstance(train, DeviceDataset)
        self._device = train.device if is_on_device else "cpu"
        self._variants: int = train.variants if is_on_device else 0
        self.always_the_same = self.size >= self._count and not self._variants
        group_size = gcd(*(len([*same]) for _, same in groupby(seeds)))
        self._seeds = seeds[:1] if self.always_the_same else seeds[::group_size]
        self._epoch, self._plan = -1, torch.empty(0)
        self._draws, self._rows = list[Tensor](), list[tuple[Tensor, Tensor]]()

    def draw(self, step: int) -> Tensor:
        """For the step that follows `step` steps."""
        place = self._place_of(step)
        self._draws = self._draws or [*self._plan.split(self.size, dim=2)]
        return self._draws[place]

    def rows(self, step: int) -> tuple[Tensor, Tensor]:
        """The two halves of the first group's draw, without the cost of taking it apart."""
        place = self._place_of(step)
        self._rows = self._rows or [
            *zip(*(x.split(self.size) for x in self._plan[:, 0]), strict=True)
        ]
        return self._rows[place]

    def other_draws(self, step: int, count: int) -> list[Tensor]:
        draws = self._one_pass(Purpose.OTHER_BATCHES, step).split(self.size, dim=2)
        whole = draws[: max(1, self._count // self.size)]
        return [whole[place % len(whole)] for place in range(count)]

    def _place_of(self, step: int) -> int:
        epoch, place = (0, 0) if self.always_the_same else divmod(step, self._steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, self._one_pass(Purpose.EPOCH, epoch)
            self._draws, self._rows = [], []
        return place

    def _one_pass(self, purpose: Purpose, position: int) -> Tensor:
        plans = {seed: self._drawn(generator(seed, purpose, position)) for seed in set(self._seeds)}
        plan = np.stack([plans[seed] for seed in self._seeds], axis=1)
        return torch.as_tensor(plan, device=self._device)

    def _drawn(self, random: np.random.Generator) -> NDArray[np.int64]:
        plan = np.zeros((2, self._count), np.int64)
        plan[0] = np.arange(self._count)
        if not self.always_the_same:
            random.shuffle(plan[0])
        if self._variants:
            plan[1] = random.integers(self._variants, size=self._count)
        return plan
