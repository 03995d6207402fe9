import json
import os
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from optbench.results.progress import Points, RunProgress
from optbench.store import chunks
from optbench.store.accounts.users import create_token
from optbench.store.tables import JobRow
from tests.store.team import STEPS, spec

TABLE = "a,b,label\n" + "".join(
    f"{row**2},{row % 7},{'yes' if row % 2 else 'no'}\n" for row in range(60)
)


@pytest.fixture(scope="module")
def done(http, team):
    slot = team.slot()
    job = http.post("/v1/jobs", json=spec([0.1, 0.2], seeds=2)).json()
    team.drain(slot)
    return job


def events(http, job, **headers):
    text = http.get(f"/v1/jobs/{job['id']}/events", headers=headers).text
    return [dict(re.findall(r"^(\w+): (.*)$", block, re.M)) for block in text.strip().split("\n\n")]


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic b3duZXI6"])
def test_no_v1_route_answers_without_a_token(app, authorization):
    paths = {
        path: methods for path, methods in app.openapi()["paths"].items() if path.startswith("/v1")
    }
    assert len(paths) > 15
    for path, methods in paths.items():
        for method in methods:
            response = TestClient(app).request(
                method, re.sub(r"{\w+}", "1234", path), headers={"Authorization": authorization}
            )
            assert (path, response.status_code) == (path, 401)
            assert response.headers["www-authenticate"] == "Bearer"


def test_a_job_is_accepted_whatever_the_content_type(http):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = http.post("/v1/jobs", content=json.dumps(spec([0.7])), headers=form)
    assert response.status_code == 202
    assert http.get(response.headers["location"]).json()["owner"] == "owner"
    assert http.delete(response.headers["location"]).status_code == 204
    assert http.get(response.headers["location"]).status_code == 404


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (json.dumps(spec([float("nan")])), 422, "optimizers[0].lr[0]: must be a finite"),
        (json.dumps(spec(name="\ud800")), 422, "name: holds NUL or half"),
        (json.dumps(spec(sedes=2)), 422, "did you mean 'seeds'"),
        ("", 422, "a spec is a mapping"),
        (b" " * (2**20 + 1), 413, "OPTBENCH_MAX_SPEC_BYTES"),
        (iter([b" " * 2**19] * 3), 413, "OPTBENCH_MAX_SPEC_BYTES"),
    ],
    ids=["nan", "surrogate", "typo", "empty", "long", "long and chunked"],
)
def test_a_bad_spec_gets_a_problem_document_and_stores_nothing(http, team, content, status, words):
    before = team.count(JobRow)
    response = http.post("/v1/jobs", content=content)
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    assert words in response.json()["detail"]
    assert team.count(JobRow) == before


def test_a_plan_runs_nothing(http, team):
    before = team.count(JobRow)
    plan = http.post("/v1/plans", json=spec(optimizers=["adam"], tune={"budget": 4})).json()
    assert (plan["runs"], plan["steps"], team.count(JobRow)) == (5, 5 * STEPS, before)
    assert "log_uniform" in plan["entries"][0]["space"]["lr"]


def test_someone_else_may_read_a_job_but_not_delete_it(http, service, done):
    other = {"Authorization": f"Bearer {create_token(service.db, 'other')}"}
    assert http.get(f"/v1/jobs/{done['id']}/comparison", headers=other).status_code == 200
    assert http.delete(f"/v1/jobs/{done['id']}", headers=other).status_code == 403


def test_a_series_is_exact_unless_asked_and_is_strict_json(http, service, done):
    run_id = http.get(f"/v1/jobs/{done['id']}/runs").json()["items"][0]["id"]
    values = np.array([0.1, np.inf, np.nan], np.float32)
    with service.db.write() as session:
        chunks.append(
            session,
            0,
            {int(run_id): RunProgress(series={"lr/fc.0": Points(np.array([1, 5, 9]), values)})},
        )
    url = f"/v1/runs/{run_id}/series"
    assert http.get(url).json()["items"] == ["lr/fc.0", "train_loss"]
    assert http.get(f"{url}/lr/fc.0").json() == {
        "name": "lr/fc.0",
        "step": [1, 5, 9],
        "value": [float(values[0]), None, None],
        "downsampled": False,
    }
    assert http.get(f"{url}/train_loss?start=10&stop=12").json()["value"] == [10, 11, 12]
    thinned = http.get(f"{url}/train_loss?max_points=10").json()
    assert thinned["downsampled"]
    assert len(thinned["step"]) <= 10
    assert "did you mean 'train_loss'" in http.get(f"{url}/trainloss").json()["detail"]


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("jobs?tags=paper", "tag"),
        ("runs?optimiser=adam", "optimizer"),
        ("jobs/{id}/runs?lable=adam", "label"),
        ("jobs/{id}/comparison?basline=adam", "baseline"),
        ("runs/1/series/lr?maxpoints=3", "max_points"),
    ],
)
def test_a_misspelled_filter_is_refused_and_not_ignored(http, done, path, meant):
    refused = http.get(f"/v1/{path.format(**done)}")
    assert refused.status_code == 422
    assert f"did you mean {meant!r}" in refused.json()["detail"]


def test_finished_jobs_are_compared_as_one_and_a_live_one_is_refused(http, team, done):
    other = http.post("/v1/jobs", json=spec(optimizers=["adamw"], seeds=2)).json()
    both = {"job": [done["id"], other["id"][:8]]}
    assert http.get("/v1/comparison", params=both).status_code == 409
    team.drain(team.slot())
    [workload] = http.get("/v1/comparison", params=both).json()["workloads"]
    assert (len(workload["ranking"]), workload["pairs"][0]["seeds"]) == (2, [0, 1])
    http.delete(f"/v1/jobs/{other['id']}")


def test_curves_of_a_misspelled_series_are_refused_and_not_empty(http, done):
    refused = http.get(f"/v1/jobs/{done['id']}/curves?series=trainloss")
    assert refused.status_code == 404
    assert "did you mean 'train_loss'" in refused.json()["detail"]


def test_events_resume_with_each_run_once(http, done):
    whole = events(http, done)
    assert [event["event"] for event in whole] == ["run"] * 4 + ["job"]
    assert json.loads(whole[-1]["data"])["state"] == "succeeded"
    for seen in range(1, 5):
        assert events(http, done, **{"Last-Event-ID": whole[seen - 1]["id"]}) == whole[seen:]


def test_metrics_count_runs_and_name_nobody(app, done):
    text = TestClient(app).get("/metrics").text
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert {sample.labels["state"]: sample.value for sample in families["optbench_runs"]}[
        "succeeded"
    ] == 4
    assert "owner" not in text


def test_the_docs_page_needs_no_other_host(app):
    client = TestClient(app)
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert links
    assert all(link.startswith("/") and client.get(link).is_success for link in links)


def test_an_upload_can_be_named_in_a_spec_and_keeps_its_content(http):
    def upload(name, content):
        return http.post("/v1/datasets", params={"name": name, "format": "csv"}, content=content)

    first = upload("Mine", TABLE)
    assert (first.status_code, first.json()["task"]) == (201, "classification")
    assert upload("Mine", TABLE.replace(",", ";")).json() == first.json()
    assert upload("mine", TABLE + "1,2,no\n").status_code == 409
    assert upload("digits", TABLE).status_code == 409
    assert upload("../up", TABLE).status_code == 422
    assert upload("large", TABLE * 1000).status_code == 413
    plan = http.post("/v1/plans", json=spec(workload={"model": "mlp", "dataset": "mine"})).json()
    assert plan["workloads"][0]["workload"]["dataset"]["content"] == first.json()["content"]
    assert "Mine" in [each["name"] for each in http.get("/v1/catalog").json()["datasets"]]


def test_a_bad_cell_is_named(http):
    refused = http.post("/v1/datasets?name=typo&format=csv", content=TABLE + "1,z,no\n")
    assert refused.status_code == 422
    assert "row 62, column 'b'" in refused.json()["detail"]


def test_a_reader_that_is_killed_costs_only_its_upload(http, tmp_path, monkeypatch):
    (tmp_path / "pyarrow.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    refused = http.post("/v1/datasets?name=killer&format=csv", content=TABLE)
    assert refused.status_code == 422
    assert "too large for the server's memory" in refused.json()["detail"]
    assert "killer" not in http.get("/v1/catalog").text
