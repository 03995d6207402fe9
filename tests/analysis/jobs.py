"""Jobs whose runs are made up and never trained. The plan and the stages are the real ones."""

import itertools

import numpy as np

from optbench.analysis.verdict.comparison import compare
from optbench.results.jobs import Cost, JobRun
from optbench.results.progress import Points
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.catalog.problems import ProblemInfo, ProblemOutline
from optbench.spec.fields import Strict
from optbench.spec.limits import Limits
from optbench.spec.metrics import Metric
from optbench.spec.plan import make_plan
from optbench.tuning.stages import next_stage

DIGITS = {"model": "mlp", "dataset": "digits", "steps": 100, "eval_every": 20}
QUARTIC = {"function": "quartic", "steps": 100}
DIVERGED = {"state": "diverged", "stop_reason": "non_finite_loss", "steps": 7}
FAILED = {"state": "failed", "stop_reason": None, "error": "Traceback\nKeyError: 'x'", "steps": 0}
RUNNING = {"state": "running", "stop_reason": None, "steps": 40}

VAE = {"problem": "vae", "batch_size": 10, "steps": 100, "eval_every": 20}

_metrics = [
    Metric(name="elbo", better="higher"),
    Metric(name="miss", better="lower", unit="fraction"),
]
_outline = ProblemOutline(train_size=200, validation_size=50, test_size=50, metrics=_metrics)
CATALOG = Catalog()
CATALOG.problems["vae"] = ProblemInfo("vae", "", Strict, _outline, source="0" * 32)

_ids = itertools.count()


def planned(optimizers, workload=DIGITS, **fields):
    """`optimizers` may map labels to Adam's hyperparameters."""
    if isinstance(optimizers, dict):
        optimizers = [{"name": "adam", "label": label} | own for label, own in optimizers.items()]
    return make_plan({"workload": workload, "optimizers": optimizers} | fields, CATALOG, Limits())


def accuracy(test, val=None):
    val = test if val is None else val
    losses = {"train_loss": 1 - val, "val_loss": 1 - val, "test_loss": 1 - test}
    return {"summary": {"test_accuracy": test, "val_accuracy": val} | losses}


def loss(value, **more):
    return {"summary": {"train_loss": value} | more}


def job_run(run, fields):
    steps = fields.get("steps", run.spec.workload.steps)
    defaults = dict(run.spec.configuration) | {
        "id": f"run-{next(_ids)}",
        "state": "succeeded",
        "stop_reason": "budget",
        "error": None,
        "steps": steps,
        "skipped_steps": 0,
        "config": run.config,
        "workload": run.spec.workload,
        "seed": run.spec.seed,
        "summary": {},
        "cost": Cost(forward=steps, backward=steps),
        "environment": {},
        "label": run.label,
        "phase": run.phase,
        "cached": False,
        "workload_index": run.workload_index,
        "varied": run.varied,
    }
    return JobRun(**defaults | fields)


def played(plan, stage, outcome):
    """Every stage's runs. `outcome` takes a PlannedRun and gives fields of its JobRun."""
    runs = []
    while stage:
        runs += [job_run(run, outcome(run)) for run in stage]
        _, stage = next_stage(plan, stage[0].phase, runs) or (None, [])
    return runs


def by_seed(table):
    """An outcome from each label's accuracies, or other fields, in the order of seeds."""

    def outcome(run):
        given = table[run.label][run.spec.seed]
        return given if isinstance(given, dict) else accuracy(given)

    return outcome


def points(values, steps=None, dtype=np.float32):
    steps = range(1, len(values) + 1) if steps is None else steps
    return Points(np.array(steps, np.int64), np.array(values, dtype))


def reader(runs=(), **series):
    """A ReadSeries. Each keyword is a series: a function from a run to its Points, or None."""
    by_id = {run.id: run for run in runs}

    def read(ids, name, start=None, stop=None):
        assert start is stop is None, "these runs are too short to be read in windows"
        found = {each: series[name](by_id[each]) for each in ids} if name in series else {}
        return {each: own for each, own in found.items() if own is not None}

    return read


def compared(optimizers, outcome, series=None, ask=None, **fields):
    plan, stage = planned(optimizers, **fields)
    runs = played(plan, stage, outcome)
    return compare(plan, runs, reader(runs, **series or {}), **ask or {})


def compared_on_seeds(table, **fields):
    """The one workload's comparison, for entries of one configuration each."""
    seeds = len(next(iter(table.values())))
    entries = {label: {} for label in table}
    return compared(entries, by_seed(table), seeds=seeds, **fields).workloads[0]
