"""What paper.zip holds. tests/cli/test_repeat.py repeats a job from one."""

import csv
import io
import json
import re
from zipfile import ZipFile

import pytest
from fastapi.testclient import TestClient

from optbench.api.files.paper import to_zip
from optbench.bundles.bundle import Bundle
from optbench.results.exports import ExportQuery
from optbench.spec.catalog.plugins import Plugins, ProblemEntry
from optbench.spec.catalog.problems import ProblemOutline
from optbench.spec.metrics import ACCURACY
from optbench.store.accounts.users import Caller, create_token
from optbench.store.bundles import keep_snapshot
from tests.api.made_up import plain_job, plain_loss
from tests.latex import compile_latex
from tests.store.team import STEPS, spec
from tests.store.test_reuse import offering

ENTRIES = [
    {"name": "adam", "label": "=ours_1", "lr": [0.1, 0.01]},
    {"name": "sgd", "lr": [0.001, 0.02]},
]


@pytest.fixture(scope="module")
def archive(http, team):
    workloads = [
        {"model": "mlp", "dataset": name, "steps": 50, "eval_every": 10}
        for name in ("digits", "mnist")
    ]
    job = plain_job(team, ENTRIES, workload=workloads, name="50% of it")
    query = {"format": "paper", "rename": "sgd=SGD", "workload": 0}
    return ZipFile(
        io.BytesIO(http.get(f"/v1/jobs/{job.id}/export", params=query).raise_for_status().content)
    )


def test_its_document_compiles_and_fits(archive, tmp_path):
    archive.extractall(tmp_path)
    log = compile_latex(tmp_path).replace("\n", "")
    assert "Overfull" not in log
    assert "figures/0-mlp-on-digits-val_accuracy.pdf" in log
    assert "tables/settings.tex" in log


def test_what_workloads_share_is_there_once_and_each_entry_s_rates_are_a_figure(http, team):
    sizes = {"model": "mlp", "dataset": "digits", "batch_size": [16, 32], "steps": 10}
    sizes |= {"eval_every": 5}
    job = plain_job(team, [ENTRIES[0] | {"label": "adam"}, ENTRIES[1]], workload=sizes)
    address, swapped = f"/v1/jobs/{job.id}/export", ["adam=sgd", "sgd=adam"]
    report = http.get(address, params={"format": "html"}).text
    assert (report.count('<figure id="gaps'), report.count("<h2>Entries by workloads")) == (1, 1)
    paper = http.get(address, params={"format": "paper", "rename": swapped, "workload": 0})
    table = ZipFile(io.BytesIO(paper.content)).read(
        "figures/0-mlp-on-digits-batch_size-16-transfer-sgd.csv"
    )
    assert {row["x"] for row in csv.DictReader(io.StringIO(table.decode()))} == {"0.1", "0.01"}


def test_a_figure_comes_with_its_points(archive):
    table = archive.read("figures/0-mlp-on-digits-train_loss.csv").decode()
    rows = [row for row in csv.DictReader(io.StringIO(table)) if row["mark"] == "line"]
    assert {row["name"] for row in rows} == {"'=ours_1", "SGD"}
    drawn = [float(row["y"]) for row in rows if row["name"] == "SGD"]
    assert drawn == pytest.approx([plain_loss(0.02, 1, step) for step in range(1, 51)], rel=1e-6)


def test_the_method_is_written_from_the_job(archive):
    told = archive.read("method.tex").decode()
    for fact in (
        r"=ours\_1 and SGD on mlp on digits (1,293 training examples, 50 steps, batches of 64",
        r"for SGD, lr in \{0.001, 0.02\}",
        "chosen on validation accuracy",
        "over 3 seeds, on which that choice was also made",
    ):
        assert fact in told


def test_the_manifest_has_the_job_s_own_names_and_the_data_s_checksums(archive):
    manifest = json.loads(archive.read("manifest.json"))
    digits, mnist = (each["checksums"] for each in manifest["data"])
    assert re.fullmatch("[0-9a-f]{32}", digits["content"])
    assert mnist["MNIST/raw/train-images-idx3-ubyte.gz"].startswith("440fcabf73cc546f")
    assert len(manifest["runs"]) == 24
    assert "sgd lr=0.02" in {run["config"] for run in manifest["runs"]}


def test_it_does_not_name_its_author(archive):
    assert not any(b"owner" in archive.read(name) for name in archive.namelist())


def test_a_job_that_has_not_succeeded_has_none(http, team):
    waiting = team.submit(spec(device="cuda"))
    assert http.get(f"/v1/jobs/{waiting.id}/export?format=paper").status_code == 409


def test_code_is_in_it_only_for_those_who_may_read_it(app, service, team):
    slot = team.slot("with a plugin", plugins=offering("a"))
    job = team.submit(spec(optimizers=[{"name": "Mine", "lr": 0.1}]))
    keep_snapshot(service.db, service.artifacts, job, Bundle({"mine.py": b"# Mine"}, ("mine.py",)))
    team.drain(slot)

    def has_code(user, by="token", **rights):
        client = TestClient(
            app, headers={"Authorization": f"Bearer {create_token(service.db, user, **rights)}"}
        )
        key = client.post("/sign-in").json()["form_key"]
        address = f"{'/v1' * (by == 'token')}/jobs/{job.id}/export?format=paper"
        answer = client.get(address, headers={"X-Form-Key": key} if by == "form key" else {})
        return "code/mine.py" in ZipFile(io.BytesIO(answer.content)).namelist()

    assert has_code("owner", by="form key")
    assert has_code("other", may_send_code=True)
    assert not has_code("other", is_admin=True)
    assert not has_code("owner", by="cookie", may_send_code=True)


def test_a_problem_s_data_is_known_by_what_it_yielded(service, team):
    outline = ProblemOutline(train_size=100, validation_size=10, test_size=10, metrics=[ACCURACY])
    problems = Plugins(problems=[ProblemEntry(name="own", source="b", options={}, outline=outline)])
    slot = team.slot("with a problem", plugins=problems)
    job = team.submit(spec(workload={"problem": "own", "steps": STEPS}))
    team.commit(team.claim(slot), inputs={"data": "c0ffee", "env:KEY": "private"})
    archive = b"".join(to_zip(service, team.job(job), ExportQuery(format="paper"), Caller("")))
    manifest = ZipFile(io.BytesIO(archive)).read("manifest.json")
    assert json.loads(manifest)["data"][0]["checksums"] == {"examples": "c0ffee"}
    assert b"private" not in manifest
