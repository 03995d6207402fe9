"""What a checkpoint holds of one run."""

from collections.abc import Iterable
from typing import Any

import torch

from optbench.engine.environment import is_out_of_memory
from optbench.engine.loop import Run
from optbench.engine.training import Training


class Restart(Exception):
    """These rows cannot be trusted to a checkpoint, or to a stack. Its text says why."""

    def __init__(self, rows: Iterable[int], reason: str) -> None:
        super().__init__(reason)
        self.rows = list(rows)


def state_of(training: Training, row: int) -> dict[str, Any]:
    """Copies, fit for `torch.load(weights_only=True)`."""
    run, stacked = training.runs[row], training.stepper.hand_back(row)
    try:
        snapshot = run.snapshots.save()
    except Exception as error:
        raise _restart(row, "its state cannot be saved", error) from error
    return {
        "done": training.done,
        "snapshot": snapshot,
        "habits": run.optimizers.habits(),
        "stacked": stacked,
        "ledger": training.ledger.state(row),
    }


def restore_run(run: Run, row: int, state: dict[str, Any]) -> None:
    try:
        run.snapshots.restore(state["snapshot"])
    except Exception as error:
        raise _restart(row, "its state cannot be restored", error) from error
    run.optimizers.adopt(state["habits"])


def _restart(row: int, what: str, error: Exception) -> Exception:
    if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
        return error
    return Restart([row], f"{what} ({error})"[:300])
