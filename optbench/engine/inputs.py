"""All that a plugin's run depends on beyond its spec, and whether that is still as it was."""

import hashlib
import pickle
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch

from optbench.engine.loaders import Loader, Request
from optbench.engine.resources import BrokenProblem, Resources
from optbench.problems.contract import Problem
from optbench.results.inputs import UNSURE, Inputs
from optbench.spec.runs import ProblemWorkload, RunSpec

# Data that would take longer to go through is never taken for the same.
MOST_HASHING_SECONDS = 30
EXAMPLES_AT_ONCE = 64


class RunInputs:
    def __init__(self, resources: Resources, loop: str) -> None:
        """`loop` is this process's revision of that part, which a bundle may have changed."""
        self._resources, self._log = resources, resources.plugins.inputs
        self._loop = " ".join([loop, *resources.plugins.patches()])
        self._is_stale = resources.plugins.is_stale
        self._jobs: set[str] = set()
        self._data: dict[str, str] = {}

    def is_outdated(self, job_id: str) -> bool:
        """Whether only a new process would see the present. A job's first stack looks deeper."""
        if job_id in self._jobs:
            return self._is_stale()
        self._jobs.add(job_id)
        self._data.clear()
        self._resources.forget_problem()
        return self._is_stale() or self._log.changed_since_read()

    def present(self, runs: Sequence[RunSpec], names: Collection[str]) -> Inputs:
        return {name: self._log.present(name) for name in names} | self._unread(runs)

    def of(self, runs: Sequence[RunSpec]) -> Inputs | None:
        """None for runs that use no plugin."""
        sources = {source for run in runs for source in run.plugins}
        return self._log.of(sources) | self._unread(runs) if sources else None

    def _unread(self, runs: Sequence[RunSpec]) -> Inputs:
        """What no hook sees: compiled code and loader processes read a problem's data."""
        inputs = {"loop": self._loop}
        if isinstance(workload := runs[0].workload, ProblemWorkload):
            if (key := workload.problem.model_dump_json()) not in self._data:
                self._data[key] = UNSURE
                with suppress(BrokenProblem):  # training reports it
                    problem = self._resources.problem(workload, torch.device("cpu"))
                    self._data[key] = data_hash(problem)
            inputs["data"] = self._data[key]
        return inputs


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
                _Pickler(SimpleNamespace(write=content.update)).dump(loader[Request(rows, 0, ())])
            except Exception:  # If it is the data's fault, training will say so.
                return UNSURE
            done, spent = done + len(rows), time.monotonic() - began
            if spent > MOST_HASHING_SECONDS / 10 and spent * total / done > MOST_HASHING_SECONDS:
                return UNSURE
    return content.hexdigest()[:32]


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """A tensor by its values: torch would write all of its storage, and the address."""
        if not isinstance(obj, torch.Tensor):
            return NotImplemented
        values = obj.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
        return str, (str(obj.dtype), tuple(obj.shape), values.numpy().tobytes())
