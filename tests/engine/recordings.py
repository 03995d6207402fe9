"""A stand-in for a GPU's streams and graphs, so that lanes can be tested on a CPU."""

from contextlib import contextmanager

import torch

from optbench.engine.passes.traces import trace


class RecordedTrack:
    """It has `Track`'s methods. The CPU's generator plays that of the device."""

    def __init__(self, device):
        pass

    @contextmanager
    def rehearsing(self, may_wait):
        with torch.random.fork_rng():
            yield

    def capture(self, function):
        return trace(function)[0].replay

    @staticmethod
    def replay_all(work):
        for _, replay, seed in work:
            torch.manual_seed(seed)
            replay()
