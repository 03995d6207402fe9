import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import text

from optbench.atomic import replacing
from optbench.store.artifacts import CHECKPOINTS, IN_USE, open_artifacts, upload_key
from optbench.store.errors import Conflict
from optbench.store.queue import upkeep
from optbench.store.schema import open_database
from optbench.worker.checkpoints import fetch_upload
from tests.servers import postgres_program
from tests.store.team import spec


@pytest.fixture
def artifacts(team, settings):
    return open_artifacts(team.db, settings)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"whole")
    return tmp_path / "file"


def test_the_sweep_spares_a_checkpoint_that_is_being_written(team, artifacts, file, monkeypatch):
    slot, copy = team.slot(), shutil.copyfile
    team.submit(spec())
    held = team.claim(slot)

    def copy_then_sweep(source, target):
        copy(source, target)
        monkeypatch.undo()
        upkeep.sweep(team.db, artifacts, 0)

    monkeypatch.setattr(shutil, "copyfile", copy_then_sweep)
    artifacts.put(file, key := upkeep.checkpoint_key(held.runs[0].id, held.fence, 5))
    assert artifacts.keys(CHECKPOINTS) == [key]


def test_a_lost_upload_leaves_no_file_and_a_lost_store_is_an_error(artifacts, file, tmp_path):
    artifacts.put(file, upload_key("kept"))
    for content in ("kept", "lost"):
        fetch_upload(artifacts, content, folder := tmp_path / "fetched")
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"kept.npz": b"whole"}

    shutil.rmtree(artifacts.root)
    with pytest.raises(FileNotFoundError):
        fetch_upload(artifacts, "lost", folder)
    with pytest.raises(FileNotFoundError):
        artifacts.put(file, upload_key("new"))


def test_a_file_of_the_longest_name_can_be_replaced(tmp_path):
    with replacing(path := tmp_path / ("𝛼" * 63)) as written:
        written.write(b"whole")
    assert path.read_bytes() == b"whole"


def restored(settings, home, request):
    """The settings of a copy of the database."""
    if not settings.database_url:
        home.mkdir()
        with closing(sqlite3.connect(settings.home / "optbench.db")) as live:
            live.execute("VACUUM INTO ?", [str(home / "optbench.db")])
        return settings.model_copy(update={"home": home})
    url = request.getfixturevalue("postgres").new_database()
    dump = subprocess.check_output([postgres_program("pg_dump"), settings.database_url])
    subprocess.run([postgres_program("psql"), url], input=dump, check=True, capture_output=True)
    return settings.model_copy(update={"database_url": url})


def test_a_restored_database_takes_a_copy_of_the_store_but_not_the_live_one(
    team, settings, tmp_path, request
):
    settings = settings.model_copy(update={"artifact_url": str(tmp_path / "live")})
    live = open_artifacts(team.db, settings)
    copy = restored(settings, tmp_path / "home", request)
    shutil.copytree(live.root, tmp_path / "backup", ignore=shutil.ignore_patterns(IN_USE))
    with closing(open_database(copy)) as db:
        with pytest.raises(Conflict, match="another copy of this database"):
            open_artifacts(db, copy)
        open_artifacts(db, copy.model_copy(update={"artifact_url": str(tmp_path / "backup")}))
        upkeep.sweep(team.db, open_artifacts(team.db, settings), 0)

        live.delete([IN_USE])
        open_artifacts(db, copy)
        with pytest.raises(Conflict, match="another copy of this database"):
            upkeep.sweep(team.db, live, 0)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_snapshot_of_the_server_is_known_by_being_behind_the_store(team, settings, artifacts):
    with team.db.read() as session:
        at_snapshot = session.scalar(text("SELECT last_value FROM leases_id_seq"))
    upkeep.sweep(team.db, artifacts, 0)
    with team.db.write() as session:
        session.execute(text(f"SELECT setval('leases_id_seq', {at_snapshot})"))
    with pytest.raises(Conflict, match="another copy of this database"):
        open_artifacts(team.db, settings)
