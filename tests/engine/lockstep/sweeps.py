"""Train a few runs of a small model twice: each in its own loop, and in lockstep."""

import inspect
import random
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from optbench.engine.lockstep import Call, Lockstep, Member

STEPS = 12


class Run:
    def __init__(self, seed, build, dtype=torch.float64):
        self.seed, self.error = seed, None
        self._seed(0)
        layers = nn.Conv1d(2, 3, 2), nn.Flatten(), nn.Tanh(), nn.Linear(6, 5), nn.Linear(5, 2)
        self.model = nn.Sequential(*layers).to(dtype)
        self.inputs, self.targets = torch.randn(32, 2, 3).to(dtype), torch.randn(32, 2).to(dtype)
        self.parameters = list(self.model.parameters())
        self.optimizer = build(self.parameters)
        switch(self.optimizer, None, "train")

    def closure(self):
        loss = (self.model(self.inputs) - self.targets).square().mean()
        if torch.is_grad_enabled():
            self.model.zero_grad()
            loss.backward()
        return loss.detach().requires_grad_(torch.is_grad_enabled())

    def step(self, number):
        self._seed(number)
        try:
            self.closure()
            step(self.optimizer, self.closure)
        except Exception as error:
            self.error = number, repr(error)

    def _seed(self, number):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(1000 * self.seed + number)


def step(optimizer, closure):
    takes_closure = inspect.signature(type(optimizer).step).parameters.keys() - {"self"}
    optimizer.step(*[closure] * bool(takes_closure))


def switch(optimizer, _, mode):
    if hasattr(optimizer, mode):
        getattr(optimizer, mode)()


def flat(tensors):
    return torch.cat([x.detach().flatten() for x in tensors])


@dataclass
class Result:
    weights: torch.Tensor
    errors: list
    widths: list = field(default_factory=list)
    """Of the cohorts, at each step."""
    reason: str | None = None


def one_by_one(builds, steps=STEPS, dtype=torch.float64, nudge=0.0):
    runs = [Run(seed, build, dtype) for seed, build in enumerate(builds)]
    for run in runs:
        run.inputs *= 1 + nudge * torch.randn_like(run.inputs)
        for number in range(1, steps + 1):
            if not run.error:
                run.step(number)
            if number % 5 == 0 and not run.error:
                switch(run.optimizer, None, "eval")
                switch(run.optimizer, None, "train")
    return Result(torch.stack([flat(run.parameters) for run in runs]), [r.error for r in runs])


def in_lockstep(builds, steps=STEPS, dtype=torch.float64, split_at=()):
    runs = [Run(seed, build, dtype) for seed, build in enumerate(builds)]
    passes = Run(0, lambda parameters: None, dtype)
    weights = [torch.stack(p).detach() for p in zip(*(r.parameters for r in runs), strict=True)]
    members = {row: Member(run.parameters, run.optimizer) for row, run in enumerate(runs)}
    lockstep, widths = Lockstep(members, weights, narrowest=2), []

    def call(call, alone):
        done = lockstep.call(call)
        for row, run in enumerate(runs):
            if row not in done and not run.error:
                alone(run)
                for stacked, p in zip(weights, run.parameters, strict=True):
                    stacked[row] = p.detach()
                if run.error:
                    lockstep.retire(row)

    for number in range(1, steps + 1):
        losses, grads = [], []
        for row, run in enumerate(runs):
            passes.inputs, passes.targets = run.inputs, run.targets
            for stacked, p in zip(weights, passes.parameters, strict=True):
                p.data = stacked[row].clone()
            losses.append(passes.closure())
            grads.append([p.grad for p in passes.parameters])
        grads = [*map(torch.stack, zip(*grads, strict=True))]
        call(Call(step, (), grads, torch.stack(losses)), lambda r, n=number: r.step(n))
        widths.append(sorted(lockstep.widths))
        for mode in ("eval", "train") if number % 5 == 0 else ():
            call(Call(switch, [[mode] * len(runs)]), lambda r, m=mode: switch(r.optimizer, None, m))
        if number in split_at:
            lockstep.split()
    lockstep.split()
    final = torch.stack([flat(run.parameters) for run in runs])
    return Result(final, [run.error for run in runs], widths, lockstep.reason)
