"""What a run scored, and which configuration is best. Test data never chooses."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from optbench.analysis.verdict.statistics import mean, sample
from optbench.spec.metrics import VAL_LOSS, Metric


class Scored(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def seed(self) -> int: ...
    @property
    def state(self) -> str: ...
    @property
    def summary(self) -> Mapping[str, Any]: ...


Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
AnyRun = TypeVar("AnyRun", bound=Scored)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def has_result(run: Scored, metric: Metric) -> bool:
    """Divergence is a result. A failure is not."""
    return run.state == "diverged" or (run.state == "succeeded" and metric.name in run.summary)


def with_results(runs: Iterable[AnyRun], metric: Metric) -> list[AnyRun]:
    return sorted((run for run in runs if has_result(run, metric)), key=lambda run: run.seed)


def score(run: Scored, metric: Metric) -> float | None:
    """None for a run that diverged, whatever it measured before that."""
    return None if run.state == "diverged" else run.summary.get(metric.name)


def scores(runs: Iterable[Scored], metric: Metric) -> list[float | None]:
    return [score(run, metric) for run in runs if has_result(run, metric)]


def scores_by_seed(runs: Iterable[Scored], metric: Metric) -> dict[int, float | None]:
    return {run.seed: score(run, metric) for run in runs if has_result(run, metric)}


def survivors(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def mean_of_all(values: Sequence[float | None]) -> float | None:
    """None if any seed diverged: the mean of the others would flatter the entry."""
    kept = survivors(values)
    return mean(kept) if kept and len(kept) == len(values) else None


def badness(values: Sequence[float | None], metric: Metric) -> tuple[float, float]:
    """A sort key: the share of seeds that diverged, then the mean of the others."""
    if not (kept := survivors(values)):
        return 1.0 if values else math.inf, math.inf
    # Rounded, so that equal counts of right answers tie however they are spread over seeds.
    centre = round(mean(kept), 6) if metric.is_fraction else mean(kept)
    return 1 - len(kept) / len(values), metric.as_loss(centre)


def best_first(configurations: Mapping[str, Sequence[Scored]], selected_on: Metric) -> list[str]:
    """The configurations that have a result. Validation loss breaks a tie, and then the name."""
    keys = {
        name: (badness(values, selected_on), badness(scores(runs, VAL_LOSS), VAL_LOSS), name)
        for name, runs in configurations.items()
        if (values := scores(runs, selected_on))
    }
    return sorted(keys, key=keys.__getitem__)


def ranks(keys: Sequence[Hashable]) -> list[int]:
    """Places from 1 for sorted keys. Equal keys share one."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, place) for place, key in enumerate(keys, 1)]


def over_seeds(runs: Iterable[Scored], metric: Metric) -> dict[str, Any]:
    """The fields of `OverSeeds`, for the runs of one configuration."""
    ended = with_results(runs, metric)
    values = scores(ended, metric)
    found = sample(survivors(values)) if values and None not in values else None
    return {
        "seeds": [run.seed for run in ended],
        "values": values,
        "run_ids": [run.id for run in ended],
        "diverged": values.count(None),
        "mean": found and found.mean,
        "std": found and found.std,
        "interval": found and found.interval,
    }
