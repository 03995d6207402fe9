"""Runs that would share a global each end where they would alone."""

import sys

import pytest

from optbench.datasets import Folders
from optbench.engine.checkpoints.states import Restart
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.engine.stacks import NOWHERE

# Each moves x by `lr` at every step, by way of what it shares.
OPTIMIZER = """
import itertools, torch
from lab_state import memory
steps, rate, TABLE = 0, None, {{}}
class Mine(torch.optim.Optimizer):
    seen = []
    def __init__(self, params, lr=1.0):
        global rate
        super().__init__(params, {{"lr": lr}})
        {in_constructor}
    def step(self):
        global steps
        lr = self.defaults["lr"]
        {in_step}
        self.param_groups[0]["params"][0].data.fill_(x)
"""
HABITS = {
    "a counter": ("pass", "steps += 1; x = steps * lr"),
    "a class's list": ("pass", "Mine.seen.append(lr); x = sum(Mine.seen)"),
    "a dependency's tensor": ("pass", "x = memory.TOTAL.add_(lr).item()"),
    "a constructor's value": ("rate = lr", "x = self.x = getattr(self, 'x', 0) + rate"),
}
RATES, STEPS = [1.0, 2.0], 4


@pytest.fixture
def load(write, tmp_path, monkeypatch):
    monkeypatch.setattr("site.getusersitepackages", lambda: str(tmp_path / "site"))
    sys.path.append(str(tmp_path / "site"))

    def load(in_constructor, in_step, is_installed=True):
        code = OPTIMIZER.format(in_constructor=in_constructor, in_step=in_step)
        write("site/lab_state/__init__.py", "")
        write("site/lab_state/memory.py", "import torch\nTOTAL = torch.zeros(())")
        write("site/lab_optim.py", code)
        plugin = write("mine/mine.py", "from lab_optim import Mine" if is_installed else code)
        return Resources(Folders(None, NOWHERE, NOWHERE), Registry.load([plugin]))

    yield load
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def runs_of(resources):
    workload = {"function": "quartic", "start": [1], "steps": STEPS}
    document = {"workload": workload, "optimizers": [{"name": "Mine", "lr": RATES}]}
    catalog = Catalog.of([resources.plugins.describe()])
    return [run.spec for run in make_plan(document, catalog, Limits())[1]]


def ends_of(stack):
    *_, last = stack.train(lambda: False)
    return [run.summary["point"] for run in last]


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize("habit", HABITS)
def test_runs_that_would_share_a_global_train_apart(load, habit, is_installed):
    runs = runs_of(resources := load(*HABITS[habit], is_installed))
    with pytest.raises(Restart, match="share"):
        ends_of(Stack(runs, "cpu", resources, 1))

    stacks = [Stack([run], "cpu", resources, 1, is_parked=True) for run in runs]
    assert [*map(ends_of, stacks)] == [[[STEPS * lr]] for lr in RATES]


def test_a_trainer_that_is_handed_a_parked_run_finds_the_librarys_state_for_itself(load):
    run, _ = runs_of(resources := load(*HABITS["a counter"]))
    with pytest.raises(Restart, match=r"lab_optim\.steps"):
        ends_of(Stack([run], "cpu", resources, 1, is_parked=True))

    assert ends_of(Stack([run], "cpu", resources, 1, is_parked=True)) == [[STEPS]]


@pytest.mark.parametrize(
    ("in_step", "is_installed"),
    [("x = TABLE.setdefault('abs', abs)(lr)", True), ("import tqdm; x, = tqdm.tqdm([lr])", False)],
    ids=["a table that fills on first use", "a progress bar"],
)
def test_a_librarys_housekeeping_is_no_state(load, in_step, is_installed):
    runs = runs_of(resources := load("pass", in_step, is_installed))
    assert ends_of(Stack(runs, "cpu", resources, 1)) == [[lr] for lr in RATES]
