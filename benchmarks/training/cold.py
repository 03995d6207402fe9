"""The MLP sweep from a cold start: `optbench run` against `benchopt run`, each a new process."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd
import torch

import optbench
from benchmarks.training.contests import Contest, in_turns, runs_of
from benchmarks.training.loops import Resident
from benchmarks.training.rows import SWEEPS
from benchmarks.training.sides import CORES, Timing

SWEEP = SWEEPS["cpu"]["mlp"]
BENCHOPT = "benchopt==1.10.0"


def cold_start(repeats: int) -> Contest:
    with TemporaryDirectory() as name:
        folder = Path(name)
        python = _install_benchopt(folder / "venv")
        # pip has done this for Benchopt, and does not for an editable install.
        compileall.compile_dir(Path(optbench.__file__).parent, quiet=1)
        _save_digits(folder / "digits.pt")
        styles = {
            f"Benchopt 1.10, -j {jobs}": partial(_benchopt, python, folder, jobs)
            for jobs in (1, CORES)
        }
        title = f"{SWEEP.title}, from a cold start"
        return in_turns(title, partial(_optbench, folder), {"Benchopt": styles}, repeats)


def _install_benchopt(folder: Path) -> Path:
    """In an environment of its own, which sees this one's packages, and so the same torch."""
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", BENCHOPT], check=True, capture_output=True)
    return python


def _save_digits(path: Path) -> None:
    data = Resident(runs_of(SWEEP.spec)[0].workload.dataset, "cpu", False)
    splits = zip(
        ("train", "validation", "test"), [(data.inputs, data.targets), *data.held_out], strict=True
    )
    torch.save({name: (inputs.flatten(1), targets) for name, (inputs, targets) in splits}, path)


def _timed(
    command: list[str | Path], variables: dict[str, str], given: str = ""
) -> tuple[float, str]:
    start, environment = time.perf_counter(), os.environ | variables
    ended = subprocess.run(command, input=given, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stdout + ended.stderr)
    return time.perf_counter() - start, ended.stdout


def _optbench(folder: Path) -> Timing:
    command = [sys.executable, "-m", "optbench", "run", "-", "--json"]
    variables = {"OPTBENCH_HOME": mkdtemp(dir=folder), "CUDA_VISIBLE_DEVICES": ""}
    seconds, report = _timed(command, variables, json.dumps(SWEEP.spec))
    return Timing(seconds, [run["summary"]["test_accuracy"] for run in json.loads(report)["runs"]])


def _benchopt(python: Path, folder: Path, jobs: int) -> Timing:
    benchmark = Path(mkdtemp(dir=folder)) / "digits"
    shutil.copytree(Path(__file__).with_name("benchopt_digits"), benchmark)
    solver = f"adam[lr={SWEEP.optimizers[0]['lr']},seed={[*range(SWEEP.seeds)]}]"
    options = ["-s", solver, "-n", str(SWEEP.workload["epochs"]), "-j", str(jobs), "--no-plot"]
    variables = {"DIGITS_FILE": str(folder / "digits.pt")}
    seconds, _ = _timed([python, "-m", "benchopt", "run", benchmark, *options], variables)
    curves = pd.read_parquet(next((benchmark / "outputs").glob("*.parquet")))
    last = curves[curves["stop_val"] == SWEEP.workload["epochs"]]
    return Timing(seconds, last["objective_test_accuracy"].tolist())
