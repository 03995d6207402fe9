"""How many runs of a workload are worth training together, from what one of them takes."""

import time
from typing import NamedTuple

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.spec.stacking import MOST_WEIGHTS

# A stack answers a pause, and gives its runs to other slots, only between steps. A plain pass on a
# GPU mostly waits for launches, which lanes will save.
LONGEST_STEP_SECONDS = {"cpu": 0.25, "cuda": 0.5}
HOST_BYTES, SHARE_OF_FREE_GPU_MEMORY = 2**30, 0.7
# The module's, the stack's and a lane's weights and gradients; lockstep's, with two moments, the
# copy that it can go back to and the gradients since.
COPIES_OF_A_WEIGHT = 16
UNMEASURED = 4
"""For where the measured run failed, which the others need not."""


class TooWide(Exception):
    def __init__(self, width: int) -> None:
        super().__init__(f"{width} runs of this workload are the most that gain from a stack")
        self.width = width


class Footprint(NamedTuple):
    seconds: float
    """Of a pass, forward and backward."""
    bytes: int
    weights: int


def footprint_of(run: Run) -> Footprint | None:
    """It takes two passes of the run, which is then of no other use. None if it fails."""
    kept: dict[int, int] = {}

    def note(x: Tensor) -> Tensor:
        kept[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x.detach()

    if run.failure:
        return None
    with run.guarded():
        with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            run.differentiate().item()
        # On a CPU, the clock would also count whatever else the machine does just then.
        clock = time.thread_time if run.device.type == "cpu" else time.perf_counter
        start = clock()
        run.differentiate()
        torch.get_device_module(run.device).synchronize(run.device)
        seconds = clock() - start
    if run.failure:
        return None
    held = sum(x.nbytes for x in (*run.model.parameters(), *run.model.buffers()))
    trained = COPIES_OF_A_WEIGHT * sum(p.nbytes for p in run.params)
    activations = 2 * sum(kept.values())  # and as much again for their gradients
    return Footprint(seconds, held + trained + activations, sum(p.numel() for p in run.params))


def widest(footprint: Footprint | None, device: torch.device) -> int:
    """A power of two, so that a noisy clock seldom changes it."""
    if footprint is None:
        return UNMEASURED
    most = min(
        LONGEST_STEP_SECONDS[device.type] / footprint.seconds,
        _room(device) / footprint.bytes,
        MOST_WEIGHTS[device.type] / footprint.weights,
    )
    return 1 << (max(int(most), 1).bit_length() - 1)


def _room(device: torch.device) -> float:
    if device.type == "cpu":
        return HOST_BYTES
    free, _ = torch.cuda.mem_get_info(device)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return SHARE_OF_FREE_GPU_MEMORY * (free + unused)
