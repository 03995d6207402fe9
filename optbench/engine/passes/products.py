"""Large linear layers of any module, sent to oneDNN on the CPUs where it is the faster library."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from optbench.engine.loop import Run
from optbench.engine.passes.modules import positions_of, tried
from optbench.engine.protocols import Unfit
from optbench.kernels.dense import linear, suits_onednn
from optbench.kernels.triton_support import is_sound, whole_numbers

# A layer's weights times a step's positions. Below this, looking at each of a pass's operations
# costs more than it gains.
LARGE_WORK = 2**22


class OneDNNProducts(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_plain = not (kwargs or types or torch._C._are_functorch_transforms_active())
        if func is F.linear and is_plain and suits_onednn(args[0].numel(), *args[:2]):
            return linear(*args)
        return func(*args, **kwargs or {})


def gains_from_onednn(run: Run) -> bool:
    layers = [each.weight for each in run.model.modules() if type(each) is nn.Linear]
    widest = max(layers, key=torch.numel, default=torch.empty(0))
    if run.is_bf16 or not suits_onednn(LARGE_WORK, widest, widest):
        return False
    with suppress(Unfit):
        return widest.numel() * tried(lambda: positions_of(run)) >= LARGE_WORK and _is_sound()
    return False


@cache
def _is_sound() -> bool:
    operands = [each.float() for each in whole_numbers((3, 50, 70), (40, 70), (40,))]
    ours, torchs = (lambda *x, f=f: [f(*x)] for f in (linear, F.linear))
    return is_sound("linear layers", ours, torchs, operands, torch.device("cpu"))
