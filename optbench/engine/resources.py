"""What a trainer keeps from one stack to the next."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from optbench.datasets import Folders, load
from optbench.datasets.corpus import load_corpus
from optbench.plugins import Registry
from optbench.problems.contract import Problem
from optbench.problems.examples import DeviceData
from optbench.problems.functions import function_problem
from optbench.problems.supervised import supervised_problem
from optbench.problems.windows import TokenData
from optbench.spec.catalog.datasets import DatasetChoice
from optbench.spec.runs import FunctionWorkload, ModelWorkload, ProblemWorkload, Workload


class BrokenProblem(Exception):
    """A problem raised as it was made. That is its cause."""


class Resources:
    def __init__(self, folders: Folders, plugins: Registry, accelerates: bool = True) -> None:
        self.folders, self.plugins, self.accelerates = folders, plugins, accelerates
        self.checked: set[str] = set()
        """The uses of accelerators that this process has seen agree with the plain loop."""
        self.sign_of_life: Callable[[], object] = lambda: None
        """Called while a problem takes long to make."""
        self._latest: dict[object, Any] = {}

    def renew_plugins(self) -> None:
        """Forget whatever runs have left in the plugins' globals and classes."""
        self.plugins = self.plugins.again()

    def forget_problem(self) -> None:
        """So that the next run makes it afresh, from its files as they are then."""
        self._latest = {key: x for key, x in self._latest.items() if not isinstance(x, Problem)}

    def apart(self) -> "Resources":
        """With plugins that no other run will touch."""
        private = Resources(self.folders, self.plugins.again(), self.accelerates)
        private.sign_of_life = self.sign_of_life
        self.renew_plugins()  # Those imported last are the ones that checkpoints find by name.
        return private

    def problem(self, workload: Workload, device: torch.device) -> Problem:
        if isinstance(workload, FunctionWorkload):
            return function_problem(workload)
        problem: Problem
        if isinstance(workload, ProblemWorkload):
            key = workload.problem.model_dump_json(), self.plugins, torch.get_default_dtype()
            problem = self._kept(key, partial(self._plugin_problem, workload))
        else:
            problem = self._model_problem(workload, device)
        return replace(problem, piece=workload.micro_batch) if workload.micro_batch else problem

    def data(self, choice: DatasetChoice, device: torch.device) -> DeviceData | TokenData:
        def read() -> DeviceData | TokenData:
            if choice.vocabulary:
                corpus = load_corpus(choice, self.folders, self.sign_of_life)
                return TokenData(corpus, choice.vocabulary, device)
            plugin = self.plugins.dataset(choice.name) if choice.source else None
            return DeviceData(load(choice, self.folders, plugin), device)

        key = choice.model_copy(update={"augment": False}), device
        data: DeviceData | TokenData = self._kept(key, read)
        return data

    def _model_problem(self, workload: ModelWorkload, device: torch.device) -> Problem:
        data = self.data(workload.needed_data, device)
        if workload.is_convex and isinstance(data, DeviceData):
            from optbench.problems.convex import convex_problem  # scipy is slow to import

            try:
                return convex_problem(
                    workload, data, self.folders.cache / "optima", self.sign_of_life
                )
            except ValueError as error:
                raise BrokenProblem from error
        plugin = self.plugins.model(workload.model.name) if workload.model.source else None
        return supervised_problem(workload, data, plugin)

    def _plugin_problem(self, workload: ProblemWorkload) -> Problem:
        try:
            problem = self.plugins.problem(workload.problem.name, workload.problem.options)
            _require_planned_size(problem, workload)
        except (Exception, SystemExit) as error:
            raise BrokenProblem from error
        return problem

    def _kept(self, key: object, make: Callable[[], Any]) -> Any:
        """Only the latest data is kept, and it is dropped before the next is read."""
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = make()
        return self._latest[key]


def _require_planned_size(problem: Problem, workload: ProblemWorkload) -> None:
    """A job is planned from the problem's default options, since the service runs no plugin."""
    planned, found = workload.outline, problem.outline()
    if found != planned:
        raise ValueError(
            f"with these options {workload.name} has {found}, and with its defaults {planned}. "
            "Options may not change the sizes or the metrics: mark a function for each size"
        )
