"""The numbers that each case gave, and the revisions that it gave them on."""

import json
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import torch

from optbench.datasets import Folders
from optbench.engine.fingerprint import revisions
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.revisions import parts_of
from optbench.spec.runs import RunSpec
from tests.engine.stacks import NOWHERE, float64, train
from tests.golden.cases import planned

FILE = Path(__file__).with_name("trajectories.jsonl")
TOLERANCE = 1e-9
SERIES_TOLERANCE = 1e-6  # A model's series are stored in float32.
# Their libraries compute in bfloat16 or float32 whatever they are given, and CPUs round apart.
LOOSER = {
    "optimizer/kron": 1e-6,
    "optimizer/muon": 1e-4,
    "optimizer/normuon": 2e-4,
    "optimizer/scion": 1e-3,
    "optimizer/soap": 1e-5,
}


@cache
def _resources():
    data = os.environ.get("OPTBENCH_DATA_DIR")
    plugins = Registry.load([Path(__file__).with_name("data.py")])
    # The plain loop defines the numbers, and each accelerator is checked against it.
    return Resources(Folders(data and Path(data), NOWHERE, NOWHERE), plugins, accelerates=False)


def present_specs():
    runs = planned(Catalog.of([_resources().plugins.describe()]))
    written = json.dumps({name: run.model_dump(mode="json") for name, run in runs.items()})
    return json.loads(re.sub(r'"source": "\w+"', '"source": "data.py"', written))


def read(file=FILE):
    lines = file.read_text().splitlines() if file.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def write(records, file=FILE):
    file.write_text("".join(f"{json.dumps(records[name])}\n" for name in sorted(records)))


def record_of(name, spec):
    """Trained now. The spec is kept whole, so that a new default moves nothing here."""
    run, present = RunSpec.model_validate(spec), revisions("cpu")
    with float64():
        (result,) = train(stack := Stack([run], "cpu", _resources(), 1))
    if result.outcome.state != "succeeded":
        raise RuntimeError(f"{name} has {result.outcome}")
    weights = torch.cat([each.detach().flatten() for each in stack.training.runs[0].params])
    waves = torch.cos(torch.arange(len(weights), dtype=torch.float64))
    numbers = {
        "weights": [weights.norm().item(), (weights @ waves).item()],
        "passes": [result.forward, result.backward],
    }
    for series in sorted(result.series.keys() & {"train_loss", "val_loss", "test_loss", "lr"}):
        numbers[series] = result.series[series].value.tolist()
    parts = {part: present.get(part, "1") for part in parts_of(run)}
    return {"name": name, "revisions": parts, "numbers": numbers, "spec": spec}


def moved(old, new):
    """The names of the numbers that differ by more than another CPU's rounding would."""
    tolerance = max(LOOSER.get(part, TOLERANCE) for part in old["revisions"])

    def is_same(name):
        before, after = old["numbers"][name], new["numbers"].get(name, [])
        share = tolerance if name == "weights" else max(tolerance, SERIES_TOLERANCE)
        allowed = share * np.abs(before).max()
        return len(before) == len(after) and np.allclose(before, after, rtol=0, atol=allowed)

    return [name for name in old["numbers"] if not is_same(name)]


def declared(record):
    return {part: int(text.split()[0]) for part, text in record["revisions"].items()}


def renewed(old, name, spec):
    """The record to keep for a case. Raises ValueError where the revisions forbid it."""
    new = record_of(name, spec)
    if old is None:
        return new
    again = new if old["spec"] == spec else _unless_refused(name, old["spec"])
    if again is None:  # No job can ask for the old run any more.
        return new
    if lowered := [
        part for part, now in declared(again).items() if now < declared(old).get(part, 1)
    ]:
        raise ValueError(f"{name}: the revision of {lowered[0]} went down, and may only go up")
    if not (names := moved(old, again)):
        return new | {"numbers": old["numbers"]} if again is new else new
    if again["revisions"] == old["revisions"]:
        raise ValueError(
            f"{name}: {', '.join(names)} moved, and no revision did. If that is meant, raise one "
            f"of {', '.join(old['revisions'])} in optbench/spec/revisions.py"
        )
    return new


def _unless_refused(name, spec):
    try:
        return record_of(name, spec)
    except (ValueError, KeyError, RuntimeError):
        return None
