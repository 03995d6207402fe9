import json
from contextlib import chdir
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np
import pytest

from optbench.cli import repeat
from optbench.spec.errors import SpecError
from tests.servers import Deployment

SPEC = """\
workload: {model: mlp, dataset: table.csv, batch_size: 8, steps: 6}
optimizers: [adam, {name: Mine, lr: [0.1, 0.01]}]
seeds: 2
"""
PLUGIN = """\
from pathlib import Path

import torch

MOMENTUM = float(Path("momentum.txt").read_text())


class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr, momentum=MOMENTUM)
"""


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """Of a job that was really trained, and its report."""
    folder = tmp_path_factory.mktemp("author")
    rows = (
        f"{a:.3f},{b:.3f},{'xy'[int(a > b)]}" for a, b in np.random.default_rng(0).random((60, 2))
    )
    (folder / "table.csv").write_text("\n".join(["a,b,label", *rows]))
    (folder / "job.yaml").write_text(SPEC)
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "momentum.txt").write_text("0.7")
    with Deployment(folder) as author, chdir(folder):
        trained = author.run("run", "job.yaml", "--json", "--plugin", "mine.py")
        (folder / "mine.py").write_text("raise SystemExit('edited since')")
        assert trained.returncode == 0, trained.stderr
        report = json.loads(trained.stdout)
        exported = author.run("export", report["job"]["id"], "paper.zip", "--with-data")
        assert exported.returncode == 0, exported.stderr
    return folder / "paper.zip", report


def altered(paper, folder, change):
    with ZipFile(paper[0]) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["manifest.json"])
    change(files, manifest)
    with ZipFile(folder / "altered.zip", "w") as archive:
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return folder / "altered.zip"


def test_a_repeat_in_an_empty_home_gives_the_same_numbers(paper, here):
    repeated = here.run("repeat", paper[0], "--json", "--run-code")
    assert repeated.returncode == 0, repeated.stderr
    assert "The numbers of 6 runs are the same." in repeated.stderr
    old, new = (
        each["comparison"]["workloads"][0]["ranking"]
        for each in (paper[1], json.loads(repeated.stdout))
    )
    assert [row["values"] for row in new] == [row["values"] for row in old]


@pytest.fixture
def in_process(paper, tmp_path, monkeypatch):
    """Repeats an altered copy. What is trained is taken to be what the author got."""
    monkeypatch.setenv("OPTBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(repeat, "train_spec", lambda *_: repeat.Report.model_validate(paper[1]))

    def run(change, run_code=True, tolerance=0):
        repeat.repeat_job(altered(paper, tmp_path, change), run_code, [], tolerance, None, False)

    return run


def test_other_numbers_are_reported_with_what_has_changed(in_process, capsys):
    def change(_, manifest):
        manifest["runs"][0]["metrics"]["test_loss"] *= 1.001
        manifest["environment"]["torch"] = ["1.0"]

    with pytest.raises(SystemExit, match="3"):
        in_process(change)
    said = " ".join(capsys.readouterr().err.split())
    assert "differ in 1 run of 6. At worst, adam with seed 0 differs by a relative 0.001" in said
    assert "torch was 1.0" in said
    in_process(change, tolerance=0.01)


def test_each_length_of_a_speed_up_is_compared(paper, in_process, capsys):
    runs = paper[1]["runs"]
    lengths = [{"phase": "length", "steps": steps} for steps in (3, 12)]

    def change(_, manifest):
        manifest["runs"] += [manifest["runs"][0] | each for each in lengths]
        manifest["runs"][-2]["metrics"] = {"test_loss": 99}

    longer = runs + [runs[0] | each for each in lengths]
    with patch.dict(paper[1], runs=longer), pytest.raises(SystemExit, match="3"):
        in_process(change)
    assert "differ in 1 run of 8" in " ".join(capsys.readouterr().err.split())


def data_file(files):
    return next(name for name in files if name.startswith("data/"))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda files, _: files.pop(data_file(files)), "optbench upload FILE --name table-"),
        (lambda files, _: files.update({data_file(files): b"other"}), "checksum"),
        (lambda _, manifest: manifest["data"][0]["upload"].update(content="0" * 32), "checksum"),
        (lambda files, _: files.pop("spec.yaml"), "is no paper.zip"),
        (lambda files, _: files.update({"spec.yaml": b"#" * 2**21}), "shorten it"),
        (lambda _, manifest: manifest.update(code=[]), "give it with --plugin"),
        (
            lambda files, manifest: (
                files.update({"code/../x.py": b""}),
                manifest.update(code=["../x.py"]),
            ),
            "path inside it",
        ),
    ],
)
def test_a_damaged_or_incomplete_archive_is_refused_with_the_mend(in_process, change, says):
    with pytest.raises(SpecError, match=says):
        in_process(change)


def test_its_code_runs_only_when_a_flag_says_so(in_process):
    with pytest.raises(SpecError, match=r"code/mine\.py.*--run-code"):
        in_process(lambda *_: None, run_code=False)
