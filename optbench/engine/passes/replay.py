"""A function that a CUDA graph takes over, once the graph has been seen to do the same."""

import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

WARM_UP_CALLS = 1
# The second check has another batch and step count, so it finds whatever the capture froze.
CHECKED_CALLS = 2


class Check(NamedTuple, Generic[Result]):
    snapshot: Callable[[], Callable[[], None]]
    """Saves whatever the function changes, and returns what puts it back."""
    observe: Callable[[Result], list[Tensor]]
    """What must agree after a call, [runs, ...] each."""
    tolerance: float
    """Relative to each run's norm. Kernels that add with atomics round differently each time."""


class Replayed(Generic[Result]):
    """The function must read and write the same memory at each call, as a graph does."""

    def __init__(
        self, name: str, function: Callable[[], Result], check: Check[Result], notes: dict[str, str]
    ) -> None:
        self._function, self._check = function, check
        self._name, self._notes = f"{name}_graph", notes
        self._graph = torch.cuda.CUDAGraph()
        self._calls, self._trusted = 0, False

    def __call__(self) -> Result:
        if self._trusted:
            self._graph.replay()
            return self._result
        if self._name in self._notes:
            return self._function()
        start, self._calls = time.perf_counter(), self._calls + 1
        result = self._function() if self._calls <= WARM_UP_CALLS else self._checked_call()
        spent = float(self._notes.get("setup_seconds", 0)) + time.perf_counter() - start
        self._notes["setup_seconds"] = f"{spent:.4f}"
        return result

    def _checked_call(self) -> Result:
        restore = self._check.snapshot()
        if objection := self._objection(restore):
            self._notes[self._name] = f"not used: {objection}"
            self._graph = torch.cuda.CUDAGraph()  # which frees the other's memory
            restore()
            return self._function()
        if self._calls == WARM_UP_CALLS + CHECKED_CALLS:
            self._notes[self._name], self._trusted = "used", True
        return self._result

    def _objection(self, restore: Callable[[], None]) -> str | None:
        expected = [values.clone() for values in self._check.observe(self._function())]
        if self._calls == WARM_UP_CALLS + 1:
            try:
                self._capture()
            except RuntimeError as error:
                leave_capture_mode()
                return str(error).splitlines()[0]
        restore()
        self._graph.replay()
        pairs = zip(expected, self._check.observe(self._result), strict=True)
        if not all(agree(eager, replayed, self._check.tolerance) for eager, replayed in pairs):
            return "its results differed from the eager ones"
        return None

    def _capture(self) -> None:
        # The outer context puts the stream back even where a failed capture does not.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(self._graph):
            self._result = self._function()


def leave_capture_mode() -> None:
    """After a failed capture, torch's generator refuses to draw until another one has ended."""
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.zeros(1, device="cuda")


def agree(expected: Tensor, actual: Tensor, tolerance: float) -> bool:
    """Run by run. One that has diverged need only have diverged in both."""
    expected, actual = expected.reshape(len(expected), -1), actual.reshape(len(actual), -1)
    size, error = expected.norm(dim=1), (actual - expected).norm(dim=1)
    both_diverged = ~size.isfinite() & ~actual.norm(dim=1).isfinite()
    return bool(((error <= tolerance * size) | both_diverged).all())
