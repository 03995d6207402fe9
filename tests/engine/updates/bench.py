"""Train through the real Stack, and train the same run in a plain torch loop."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import torch
from torch import nn

from optbench.datasets import Folders
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.results.progress import RunProgress
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.engine.stacks import weights_of

DIGITS = {"name": "digits", "train_size": 200, "test_size": 50}
FULL_BATCH = {
    "model": {"name": "mlp", "hidden": [32, 8]},
    "dataset": DIGITS,
    "batch_size": "full",
    "steps": 12,
    "eval_every": 4,
}
MINI_BATCH = FULL_BATCH | {"batch_size": 45}


class Trained(NamedTuple):
    weights: torch.Tensor
    series: dict[str, list[float]]
    last: RunProgress


class Bench:
    def __init__(self, folder, plugins=None):
        self.folder = folder
        self.resources = Resources(Folders(None, folder, folder), plugins or Registry())

    def runs(self, workload, *entries, seeds=1):
        entries = [{"label": str(i), **entry} for i, entry in enumerate(entries)]
        document = {"workload": workload, "optimizers": entries, "seeds": seeds}
        catalog = Catalog.of([self.resources.plugins.describe()])
        return [run.spec for run in make_plan(document, catalog, Limits())[1]]

    def stack(self, runs, checkpoints=()):
        return Stack(runs, "cpu", self.resources, 1, checkpoints)

    def train(self, runs, resume_after=None):
        """With `resume_after`, a second stack takes over from checkpoints."""
        stack, reports = self.stack(runs), []
        if resume_after:
            for report in stack.train(
                lambda: bool(reports) and reports[-1][0].steps >= resume_after - 1, 0
            ):
                reports.append(report)
            assert not any(progress.outcome for progress in reports[-1])
            paths = [self.folder / f"checkpoint-{row}" for row in range(len(runs))]
            for row, path in enumerate(paths):
                stack.save(row, path)
            stack = self.stack(runs, paths)
        reports += stack.train(lambda: False)
        return [
            Trained(weights.clone(), _joined(progress), progress[-1])
            for weights, progress in zip(weights_of(stack), zip(*reports, strict=True), strict=True)
        ]

    def plain(self, run):
        """FULL_BATCH's model in torch.nn at the run's initial weights, and its loss on a split."""
        model = nn.Sequential(
            nn.Flatten(),
            nn.Linear(64, 32),
            nn.ReLU(),
            nn.Linear(32, 8),
            nn.ReLU(),
            nn.Linear(8, 10),
        )
        start = weights_of(self.stack([run]))[0]
        for p, values in zip(
            model.parameters(), start.split([p.numel() for p in model.parameters()]), strict=True
        ):
            p.data.copy_(values.view_as(p))
        examples = self.examples(run)

        def loss(split="train"):
            inputs, targets = examples[split]
            return nn.functional.cross_entropy(model(inputs), targets)

        return model, loss

    def examples(self, run):
        problem = self.resources.problem(run.workload, torch.device("cpu"))
        splits = {"train": problem.train, **problem.held_out}
        return {name: split.take(slice(None)) for name, split in splits.items()}


def plain_loop(model, loss, *optimizers, scheduler=None, clip=None):
    """FULL_BATCH's steps and evaluations; returns the losses, by series."""
    series, passes = defaultdict(list), count()

    def closure():
        model.zero_grad()
        (value := loss()).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        next(passes)
        return value.detach()

    def switch(mode):
        getattr(optimizers[0], mode, lambda: None)()

    switch("train")
    for step in range(1, FULL_BATCH["steps"] + 1):
        series["train_loss"].append(loss().item())
        series["lr"].append(optimizers[0].param_groups[0].get("lr"))
        optimizers[0].step(closure)
        for other in optimizers[1:]:
            other.step()
        if scheduler:
            scheduler.step()
        if step % FULL_BATCH["eval_every"] == 0:
            switch("eval")
            series["val_loss"].append(loss("val").item())
            switch("train")
    return series | {"backward": next(passes)}


def assert_same_run(trained, model, series, tolerance=1e-9):
    assert trained.last.outcome.state == "succeeded", trained.last.outcome.error
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    torch.testing.assert_close(trained.weights, weights, rtol=0, atol=tolerance)
    for name in "train_loss", "val_loss":
        torch.testing.assert_close(trained.series[name], series[name], rtol=1e-6, atol=tolerance)


def assert_identical(first, second):
    assert first.last.outcome == second.last.outcome
    assert torch.equal(first.weights, second.weights)
    assert first.series == second.series
    assert (first.last.forward, first.last.backward) == (second.last.forward, second.last.backward)


def _joined(reports):
    series = defaultdict(list)
    for report in reports:
        for name, points in report.series.items():
            series[name] += points.value.tolist()
    return dict(series)
