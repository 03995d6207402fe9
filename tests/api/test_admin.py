"""Administration over HTTP, and through the command line and the client that call it."""

import json
from contextlib import closing, nullcontext
from datetime import timedelta
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import optbench
from optbench import cli
from optbench.api.app import create_app
from optbench.cli import connection
from optbench.service import Service
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from optbench.store.reads.catalog import add_upload, read_catalog
from optbench.store.tables import RunRow
from tests.store.team import Team, spec


class Office(Team):
    def __init__(self, service, monkeypatch):
        super().__init__(service.db)
        self.service, self.app, self._patch = service, create_app(service), monkeypatch

    def http(self, user):
        token = create_token(self.db, user, is_admin=user == "admin")
        return TestClient(self.app, headers={"Authorization": f"Bearer {token}"})

    def client(self, user):
        token = create_token(self.db, user, is_admin=user == "admin")
        return optbench.Client("http://test", token, transport=TestClient(self.app)._transport)

    def command(self, line, user="admin"):
        self._patch.setattr(connection, "connect", lambda: nullcontext(self.client(user)))
        return CliRunner().invoke(cli.app, line, catch_exceptions=False)

    def names(self):
        return sorted(job.name for job in self.client("admin").jobs())

    def upload(self, name, content, owner="owner"):
        digits = read_catalog(self.db).datasets["digits"]
        info = digits.model_copy(update={"name": name, "content": content})
        add_upload(self.db, self.service.artifacts, owner, info, Path(__file__))


@pytest.fixture(params=["sqlite", "postgres"])
def office(request, tmp_path, monkeypatch):
    is_team = request.param == "postgres"
    url = request.getfixturevalue("postgres").new_database() if is_team else None
    with closing(Service.open(Settings(home=tmp_path, database_url=url))) as service:
        yield Office(service, monkeypatch)


def test_only_an_admin_drains_and_caps(office):
    office.slot("node-aaaaaa/cpu-0")
    for refused in ("drain node", "drain node --undo", "cap owner none"):
        with pytest.raises(optbench.Forbidden, match="--admin"):
            office.command(refused, "owner")
    assert "drained" in office.command("drain node-aaaaaa/cpu-0").stdout
    assert "drained" in office.command("workers", "owner").stdout
    assert "idle" in office.command("drain node --undo").stdout

    office.command("cap owner 0")
    assert office.job(office.submit(spec())).waiting.code == "capped"
    assert office.command("usage --user owner").stdout.split()[-4:] == [
        "owner",
        "0.00",
        "0.00",
        "0",
    ]
    office.command("cap owner none")
    office.drain(office.slot())
    (row,) = json.loads(office.command("usage --by day --json").stdout)
    assert (row["user"], row["max_devices"], row["cpu_seconds"] > 0) == ("owner", None, True)
    with pytest.raises(optbench.NotFound, match="owner"):
        office.command("cap ownr 1")


def test_a_bulk_delete_lists_first_and_removes_only_what_it_listed(office):
    slot = office.slot()
    office.submit(spec([0.1, 0.2], name="a", tags=["old"]))
    office.submit(spec([0.2, 0.3], name="b", tags=["old"]), "other")
    kept = office.submit(spec([0.3], name="kept"))
    office.drain(slot)
    live = office.submit(spec([0.4], name="live", tags=["old"]))

    listed = office.command("delete --tag old")
    assert listed.exit_code == 1
    assert [line.split()[4] for line in listed.stdout.splitlines()[1:]] == ["a", "b"]
    assert "shares them: 2." in listed.stderr
    assert "nothing" in office.command("delete --tag old --before 2020-01-01 --yes").stderr

    pending = office.client("admin").jobs_to_delete(tag="old")
    office.client("owner").job(live.id).cancel()
    with pytest.raises(optbench.Conflict, match="has changed"):
        pending.delete()
    assert office.names() == ["a", "b", "kept", "live"]

    office.command("delete --tag old --yes", "owner")
    assert office.names() == ["b", "kept"]
    for refused in ("--owner owner", kept.id):
        with pytest.raises(optbench.Forbidden):
            office.command(f"delete {refused} --yes", "other")
    for vague in ("", "--tag '' --state succeeded", "--name ' '"):
        with pytest.raises(optbench.Invalid):
            office.command(f"delete {vague} --yes")
    office.command("delete --owner other --yes")
    assert (office.names(), office.count(RunRow)) == (["kept"], 1)
    office.command(f"delete {kept.id[:6]} --yes", "owner")
    assert office.names() == []


def test_pruning_spares_what_is_used_shared_new_or_another_users(office):
    for name, content in [("Used", "a"), ("alias", "a"), ("spare", "b")]:
        office.upload(name, content * 64)
    office.upload("theirs", "c" * 64, "other")
    job = office.submit(spec(workload={"model": "mlp", "dataset": "Used", "steps": 5}))

    def stored():
        return sorted(Path(key).name[0] for key in office.service.artifacts.keys("uploads"))

    def pruned(user):
        return [item.id for item in office.client(user).unused_files(timedelta(0)).delete().items]

    assert "nothing" in office.command("prune --yes").stderr
    assert office.command("prune --older-than 0.001s").exit_code == 1
    assert (pruned("owner"), stored()) == (["alias", "spare"], ["a", "c"])
    office.client("owner").job(job.id).delete()
    assert (pruned("admin"), stored()) == (["theirs", "Used"], [])
    office.upload("Used", "d" * 64)


def test_seeds_are_added_once_for_each_key(office):
    slot, job, http = office.slot(), office.submit(spec()), office.http("owner")

    def add(key, seeds=2):
        headers = {"Idempotency-Key": key}
        return http.post(f"/v1/jobs/{job.id}/seeds", json={"seeds": seeds}, headers=headers)

    assert add("first").status_code == 409  # it has not finished, and the key is not used up
    office.drain(slot)
    assert [add("first").json()["progress"]["runs"] for _ in range(2)] == [3, 3]
    assert office.drain(slot) == 2
    assert add("first").json()["state"] == "succeeded"
    assert add("first", 3).status_code == 409
    assert add("second").json()["progress"]["runs"] == 5


def test_with_no_worker_every_count_of_slots_is_zero(office):
    families = text_string_to_metric_families(TestClient(office.app).get("/metrics").text)
    (slots,) = (family for family in families if family.name == "optbench_slots")
    assert [sample.value for sample in slots.samples] == [0] * 6
