"""Which files travel with a job."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.bundles.bundle import Bundle
from optbench.bundles.selection import pack
from optbench.plugins import Registry
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits

MINE = "import torch\nclass Mine(torch.optim.SGD): pass\n"


@pytest.fixture
def packed(write, tmp_path, monkeypatch):
    """Write some files, and pack some of their paths from the folder `lab`."""

    def packed(files, *paths, **limits):
        for name, content in files.items():
            write(f"lab/{name}", content)
        monkeypatch.chdir(tmp_path / "lab")
        return pack([*map(Path, paths)], Limits(**limits))

    return packed


def test_a_file_goes_with_the_modules_and_small_files_that_it_names(packed):
    named = """
def late():
    import parts.inner
    open("configs/" + "a.json"), Path(__file__).with_suffix(".json"), open("big.bin")
    open("../outside.txt"), open("/etc/hostname"), open(".env"), Path(".").glob("*.csv")
"""
    sent = {"mine.py": MINE + named, "parts/inner.py": "TABLE = 'table.txt'"}
    sent |= dict.fromkeys(["parts/table.txt", "configs/a.json", "mine.json", "rates.csv"], "")
    left = dict.fromkeys(["train.py", "parts/unused.py", "../outside.txt", ".env"], "")
    bundle = packed(sent | left | {"big.bin": "x" * (2**20 + 1)}, "mine.py")
    assert (bundle.files.keys(), bundle.plugins) == (sent.keys(), ("mine.py",))


def test_a_path_from_the_working_folder_stays_one_from_the_bundles_top(packed):
    bundle = packed({"optim/mine.py": MINE + "F = 'configs/a.json'", "configs/a.json": ""}, "optim")
    assert sorted(bundle.files) == ["configs/a.json", "optim/mine.py"]


def test_a_folder_goes_whole_but_for_what_is_private_and_its_scripts_are_not_loaded(
    packed, tmp_path
):
    script = "import torch\nclass Warm(torch.optim.lr_scheduler.LRScheduler): pass\ntrain()"
    sent = {"mine.py": MINE, "train.py": script, "deep/tokenizer.json": "", "deep/more.py": MINE}
    private = [
        *(".git/config", ".env", "prod.env", "__pycache__/mine.pyc", "id_rsa", "tls/server.key"),
        *(
            "secrets.yaml",
            "aws_credentials.json",
            "hf_token.txt",
            "env/pyvenv.cfg",
            "env/bin/python",
        ),
    ]
    left = dict.fromkeys(private, "") | {"notes.txt": "-----BEGIN OPENSSH " + "PRIVATE KEY-----"}
    (tmp_path / "lab").mkdir()
    (tmp_path / "elsewhere.txt").touch()
    (tmp_path / "lab" / "link.txt").symlink_to(tmp_path / "elsewhere.txt")
    bundle = packed(sent | left, ".")
    assert (bundle.files.keys(), bundle.plugins) == (sent.keys(), ("mine.py",))


@pytest.mark.parametrize("path", ["pack", "pack/mine.py"])
def test_a_package_loads_from_its_unpacked_copy(packed, tmp_path, path):
    files = {
        "pack/__init__.py": "",
        "pack/knobs.py": "",
        "pack/mine.py": "from . import knobs\n" + MINE,
    }
    bundle = packed(files, path)
    (archive := tmp_path / "bundle.zip").write_bytes(bundle.zipped())
    assert Bundle.read(archive) == bundle == Bundle.of(bundle.files)
    (tmp_path / "lab" / "pack" / "knobs.py").write_text("1 / 0")
    assert Registry.load(bundle.unpack(tmp_path / "copy")).describe().names == ["Mine"]


def test_the_id_follows_content_and_names_alone():
    files = {"mine.py": MINE.encode(), "a.txt": b"1"}
    others = files | {"a.txt": b"2"}, {"mine.py": MINE.encode(), "b.txt": b"1"}
    assert Bundle.of(files).id == Bundle.of(dict(reversed(files.items()))).id
    assert len({Bundle.of(each).id for each in (files, *others)}) == 3


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        ({"mine.py": MINE, "data.bin": "x" * 999}, ".", r"MAX_BUNDLE_BYTES\); .* data\.bin"),
        ({"train.py": "train()"}, ".", "name the plugin's own file"),
        ({"secret.py": MINE}, "secret.py", "looks like a secret"),
        ({"mine.txt": MINE}, "mine.txt", "not a Python file"),
    ],
)
def test_what_cannot_be_sent_is_refused_with_the_cause(packed, files, path, cause):
    with pytest.raises(SpecError, match=cause):
        packed(files, path, max_bundle_bytes=1000)


@given(st.lists(st.lists(st.sampled_from(["a", "..", ".", "", "\\", "\0", "é"])).map("/".join)))
def test_whatever_is_accepted_unpacks_inside_its_folder(tmp_path_factory, names):
    outer = tmp_path_factory.mktemp("outer")
    with suppress(SpecError):
        Bundle.of(dict.fromkeys(names, b"") | {"mine.py": MINE.encode()}).unpack(outer / "copy")
        files = [path for path in outer.rglob("*") if path.is_file()]
        assert {str(path.relative_to(outer / "copy")) for path in files} == {*names, "mine.py"}


@pytest.mark.parametrize(
    ("doing", "named"),
    [
        ("(HERE / 'big.bin').exists()", "'big.bin'"),
        ("os.path.isfile('rates' + str(1))", "'rates1'"),
        ("with contextlib.suppress(Exception): open(f'set{1}/deep/a')", "'set1'"),
        ("(HERE.parent / f'up{1}').exists(), '..'", "'../up1'"),
        ("[*HERE.glob('*.bin')]", "the folder ./"),
        ("os.listdir()", "the folder ./"),
        (
            "class D(torch.utils.data.Dataset):\n"
            " def __getitem__(self, i): open(f'rates{i}')\nD()[1]",
            "'rates1'",
        ),
        ("assert [*HERE.glob('*.csv')]", None),
        ("os.path.exists('nowhere'), os.path.exists('.env')", None),
        ("open(f'rates{1}', 'w').close(); open(f'rates{1}').close()", None),
        ("os.makedirs(f'set{1}/logs', exist_ok=True)", None),
    ],
)
def test_code_that_looks_for_what_was_left_behind_fails(
    packed, tmp_path, monkeypatch, doing, named
):
    code = f"import contextlib, os, pathlib\n{MINE}HERE = pathlib.Path(__file__).parent\n{doing}"
    files = dict.fromkeys(["rates1", "set1/deep/a", "../up1", "a.csv", ".env"], "")
    bundle = packed(files | {"mine.py": code, "big.bin": "x" * (2**20 + 1)}, "mine.py")
    (archive := tmp_path / "bundle.zip").write_bytes(bundle.zipped())
    assert Bundle.read(archive) == bundle
    plugins = bundle.unpack(root := tmp_path / "worker" / "copy")
    monkeypatch.chdir(root)
    broken = Registry.load(plugins, root, bundle.left_behind).describe().broken
    assert f"{named}, which the sender has" in broken["mine.py"] if named else not broken


def test_a_bundle_that_was_stored_without_its_neighbours_keeps_its_id():
    assert Bundle.of({"mine.py": MINE.encode()}).id == "046a727194900102637e00e1b4cd6cd7"
