"""A CPU's likeness of a CUDA graph: the same kernels on the same memory, without the Python."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing CUDA operation")
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, recorded in self.calls:
            found = func(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(found), strict=True):
                if old is not new:
                    old.copy_(new)


class RecordedTrack:
    """It has `Track`'s methods. The CPU's generator plays that of the device."""

    def __init__(self, device):
        pass

    @contextmanager
    def rehearsing(self, may_wait):
        with torch.random.fork_rng(), Recorder():
            yield

    def capture(self, function):
        with Recorder() as recorder:
            function()
        return recorder.replay

    @staticmethod
    def replay_all(work):
        for _, replay, seed in work:
            torch.manual_seed(seed)
            replay()
