"""A finished job whose names are awkward, and whose series hold every kind of float."""

import numpy as np

from optbench.results.progress import Outcome, Points, RunProgress
from optbench.store.queue import leases

NAME = '</script><b>"50%" & {中}\\'
LABELS = ["=SUM(A1)", "<img src=x> *_α_* | #1 $5 é~^", "constructor"]
STEPS = 40
SPEC = {
    "name": NAME,
    "tags": ["<i>"],
    "workload": {"model": "mlp", "dataset": "digits", "batch_size": [16, 32], "steps": STEPS},
    "optimizers": [
        {"name": "adam", "label": label, "lr": [at + 1, 0.1 / (at + 1)]}
        for at, label in enumerate(LABELS)
    ],
    "seeds": 2,
}


def finished_job(team, spec=SPEC):
    slot, job = team.slot(), team.submit(spec)
    while held := team.claim(slot):
        leases.commit(team.db, held.fence, {run.id: _trained(run) for run in held.runs}, {}, {})
    return team.job(job)


def _trained(run):
    """A rate of 3 diverges."""
    rng, steps = np.random.default_rng(run.id), np.arange(1, STEPS + 1)
    loss = rng.lognormal(0, 2, STEPS).astype(np.float32)
    outcome = Outcome("succeeded", "budget")
    if run.spec.configuration.hyperparameters["lr"] == 3:
        loss[-4:], outcome = (
            [1e-45, -np.inf, np.inf, np.nan],
            Outcome("diverged", "non_finite_loss"),
        )
    series = {
        "train_loss": Points(steps, loss),
        "lr": Points(steps, np.full(STEPS, 0.1, np.float32)),
        "lr/fc1.weight": Points(steps[::4], loss[::4] + 1),
        "val_accuracy": Points(steps[9::10], rng.random(4, np.float32)),
    }
    summary = {name: rng.random() for name in ("train_loss", "val_accuracy", "test_accuracy")}
    return RunProgress(STEPS, 0, STEPS, STEPS, summary, series, outcome)
