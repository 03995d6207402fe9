"""Every random choice follows from (seed, purpose, position), so runs of one seed are paired."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

# torch's CPU generator keeps only a seed's low 32 bits, and a prime folds the others into them.
LARGEST_32_BIT_PRIME = 2**32 - 5


class Purpose(IntEnum):
    EPOCH = 0
    OTHER_BATCHES = 1
    PASS = 2
    OPTIMIZER = 3
    EVALUATION = 4
    EXAMPLES = 5


def generator(seed: int, purpose: Purpose, position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, position)))


class HostGenerator(NamedTuple):
    seed: Callable[[int], object]
    draw: Callable[[], float]


PYTHONS_AND_NUMPYS = (
    HostGenerator(random.seed, random.random),
    HostGenerator(np.random.seed, np.random.random),
)
ALL_ON_HOST = (
    *PYTHONS_AND_NUMPYS,
    HostGenerator(
        torch.default_generator.manual_seed,
        lambda: torch.rand((), dtype=torch.float64, device="cpu").item(),
    ),
)


def watch_host_generators(watched: Sequence[HostGenerator] = ALL_ON_HOST) -> Callable[[], bool]:
    """Gives a test, for one use, of whether any of them has drawn.

    It reseeds them, which is far quicker than reading their states.
    """
    untouched = [*map(_first_draw, watched)]
    for each in watched:
        each.seed(LARGEST_32_BIT_PRIME)
    return lambda: [each.draw() for each in watched] != untouched


@cache
def _first_draw(host: HostGenerator) -> float:
    host.seed(LARGEST_32_BIT_PRIME)
    return host.draw()


class GlobalGenerators:
    """Those that code draws from unnamed: torch's, and for a plugin numpy's and Python's too."""

    def __init__(self, seed: int, device: torch.device, for_plugin: bool) -> None:
        self._seed, self._for_plugin = seed, for_plugin
        self._torch = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            self._torch.append(torch.cuda.default_generators[device.index or 0])

    def seed_initial_weights(self) -> None:
        """The weights drawn next are those that follow `torch.manual_seed(seed)` in any script."""
        self._set(self._seed % LARGEST_32_BIT_PRIME)

    def seed(self, purpose: Purpose, *position: int) -> None:
        self._set(self.seed_for(purpose, *position))

    def seed_for(self, purpose: Purpose, *position: int) -> int:
        return hash((self._seed, purpose.value, *position)) % 2**32

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """What is drawn or seeded inside leaves no trace."""
        states = [each.get_state() for each in self._torch]
        others = (random.getstate(), np.random.get_state()) if self._for_plugin else None
        try:
            yield
        finally:
            for each, state in zip(self._torch, states, strict=True):
                each.set_state(state)
            if others:
                random.setstate(others[0])
                np.random.set_state(others[1])

    def _set(self, seed: int) -> None:
        for each in self._torch:
            each.manual_seed(seed)
        if self._for_plugin:
            random.seed(seed)
            np.random.seed(seed)
