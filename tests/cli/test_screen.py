"""`optbench screen`, as real processes, on the real suite cut to a few steps."""

import json
import sys

import pytest

from optbench.analysis.reports.scorecard import scorecard
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.documents import read_document
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.studies.suite import suite_for
from tests.analysis.jobs import DIGITS, DIVERGED, accuracy, compared

PLUGIN = """
import torch

class Descent(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * p.grad

class Other(Descent):
    pass
"""
BRIEFLY = """
from optbench.cli import main
from optbench.studies import suite

def briefly(*arguments, whole=suite.suite_for):
    spec = whole(*arguments) | {"tune": {"budget": 1}, "seeds": 1}
    for workload in spec["workload"]:
        workload.pop("epochs", None)
        workload["steps"] = 2
    return spec

suite.suite_for = briefly
main()
"""


def test_a_screen_writes_its_report_and_spec_and_an_edit_trains_only_its_own_runs(here):
    here.program = [sys.executable, "-c", BRIEFLY]
    plugin, out = here.folder / "mine.py", here.folder / "out"
    command = ["screen", plugin, "--optimizer", "Descent", "--out", out]
    plugin.write_text(PLUGIN)
    first = here.run(*command)
    assert first.returncode == 0, first.stderr
    assert "loses to" in first.stdout
    assert "Descent" in (out / "report.html").read_text()
    assert read_document((out / "spec.yaml").read_bytes())["optimizers"][:2] == ["Descent", "adamw"]
    assert not list(here.home.glob("downloads/*"))

    plugin.write_text(PLUGIN.replace("* p.grad", "* p.grad.sign()"))
    runs = json.loads(here.run(*command, "--json").stdout)["runs"]
    assert {run["label"] for run in runs if not run["cached"]} == {"Descent"}
    assert {run["workload_index"] for run in runs} == {0, 1, 2}


def test_an_optimizer_that_the_file_lacks_is_refused_with_a_hint(here):
    (here.folder / "mine.py").write_text(PLUGIN)
    ended = here.run("screen", here.folder / "mine.py", "--optimizer", "Decsent")
    assert (ended.returncode, "did you mean 'Descent'" in ended.stderr) == (2, True)


def test_the_large_suite_gives_every_entry_the_same_budget():
    plan, _ = make_plan(suite_for(["adam"], is_large=True), Catalog(), Limits())
    assert {entry.configurations for entry in plan.entries} == {20}


@pytest.mark.parametrize("baseline", [None, "mine"])
def test_a_scorecard_says_where_an_entry_wins_loses_and_breaks(baseline):
    def outcome(run):
        if (run.workload_index, run.label) == (1, "mine"):
            return DIVERGED
        wobble = (run.spec.seed - 2) / 100 * (run.label == "twin")
        return accuracy({"mine": 0.6, "twin": 0.6, "good": 0.9, "poor": 0.3}[run.label] + wobble)

    entries = {label: {} for label in ("mine", "twin", "good", "poor")}
    workloads = [DIGITS | {"label": "easy"}, DIGITS | {"label": "hard", "steps": 7}]
    easy, hard = scorecard(
        compared(entries, outcome, workload=workloads, baseline=baseline), "mine"
    ).rows
    assert easy == ["easy", "2 of 4", "poor", "good", "twin", "–"]
    assert hard == ["hard", "4 of 4", "–", "good, twin, poor", "–", "diverges"]
