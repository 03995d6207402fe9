"""`optbench.run`, and the classes that a notebook hands it."""

import importlib
import os
import subprocess
import sys
import traceback
from pathlib import Path
from textwrap import dedent

import nbformat
import pytest
import torch
from nbclient import NotebookClient

import optbench
from optbench.bundles.objects import write_plugins
from optbench.plugins import Registry
from optbench.results.inputs import PINNED
from optbench.spec.errors import SpecError

NOTEBOOK = Path(__file__).parents[2] / "examples" / "signum.ipynb"
CELL = """
import torch
SCALE = torch.tensor(2.0)
def scaled(gradient):
    return SCALE * gradient
class Base(torch.optim.Optimizer):
    def __init__(self, params, lr=0.25):
        super().__init__(params, {"lr": lr})
class Mine(Base):
    sign = 1
    def __init__(self, params, lr=0.25):
        super().__init__(params, lr)
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p -= self.sign * self.defaults["lr"] * scaled(p.grad)
"""


def executed(cell):
    exec(compile(dedent(cell), "<cell>", "exec"), namespace := {"__name__": "__main__"})
    return namespace


def one_step(folder, optimizer):
    """From 0, with a gradient of 1."""
    registry = Registry.load(write_plugins([optimizer], folder))
    assert not registry.describe().broken
    (p := torch.zeros((), requires_grad=True)).grad = torch.ones(())
    registry.optimizer("Mine")([p]).step()
    return p.item()


@pytest.mark.usefixtures("write")
def test_a_class_is_trained_as_it_is_in_memory_with_all_that_it_refers_to(tmp_path):
    cell = executed(CELL)
    assert one_step(tmp_path, cell["Mine"]) == -0.5
    cell["SCALE"], cell["Mine"].sign = torch.tensor(3.0), -1
    cell["Mine"]([torch.zeros(1)])  # trying it out makes torch wrap its `step`
    assert one_step(tmp_path, cell["Mine"]) == 0.75


def test_a_class_from_a_module_beside_the_notebook_goes_with_it(write, tmp_path):
    module = write("notes/beside.py", CELL)
    sys.path.append(str(module.parent))
    mine = importlib.import_module("beside").Mine
    (plugin,) = write_plugins([mine], tmp_path)
    module.unlink()
    del sys.modules["beside"]
    assert Registry.load([plugin]).optimizer("Mine")([torch.zeros(1)]).sign == 1


def test_equal_code_is_written_alike_in_another_process_and_at_another_line(tmp_path):
    writing = "from optbench.bundles.objects import *\nprint(*write_plugins([Mine], Path()))"

    def written(cell, seed):
        command, variables = [sys.executable, "-c", cell + writing], {"PYTHONHASHSEED": seed}
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables)

    assert written(CELL, "1") == written("\n\n" + CELL, "2")


@pytest.mark.parametrize("edit", [("2.0", "3.0"), ("SCALE * g", "SCALE / g"), ("= 1", "= -1")])
def test_any_edit_is_written_otherwise(tmp_path, edit):
    before, after = (executed(cell)["Mine"] for cell in (CELL, CELL.replace(*edit)))
    assert write_plugins([before], tmp_path) != write_plugins([after], tmp_path)


def test_objects_are_written_apart_unless_they_share_something_that_can_change(tmp_path):
    cell = executed("""
    SHARED = []
    def one(): return SHARED
    def two(): return SHARED
    def alone(): return 1
    """)
    assert len(write_plugins([cell["one"], cell["alone"]], tmp_path)) == 2
    assert len(write_plugins([cell["one"], cell["two"]], tmp_path)) == 1


@pytest.mark.usefixtures("write")
def test_a_copy_shows_its_lines_in_a_traceback_and_has_its_reading_recorded(tmp_path):
    @optbench.optimizer
    def mine(params):
        raise ValueError(os.environ.get("LAB_BETA"))

    registry = Registry.load(write_plugins([mine], tmp_path))
    with pytest.raises(ValueError, match="None") as error:
        registry.optimizer("mine")([])
    assert "raise ValueError(os.environ" in traceback.format_exception(error.value)[-2]
    read = registry.inputs.of(registry.describe().sources)
    assert [name for name in read if not name.startswith(PINNED)] == ["variable:LAB_BETA"]


def test_what_cannot_be_copied_is_named(tmp_path):
    cell = executed(CELL + "import threading; Mine.lock = threading.Lock()")
    with pytest.raises(SpecError, match=r"Mine cannot be copied: .*lock"):
        write_plugins([cell["Mine"]], tmp_path)


@pytest.mark.parametrize(
    ("plugins", "cause"), [(["nowhere.py"], "there is no nowhere.py"), ([3], "not int objects")]
)
def test_run_refuses_with_the_clients_errors(tmp_path, monkeypatch, plugins, cause):
    monkeypatch.setenv("OPTBENCH_HOME", str(tmp_path))
    with pytest.raises(optbench.Invalid, match=cause):
        optbench.run({"workload": {"function": "quartic"}, "optimizers": ["sgd"]}, plugins=plugins)


def test_the_example_notebook_runs_and_an_interrupt_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_HOME", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    interrupted = f"""
    import os, posix, signal, time
    KERNEL = os.getpid()
    class Slow(torch.optim.SGD):
        def step(self):
            super().step()
            self.steps = getattr(self, "steps", 0) + 1
            if posix.access({str(tmp_path / "slow")!r}, os.F_OK):
                time.sleep(0.05)
                if self.steps == 30:
                    os.kill(KERNEL, signal.SIGINT)
    spec = {{"workload": {{"model": "logistic", "dataset": "digits", "steps": 400}},
            "optimizers": [{{"name": "Slow", "lr": 0.1}}], "seeds": 1}}
    open("slow", "w").close()
    try:
        optbench.run(spec, plugins=[Slow])
    except KeyboardInterrupt:
        os.remove("slow")
    with optbench.cli.connection.connect() as client:
        (stopped,) = client.jobs()[0].runs()
    assert (stopped.state, 0 < stopped.steps < 400) == ("cancelled", True)
    again = optbench.run(spec, plugins=[Slow])
    assert again.runs()[0].id == stopped.id
    assert len(next(iter(again.series("train_loss")))[1].step) == 400
    """
    notebook.cells.append(nbformat.v4.new_code_cell(dedent(interrupted)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    _, trained, curves, table, _ = (cell for cell in notebook.cells if cell.cell_type == "code")
    progress, verdict = (output["data"] for output in trained.outputs if "data" in output)
    assert "12/12 runs" in progress["text/plain"]
    assert "<td>Signum lr=" in verdict["text/html"]
    assert ">Signum" in curves.outputs[0]["data"]["image/svg+xml"]
    assert "test_accuracy" in table.outputs[0]["data"]["text/html"]
