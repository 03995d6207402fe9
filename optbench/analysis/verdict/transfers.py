"""Workloads that differ in one size, and how each entry's best rate and lead move with it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from optbench.analysis.verdict.robustness import is_number
from optbench.analysis.verdict.scores import grouped
from optbench.results.comparison import Interval, Transfer, TransferEntry, WorkloadComparison
from optbench.spec.runs import BatchedWorkload

# These follow from the others.
_DERIVED = {"parameters", "steps_per_epoch", "eval_every", "outline"}


def transfers(
    labels: Sequence[str], workloads: Sequence[WorkloadComparison], baseline: str | None
) -> list[Transfer]:
    reference = baseline or labels[0]
    families = {tuple(values): (varies, values) for varies, values in _families(workloads)}
    return [
        Transfer(
            varies=varies,
            values=list(values.values()),
            workloads=list(places),
            reference=reference,
            entries=[
                _entry(label, reference, [workloads[at] for at in places]) for label in labels
            ],
        )
        for places, (varies, values) in families.items()
    ]


def _families(workloads: Sequence[WorkloadComparison]) -> Iterator[tuple[str, dict[int, Any]]]:
    """The thing that varies, and its value by the workload's place.

    Another batch size keeps either the epochs or the steps, so the length is read both ways.
    """
    for in_epochs in (True, False):
        facts = {
            place: _facts(each.workload, in_epochs) | {"metric": each.metric}
            for place, each in enumerate(workloads)
            if isinstance(each.workload, BatchedWorkload)
        }
        for name in sorted({name for own in facts.values() for name in own if _is_size(own[name])}):
            sized = {place: own for place, own in facts.items() if _is_size(own.get(name))}
            rest = {
                place: json.dumps(own | {name: None}, sort_keys=True)
                for place, own in sized.items()
            }
            for places in grouped(rest, rest.__getitem__).values():
                values = {place: sized[place][name] for place in places}
                if 1 < len(set(map(repr, values.values()))) == len(values):
                    yield name, dict(sorted(values.items(), key=lambda each: _size(each[1])))


def _facts(workload: BatchedWorkload, in_epochs: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name, value in workload.model_dump(mode="json", exclude=_DERIVED).items():
        is_part = isinstance(value, dict)
        facts |= (
            {f"{name}.{key}": each for key, each in value.items()} if is_part else {name: value}
        )
    if in_epochs:
        facts["epochs"] = facts.pop("steps") / workload.steps_per_epoch
    return facts | {"batch_size": workload.examples_per_step}


def _is_size(value: Any) -> bool:
    return all(map(is_number, value)) if isinstance(value, list) else is_number(value)


def _size(value: Any) -> float:
    return float(sum(value) if isinstance(value, list) else value)


def _entry(label: str, reference: str, family: list[WorkloadComparison]) -> TransferEntry:
    rows = [next((row for row in each.ranking if row.label == label), None) for each in family]
    rates = [row and row.hyperparameters.get("lr") for row in rows]
    gaps = [_gap(each, label, reference) for each in family]
    return TransferEntry(
        label=label,
        best_rates=[rate if is_number(rate) else None for rate in rates],
        gaps=[gap for gap, _ in gaps],
        intervals=[interval for _, interval in gaps],
    )


def _gap(
    compared: WorkloadComparison, label: str, reference: str
) -> tuple[float | None, Interval | None]:
    for pair in compared.pairs:
        if (pair.a, pair.b) == (label, reference):
            return pair.mean, pair.interval
        if (pair.b, pair.a) == (label, reference) and pair.mean is not None:
            return -pair.mean, pair.interval and (-pair.interval[1], -pair.interval[0])
    return None, None
