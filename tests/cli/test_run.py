"""`optbench run`, as real processes."""

import csv
import json
import re
import signal

import pytest
from safetensors.numpy import load_file

from optbench.engine.checkpoints.proofs import PROVED_STEPS
from tests.servers import wait_for

PLUGIN = """
import posix
import time
import torch

class Descent(torch.optim.Optimizer):
    def __init__(self, params, lr=0.25, diary=""):
        super().__init__(params, {"lr": lr, "diary": diary})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * p.grad
            if group["diary"]:
                with open(group["diary"], "a") as diary:
                    diary.write(".")
                    # Unseen, or this file would be an input, and its going would restart the run.
                    lingers = diary.tell() > 150 and posix.access(diary.name + "-linger", 0)
                time.sleep(0.2 if lingers else 0.005)
"""
STEPS = 300


def write_spec(here, steps=10, **hyperparameters):
    """On x², each step multiplies x by 1 − 2·lr."""
    spec = {
        "name": "[bold]bowl[/bold]",
        "workload": {"function": {"expression": "x**2"}, "start": [1], "steps": steps},
        "optimizers": [{"name": "Descent", "label": "[red]mine", **hyperparameters}, "sgd"],
    }
    (here.folder / "spec.json").write_text(json.dumps(spec))
    (here.folder / "mine.py").write_text(PLUGIN)
    return ["run", here.folder / "spec.json", "--plugin", here.folder / "mine.py"]


def edit_plugin(here, step):
    (here.folder / "mine.py").write_text(PLUGIN.replace('p -= group["lr"] * p.grad', step))


def report_of(ended):
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_a_run_is_printed_then_cached_listed_and_exported(here):
    command = write_spec(here)
    first = here.run(*command)
    assert first.returncode == 0, first.stderr
    assert re.search(r"1 +\[red\]mine +9\.537e-07", first.stdout)  # 4⁻¹⁰
    [short_id] = re.findall(r"optbench show (\w+)", first.stderr)

    second = report_of(here.run(*command, "--json"))
    assert list(second) == ["job", "runs", "comparison"]
    assert [run["cached"] for run in second["runs"]] == [True, True]

    listed = here.run("jobs").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["id", second["job"]["id"][:8], short_id]
    assert listed[1].endswith("[bold]bowl[/bold]")

    file = here.folder / "loss.csv"
    here.run("export", short_id, file, "--series", "train_loss", "--label", "[red]mine")
    values = [float(row["value"]) for row in csv.DictReader(file.read_text().splitlines())]
    assert values == [4.0**-k for k in range(10)]


def test_against_passes_unchanged_code_and_catches_worse_code(here):
    command, old = write_spec(here, steps=200, lr=0.01), here.folder / "old.json"
    old.write_text(here.run(*command, "--json").stdout)

    retrained = here.run(*command, "--against", old, "--json", home=here.folder / "another")
    assert report_of(retrained)["job"]["progress"]["cached"] == 0

    edit_plugin(here, 'p -= 0.1 * group["lr"] * p.grad')
    slower = here.run(*command, "--against", old)
    assert slower.returncode == 3
    assert re.search(r"regression: \[red\]mine .* went from", slower.stderr)

    edit_plugin(here, "p -= 1e9 * p.grad")
    diverging = here.run(*command, "--against", old, "--tolerance", "1e9")
    assert diverging.returncode == 3
    assert "now diverges" in diverging.stderr


def test_a_failed_job_exits_with_1_and_its_traceback_stays_text(here):
    command = write_spec(here)
    edit_plugin(here, r'raise ValueError("\x1b[2J[red]oops")')
    ended = here.run(*command)
    assert ended.returncode == 1
    assert "ValueError: \ufffd[2J[red]oops" in ended.stderr
    assert "mine.py" in ended.stderr
    assert "\x1b" not in ended.stdout + ended.stderr
    assert "sgd" in ended.stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("workload: {model: mlp, dataset: digits}\noptimizers: [adamm]", "did you mean 'adam'"),
        ("workload: {model: mlp\noptimizers: [adam]", "line 2"),
    ],
)
def test_a_bad_spec_exits_with_2_and_stores_nothing(here, text, complaint):
    (here.folder / "spec.yaml").write_text(text)
    ended = here.run("run", here.folder / "spec.yaml")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert complaint in ended.stderr
    assert not here.home.exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[Descent]", "a spec is a mapping"),
        ("workload: {model: mlp, dataset: digits}\noptimisers: [Descent]", "mean 'optimizers'"),
        ("workload: {model: mlp, dataset: digits}\noptimizers: [Descent]\nseeds: 0", "seeds:"),
    ],
)
def test_a_malformed_spec_is_refused_without_waiting_for_its_plugin(here, text, complaint):
    command = write_spec(here)
    (here.folder / "spec.json").write_text(text)
    ended = here.run(*command)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert complaint in ended.stderr
    assert not here.home.exists()


def interrupt_and_resume(here, sign, **settings):
    """The interrupted process, and how many steps the two processes took together."""
    diary = here.folder / "diary"
    command = write_spec(here, STEPS, lr=0.01, diary=str(diary))
    (linger := here.folder / "diary-linger").touch()  # so that the signal comes before the end
    process = here.start(*command, **settings)
    wait_for(lambda: diary.stat().st_size > STEPS / 2, every=0.01, ignoring=FileNotFoundError)
    process.send_signal(sign)
    process.wait(60)
    assert diary.stat().st_size < STEPS
    linger.unlink()

    run = report_of(here.run(*command, "--json", **settings))["runs"][0]
    assert run["summary"]["point"] == [pytest.approx(0.98**STEPS, rel=1e-12)]
    return process, diary.stat().st_size


def test_ctrl_c_loses_no_step_and_the_same_command_goes_on(here):
    process, steps = interrupt_and_resume(here, signal.SIGINT)
    assert (process.returncode, steps) == (130, STEPS + PROVED_STEPS)
    assert "The same command goes on" in process.log.read_text()


def test_after_kill_9_the_same_command_goes_on_from_a_checkpoint(here):
    _, steps = interrupt_and_resume(here, signal.SIGKILL, slice_seconds=0.1)
    assert STEPS <= steps < 1.5 * STEPS


def test_two_at_once_on_one_home_train_each_run_once(here):
    diary = here.folder / "diary"
    command = write_spec(here, STEPS, lr=0.01, diary=str(diary))
    both = [here.start(*command) for _ in range(2)]
    assert [process.wait(120) for process in both] == [0, 0], both[0].log.read_text()
    assert diary.stat().st_size == STEPS


def test_a_data_file_beside_the_spec_is_trained_on(here):
    rows = "".join(f"{i % 2 + i / 1000};{['cat', 'dog'][i % 2]}\n" for i in range(100))
    (here.folder / "my pets.csv").write_text(f"size;kind\n{rows}")
    (here.folder / "spec.yaml").write_text(
        "workload: {model: mlp, dataset: {file: my pets.csv, target: kind}, steps: 50}\n"
        "optimizers: [{name: adam, lr: 0.01}]\nseeds: 1"
    )
    [run] = report_of(here.run("run", here.folder / "spec.yaml", "--json"))["runs"]
    assert run["workload"]["dataset"]["name"].startswith("my_pets-")
    assert run["summary"]["test_accuracy"] == 1


def test_a_spec_that_its_data_refutes_runs_once_it_is_mended(here):
    rows = "".join(f"{i / 7},{i / 3}\n" for i in range(50))
    (here.folder / "line.csv").write_text(f"x,target\n{rows}")
    spec = here.folder / "spec.yaml"
    text = "workload: {model: mlp, dataset: line.csv, batch_size: 500}\noptimizers: [adam]"
    spec.write_text(text)
    refused = here.run("submit", spec)
    assert refused.returncode == 2
    assert "only 36 examples" in refused.stderr
    spec.write_text(text.replace("500", "5"))
    assert here.run("submit", spec).returncode == 0
    assert len(list((here.home / "artifacts" / "uploads").iterdir())) == 1


def test_a_verdict_is_printed_in_an_encoding_that_lacks_its_characters(here):
    here.environment["PYTHONIOENCODING"] = "ascii"
    (spec := here.folder / "spec.yaml").write_text(
        "workload: {function: rosenbrock, steps: 5}\noptimizers: [{name: adam, label: σgd}]"
    )
    ended = here.run("run", spec)
    assert ended.returncode == 0, ended.stderr
    assert r"\u03c3gd" in ended.stdout


def test_submitting_with_nothing_to_train_it_says_so(here):
    ended = here.run("submit", "armijo-examples")
    assert re.fullmatch(r"[0-9a-f]{16}\n", ended.stdout)
    assert "Nothing will train it" in ended.stderr


def test_a_spec_for_a_gpu_runs_on_the_device_given_and_keeps_its_weights(here):
    spec = {
        "workload": {"function": {"expression": "x**2"}, "start": [1], "steps": 10},
        "optimizers": [{"name": "sgd", "momentum": 0, "lr": [0.25, 0.375]}],
        "device": "cuda",
        "keep": ["weights"],
    }
    (file := here.folder / "spec.json").write_text(json.dumps(spec))
    ended = here.run("run", file, "--device", "cpu", "--json")
    assert ended.returncode == 0, ended.stderr
    saved = here.run("weights", json.loads(ended.stdout)["job"]["id"], here.folder).stdout.split()
    assert [x.item() for file in saved for x in load_file(file).values()] == [2**-10, 4**-10]


def test_the_line_that_kept_runs_off_the_fast_path_is_named(here):
    command = write_spec(here, lr=[0.1, 0.15, 0.2, 0.25, 0.3])
    edit_plugin(here, 'p -= group["lr"] * torch.rand(()) * p.grad')
    line = PLUGIN.splitlines().index(" " * 16 + 'p -= group["lr"] * p.grad') + 1

    said = here.run(*command).stderr
    assert f"lockstep: at step 2, it draws random numbers (mine.py, line {line})" in said
    assert re.search(r"\d+ of \d+ runs left the fast path", said)


def test_a_plugins_patch_stays_out_of_the_baselines_and_its_dtype_holds_for_all(here):
    spec = {
        "workload": {"model": "linear", "dataset": "diabetes", "batch_size": "full", "steps": 2},
        "optimizers": ["Descent", {"name": "rmsprop", "lr": 0.01}],
        "seeds": 1,
        "keep": ["weights"],
    }
    (file := here.folder / "spec.json").write_text(json.dumps(spec))
    patch = "torch.optim.RMSprop.step = lambda *_: 1 / 0\ntorch.set_default_dtype(torch.float64)"
    (plugin := here.folder / "mine.py").write_text(PLUGIN + patch)
    job = report_of(here.run("run", file, "--plugin", plugin, "--json"))["job"]
    saved = here.run("weights", job["id"], here.folder).stdout.split()
    assert [x.dtype for file in saved for x in load_file(file).values()] == ["float64"] * 4
