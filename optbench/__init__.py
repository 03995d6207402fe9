"""Fast, fair comparisons of optimizers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from optbench.logbook import log
from optbench.registration import dataset, model, optimizer, problem

if TYPE_CHECKING:
    from optbench.cli.library import run
    from optbench.client import (
        ApiError,
        Client,
        Conflict,
        Forbidden,
        Invalid,
        JobFailed,
        NotFound,
        OptbenchError,
        ServerError,
        StillRunning,
        TooMany,
        Unauthorized,
        Unreachable,
    )
    from optbench.problems.contract import Problem

__all__ = [
    "ApiError",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "JobFailed",
    "NotFound",
    "OptbenchError",
    "Problem",
    "ServerError",
    "StillRunning",
    "TooMany",
    "Unauthorized",
    "Unreachable",
    "dataset",
    "log",
    "model",
    "optimizer",
    "problem",
    "run",
]
_HOMES = {"Problem": "optbench.problems.contract", "run": "optbench.cli.library"}


def __getattr__(name: str) -> Any:
    """The client loads on first use, so that trainers and `--help` do not wait for it."""
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "optbench.client")), name)
    raise AttributeError(f"module 'optbench' has no attribute {name!r}")
