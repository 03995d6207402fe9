"""Any module's convolutions with each pixel's channels side by side, which is far faster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from optbench.engine.lockstep.operations import is_random
from optbench.engine.loop import Run
from optbench.engine.passes.modules import ModulePasses, log_for, saved, tried
from optbench.engine.passes.products import OneDNNProducts, gains_from_onednn
from optbench.engine.protocols import THREADS_FROM, Unfit
from optbench.kernels.cpu import pixels
from optbench.kernels.cpu.pixels import Layers, Norm
from optbench.logbook import Notepad

# With fewer numbers than this, torch's own norms are done before ours have begun.
LEAST_NORMALISED = 2**16

_RESHAPES: dict[Any, Any] = {Tensor.view: Tensor.reshape, Tensor.view_as: Tensor.reshape_as}
_RELUS = F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_
_MEANS = torch.mean, Tensor.mean
_OVER_PIXELS = [kind(dims) for kind in (tuple, list) for dims in ((2, 3), (-2, -1))]


class _Made(NamedTuple):
    result: Tensor
    images: Tensor
    layers: Layers


class ChannelsLast(TorchFunctionMode):
    """Parameters keep their layout, since an optimizer may count on it.

    If it `fuses`, a layer starts again from the input of those just before it, and does their work
    too. That is for a trace, which drops what is then left unused.
    """

    def __init__(self, fuses: bool = False) -> None:
        super().__init__()
        self._fuses = fuses
        self._latest: _Made | None = None
        self._false_view: Tensor | None = None
        """The latest copy that was given in place of a view."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, latest, self._latest = kwargs or {}, self._latest, None
        if self._false_view is not None and self._false_view._version:
            self._false_view = None
            raise Unfit("its pass writes into a view of its images")
        if func is F.conv2d and args and args[0].dim() == 4:
            # `contiguous` would leave grey images as they are, and then all that comes of them.
            return func(args[0].to(memory_format=torch.channels_last), *args[1:], **kwargs)
        if not (args and _is_channels_last(x := args[0])):
            return self._in_any_layout(func, args, kwargs)
        before = latest if latest and latest.result is x else _Made(x, x, Layers())
        if func in _NORMS and x.numel() >= LEAST_NORMALISED and pixels.suits(x):
            layers = Layers(_NORMS[func](*args, **kwargs))
            return self._noted(pixels.through(x, layers), x, layers)
        if func in _RELUS and self._fuses and pixels.suits(x):
            layers = before.layers._replace(relu=True)
            result = pixels.through(before.images, layers) if layers.norm else func(*args, **kwargs)
            if layers.norm and _is_in_place(func, kwargs):
                x.copy_(result)  # Autograd lets no one change a ReLU's result, so two stay equal.
            return self._noted(result, before.images, layers)
        if func is F.max_pool2d and len(args) == 2 and _pools_quads(*args, **kwargs):
            return pixels.through(before.images, before.layers._replace(pool=True))
        if func is F.adaptive_avg_pool2d and args[1:] in ((1,), ((1, 1),)):
            return _mean_over_pixels(x, (2, 3), keepdim=True)
        if func in _MEANS and (mean := _mean_over_pixels(*args, **kwargs)) is not None:
            return mean
        if _fills_memory_in_order(func):
            usual = func(x.contiguous(), *args[1:], **kwargs)
            return x.copy_(usual) if _is_in_place(func, kwargs) else usual
        return self._in_any_layout(func, args, kwargs)

    def _in_any_layout(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        is_view = func in _RESHAPES and not (kwargs or isinstance(args[-1], torch.dtype))
        if not is_view or args[0].is_contiguous():
            return func(*args, **kwargs)
        result = _RESHAPES[func](*args)
        if not (result._is_view() or result.is_inference()):
            self._false_view = result
        return result

    def _noted(self, result: Tensor, images: Tensor, layers: Layers) -> Tensor:
        if self._fuses and result is not images:
            self._latest = _Made(result, images, layers)
        return result


def gains_from_channels_last(run: Run) -> bool:
    """The catalogue's models choose their layouts themselves."""
    has_filters = any(isinstance(module, nn.Conv2d) for module in run.model.modules())
    return has_filters and bool(run.spec.workload.plugins)


def arithmetic_for(run: Run, fuses: bool = False) -> Callable[[], AbstractContextManager[None]]:
    """What makes its module's passes faster on a CPU."""
    products = OneDNNProducts if gains_from_onednn(run) else nullcontext
    layout = partial(ChannelsLast, fuses) if gains_from_channels_last(run) else nullcontext

    @contextmanager
    def both() -> Iterator[None]:
        with products(), layout():
            yield

    return both


class ChannelsLastPasses(ModulePasses):
    """On a CPU, each run's own module in turn."""

    def __init__(self, runs: Sequence[Run]) -> None:
        first = runs[0]
        if first.device.type != "cpu" or not gains_from_channels_last(first):
            raise Unfit
        super().__init__(runs)
        self.gains_from_threads = self.weights.shape[1] * self._feed.batch_size >= THREADS_FROM
        self._arithmetic = arithmetic_for(first)

    def _later_pass(self) -> Tensor:
        losses, logged = self.weights.new_zeros(len(self._runs)), {}
        buffers = [x for run in self._live.values() for x in run.model.buffers()]
        put_back = saved(buffers)
        try:
            for row, run in self._live.items():
                self.write(row)
                with self._own_state(row).unchanged(), (notepad := Notepad()), self._arithmetic():
                    losses[row] = tried(run.differentiate)
                self._take_gradients(row)
                logged[row] = notepad.take()
        except Unfit:
            put_back()
            raise
        for row, entries in logged.items():
            log_for(self._runs[row], entries)
        return losses


def _mean_over_pixels(
    images: Tensor, dim: Any = None, keepdim: bool = False, **others: Any
) -> Tensor | None:
    """Its gradient is channels-last too. In any other layout, it would slow the layers before."""
    if others or dim not in _OVER_PIXELS:
        return None
    means = images.permute(0, 2, 3, 1).mean((1, 2))
    return means[..., None, None] if keepdim else means


def _batch_norm(
    images: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Norm:
    if not training:
        assert running_mean is not None
        assert running_var is not None
        return Norm.of_moments(running_mean, running_var, weight, bias, eps)
    norm = Norm.of_images(images, 0, weight, bias, eps)
    if running_mean is not None and running_var is not None:
        count = images.numel() // images.shape[1]
        running_mean.lerp_(norm.table[0, pixels.MEAN], momentum)
        running_var.lerp_(norm.table[0, pixels.VARIANCE] * (count / (count - 1)), momentum)
    return norm


_NORMS: dict[Any, Callable[..., Norm]] = {F.batch_norm: _batch_norm, F.group_norm: Norm.of_images}


def _is_in_place(func: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    return func.__name__.endswith("_") or bool(kwargs.get("inplace"))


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
    return is_usual and images.shape[2] % 2 == images.shape[3] % 2 == 0 and pixels.suits(images)


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dim() == 4 and x.stride(1) == 1 and not x.is_contiguous()


@cache
def _fills_memory_in_order(func: Any) -> bool:
    """So in another layout, other pixels would get its random numbers."""
    return is_random(getattr(func, "__name__", ""))
