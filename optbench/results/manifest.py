"""What a `paper.zip` says of its job, so that another machine can repeat it and compare."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from pydantic import Field

from optbench.results.comparison import Result
from optbench.results.jobs import JobRun
from optbench.spec.catalog.datasets import DatasetInfo

MANIFEST, SPEC, CODE = "manifest.json", "spec.yaml", "code/"

Environment = dict[str, list[str]]
"""Each version, device or setting, with the values that the job's runs had for it."""


class DataRecord(Result):
    name: str
    checksums: dict[str, str]
    """The SHA-256 of each published file, or optbench's own hash of the data."""
    upload: DatasetInfo | None = None
    """Where it is a user's own file."""

    @property
    def file(self) -> str:
        """Where the archive has an upload, if it was asked to."""
        return f"data/{self.name}.npz"


class RunRecord(Result):
    workload: int
    config: str
    phase: str
    seed: int
    state: str
    steps: int
    metrics: dict[str, float | None]

    @classmethod
    def of(cls, run: JobRun) -> Self:
        metrics = {name: run.summary.get(name) for name in run.workload.metrics}
        return cls(**vars(run) | {"workload": run.workload_index, "metrics": metrics})

    @property
    def place(self) -> tuple[int, str, str, int, int | None]:
        """Its own in the job, and the same in a repeat."""
        length = self.steps if self.phase == "length" else None
        return self.workload, self.config, self.phase, self.seed, length


class Manifest(Result):
    optbench: str
    """The version that wrote it."""
    job: str
    environment: Environment
    data: list[DataRecord]
    plugins: list[str]
    """The hashes of the plugins that its runs used."""
    code: list[str] = Field(default_factory=list)
    """The files under `code/` that define them, if it has them."""
    runs: list[RunRecord]


def records_of(runs: Iterable[JobRun]) -> list[RunRecord]:
    """A timing run has no number that a repeat would give again."""
    return [RunRecord.of(run) for run in runs if run.phase != "timing"]


def environment_of(runs: Sequence[JobRun]) -> Environment:
    found: dict[str, dict[Any, None]] = {}
    for run in runs:
        for name, value in run.environment.items():
            if isinstance(value, str | int):
                found.setdefault(name, {})[str(value)] = None
    return {name: list(values) for name, values in found.items()}
