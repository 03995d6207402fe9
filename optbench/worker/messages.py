"""What a slot and its trainer process say to each other."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:  # slow to import, and trainers should start first
    from optbench.results.progress import RunProgress
    from optbench.spec.runs import RunSpec


@dataclass(frozen=True)
class Setup:
    """The first message. Paths are all that the trainer learns of the settings."""

    device: str
    seat: str
    plugin_files: tuple[Path, ...]
    data_dir: Path | None
    downloads: Path
    uploads: Path
    accelerates: bool = True
    root: Path | None = None
    """The folder that plugins were copied to, whose own name must not matter."""
    is_bundle: bool = False
    """Whether that is a bundle's, and so the folder to work in."""
    left_behind: frozenset[str] = frozenset()
    """The bundle's."""
    is_clean: bool = False
    """Whether it loads no plugin, not even an installed one."""


@dataclass(frozen=True)
class Inspect:
    """Answered with an Inventory, or with None when a plugin has been edited."""

    notice_edits: bool
    parked: frozenset[int] = frozenset()
    """The runs that it should go on holding in memory."""


@dataclass(frozen=True)
class Check:
    """Before plugins' runs train. Answered with the present hashes of `names`, or with Failed."""

    runs: list[RunSpec]
    names: Collection[str]
    job_id: str | None
    """Their job, if the trainer should look for edits first."""
    job_seconds: float
    """How long ago that was submitted."""
    goes_on: bool
    """Whether they are the stack that is in memory."""


@dataclass(frozen=True)
class Rest:
    """Give the device's memory to another trainer. Answered with None, once it has."""


@dataclass(frozen=True)
class Train:
    """Answered with Reports, and then Paused or Failed."""

    runs: list[RunSpec]
    threads: int
    checkpoints: list[Path] | None
    """Empty to start afresh; None to go on with the stack that is in memory."""
    scratch: Path
    parked_run: int | None = None
    """The id of the one run, where it is to stay in memory between its slices."""
    torch_settings: Sequence[str] = ()
    """Those to train with, if not the trainer's own."""
    installation: str = ""
    """The slot's, under which the runs will be stored. A trainer of another refuses them."""


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Report:
    progress: list[RunProgress] = field(default_factory=list)
    """Empty for a mere sign of life."""


@dataclass(frozen=True)
class Paused:
    checkpoints: dict[int, Path]
    """By row, for the runs that have not ended. Empty where the disk is full."""
    notes: dict[str, Any]
    weights: dict[int, Path] = field(default_factory=dict)
    """By row, a safetensors file for each run that has succeeded and keeps its weights."""
    inputs: dict[str, str] | None = None
    """What the runs' plugins have read."""


@dataclass(frozen=True)
class Failed:
    kind: Literal[
        "error",
        "memory",
        "data",
        "storage",
        "blameless",
        "restart",
        "too wide",
        "outdated",
        "upgraded",
    ]
    cause: str
    rows: tuple[int, ...] = ()
    """With `restart`, the runs that must start again, alone and parked."""
    width: int = 1
    """With `too wide`, the most runs that it would train together."""
