"""Sending code needs a token with that right and a worker that accepts it."""

import shutil
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient

from optbench.datasets.shards import list_folders
from optbench.results.progress import Outcome
from optbench.service import Service
from optbench.settings import Settings
from optbench.spec.catalog.plugins import Plugins
from optbench.store import bundles
from optbench.store.accounts.users import create_token
from optbench.store.queue import reuse, slots
from optbench.store.queue.claims import claim
from tests.datasets.test_tokens import write_shard
from tests.servers import postgres_program
from tests.store.team import spec
from tests.store.test_reuse import MINE, offering

CODE = b"import sys, torch\nsys.imported_by_the_api = True\nclass Mine(torch.optim.SGD): pass\n"
ACCEPTING = Plugins(accepts_code=True)


@pytest.fixture
def signed_in(app, service):
    def signed_in(user, **rights):
        token = create_token(service.db, user, **rights)
        return TestClient(app, headers={"Authorization": f"Bearer {token}"})

    return signed_in


@pytest.fixture
def coder(signed_in):
    return signed_in("owner", may_send_code=True)


@pytest.fixture
def slot(team, coder):
    yield team.slot("accepting", plugins=ACCEPTING)
    slots.check_out(team.db, "accepting")
    for job in coder.get("/v1/jobs").json()["items"]:
        coder.delete(f"/v1/jobs/{job['id']}")


@contextmanager
def inspecting(db):
    """As a worker would, which finds `Mine` in any bundle."""

    def inspect():
        while not done.wait(0.01):
            if bundle_id := bundles.take_inspection(db, 60):
                bundles.end_inspection(db, bundle_id, offering("a"))

    done, thread = threading.Event(), threading.Thread(target=inspect)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def send(http, db, *others):
    with inspecting(db):
        files = [("file", each) for each in [("mine.py", CODE), *others]]
        return http.post("/v1/bundles", files=files).raise_for_status().json()


def submit(http, bundle, **more):
    return http.post("/v1/jobs", json=spec(optimizers=MINE, **more), params={"bundle": bundle})


def test_the_api_stores_code_without_its_secrets_and_never_imports_it(coder, team, slot):
    sent = send(coder, team.db, ("lib/.env", b"KEY=1"))
    assert (sent["files"], sent["offers"]) == (["mine.py"], ["Mine"])
    job = submit(coder, sent["id"]).json()
    assert job["bundle"] == job["spec"]["bundle"] == sent["id"]
    assert not hasattr(sys, "imported_by_the_api")
    assert "Mine" not in coder.get("/v1/catalog").text, "it is offered to its own jobs alone"


@pytest.mark.parametrize("is_admin", [False, True])
def test_all_that_would_train_a_bundle_needs_the_right(coder, signed_in, team, slot, is_admin):
    bundle = send(coder, team.db)["id"]
    failed = submit(coder, bundle).json()
    team.commit(team.claim(slot), 5, Outcome("failed", "error", "boom"))
    succeeded = submit(coder, bundle).json()
    team.drain(slot)
    requests = [
        lambda http: http.post("/v1/jobs", json=succeeded["spec"]),
        lambda http: submit(http, bundle),
        lambda http: http.post(f"/v1/jobs/{failed['id']}/retry"),
        lambda http: http.post(f"/v1/jobs/{succeeded['id']}/seeds", json={"seeds": 1}),
        lambda http: http.get(f"/v1/bundles/{bundle}"),
    ]
    without = signed_in("owner", is_admin=is_admin)
    sending = without.post("/v1/bundles", files={"plugin": ("mine.py", CODE)})
    for refusal in [sending, *(request(without) for request in requests)]:
        assert refusal.status_code == 403
        assert "optbench token create owner --code" in refusal.json()["detail"]
    assert team.claim(slot) is None
    assert all(request(coder).is_success for request in requests)


def test_a_worker_that_does_not_accept_code_gets_none(coder, team, slot):
    bundle = send(coder, team.db)["id"]
    job = submit(coder, bundle).json()
    plain = team.slot("accepting", plugins=offering("a"))
    assert team.claim(plain) is None
    assert "--accept-code" in coder.get(f"/v1/jobs/{job['id']}").json()["waiting"]["message"]
    refusal = coder.post("/v1/bundles", files={"plugin": ("mine.py", CODE)})
    assert (refusal.status_code, "--accept-code" in refusal.text) == (409, True)


def test_a_bundles_runs_are_its_senders_alone(coder, signed_in, team, slot):
    bundle = send(coder, team.db)["id"]
    other, reused = signed_in("other", may_send_code=True), []
    for http in coder, other, coder:
        submit(http, bundle)
        reused.append(reuse.reuse(team.db, (held := team.claim(slot)).fence, {}))
        if not reused[-1]:
            team.commit(held, inputs={})
    assert reused == [False, False, True]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"files": {"plugin": ("../mine.py", CODE)}}, 422, "not a short path inside it"),
        ({"files": {"plugin": ("/tmp/mine.py", CODE)}}, 422, "not a short path inside it"),
        ({"files": {"file": ("train.py", b"train()")}}, 422, "no file at its top"),
        ({"files": {"code": ("mine.py", CODE)}}, 422, "curl -F"),
        ({"content": CODE}, 422, "curl -F"),
        ({"files": {"plugin": ("mine.py", bytes(2**24))}}, 413, "OPTBENCH_MAX_BUNDLE_BYTES"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_mend(coder, slot, request_, status, cause):
    refusal = coder.post("/v1/bundles", **request_)
    assert (refusal.status_code, cause in refusal.text) == (status, True)


def test_only_a_bundle_that_no_job_uses_is_deleted(coder, team, slot):
    used, unused = (send(coder, team.db, ("note.txt", note))["id"] for note in (b"1", b"2"))
    submit(coder, used)
    asked = {"older_than_seconds": 0}
    listed = coder.post("/v1/deletions/files", json=asked).json()
    assert {used, unused} & {item["id"] for item in listed["items"]} == {unused}
    coder.post("/v1/deletions/files", json=asked | {"confirm": listed["confirm"]})
    assert [coder.get(f"/v1/bundles/{each}").status_code for each in (used, unused)] == [200, 404]
    assert "send the code again" in submit(coder, unused).json()["detail"]


def test_sent_code_may_train_on_a_workers_folder_of_tokens(coder, team, slot, tmp_path):
    write_shard(tmp_path / "mine" / "train.bin", range(1000))
    team.slot("accepting", plugins=Plugins(accepts_code=True, datasets=[*list_folders(tmp_path)]))
    workload = {"model": "lm", "dataset": {"shards": "mine", "context": 8}, "batch_size": 4}
    document = spec(optimizers=MINE, workload=workload, bundle=send(coder, team.db)["id"])
    answer = coder.post("/v1/jobs", json=document)
    assert answer.is_success, answer.text


def test_a_restored_backup_has_the_bundles(coder, service, team, slot, postgres, tmp_path):
    job = submit(coder, send(coder, team.db)["id"]).json()
    dump = subprocess.check_output([postgres_program("pg_dump"), service.settings.database_url])
    shutil.copytree(service.artifacts.root, tmp_path / "artifacts")
    url = postgres.new_database()
    subprocess.run([postgres_program("psql"), url], input=dump, check=True, capture_output=True)
    (tmp_path / "artifacts" / "in-use").unlink(missing_ok=True)
    with closing(Service.open(Settings(home=tmp_path, database_url=url))) as restored:
        held = claim(restored.db, slot)
        bundle_id = reuse.origin_of(restored.db, held.fence).bundle
        assert bundle_id == job["bundle"]
        assert bundles.fetch_bundle(restored.artifacts, bundle_id).files == {"mine.py": CODE}
