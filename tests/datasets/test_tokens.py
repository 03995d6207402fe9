"""Shards are written here from their published description, and fineweb's are served locally."""

import os
import shutil
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.datasets import DataUnavailable, fineweb
from optbench.datasets.corpus import load_corpus
from optbench.datasets.shards import list_folders, open_shard
from optbench.datasets.tokens import Windows
from optbench.datasets.uploads import convert, subwords
from optbench.spec.catalog.datasets import DATASETS, UploadOptions
from optbench.spec.errors import SpecError
from optbench.spec.fields import Named


def write_shard(path, tokens, header=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    start = struct.pack("<256i", 20240520, 1, len(tokens), *[0] * 253) if header else b""
    path.write_bytes(start + struct.pack(f"<{len(tokens)}H", *tokens))
    return path


def chosen(folders, **options):
    (info,) = list_folders(folders.data)
    return info.choose(Named(name=info.name, **options))


def everything(windows):
    return windows.take(range(len(windows))).tolist()


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 12))
def test_windows_run_on_from_one_shard_into_the_next(tmp_path_factory, counts, context):
    folder, ends = tmp_path_factory.mktemp("shards"), np.cumsum(counts)
    paths = [
        write_shard(folder / f"{end}.bin", range(end - count, end))
        for count, end in zip(counts, ends, strict=True)
    ]
    size = (ends[-1] - 1) // context
    windows = Windows([*map(open_shard, paths)], context, size, context)
    assert everything(windows) == [
        [*range(n * context, (n + 1) * context + 1)] for n in range(size)
    ]


@pytest.mark.parametrize(
    ("train", "validation", "header"),
    [("x_train_000001.bin", "x_val_000000.bin", True), ("train.bin", "val.bin", False)],
    ids=["modded-nanogpt", "nanoGPT"],
)
def test_a_folder_of_tokens_is_listed_and_read(folders, train, validation, header):
    write_shard(folders.data / "mine" / train, range(50_000, 50_007), header)
    write_shard(folders.data / "mine" / validation, [5, 4, 3, 2], header)
    write_shard(folders.data / "cifar" / "test_batch.bin", [1], header=False)
    corpus = load_corpus(chosen(folders, context=3), folders)
    assert everything(corpus.train) == [[*range(50_000, 50_004)], [*range(50_003, 50_007)]]
    assert (everything(corpus.validation), len(corpus.test)) == ([[5, 4, 3, 2]], 0)


@pytest.mark.parametrize("dtype", ["<u4", "<i8"])
def test_bare_tokens_of_a_wider_type_are_not_read_as_halves(tmp_path, dtype):
    np.arange(1000, dtype=dtype).tofile(path := tmp_path / "train.bin")
    with pytest.raises(DataUnavailable, match="write them as uint16"):
        open_shard(path)


def test_part_of_a_corpus_is_spread_over_all_of_it(folders):
    write_shard(folders.data / "mine/train.bin", range(1001))
    corpus = load_corpus(chosen(folders, context=2, train_size=4), folders)
    assert [window[0] for window in everything(corpus.train)] == [0, 250, 500, 750]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a_train_1.bin", lambda b: b[:-6], "a_train_1.bin ends at byte 1,218, .* byte 1,224"),
        ("a_train_1.bin", lambda b: b[1024:], "a_train_1.bin does not start with the header"),
        ("train.bin", lambda b: b[1024:-1], "train.bin ends at byte 199"),
        ("train.bin", lambda b: b"", "train.bin ends at byte 0"),
    ],
)
def test_a_damaged_shard_is_refused_with_the_file_and_the_place(folders, name, damage, message):
    path = write_shard(folders.data / "mine" / name, range(100))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SpecError, match=f"^mine/{message}"):
        chosen(folders)


def test_a_token_beyond_the_vocabulary_is_refused_with_the_file_and_the_place(folders):
    write_shard(folders.data / "mine/train.bin", [1] * (2**20 + 6) + [65, 1])
    with pytest.raises(DataUnavailable, match=r"train\.bin: token number 1,048,583 is 65"):
        load_corpus(chosen(folders, vocabulary=65), folders)
    assert load_corpus(chosen(folders, vocabulary=66), folders).train


def test_an_edited_shard_is_another_data_set_and_never_trains_for_the_old_one(folders):
    path = write_shard(folders.data / "mine/train.bin", range(100))
    os.utime(path, (0, 0))
    before = chosen(folders)
    write_shard(path, range(1, 101))
    assert chosen(folders) != before
    with pytest.raises(DataUnavailable, match="submit it again"):
        load_corpus(before, folders)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves five shards of 100 tokens, which count up, and records what was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path[1:])

    for number in range(5):
        name = f"fineweb_{'train' if number else 'val'}_{number:06}.bin"
        write_shard(tmp_path / "hub" / name, range(100 * number, 100 * number + 100))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fineweb, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(fineweb, "FINEWEB_SHARD", 100)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield asked
    server.shutdown()
    server.server_close()


def some_fineweb(folders, windows):
    asked = Named(name="fineweb", context=10, train_size=windows, validation_size=2)
    return load_corpus(DATASETS["fineweb"].choose(asked), folders)


def test_fineweb_is_read_in_order_and_each_needed_shard_is_fetched_once(folders, hub):
    corpus = some_fineweb(folders, 9)
    assert sorted(hub) == ["fineweb_train_000001.bin", "fineweb_val_000000.bin"]
    assert everything(corpus.validation) == [[*range(11)], [*range(10, 21)]]
    assert everything(some_fineweb(folders, 10).train)[-1] == [*range(190, 201)]
    assert hub[2:] == ["fineweb_train_000002.bin"]


def test_a_budget_too_large_for_the_disk_is_refused_before_any_download(folders, hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3000))
    with pytest.raises(DataUnavailable, match="fewer `tokens`"):
        some_fineweb(folders, 19)
    assert not hub
    assert some_fineweb(folders, 9).train


def test_a_download_that_is_no_shard_is_not_kept(folders, hub, tmp_path):
    (tmp_path / "hub/fineweb_train_000001.bin").write_text("<html>Please sign in</html>")
    with pytest.raises(DataUnavailable, match=f"save {fineweb.ADDRESS}fineweb_val_000000.bin as"):
        some_fineweb(folders, 9)
    assert not list((folders.data / "fineweb10B").iterdir())


def prose(letters, words):
    random = np.random.default_rng(0)
    known = ["".join(random.choice([*letters], 6)) for _ in range(300)]
    return "".join(
        f"{word}{random.choice([*'    ,', chr(10)])}" for word in random.choice(known, words)
    )


@pytest.fixture
def tokenized(folders, tmp_path):
    def read(text, vocabulary=512):
        source, target = tmp_path / "text", folders.uploads / "new"
        source.write_text(text)
        options = UploadOptions(format="text", vocabulary=vocabulary)
        info = convert(source, target, "own", options, 10**7)
        target.replace(folders.uploads / f"{info.content}.npz")
        corpus = load_corpus(info.choose(Named(name="own", context=1)), folders)
        return [split.shards[0].mapped().tolist() for split in corpus]

    return read


def test_subwords_spell_the_whole_text_and_are_fitted_on_its_training_part_alone(tokenized):
    trained = prose("abcdefgh", 8100 // 7 + 1)[:8100]
    held_out = ("Ünseen\t 数  \n\n" + prose("uvwxyz", 300))[:1899] + "\n"
    train, validation, test = tokenized(trained + held_out)
    encoder = subwords.fit(trained, 512)
    assert (encoder.decode(train), encoder.decode(validation + test)) == (trained, held_out)
    assert len(train) < len(trained) / 2
    assert tokenized(trained + trained[:1899] + "\n")[0] == train


@pytest.mark.parametrize(
    ("text", "mend"),
    [("ab cd " * 50, "give fewer"), ("".join(map(chr, range(0x4E00, 0x5200))), "give more")],
    ids=["too large", "too small"],
)
def test_a_vocabulary_that_the_text_cannot_have_is_refused(tokenized, text, mend):
    with pytest.raises(SpecError, match=f"^vocabulary: .*{mend}"):
        tokenized(text)
