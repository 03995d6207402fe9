"""Jobs that really train, in this process: the product's plan and stages, without its queue."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from optbench.analysis.verdict.scores import grouped
from optbench.datasets import Folders
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.results.jobs import JobRun
from optbench.spec.plan import FIRST_SEARCH_SEED, PlannedRun
from optbench.tuning.stages import next_stage
from tests.analysis.jobs import job_run, planned

WIDEST = 256
Train = Callable[[Sequence[PlannedRun]], list[JobRun]]


class Search(NamedTuple):
    """One entry's job. Each `scramble` explores the same space at other points."""

    label: str
    scramble: int
    entry: dict[str, Any]
    fields: dict[str, Any]
    search_seed: int = FIRST_SEARCH_SEED


def trained(runs: Sequence[PlannedRun]) -> list[JobRun]:
    """Of one workload and one family of optimizers."""
    ended = {}
    for alike in grouped(enumerate(runs), lambda each: each[1].spec.workload.steps).values():
        for start in range(0, len(alike), WIDEST):
            part = alike[start : start + WIDEST]
            stack = Stack([run.spec for _, run in part], "cpu", _resources(), threads=1)
            *_, last = stack.train(lambda: False)
            for (place, run), progress in zip(part, last, strict=True):
                ended[place] = job_run(run, _fields(progress))
    return [ended[place] for place in range(len(runs))]


def played(searches: Sequence[Search], train: Train = trained) -> list[list[JobRun]]:
    """Each one's runs. Their stages train together, since wide stacks are the fast ones."""
    plans, stages = [], []
    for search in searches:
        with _scrambled(search), patch("optbench.spec.plan.FIRST_SEARCH_SEED", search.search_seed):
            plan, stage = planned([search.entry | {"label": search.label}], **search.fields)
        plans.append(plan)
        stages.append(stage)
    done: list[list[JobRun]] = [[] for _ in searches]
    while any(stages):
        ended = iter(train([run for stage in stages for run in stage]))
        for place, stage in enumerate(stages):
            if stage:
                done[place] += itertools.islice(ended, len(stage))
                with _scrambled(searches[place]):
                    stages[place] = (
                        next_stage(plans[place], stage[0].phase, done[place]) or ("", [])
                    )[1]
    return done


def _scrambled(search: Search) -> Any:
    return patch("optbench.spec.axes.sampling.SCRAMBLE", search.scramble)


def _fields(progress: Any) -> dict[str, Any]:
    return {"summary": progress.summary, "state": progress.outcome.state, "steps": progress.steps}


@cache
def _resources() -> Resources:
    nowhere = Path("/nonexistent")
    return Resources(Folders(None, nowhere, nowhere), Registry.load([]))
