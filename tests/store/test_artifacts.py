import shutil

import pytest

from optbench.atomic import replacing
from optbench.store.artifacts import CHECKPOINTS, open_artifacts, upload_key
from optbench.store.queue import upkeep
from optbench.worker.checkpoints import fetch_upload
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
