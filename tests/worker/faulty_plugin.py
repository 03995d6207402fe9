"""An optimizer that misbehaves on request. Its arithmetic is the same whatever it is asked."""

import ctypes
import gc
import json
import os
import posix
import time
from pathlib import Path

import torch
from torch import nn

import optbench

GATE = Path(os.environ["FAULTY_GATE"])
FAULTY_STEP = 20


class Faulty(torch.optim.Optimizer):
    """SGD with momentum. It crawls while the gate file exists, so a test can catch it midway."""

    def __init__(self, params, lr: float = 0.01, fault: str = "none"):
        super().__init__(params, {"lr": lr, "fault": fault})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        if group["fault"] == "hidden_state":
            self.endless = (None for _ in iter(int, 1))  # which nothing can pickle
        for p in group["params"]:
            state = self.state[p]
            state["step"] = state.get("step", 0) + 1
            state["velocity"] = 0.9 * state.get("velocity", 0) + p.grad
            p -= group["lr"] * state["velocity"]
        if state["step"] == FAULTY_STEP:
            misbehave(group["fault"])
        if state["step"] > FAULTY_STEP and posix.access(GATE, os.F_OK):  # unseen: it is no input
            time.sleep(0.1)


@optbench.model
def half_a_cache(data):
    """Two runs of it have nearly as many weights as a stack on a CPU may."""
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 6000), nn.Tanh(), nn.Linear(6000, 10))


def stack_width():
    gc.collect()
    stacks = [each for each in gc.get_objects() if type(each).__name__ == "Training"]
    return max(len(each.runs) for each in stacks)


def misbehave(fault):
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "too_wide" and stack_width() > 2:
        raise MemoryError
    if fault == "tell_environment":
        raise RuntimeError(json.dumps(sorted(os.environ)))
