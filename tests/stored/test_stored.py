"""What any released version stored still opens, whole."""

import json
import lzma
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from optbench.api.app import create_app
from optbench.service import Service
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from tests.servers import postgres_program
from tests.stored.freeze import head_revision, read_everything

FROZEN = sorted(Path(__file__).parent.glob("[0-9]*"))


def thawed(file):
    return lzma.decompress(file.read_bytes())


def assert_kept(stored, read, path=""):
    """Later versions may add fields, but may not change or drop one."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_kept(value, read[key], f"{path}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(stored, read, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    else:
        assert read == stored, path


def test_the_present_revision_is_frozen():
    assert head_revision() in [folder.name for folder in FROZEN]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: folder.name)
def test_every_job_and_series_reads_back(folder, database, tmp_path, request):
    url = None
    with tarfile.open(folder / f"{database}.tar.xz") as home:
        home.extractall(tmp_path, filter="data")
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        restore = [postgres_program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(
            restore, input=thawed(folder / "postgres.sql.xz"), check=True, capture_output=True
        )
    with closing(Service.open(Settings(home=tmp_path, database_url=url))) as service:
        http = TestClient(
            create_app(service),
            headers={"Authorization": f"Bearer {create_token(service.db, 'reader')}"},
        )
        stored = json.loads(thawed(folder / f"{database}.json.xz"))
        assert len(stored) == 3
        assert_kept(stored, read_everything(http))
        for job in stored:
            [result] = http.get(f"/v1/jobs/{job['id']}/comparison").json()["workloads"]
            assert result["ranking"]
            if job["spec"].get("tune"):
                scored = {run["config"] for run in job["runs"] if run["phase"] == "final"}
                assert {row["config"] for row in result["ranking"]} == scored
            assert http.post("/v1/plans", json=job["spec"]).status_code == 200
