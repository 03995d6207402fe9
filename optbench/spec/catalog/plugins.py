"""What a trainer tells the service about its plugins, which the service never imports."""

from typing import Any

from pydantic import BaseModel, Field

from optbench.spec.catalog.datasets import DatasetInfo
from optbench.spec.catalog.problems import ProblemOutline

BUNDLE_ID = r"^[0-9a-f]{32}$"
# In place of a hash: what a job with a bundle needs of a worker, as others need their plugins.
ACCEPTS_CODE = "any bundle"


class PluginEntry(BaseModel):
    name: str
    source: str
    """The hash of the code that defines it."""
    summary: str = ""
    options: dict[str, Any]
    """The JSON Schema of its hyperparameters or options."""
    takes_groups: bool = False
    """It is an optimizer that is given a list of parameters, which may be groups of them."""


class ProblemEntry(PluginEntry):
    outline: ProblemOutline


class Plugins(BaseModel):
    optimizers: list[PluginEntry] = Field(default_factory=list)
    models: list[PluginEntry] = Field(default_factory=list)
    datasets: list[DatasetInfo] = Field(default_factory=list)
    problems: list[ProblemEntry] = Field(default_factory=list)
    broken: dict[str, str] = Field(default_factory=dict)
    """Tracebacks, by the name of the file or entry point that could not be loaded."""
    withheld: list[str] = Field(default_factory=list)
    """Names that the broken files would probably have offered."""
    accepts_code: bool = False

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self._entries if entry.source]

    @property
    def sources(self) -> set[str]:
        hashes = {entry.source for entry in self._entries if entry.source}
        return hashes | {ACCEPTS_CODE} if self.accepts_code else hashes

    @property
    def _entries(self) -> list[PluginEntry | DatasetInfo]:
        return [*self.optimizers, *self.models, *self.datasets, *self.problems]
