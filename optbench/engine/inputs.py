"""All that a plugin's run depends on beyond its spec, and whether that is still as it was."""

import hashlib
import math
import pickle
import re
import time
from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from optbench.engine.environment import hardware_of
from optbench.engine.loaders import Loader, Request
from optbench.engine.rehearsal import rehearse
from optbench.engine.resources import BrokenProblem, Resources
from optbench.problems.contract import Problem
from optbench.results.inputs import PINNED, UNSURE, Inputs, rehearsal_of
from optbench.spec.fields import digest
from optbench.spec.runs import ProblemWorkload, RunSpec

# Data that would take longer to go through is never taken for the same.
MOST_HASHING_SECONDS = 30
EXAMPLES_AT_ONCE = 64
# Data may be read from files as it trains, so it is gone through again in this share of the time.
HASHING_SHARE = 0.01


class RunInputs:
    def __init__(self, resources: Resources, loop: str, device: str = "cpu") -> None:
        """`loop` is this process's revision of that part, which a bundle may have changed."""
        self._resources, self._log = resources, resources.plugins.inputs
        self._loop = " ".join([loop, *resources.plugins.patches()])
        self._is_stale = resources.plugins.is_stale
        self._jobs: set[str] = set()
        self._data: dict[str, tuple[Inputs, float]] = {}
        """By problem, with the time at which to look again."""
        self._device = device
        self._rehearsals: dict[str, tuple[str, float]] = {}

    def is_outdated(self, job_id: str) -> bool:
        """Whether only a new process would see the present. A job's first stack looks deeper."""
        if job_id in self._jobs:
            return self._is_stale()
        self._jobs.add(job_id)
        self._data.clear()
        self._rehearsals.clear()
        self._resources.forget_problem()
        return self._is_stale() or self._log.changed_since_read()

    def present(self, runs: Sequence[RunSpec], names: Collection[str]) -> Inputs:
        """Call it before they train, since it also notes the files that their options name."""
        for run in runs:
            self._log.note_named(run.plugins, re.findall(r'"([^"]*)"', run.model_dump_json()))
        present = {name: self._log.present(name) for name in names} | self._unread(runs)
        return present | self._rehearsed(runs, names, time.monotonic())

    def of(self, runs: Sequence[RunSpec]) -> Inputs | None:
        """None for runs that use no plugin."""
        sources = {source for run in runs for source in run.plugins}
        if not sources:
            return None
        return self._rehearsed(runs) | self._log.of(sources) | self._unread(runs)

    def may_read_unheard(self, runs: Sequence[RunSpec]) -> bool:
        return self._log.may_read_unheard({source for run in runs for source in run.plugins})

    def _rehearsed(
        self, runs: Sequence[RunSpec], asked: Collection[str] = (), now: float = 0
    ) -> Inputs:
        """Those that were due again by `now` are repeated, as is the hashing of data."""
        by_name = {rehearsal_of(run): run for run in runs}
        if by_name.keys().isdisjoint(asked) and not self.may_read_unheard(runs):
            return {}
        for name, run in by_name.items():
            if self._rehearsals.get(name, ("", -1))[1] < now:
                content, began = hashlib.sha256(), time.monotonic()
                try:
                    numbers = rehearse(run, self._resources, self._device)
                    _Pickler(SimpleNamespace(write=content.update)).dump(numbers)
                except Exception:  # Training reports it, or will have fetched what was missing.
                    self._rehearsals.pop(name, None)
                    continue
                due = began + (time.monotonic() - began) / HASHING_SHARE
                self._rehearsals[name] = content.hexdigest()[:32] if numbers else UNSURE, due
        return {name: self._rehearsals.get(name, [UNSURE])[0] for name in by_name}

    def _unread(self, runs: Sequence[RunSpec]) -> Inputs:
        """What no hook sees: compiled code and loader processes read a problem's data."""
        inputs = {"loop": self._loop}
        if isinstance(workload := runs[0].workload, ProblemWorkload):
            key = workload.problem.model_dump_json()
            if key not in self._data or self._data[key][1] < time.monotonic():
                self._data[key] = self._data_of(workload)
            inputs |= self._data[key][0]
        return inputs

    def _data_of(self, workload: ProblemWorkload) -> tuple[Inputs, float]:
        try:
            problem = self._resources.problem(workload, torch.device("cpu"))
        except BrokenProblem:  # training reports it
            return {"data": UNSURE}, math.inf
        began = time.monotonic()
        if (content := data_hash(problem)) == UNSURE or not _is_repeatable(problem.train):
            return {"data": content}, math.inf
        # Data that is computed may round differently on another processor, or on more threads.
        alike = digest([workload.problem.options, hardware_of("cpu"), torch.get_num_threads()])
        pin = f"{PINNED}data of:{workload.problem.name}\n{alike}"
        return {"data": content, pin: content}, began + (time.monotonic() - began) / HASHING_SHARE


def data_hash(problem: Problem) -> str:
    """Of every example that it yields, under a fixed seed for whatever transforms them."""
    splits: list[Any] = [problem.train, *problem.held_out.values()]
    content, began = hashlib.sha256(), time.monotonic()
    done, total = 0, sum(map(len, splits))
    for split in splits:
        loader = Loader(split, collate=list)
        for start in range(0, len(split), EXAMPLES_AT_ONCE):
            rows = list(range(start, min(start + EXAMPLES_AT_ONCE, len(split))))
            try:
                _pickle(loader, rows, content.update)
            except (Exception, SystemExit):  # If it is the data's fault, training will say so.
                return UNSURE
            done, spent = done + len(rows), time.monotonic() - began
            if spent > MOST_HASHING_SECONDS / 10 and spent * total / done > MOST_HASHING_SECONDS:
                return UNSURE
    return content.hexdigest()[:32]


def _is_repeatable(split: Any) -> bool:
    """It is not where a transform draws from a generator of its own."""
    loader, rows = Loader(split, collate=list), list(range(min(len(split), EXAMPLES_AT_ONCE)))
    first, second = hashlib.sha256(), hashlib.sha256()
    try:
        for content in first, second:
            _pickle(loader, rows, content.update)
    except Exception:
        return False
    return first.digest() == second.digest()


def _pickle(loader: Loader, rows: list[int], write: Callable[[bytes], None]) -> None:
    _Pickler(SimpleNamespace(write=write)).dump(loader[Request(rows, 0, ())])


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """A tensor by its values: torch would write all of its storage, and the address."""
        if not isinstance(obj, torch.Tensor):
            return NotImplemented
        values = obj.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
        return str, (str(obj.dtype), tuple(obj.shape), values.numpy().tobytes())
