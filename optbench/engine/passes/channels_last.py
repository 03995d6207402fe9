"""Any module's convolutions with each pixel's channels side by side, which is far faster."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from optbench.engine.lockstep.operations import is_random
from optbench.engine.loop import Run
from optbench.engine.passes.modules import ModulePasses, log_for, saved, tried
from optbench.engine.passes.products import OneDNNProducts, gains_from_onednn
from optbench.engine.protocols import Unfit
from optbench.engine.steppers import THREADS_FROM
from optbench.kernels.cpu import quads
from optbench.logbook import Notepad

_RESHAPES: dict[Any, Any] = {Tensor.view: Tensor.reshape, Tensor.view_as: Tensor.reshape_as}


class ChannelsLast(TorchFunctionMode):
    """Parameters keep their layout, since an optimizer may count on it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.conv2d and args and args[0].dim() == 4:
            return func(args[0].contiguous(memory_format=torch.channels_last), *args[1:], **kwargs)
        if func is F.max_pool2d and len(args) == 2 and _pools_quads(*args, **kwargs):
            return quads.max_of_quads(args[0])
        if func in _RESHAPES and not args[0].is_contiguous():
            if not (kwargs or isinstance(args[1], torch.dtype)):
                return _RESHAPES[func](*args)
        elif _fills_memory_in_order(func) and args and _is_channels_last(args[0]):
            usual = func(args[0].contiguous(), *args[1:], **kwargs)
            is_in_place = func.__name__.endswith("_") or kwargs.get("inplace")
            return args[0].copy_(usual) if is_in_place else usual
        return func(*args, **kwargs)


def gains_from_channels_last(run: Run) -> bool:
    """The catalogue's models choose their layouts themselves."""
    has_filters = any(isinstance(module, nn.Conv2d) for module in run.model.modules())
    return has_filters and bool(run.spec.workload.plugins)


class ChannelsLastPasses(ModulePasses):
    """On a CPU, each run's own module in turn."""

    def __init__(self, runs: Sequence[Run]) -> None:
        first = runs[0]
        if first.device.type != "cpu" or not gains_from_channels_last(first):
            raise Unfit
        super().__init__(runs)
        self.gains_from_threads = self.weights.shape[1] * self._feed.batch_size >= THREADS_FROM
        self._products = OneDNNProducts if gains_from_onednn(first) else nullcontext

    def loss_and_grad(self) -> Tensor:
        with self._products(), ChannelsLast():
            return super().loss_and_grad()

    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
        with self._products(), ChannelsLast():
            return super().evaluate(rows)

    def _later_pass(self) -> Tensor:
        losses, logged = self.weights.new_zeros(len(self._runs)), {}
        buffers = [x for run in self._live.values() for x in run.model.buffers()]
        put_back = saved(buffers)
        try:
            for row, run in self._live.items():
                self.write(row)
                with self._own_state(row).unchanged(), (notepad := Notepad()):
                    losses[row] = tried(run.differentiate)
                self._take_gradients(row)
                logged[row] = notepad.take()
        except Unfit:
            put_back()
            raise
        for row, entries in logged.items():
            log_for(self._runs[row], entries)
        return losses


def _pools_quads(
    images: Tensor,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    **others: Any,
) -> bool:
    sizes = [*map(_pair, (size, stride or size, padding, dilation))]
    is_usual = sizes == [(2, 2), (2, 2), (0, 0), (1, 1)] and not others.get("return_indices")
    return is_usual and _is_channels_last(images) and quads.suits(images)


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dim() == 4 and x.stride(1) == 1 and not x.is_contiguous()


@cache
def _fills_memory_in_order(func: Any) -> bool:
    """So in another layout, other pixels would get its random numbers."""
    return is_random(getattr(func, "__name__", ""))
