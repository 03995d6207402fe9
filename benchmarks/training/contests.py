"""Time both sides of each row in turns."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil
from typing import Any
from unittest import mock

import torch

from benchmarks.training.gradients import error_against_baseline
from benchmarks.training.networks import network
from benchmarks.training.rows import Sweep
from benchmarks.training.sides import PLUGINS, Pool, Server, Timing, running_server
from optbench.optim import AutoSGM
from optbench.plugins import Registry
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.spec.runs import RunSpec

Timer = Callable[[], Timing]
QUARTIC_STEPS = 10**5


@dataclass(frozen=True)
class Contest:
    title: str
    ours: list[Timing]
    baselines: dict[str, list[Timing]]
    samples: int = 0
    gradient_error: float | None = None
    first: Timing | None = None
    """On a GPU, the server's first job of this kind, which reads the data and compiles."""


def in_turns(
    title: str, ours: Timer, baselines: Mapping[str, Mapping[str, Timer]], repeats: int
) -> Contest:
    """The first turn tries each style of a baseline, and the others keep to its fastest."""
    contest, fastest = Contest(title, [ours()], {}), {}
    for baseline, styles in baselines.items():
        tried = {style: timer() for style, timer in styles.items()}
        style = min(tried, key=lambda each: tried[each].seconds)
        name = style if style.startswith(baseline) else f"{baseline}: {style}"
        contest.baselines[name], fastest[name] = [tried[style]], styles[style]
    for _ in range(repeats - 1):
        contest.ours.append(ours())
        for name, timer in fastest.items():
            contest.baselines[name].append(timer())
    return contest


def runs_of(spec: dict[str, Any]) -> list[RunSpec]:
    return [run.spec for run in make_plan(spec, _catalog(), Limits())[1]]


@cache
def _catalog() -> Catalog:
    return Catalog.of([Registry.load(PLUGINS).describe()])


def sweep(row: Sweep, server: Server, device: str, repeats: int) -> Contest:
    if not row.variables:
        return _sweep(row, server, device, repeats)
    with mock.patch.dict(os.environ, row.variables), running_server(device) as own_server:
        return _sweep(row, own_server, device, repeats)


def _sweep(row: Sweep, server: Server, device: str, repeats: int) -> Contest:
    runs = runs_of(row.spec)
    kinds = {(run.workload.batch_size, run.configuration.optimizer): run for run in runs}
    warm_up = [_shortened(run) for run in kinds.values()]

    def scaled(pool: Pool) -> Timing:
        to_fill_the_pool = ceil(pool.style.processes * row.seeds / len(runs))
        seeds = max(row.baseline_seeds or row.seeds, to_fill_the_pool)
        timing = pool.time(share := [run for run in runs if run.seed < seeds])
        return replace(timing, seconds=timing.seconds * len(runs) / len(share))

    def with_adamw(spec: dict[str, Any]) -> Timing:
        return Timing(server.time(spec | {"optimizers": row.beside_adamw}).seconds)

    with ExitStack() as stack:
        pools = {
            style: stack.enter_context(closing(Pool(style, device, warm_up)))
            for styles in row.baselines.values()
            for style in styles
        }
        for pool in pools.values():
            pool.wait_until_ready()
        briefly = {"workload": row.workload | {"epochs": None, "steps": 4, "eval_every": 4}}
        first = server.time(row.spec | (briefly if device == "cpu" else {}))
        baselines = {
            name: {style.name: partial(scaled, pools[style]) for style in styles}
            for name, styles in row.baselines.items()
        }
        if row.beside_adamw:
            with_adamw(row.spec | briefly)
            baselines["optbench"] = {"optbench with adamw": partial(with_adamw, row.spec)}
        contest = in_turns(row.title, partial(server.time, row.spec), baselines, repeats)
    samples = sum(run.workload.steps * run.workload.batch_size for run in runs)
    error = error_against_baseline(runs[0], device) if row.judged_by_gradient else None
    contest = replace(contest, samples=samples, gradient_error=error)
    return contest if device == "cpu" else replace(contest, first=first)


def _shortened(run: RunSpec) -> RunSpec:
    return run.model_copy(update={"workload": run.workload.model_copy(update={"steps": 4})})


def quartic(server: Server, repeats: int) -> Contest:
    def plain_loop() -> Timing:
        start = time.perf_counter()
        x = torch.tensor([0.1, 15], dtype=torch.float64, requires_grad=True)
        for _ in range(QUARTIC_STEPS):
            value = (x**4).sum()
            (gradient,) = torch.autograd.grad(value, x)
            with torch.no_grad():
                rate, before, slope = 1.0, value.item(), gradient.dot(gradient).item()
                while (x.add(gradient, alpha=-rate) ** 4).sum().item() - before > -rate * slope / 2:
                    rate *= 0.7
                x.add_(gradient, alpha=-rate)
        return Timing(time.perf_counter() - start)

    workload = {"function": "quartic", "steps": QUARTIC_STEPS}
    ours = partial(server.time, {"workload": workload, "optimizers": ["backtracking"]})
    baselines = {"plain": {"plain torch loop": plain_loop}}
    return in_turns("10⁵ steps of backtracking on quartic", ours, baselines, repeats)


def optimizer_step(repeats: int) -> Contest:
    def timer(optimizer_class: Callable[..., torch.optim.Optimizer]) -> Timer:
        parameters = [*network("resnet50", (3, 32, 32), 10).parameters()]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        optimizer = optimizer_class(parameters)
        optimizer.step()

        def ten_steps() -> Timing:
            start = time.perf_counter()
            for _ in range(10):
                optimizer.step()
            return Timing(time.perf_counter() - start)

        return ten_steps

    baselines = {"Adam": {"Adam with foreach": timer(partial(torch.optim.Adam, foreach=True))}}
    return in_turns(
        "10 × AutoSGM.step on ResNet50's parameters", timer(AutoSGM), baselines, repeats
    )
