"""A team whose slots train nothing: each test says what they report."""

import numpy as np
from sqlalchemy import func, select

from optbench.results.fleet import Inventory
from optbench.results.progress import Outcome, Points, RunProgress
from optbench.spec.catalog.plugins import Plugins
from optbench.spec.limits import Limits
from optbench.store.accounts import users
from optbench.store.queue import leases, slots, submissions, upkeep
from optbench.store.queue.claims import Claimant, claim
from optbench.store.reads import jobs, runs

STEPS = 100


def spec(rates=(0.1,), seeds=1, **more):
    workload = {"model": "lenet", "dataset": "cifar10", "steps": STEPS}
    optimizers = [{"name": "adam", "lr": list(rates)}]
    return {"workload": workload, "optimizers": optimizers, "seeds": seeds} | more


def progress(run, start, stop, outcome=None):
    """Steps `start` + 1 to `stop`. The loss equals the step, and a higher rate scores better."""
    steps = np.arange(start + 1, stop + 1)
    score = run.spec.configuration.hyperparameters["lr"] / 100
    summary = {"train_loss": 1.0, "val_accuracy": score, "test_accuracy": score}
    series = {"train_loss": Points(steps, steps.astype(np.float32))}
    return RunProgress(stop, 0, stop, stop, summary, series, outcome)


class Team:
    def __init__(self, db):
        self.db, self.limits = db, Limits()
        for name in ("owner", "other"):
            users.create_token(db, name)

    def slot(
        self,
        name="slot",
        code="v1",
        device="cpu",
        plugins=None,
        obstacle=None,
        missing=(),
        revisions=None,
    ):
        plugins = plugins or Plugins()
        inventory = Inventory(
            device_type=device,
            fingerprint=f"{code}-{device}-{revisions}" if revisions else f"{code}-{device}",
            revisions={"loop": f"{code}-{device}"} | (revisions or {}),
            environment={"hardware": "chip"},
            plugins=plugins,
            obstacle=obstacle,
        )
        identity = slots.SlotIdentity(name, name, device)
        slots.check_in(self.db, identity, inventory, dict.fromkeys(missing, "not found"), 600)
        upkeep.repin_jobs(self.db)
        return Claimant(
            name, device, inventory.fingerprint, 60, 600, plugins.sources, missing, slot=name
        )

    def submit(self, document, owner="owner", **options):
        return submissions.submit(
            self.db, submissions.Submission(owner, document, **options), self.limits
        )

    def job(self, job):
        return jobs.get_job(self.db, job.id)

    def runs(self, job, **wanted):
        return runs.list_job_runs(self.db, job.id, runs.JobRunFilter(limit=1000, **wanted)).items

    def steps_in_series(self, run):
        points = runs.read_series(self.db, [run.id], "train_loss").get(run.id)
        return [] if points is None else points.step.tolist()

    def claim(self, slot):
        return claim(self.db, slot)

    def report(self, held, start, stop, number=1, slot="slot"):
        reached = {run.id: progress(run, start, stop) for run in held.runs}
        return leases.report(self.db, leases.Renewal(held.fence, slot, 600), number, reached)

    def commit(self, held, stop=STEPS, outcome=None, inputs=None):
        """Train from the checkpoint to step `stop`, and checkpoint unless that is the end."""
        outcome = outcome or (Outcome("succeeded", "budget") if stop == STEPS else None)
        reached, saved = {}, {}
        for run in held.runs:
            start = run.checkpoint.totals["cost"]["forward"] if run.checkpoint else 0
            reached[run.id] = progress(run, start, stop, outcome)
            key = upkeep.checkpoint_key(run.id, held.fence, stop)
            saved[run.id] = leases.Checkpoint(key, "", leases.totals_of(reached[run.id]))
        leases.commit(
            self.db,
            held.fence,
            reached,
            {} if outcome else saved,
            {"hardware": "chip"},
            inputs=inputs,
        )

    def drain(self, slot):
        """Finish all that the slot can claim. Returns how many runs that was."""
        trained = 0
        while held := self.claim(slot):
            self.commit(held)
            trained += len(held.runs)
        return trained

    def count(self, table):
        with self.db.read() as session:
            return session.scalar(select(func.count()).select_from(table))
