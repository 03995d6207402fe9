"""Whether a pass changed anything in Python. An accelerator would lose that, or share it."""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from optbench.engine.lockstep.forms import Form, form_of, is_constant
from optbench.engine.lockstep.state import Opaque
from optbench.engine.protocols import Unfit

_HOLD_NUMBERS = np.ndarray, np.random.Generator, np.random.RandomState, random.Random
_HOLD_NUMBERS += (torch.Generator,)  # type: ignore[assignment]
LARGEST_WATCHED_ARRAY = 2**16


class PythonState:
    """All that can be reached from a module and its loss, but for its parameters and buffers."""

    def __init__(self, model: nn.Module, loss: Any, also: Sequence[Tensor] = ()) -> None:
        self.tensors: list[Tensor] = []
        self._mutables: list[tuple[Any, Form, list[Any]]] = []
        self._holders: list[Any] = []
        seen, pending = set[int](), [model, loss]
        while pending:
            x = pending.pop()
            if type(x) is not Opaque and id(x) not in seen:
                seen.add(id(x))
                pending += self._note(x)
        registered = {*map(id, model.parameters()), *map(id, model.buffers())}
        self._watched = [*also, *(x for x in self.tensors if id(x) not in registered)]
        self._marks = self._mark()

    def change(self) -> str | None:
        """Names something that is no longer as it was."""
        for x, form, before in self._mutables:
            now = form.parts(x)
            if len(now) != len(before) or not all(map(is_, now, before)):
                return _name_of_change(x, before, now)
        return "a tensor, array or generator" if self._mark() != self._marks else None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around a pass. If that changes anything, put back what can be, and raise Unfit."""
        try:
            yield
        finally:
            if change := self.change():
                for x, form, before in self._mutables:
                    assert form.fill
                    form.fill(x, before)
        if change:
            raise Unfit(f"its pass changes {change}")

    def _note(self, x: Any) -> list[Any]:
        if is_constant(x) or issubclass(type(x), Dataset):
            return []
        if issubclass(type(x), Tensor):
            self.tensors.append(x)
        elif issubclass(type(x), _HOLD_NUMBERS):
            self._holders += [x] * (getattr(x, "size", 0) <= LARGEST_WATCHED_ARRAY)
        elif form := form_of(x):
            parts = form.parts(x)
            self._mutables += [(x, form, parts)] * bool(form.fill)
            return parts
        return []

    def _mark(self) -> object:
        return [x._version for x in self._watched], self._holders and pickle.dumps(self._holders)


def _name_of_change(x: Any, before: list[Any], now: list[Any]) -> str:
    if not hasattr(x, "__dict__") and type(x) is not dict:
        return f"a {type(x).__name__}"
    old = dict(zip(before[::2], before[1::2], strict=True))
    new = zip(now[::2], now[1::2], strict=True)
    name = next((name for name, value in new if old.get(name, old) is not value), "an attribute")
    return f"{type(x).__name__}.{name}" if hasattr(x, "__dict__") else str(name)
