"""Stores a small home and a Postgres dump of the present schema: `python -m tests.stored.freeze`.

Run it once for each released revision, and never change what it wrote for an earlier one.
"""

import json
import lzma
import subprocess
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from alembic.script import ScriptDirectory

from optbench import migrations
from tests.servers import Deployment, Postgres, finished, postgres_program

TABLE = "x,label\n" + "".join(f"{row / 7},{row > 19}\n" for row in range(40))
SPECS = [
    {
        "name": "tuned",
        "tags": ["stored"],
        "workload": {
            "model": "mlp",
            "dataset": "digits",
            "steps": 10,
            "eval_every": 5,
            "target": {"val_loss": 3},
        },
        "optimizers": ["autosgm", {"name": "adamw", "schedule": "cosine", "no_decay": ["bias"]}],
        "tune": {"budget": 2},
        "seeds": 2,
    },
    {
        "name": "function",
        "workload": {"function": "quartic", "steps": 8},
        "optimizers": ["backtracking", {"name": "sgd", "lr": 1}],
    },
    {
        "name": "upload",
        "workload": {"model": "logistic", "dataset": "table", "steps": 3},
        "optimizers": ["adam"],
        "seeds": 1,
    },
]


def read_everything(http):
    """Each job with its runs and their series, as the API gives them."""
    jobs = http.get("/v1/jobs").raise_for_status().json()["items"]
    for job in jobs:
        job["runs"] = http.get(f"/v1/jobs/{job['id']}/runs").raise_for_status().json()["items"]
        for run in job["runs"]:
            url = f"/v1/runs/{run['id']}/series"
            run["series"] = {
                name: http.get(f"{url}/{name}").json() for name in http.get(url).json()["items"]
            }
    return jobs


def freeze(folder, name, **settings):
    """Train the specs, and keep what the API then said and what the home held."""
    with tempfile.TemporaryDirectory() as scratch, Deployment(scratch, **settings) as deployment:
        server = deployment.serve("--workers", 1)
        with deployment.http(deployment.token("owner")) as http:
            http.post("/v1/datasets?name=table&format=csv", content=TABLE).raise_for_status()
            for spec in SPECS:
                assert (
                    finished(http, http.post("/v1/jobs", json=spec).json())["state"] == "succeeded"
                )
            (folder / f"{name}.json.xz").write_bytes(
                lzma.compress(json.dumps(read_everything(http)).encode())
            )
        server.terminate()
        server.wait()
        for line in deployment.run("token", "list").stdout.splitlines():
            deployment.run("token", "revoke", line.split()[0])
        (deployment.home / "artifacts" / "in-use").unlink(missing_ok=True)
        with tarfile.open(folder / f"{name}.tar.xz", "w:xz") as archive:
            for path in [*deployment.home.glob("optbench.db*"), deployment.home / "artifacts"]:
                archive.add(path, path.name)


def head_revision():
    return ScriptDirectory(Path(migrations.__file__).parent).get_current_head()


if __name__ == "__main__":
    folder = Path(__file__).parent / head_revision()
    folder.mkdir()
    freeze(folder, "sqlite")
    with closing(Postgres()) as postgres:
        url = postgres.new_database()
        freeze(folder, "postgres", database_url=url)
        dump = subprocess.check_output([postgres_program("pg_dump"), "--no-owner", url])
    (folder / "postgres.sql.xz").write_bytes(lzma.compress(dump))
