"""An optimizer in optbench, beside the same optimizer in a loop that is written out here.

The loop shares only the data, its order and the seeds of the random numbers with the engine.
"""

import gc
import inspect
import re
import runpy
import warnings
from contextlib import suppress
from copy import deepcopy
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytorch_optimizer
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector

from optbench.datasets import Folders
from optbench.engine.checkpoints.states import Restart
from optbench.engine.order import Order
from optbench.engine.randomness import GlobalGenerators, Purpose
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.engine.stacks import NOWHERE, float64, weights_of

STYLES = Path(__file__).with_name("styles.py")
STEPS, EVAL_EVERY, BATCH, WIDTH = 14, 5, 30, 6
WORKLOAD = {
    "model": {"name": "mlp", "hidden": [12, 8]},
    "dataset": {"name": "digits", "train_size": 200, "test_size": 40},
    "batch_size": BATCH,
    "steps": STEPS,
    "eval_every": EVAL_EVERY,
}
# The width, and the step after which it is paused.
WAYS = {
    "alone": (1, None),
    "resumed": (1, 3),
    "stacked": (WIDTH, None),
    "stacked, resumed": (WIDTH, 3),
}
TOLERANCE = 1e-9
# Some methods take an eigenbasis of a singular matrix, or work in bf16, and so turn on rounding.
# One may differ by this many times what its own loop does when its gradients are rounded otherwise.
ROUNDING_FACTOR = 30
CPU = torch.device("cpu")


class Verdict(NamedTuple):
    kind: str
    """`equal`, `rounding`, `refused` with a mend, or else a fault."""
    detail: str = ""

    @property
    def is_sound(self):
        return self.kind in ("equal", "rounding", "refused")

    def gravity(self):
        return not self.is_sound, self.kind != "equal"


def library_names():
    classes = vars(pytorch_optimizer).items()
    return sorted(
        name
        for name, each in classes
        if isinstance(each, type) and issubclass(each, torch.optim.Optimizer)
        if not inspect.isabstract(each) and each.__module__.startswith("pytorch_optimizer")
    )


def style_names():
    return [entry.name for entry in Registry.load([STYLES]).describe().optimizers]


class Conformance:
    def __init__(self, folder, library=()):
        self._folder = folder
        imports = folder / "from_library.py"
        imports.write_text("".join(f"from pytorch_optimizer import {name}\n" for name in library))
        files = [STYLES, imports] if library else [STYLES]
        self.resources = Resources(Folders(None, NOWHERE, NOWHERE), Registry.load(files))
        self.notes = {}

    def verdicts(self, name):
        """For each way of training it: alone, through a checkpoint, and in a stack."""
        gc.freeze()  # as in a trainer: the collection before each stack skips what was there
        with float64(), warnings.catch_warnings(action="ignore"):
            try:
                runs = self._runs(name)
            except SpecError as refusal:
                has_mend = "@optbench.optimizer" in str(refusal)
                return {"spec": Verdict("refused" if has_mend else "failed", str(refusal))}
            error = self.trained(runs[:1])[0][0].outcome.error
            if error and "create_graph: true" in error:
                runs = self._runs(name, create_graph=True)
            chosen = {0: self._reference(runs[0]), len(runs) - 1: self._reference(runs[-1])}
            verdicts = {}
            for accelerated in (False, True):
                self.resources.accelerates = accelerated
                for way, (width, pause) in WAYS.items():
                    found = self.trained(runs[:width], pause)
                    each = [chosen[row](*found[row]) for row in chosen if row < width]
                    key = f"{way}, accelerated" if accelerated else way
                    verdicts[key] = max(each, key=Verdict.gravity)
            return verdicts

    def trained(self, runs, pause_at=None):
        """Each run's last report and its weights. As on a worker, some must start again, parked."""
        try:
            stack, asked = Stack(runs, "cpu", self.resources, 1), count(1)
            *_, last = stack.train(lambda: bool(pause_at) and next(asked) >= pause_at)
            if live := [row for row, run in enumerate(last) if not run.outcome]:
                paths = [self._folder / f"{row}.pt" for row in live]
                for row, path in zip(live, paths, strict=True):
                    stack.save(row, path)
                resumed = Stack([runs[row] for row in live], "cpu", self.resources, 1, paths)
                *_, rest = resumed.train(lambda: False)
            results = [*zip(last, weights_of(stack), strict=True)]
            for place, row in enumerate(live):
                results[row] = rest[place], weights_of(resumed)[place]
            self.notes = stack.notes
            return results
        except Restart as restart:
            self.notes = {"restarted": str(restart)}
        judged = runs[:1] + runs[1:][-1:]
        stacks = [Stack([run], "cpu", self.resources, 1, is_parked=True) for run in judged]
        ends = [([*stack.train(lambda: False)][-1][0], weights_of(stack)[0]) for stack in stacks]
        return [ends[0]] * (len(runs) - 1) + ends[-1:]

    def _runs(self, name, **fields):
        catalog = Catalog.of([self.resources.plugins.describe()])
        own = catalog.optimizers[name].hyperparameters.model_fields
        if isinstance(rate := "lr" in own and own["lr"].default, float) and rate:
            fields["lr"] = [rate * (1 + place / 4) for place in range(WIDTH)]
        document = {"workload": WORKLOAD, "optimizers": [{"name": name} | fields]}
        document["seeds"] = 1 if "lr" in fields else WIDTH
        _, planned = make_plan(document, catalog, Limits())
        return [run.spec for run in planned]

    def _reference(self, run):
        """A judge of what the engine made of this run."""
        expected = None
        with suppress(Exception):
            expected = own_loop(run, self.resources)

        def judge(progress, weights):
            state, error = progress.outcome.state, progress.outcome.error or ""
            if state == "failed":
                cause, *mend = re.split(r"\n\nTo (?:mend|wrap) it:", error)
                last = cause.splitlines()[-1]
                return Verdict("refused" if mend and expected is None else "failed", last)
            if expected is None or not expected.isfinite().all():
                return Verdict("equal" if state == "diverged" else "trained where its loop fails")
            found = torch.cat([weights, torch.tensor([progress.summary.get("test_loss") or 0])])
            if (gap := float((found - expected).abs().max())) <= TOLERANCE:
                return Verdict("equal")
            with mock.patch.object(torch.Tensor, "sqrt_", _correctly_rounded_root):
                others = [own_loop(run, self.resources, rounding) for rounding in (1, 2, 3)]
            noise = max(float((other - expected).abs().max()) for other in others)
            is_rounding = self.resources.accelerates and gap <= ROUNDING_FACTOR * noise
            kind = "rounding" if is_rounding else "different"
            return Verdict(kind, f"by {gap:.1e}; rounding moves its own loop by {noise:.1e}")

        return judge


def _correctly_rounded_root(x):
    """As in lockstep's kernels. torch's own, from MKL, is a bit off for one number in seven."""
    return x.copy_(x.double().sqrt())


def own_loop(run, resources, rounding=0):
    """The final weights, followed by the test loss. `rounding` seeds noise in the last bit."""
    name, create_graph = run.configuration.optimizer, run.configuration.create_graph
    styles = runpy.run_path(STYLES)  # afresh, as in a script of its own
    habit = styles["OWN_LOOP"].get(name)
    problem = resources.problem(run.workload, CPU)
    order = Order(problem.train, BATCH, run.workload.steps_per_epoch, [run.seed])
    generators = GlobalGenerators(run.seed, CPU, for_plugin=True)
    noise = torch.Generator().manual_seed(rounding)
    torch.manual_seed(run.seed)
    model = problem.model()
    generators.seed(Purpose.OPTIMIZER, 0)
    optimizer = _build(styles.get(name) or getattr(pytorch_optimizer, name), model, run)

    def loss_of(inputs, targets):
        return F.cross_entropy(model(inputs), targets)

    def closure():
        if habit == "calls backward" or not torch.is_grad_enabled():
            return loss_of(*batch)
        model.zero_grad()
        (loss := loss_of(*batch)).backward(create_graph=create_graph)
        for p in model.parameters() if rounding else ():
            p.grad.data *= 1 + 2e-16 * torch.randn(p.shape, generator=noise)
        return loss

    def switch(mode):
        getattr(optimizer, mode, lambda: None)()

    switch("train")
    for step in range(1, STEPS + 1):
        batch = problem.train.take(*order.draw(step - 1)[:, 0])
        model.zero_grad()
        loss = None if habit == "calls backward" else closure()
        generators.seed(Purpose.OPTIMIZER, step)
        takes = [*inspect.signature(optimizer.step).parameters][:1]
        if takes == ["loss"]:
            optimizer.step(loss)
        else:
            optimizer.step(*[closure] * (habit != "takes no closure" and len(takes)))
        if step % EVAL_EVERY == 0 or step == STEPS:
            switch("eval")
            with torch.no_grad():
                test_loss = loss_of(*problem.test.take(slice(None)))
            switch("train")
    return torch.cat([parameters_to_vector(model.parameters()).detach(), test_loss[None]])


def _build(factory, model, run):
    matrices = [layer.weight for layer in model if isinstance(layer, nn.Linear)]
    biases = [layer.bias for layer in model if isinstance(layer, nn.Linear)]
    roles = {"weight": matrices[:-1], "head": matrices[-1:], "bias": biases}
    offers = {
        "model": model,
        "named_parameters": model.named_parameters(),
        "context": SimpleNamespace(roles=roles, steps=STEPS),
    }
    first, *others = inspect.signature(factory).parameters
    rate = {key: x for key, x in deepcopy(run.configuration.hyperparameters).items() if key == "lr"}
    further = {"params": [*model.parameters()]} if "params" in others else {}
    return factory(offers.get(first, [*model.parameters()]), **further, **rate)
