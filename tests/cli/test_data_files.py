import re

import pytest

from optbench.cli.data_files import Uploader
from optbench.cli.specs import Spec
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits


@pytest.fixture
def sent():
    """Each upload's bytes and options, by name."""
    return {}


@pytest.fixture
def resolve(tmp_path, sent):
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")

    def add(file, upload):
        assert upload.name not in sent
        sent[upload.name] = (file.read_bytes(), upload.options)

    def resolve(dataset):
        uploader = Uploader(lambda: (["held.csv", *sent], Limits(max_upload_bytes=100)), add)
        spec = Spec({"workload": [{"dataset": dataset}]}, tmp_path)
        return uploader.resolve(spec)["workload"][0]["dataset"]

    return resolve


def test_a_file_is_sent_once_until_it_is_edited(resolve, sent, tmp_path):
    first = resolve("table.csv")
    assert resolve(["./table.csv", {"file": "table.csv"}]) == [first, {"name": first}]
    (tmp_path / "table.csv").write_text("x,y\n1,3\n")
    second = resolve("table.csv")
    assert {name: each[0] for name, each in sent.items()} == {
        first: b"x,y\n1,2\n",
        second: b"x,y\n1,3\n",
    }


def test_a_file_is_read_again_once_the_reader_has_changed(resolve, monkeypatch):
    before = resolve("table.csv")
    monkeypatch.setattr("optbench.cli.data_files.READER_REVISION", 99)
    assert resolve("table.csv") != before


def test_another_way_to_read_a_file_is_another_data_set(resolve, sent):
    axis = [{"file": "table.csv", "target": column, "validation": [0, 0.2]} for column in "xy"]
    resolved = resolve({"values": axis})["values"]
    assert resolved == [{"name": name, "validation": [0, 0.2]} for name in sent]
    assert [options.target for _, options in sent.values()] == ["x", "y"]


@pytest.mark.parametrize("dataset", ["digits", "held.csv", "v1.2", {"name": "table.csv"}, 7, None])
def test_names_are_left_alone(resolve, sent, dataset):
    assert (resolve(dataset), sent) == (dataset, {})


@pytest.mark.parametrize("name", ["Größe (1).CSV", "数据.csv", "-" + "x" * 100 + ".csv"])
def test_any_file_name_gives_a_valid_name(resolve, tmp_path, name):
    (tmp_path / name).write_text("x,y\n")
    assert re.fullmatch(r"\w[\w-]{0,63}", resolve(name))


@pytest.mark.parametrize(
    ("dataset", "complaint"),
    [
        ("tabel.csv", "there is no file .*tabel.csv"),
        ("book.xlsx", "cannot tell the format"),
        ("large.txt", "OPTBENCH_MAX_UPLOAD_BYTES"),
        ({"file": "table.csv", "taget": "y"}, "did you mean 'target'"),
        ({"file": "table.csv", "task": "sorting"}, "task: Input should be"),
        ({"file": ["table.csv"]}, "give one path"),
    ],
)
def test_a_mistake_is_named_with_its_place(resolve, sent, tmp_path, dataset, complaint):
    (tmp_path / "book.xlsx").write_text("x")
    (tmp_path / "large.txt").write_text("x" * 101)
    with pytest.raises(SpecError, match=rf"^workload\[0\]\.dataset.*{complaint}"):
        resolve(dataset)
    assert not sent
