import json
import os
import subprocess
import sys
from pathlib import Path

from optbench.results.comparison import Report

PLUGIN = """
import optbench
from optbench.datasets import RawData
from sklearn.datasets import load_digits

def digits(shift):
    x, y = load_digits(return_X_y=True)
    x = x / 16
    return RawData.from_arrays(train=(x[:1400], y[:1400]), test=(x[1400:], (y[1400:] + shift) % 10))

@optbench.dataset
def right_labels():
    return digits(0)

@optbench.dataset
def wrong_labels():
    return digits(1)
"""
SPEC = {
    "workload": {"model": "mlp", "dataset": ["right_labels", "wrong_labels"], "epochs": 2},
    "optimizers": ["autosgm", "adam", "two_way_backtracking"],
    "tune": {"budget": 4},
    "seeds": 2,
    "device": "cpu",
}


def test_wrong_test_labels_change_no_choice_of_a_tuned_job(tmp_path):
    (tmp_path / "labels.py").write_text(PLUGIN)
    (tmp_path / "spec.json").write_text(json.dumps(SPEC))
    command = Path(sys.executable).with_name("optbench")
    printed = subprocess.check_output(
        [command, "run", "spec.json", "--plugin", "labels.py", "--json"],
        cwd=tmp_path,
        env=os.environ | {"OPTBENCH_HOME": str(tmp_path / "home")},
        timeout=300,
    )
    right, wrong = Report.model_validate_json(printed).comparison.workloads
    assert {row.config for row in right.ranking} == {row.config for row in wrong.ranking}
    assert wrong.ranking[0].mean < 0.2 < 0.7 < right.ranking[0].mean
