"""Finishing queued runs with made-up series, to fill a database faster than training would."""

import numpy as np
from sqlalchemy import select, update

from optbench.results.progress import Points, RunProgress
from optbench.store import chunks
from optbench.store.queue.job_state import settle
from optbench.store.queue.leases import totals_of
from optbench.store.tables import IS_LIVE, IS_QUEUED, JobRow, RunRow

# About what a LeNet stack trains in one slice, and so what one chunk holds.
SLICE_STEPS = 3500
EVALUATIONS = 10
METRICS = ["val_loss", "val_accuracy", "test_loss", "test_accuracy"]
ENVIRONMENT = {"device": "cpu", "hardware": "made up", "torch": "2.13.0", "stack_widths": [8]}


def finish_at_once(db, only=None):
    """Every value is random, a rate too, so nothing is stored more tightly than real data.

    `only` names the series to write.
    """
    rng = np.random.default_rng(0)
    with db.read() as session:
        queued = session.execute(select(RunRow.id, RunRow.budget_steps).where(IS_QUEUED)).all()
    for start in range(0, len(queued), 500):
        with db.write() as session:
            _finish(session, dict(queued[start : start + 500]), rng, only)
    with db.change_queue() as session:
        for job in session.scalars(select(JobRow).where(IS_LIVE)).all():
            settle(session, job)


def _finish(session, budgets, rng, only):
    for fence, done in enumerate(range(0, max(budgets.values()), SLICE_STEPS)):
        slices = {
            run_id: _slice(done, budget, rng, only)
            for run_id, budget in budgets.items()
            if done < budget
        }
        chunks.append(session, fence, slices)
    rows = [
        {
            "id": run_id,
            "state": "succeeded",
            "stop_reason": "budget",
            "steps": budget,
            "saved_steps": budget,
            "environment": ENVIRONMENT,
            "totals": totals_of(
                RunProgress(
                    budget,
                    0,
                    budget,
                    budget,
                    {name: rng.random() for name in [*METRICS, "train_loss", "lr"]},
                )
            ),
        }
        for run_id, budget in budgets.items()
    ]
    session.execute(update(RunRow), rows)


def _slice(done, budget, rng, only):
    steps = np.arange(done + 1, min(done + SLICE_STEPS, budget) + 1)
    evaluated = steps[steps % (budget // EVALUATIONS) == 0]
    taken = dict.fromkeys(["train_loss", "grad_norm", "lr"], steps) | dict.fromkeys(
        METRICS, evaluated
    )
    return RunProgress(
        series={
            name: Points(at, (1 + rng.random(len(at), np.float32)) / np.sqrt(at, dtype=np.float32))
            for name, at in taken.items()
            if only is None or name in only
        }
    )
