"""Runs that cannot train end with their cause, and take nothing else down."""

import json

import pytest

from tests.servers import finished, wait_for
from tests.worker.rig import spec

TEXT = {
    "workload": {
        "model": {"name": "gpt", "layers": 1, "heads": 1, "width": 8},
        "dataset": {"name": "tiny_shakespeare", "context": 8, "train_size": 200, "test_size": 50},
        "batch_size": 4,
        "steps": 30,
    },
    "optimizers": [{"name": "Faulty", "lr": [0.01, 0.02]}],
    "seeds": 2,
}


def test_a_run_that_keeps_killing_its_trainer_fails_alone(rig, worker):
    bomb = {"name": "Faulty", "label": "bomb", "fault": "segfault"}
    document = spec(steps=40)
    job = rig.submit(document | {"optimizers": [bomb, *document["optimizers"]]})
    assert finished(rig.http, job)["state"] == "failed"
    culprit, *mates = rig.runs(job)
    assert (culprit["state"], culprit["steps"]) == ("failed", 0)
    assert "4 attempts" in culprit["error"]
    assert "Segmentation fault" in culprit["error"]
    assert [rig.result(mate)["state"] for mate in mates] == ["succeeded", "succeeded"]


def test_running_out_of_memory_narrows_the_stack(rig, worker):
    job = rig.submit(spec([0.001 * each for each in range(1, 9)], steps=40, fault="too_wide"))
    assert [run["environment"]["stack_widths"] for run in rig.results(job)] == [[2]] * 8


def test_the_trainer_gets_no_credentials(rig, worker):
    job = finished(rig.http, rig.submit(spec([0.01], fault="tell_environment")))
    seen = set(json.loads(job["error"].rpartition("RuntimeError: ")[2]))
    secrets = {
        "OPTBENCH_DATABASE_URL",
        "OPTBENCH_BROKER_URL",
        "OPTBENCH_ARTIFACT_URL",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
    }
    assert secrets <= set(rig.deployment.environment)
    assert "PATH" in seen
    assert not seen & secrets


def test_missing_data_fails_its_runs_with_the_cause_and_the_worker_goes_on(rig, worker):
    for _ in range(2):
        job = finished(rig.http, rig.submit(TEXT))
        assert "OPTBENCH_DATA_DIR" in job["error"]
        assert [run["stop_reason"] for run in rig.runs(job)] == ["missing_data"] * 4
    assert rig.results(rig.submit(spec(steps=2)))


def test_an_upload_that_the_store_has_lost_fails_its_runs(rig, worker):
    table = "x,label\n" + "".join(f"{row / 7},{'ab'[row % 2]}\n" for row in range(100))
    query = {"name": "lost", "format": "csv"}
    rig.http.post("/v1/datasets", params=query, content=table).raise_for_status()
    (stored,) = (rig.artifacts / "uploads").iterdir()
    stored.unlink()
    workload = {"model": "logistic", "dataset": "lost", "batch_size": 8, "steps": 5}
    job = finished(rig.http, rig.submit(spec(workload=workload)))
    assert [run["stop_reason"] for run in rig.runs(job)] == ["missing_data"] * 2


@pytest.mark.usefixtures("worker")
def test_runs_wait_for_the_worker_that_has_their_data(rig, real_data):
    stocked = rig.start_worker(data_dir=real_data)
    job = rig.midway(TEXT | {"workload": TEXT["workload"] | {"steps": 300}, "seeds": 1})
    stocked.terminate()
    stocked.wait()
    wait_for(lambda: (rig.get(f"/jobs/{job['id']}")["waiting"] or {}).get("code") == "missing_data")
    rig.gate.unlink()
    rig.start_worker(data_dir=real_data)
    assert [run["steps"] for run in rig.results(job)] == [300, 300]


def test_a_plugins_model_is_stacked_as_its_trainer_measures_best(rig, worker):
    workload = {"model": "half_a_cache", "dataset": "digits", "batch_size": 2, "steps": 3}
    job = rig.submit(spec(rates=(0.01, 0.02, 0.03, 0.04), workload=workload))
    assert finished(rig.http, job)["state"] == "succeeded"
    assert [run["environment"]["stack_widths"] for run in rig.runs(job)] == [[2]] * 4
