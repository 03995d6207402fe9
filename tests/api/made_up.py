"""Jobs that nothing trained: one with awkward names and every kind of float, and plain ones."""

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


def finished_job(team, spec=SPEC, trained=None):
    slot, job, trained = team.slot(), team.submit(spec), trained or _trained
    while held := team.claim(slot):
        leases.commit(team.db, held.fence, {run.id: trained(run) for run in held.runs}, {}, {})
    return team.job(job)


def plain_job(team, optimizers, steps=200, **more):
    """A job whose numbers follow from `plain_loss`."""
    workload = {"model": "mlp", "dataset": "digits", "steps": steps, "eval_every": steps // 10}
    spec = {"workload": workload, "optimizers": optimizers, "seeds": 3, "cache": False} | more
    return finished_job(team, spec, plainly_trained)


def plain_loss(rate, seed, step):
    """From 2, and faster at a higher rate. At a rate of 1 or more it blows up, but stays finite."""
    if rate >= 1:
        return 2 * 10.0 ** np.minimum((step - 1) / 8, 14)
    return (1.5 / (1 + rate * (step - 1)) + 0.5) * (1 + (seed % 3 - 1) / 50)


def plainly_trained(run, start=0, stop=None):
    workload, rate = run.spec.workload, run.spec.configuration.hyperparameters["lr"]
    stop = stop or workload.steps
    steps = np.arange(start + 1, stop + 1)
    loss = plain_loss(rate, run.spec.seed, steps).astype(np.float32)
    evaluated = steps % workload.eval_every == 0
    series = {"train_loss": Points(steps, loss), "lr": Points(steps, np.full_like(loss, rate))}
    for name in (name for name, metric in workload.metrics.items() if metric.split):
        values = 1 / (1 + loss**2 / 4) if name.endswith("accuracy") else loss + 0.25
        series[name] = Points(steps[evaluated], values[evaluated])
    summary = {name: float(points.value[-1]) for name, points in series.items()}
    outcome = Outcome("succeeded", "budget") if stop == workload.steps else None
    return RunProgress(stop, 0, stop, stop, summary, series, outcome)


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
