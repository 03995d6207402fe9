"""What one run's CUDA graphs need for themselves, to be replayed beside those of other runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from optbench.engine.passes.replay import leave_capture_mode


class Track:
    """A stream, a memory pool and a random generator. Its graphs are replayed one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._default = torch.cuda.default_generators[self._stream.device.index]
        # Before torch 2.13, graphs that share a generator's state read their seed from one tensor.
        self._generator = self._default.clone_state()

    @contextmanager
    def rehearsing(self, may_wait: bool) -> Iterator[None]:
        """Eager work on the stream. Unless it `may_wait` for the device, that raises."""
        mode = torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            torch.cuda.set_sync_debug_mode(mode if may_wait else "error")
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            self._stream.synchronize()

    def capture(self, function: Callable[[], object]) -> Callable[[], None]:
        graph, shared = torch.cuda.CUDAGraph(), self._default.graphsafe_get_state()
        capturing = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
        self._default.graphsafe_set_state(self._generator)
        try:
            # The outer stream context puts the stream back even where a failed capture does not.
            with _own_blas_workspace(), torch.cuda.stream(torch.cuda.current_stream()), capturing:
                function()
        except Exception:
            leave_capture_mode()
            raise
        finally:
            self._default.graphsafe_set_state(shared)
        return graph.replay

    @staticmethod
    def replay_all(work: Sequence[tuple["Track", Callable[[], None], int]]) -> None:
        """Each graph with its seed, side by side: after all earlier work, and before all later."""
        main = torch.cuda.current_stream()
        ready = main.record_event()
        try:
            for track, replay, seed in work:
                track._generator.manual_seed(seed)
                track._stream.wait_event(ready)
                torch.cuda.set_stream(track._stream)
                replay()
        finally:
            torch.cuda.set_stream(main)
            for track, _, _ in work:
                main.wait_stream(track._stream)


@contextmanager
def _own_blas_workspace() -> Iterator[None]:
    """Have cuBLAS take its scratch memory from the graph's pool, as torch's own compiler does.

    Otherwise it belongs to the stream, and torch frees it with any graph that was captured there.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
