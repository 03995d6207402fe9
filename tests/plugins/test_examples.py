"""Each example of a problem of one's own, run as its first line says."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests.servers import Deployment

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"


@pytest.fixture
def run(tmp_path):
    def run(name):
        spec, plugin = (shutil.copy(EXAMPLES / f"{name}.{end}", tmp_path) for end in ("yaml", "py"))
        done = Deployment(tmp_path).run("run", spec, "--plugin", plugin, "--json")
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert {each["state"] for each in result["runs"]} == {"succeeded"}
        (compared,) = result["comparison"]["workloads"]
        return result, compared, {row["label"]: row for row in compared["ranking"]}

    return run


def test_a_vae_is_selected_judged_and_exported_by_its_own_metric(run, tmp_path):
    result, compared, ranking = run("vae")

    assert (compared["metric"], compared["selected_on"]) == ("test_elbo", "val_elbo")
    assert [*ranking] == ["adam", "sgd"]
    assert -27 < ranking["adam"]["mean"] < 0  # 64 coin flips would score −44
    assert result["comparison"]["verdict"].startswith("adam beats sgd")
    for each in result["runs"]:
        if each["phase"] == "final":
            assert each["summary"]["test_elbo"] == pytest.approx(-each["summary"]["test_loss"])
    done = Deployment(tmp_path).run("export", result["job"]["id"], tmp_path / "points.csv")
    assert done.returncode == 0, done.stderr
    with (tmp_path / "points.csv").open() as points:
        assert {"val_elbo", "test_elbo"} <= {row["series"] for row in csv.DictReader(points)}


def test_a_physics_informed_network_finds_the_known_solution(run):
    _, compared, ranking = run("pinn")

    assert compared["metric"] == "test_error"
    assert ranking["lbfgs"]["mean"] < 1e-3 < ranking["two_way_backtracking"]["mean"] < 0.5


def test_a_folder_of_images_is_learnt(run, tmp_path):
    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images[:400], digits.target, strict=False)):
        (folder := tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype("uint8")).save(folder / f"{number}.png")

    _, _, ranking = run("image_folder")

    assert min(row["mean"] for row in ranking.values()) > 0.8


def test_a_hugging_face_encoder_is_fine_tuned_on_dict_batches(run):
    _, _, ranking = run("encoder")

    assert ranking["adamw"]["mean"] > 0.9
