"""Several runs' modules as one, whose tensors vmap batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from optbench.engine.lockstep.numbers import agreed
from optbench.engine.lockstep.state import Joint
from optbench.engine.protocols import Unfit
from optbench.kernels.dense import affine

NARROW_LAYER = 32
LEVEL = 1
"""Of vmap's nesting. The module's tensors are batched once, for every call."""


class Ensemble(Joint):
    """`root` is the module. Its trained parameters are `weights`, one [runs, ...] for each.

    Every other tensor that it holds is stacked too; `attributes` are those that are no buffers.
    """

    _opaque = ()

    def __init__(
        self, models: Sequence[nn.Module], trained: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> None:
        """`trained` are the first model's parameters that `weights` stand for."""
        self.leaves = [each.detach().requires_grad_() for each in weights]
        self.attributes: list[Tensor] = []
        self._leaf_of = dict(zip(map(id, trained), self.leaves, strict=True))
        self._registered = {*map(id, models[0].buffers())}
        self.buffers: list[Tensor] = []
        self._own_buffers: list[Tensor] = []
        super().__init__(models)

    def call(self, function: Callable[[], Any], same_random_numbers: bool) -> Any:
        """Each tensor of the result comes back as [runs, ...]."""
        randomness = "same" if same_random_numbers else "error"
        # Where vmap has no rule it loops over the runs, which is no cause for a warning.
        functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
        level = functorch._vmap_increment_nesting(self._width, randomness)
        try:
            assert level == LEVEL
            with _Shortcuts(self._width):
                result = function()
            return tree_map_only(Tensor, lambda x: _rows(x, self._width), result)
        finally:
            functorch._vmap_decrement_nesting()

    def give_back(self) -> None:
        """Bring the runs' own buffers up to date."""
        if self.buffers:
            torch._foreach_copy_(self._own_buffers, self.buffers)

    def _join_tensors(self, tensors: Sequence[Tensor]) -> Tensor:
        if (rows := self._leaf_of.get(id(tensors[0]))) is None:
            agreed([(x.shape, x.dtype) for x in tensors], "the shapes of their modules' tensors")
            rows = torch.stack([x.detach() for x in tensors])
            if id(tensors[0]) in self._registered:
                self.buffers += rows.unbind()
                self._own_buffers += tensors
            else:
                self.attributes.append(rows)
        joined: Tensor = self._note(tensors, batched(rows))
        return joined


def batched(rows: Tensor) -> Tensor:
    return functorch._add_batch_dim(rows, 0, LEVEL)


class _Shortcuts(TorchFunctionMode):
    """Functions that many small models use, and for which vmap's own rules are slow."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_autocast_enabled("cpu"):
            raise RuntimeError("vmap would ignore its autocast")
        if func in _SLOWER_TOGETHER:
            raise Unfit
        shortcut = _SHORTCUTS.get(func)
        if shortcut and len(args) > 1 and all(type(x) is Tensor or x is None for x in args):
            rows = [x if x is None else _rows(x, self._width) for x in args]
            with temporarily_clear_interpreter_stack():  # vmap would ask `_Linear` for a rule.
                result = shortcut(*rows, **kwargs or {})
            if result is not None:
                return batched(result)
        if func is F.batch_norm:  # vmap leaves the runs between the examples and the features.
            return batched(_rows(func(*args, **kwargs), self._width).contiguous())
        return func(*args, **kwargs or {})


def _rows(x: Tensor, width: int) -> Tensor:
    """[runs, ...], also of a tensor that all the runs share."""
    rows: Tensor = functorch._remove_batch_dim(x, LEVEL, width, 0)
    return rows


def _linear(x: Tensor, weight: Tensor, b: Tensor | None = None, **others: Any) -> Tensor | None:
    if others or weight.dim() != 3:
        return None
    y: Tensor = _Linear.apply(x.reshape(len(x), -1, x.shape[-1]), weight, b)  # type: ignore[no-untyped-call]
    return y.view(*x.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    """Autograd's own gradients would be transposed, and slow whatever they then meet."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if bias is None:
            return x @ weight.mT
        if weight.shape[1] < NARROW_LAYER:
            return affine(x, weight, bias).contiguous()
        return torch.baddbmm(bias[:, None], x, weight.mT)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            grad @ weight if for_x else None,
            grad.mT @ x if for_weight else None,
            grad.sum(1) if for_bias else None,
        )


def _cross_entropy(scores: Tensor, labels: Tensor, **options: Any) -> Tensor | None:
    is_usual = options["reduction"] == "mean" and labels.dim() == 2 and scores.dim() == 3
    if not is_usual or any(
        options[name] is not None for name in ("weight", "size_average", "reduce")
    ):
        return None
    options["reduction"] = "none"
    each = F.cross_entropy(scores.mT, labels, **options)
    return each.sum(1) / labels.ne(options["ignore_index"]).sum(1)


_SLOWER_TOGETHER = {F.conv1d, F.conv2d, F.conv3d, F.conv_transpose2d, torch.lstm, torch.gru}
_SHORTCUTS: dict[Any, Callable[..., Tensor | None]] = {
    F.linear: _linear,
    F.cross_entropy: _cross_entropy,
}
