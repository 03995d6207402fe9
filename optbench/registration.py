"""Decorators that offer a plugin file's functions and classes to optbench.

They only leave a mark, so a decorated object works as before and nothing here imports torch.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, overload

Kind = Literal["optimizer", "model", "dataset", "problem"]
Factory = TypeVar("Factory", bound=Callable[..., Any])

_MARK = "__optbench__"


class Registration(NamedTuple):
    kind: Kind
    name: str


class _Decorator:
    """Used bare, it registers under the object's own name; called with a string, under that."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    @overload
    def __call__(self, target: str | None = None, /) -> Callable[[Factory], Factory]: ...

    @overload
    def __call__(self, target: Factory, /) -> Factory: ...

    def __call__(self, target: Any = None, /) -> Any:
        def mark(factory: Factory) -> Factory:
            name = target if isinstance(target, str) else factory.__name__
            setattr(factory, _MARK, Registration(self._kind, name))
            return factory

        return mark(target) if callable(target) else mark


optimizer = _Decorator("optimizer")
"""Register `(params, **hyperparameters) -> torch.optim.Optimizer`."""

model = _Decorator("model")
"""Register `(data: DataShape, **options) -> torch.nn.Module`."""

dataset = _Decorator("dataset")
"""Register `() -> optbench.datasets.RawData`."""

problem = _Decorator("problem")
"""Register `(**options) -> optbench.Problem`."""


def registration_of(value: object) -> Registration | None:
    """The mark on `value` itself: a subclass does not inherit its parent's."""
    mark = getattr(value, "__dict__", {}).get(_MARK) if callable(value) else None
    return mark if isinstance(mark, Registration) else None
