"""Fast, fair comparisons of optimizers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from optbench.registration import dataset, model, optimizer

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

__all__ = [
    "ApiError",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "JobFailed",
    "NotFound",
    "OptbenchError",
    "ServerError",
    "StillRunning",
    "TooMany",
    "Unauthorized",
    "Unreachable",
    "dataset",
    "model",
    "optimizer",
    "run",
]


def __getattr__(name: str) -> Any:
    """The client loads on first use, so that trainers and `--help` do not wait for it."""
    if name in __all__:
        return getattr(
            import_module("optbench.cli.library" if name == "run" else "optbench.client"), name
        )
    raise AttributeError(f"module 'optbench' has no attribute {name!r}")
