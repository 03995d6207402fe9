"""Miniature data sets in the publishers' formats, with their own checksums and a local mirror."""

import gzip
import hashlib
import io
import logging
import os
import pickle
import struct
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from optbench.datasets import DataUnavailable, builtin
from optbench.datasets.sources import SOURCES

LABELS = [2, 0, 1]


def cifar_pixels(label):
    return b"".join(bytes([label + 10 * channel]) * 1024 for channel in range(3))


def python2_batch(labels_key):
    """A batch as Python 2 pickled it, with its pixels in a `str`."""
    pixels = b"".join(map(cifar_pixels, LABELS))
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    ) + struct.pack("<I", len(pixels))
    labels = bytes([len(labels_key)]) + labels_key + b"](K\x02K\x00K\x01e"
    return b"\x80\x02}(U\x04data" + array + pixels + b"tbU" + labels + b"u."


def content(dataset, name):
    if "images" in name:
        return struct.pack(">4I", 2051, 3, 28, 28) + b"".join(bytes([n]) * 784 for n in LABELS)
    if "labels" in name:
        return struct.pack(">2I", 2049, 3) + bytes(LABELS)
    if name.endswith(".bin"):
        coarse = b"\x13" if dataset == "cifar100" else b""
        return b"".join(coarse + bytes([n]) + cifar_pixels(n) for n in LABELS)
    return python2_batch(b"fine_labels" if dataset == "cifar100" else b"labels")


def packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0)


def archived(dataset, layout):
    return packed({f"{layout.folders[0]}/{n}": content(dataset, n) for n in layout.checksums})


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.resumes else 0
        self.send_response(404 if body is None else 206 if start else 200)
        body = (body or b"")[start:]
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if body and self.server.cuts:
            self.server.cuts -= 1
            body = body[: len(body) // 2]
        self.server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    """Serves /second/; /first/ is tried before it, and has nothing."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.requests, server.files, server.cuts, server.resumes, server.sent = [], {}, 0, True, 0
    monkeypatch.setattr("optbench.datasets.downloads.RETRY_PAUSES", (0, 0))
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for dataset in "cifar10", "cifar100", "mnist":
        source = SOURCES[dataset]
        layouts = [miniature(dataset, layout) for layout in source.layouts]
        downloads = {}
        for path in source.downloads:
            name = Path(path).name
            body = gzip.compress(content(dataset, name))
            body = body if dataset == "mnist" else archived(dataset, layouts[-1])
            server.files[f"/second/{name}"] = body
            downloads[path] = hashlib.sha256(body).hexdigest()
        mirrors = f"{url}/first/", f"{url}/second/"
        local = replace(source, layouts=layouts, mirrors=mirrors, downloads=downloads)
        monkeypatch.setitem(SOURCES, dataset, local)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def miniature(dataset, layout):
    sums = {n: hashlib.new(layout.algorithm, content(dataset, n)) for n in layout.checksums}
    return replace(layout, checksums={name: each.hexdigest() for name, each in sums.items()})


def assert_reads(dataset, folders):
    raw = builtin.read(dataset, folders)
    assert (len(raw.train), len(raw.test)) == (15 if dataset == "cifar10" else 3, 3)
    for split in raw.train, raw.test:
        assert split.inputs.shape[1:] == ((1, 28, 28) if dataset == "mnist" else (3, 32, 32))
        assert set(split.targets) == set(LABELS)
        channels = 10 * np.arange(split.inputs.shape[1])
        assert (split.inputs == (split.targets[:, None] + channels)[..., None, None]).all()


CIFAR10 = [*(f"data_batch_{n}" for n in "12345"), "test_batch"]
MNIST = [f"{s}-{part}-ubyte" for s in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]


@pytest.mark.parametrize(
    ("dataset", "folder", "names"),
    [
        ("cifar10", "cifar-10-batches-py", CIFAR10),
        ("cifar10", "cifar-10-batches-bin", [f"{name}.bin" for name in CIFAR10]),
        ("cifar10", "", CIFAR10),
        ("cifar100", "cifar-100-python", ["train", "test"]),
        ("cifar100", "cifar-100-binary", ["train.bin", "test.bin"]),
        ("mnist", "MNIST/raw", MNIST),
        ("mnist", "", [f"{name}.gz" for name in MNIST]),
        ("mnist", "mnist", [name.replace("-idx", ".idx") for name in MNIST]),
    ],
)
def test_the_layouts_that_people_have_are_read_in_place(dataset, folder, names, folders, mirror):
    for name in names:
        data = content(dataset, name)
        write(folders.data / folder / name, gzip.compress(data) if ".gz" in name else data)
    assert_reads(dataset, folders)
    assert not mirror.requests
    assert not folders.cache.exists()


def test_an_archive_is_unpacked_into_the_cache_and_nowhere_else(folders, mirror, tmp_path):
    files = {f"cifar-10-batches-bin/{n}.bin": content("cifar10", ".bin") for n in CIFAR10}
    write(folders.data / "cifar-10-binary.tar.gz", packed(files | {"../stray": b"x"}))
    assert_reads("cifar10", folders)
    assert not mirror.requests
    assert len(list(folders.data.iterdir())) == 1
    assert not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "mnist"])
def test_a_download_falls_back_to_the_next_mirror_and_is_kept(dataset, folders, mirror):
    assert_reads(dataset, folders)
    mirror.files.clear()
    assert_reads(dataset, replace(folders, cache=folders.cache / "another"))


def test_many_readers_at_once_download_once(folders, mirror):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_reads, ["cifar10"] * 4, [folders] * 4))
    assert mirror.requests.count("/second/cifar-10-python.tar.gz") == 1


def test_with_a_read_only_data_folder_downloads_go_to_the_cache(folders, monkeypatch):
    # Permissions do not bind root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: Path(path) != folders.data)
    assert_reads("mnist", folders)
    assert not list(folders.data.iterdir())


def test_a_users_own_file_is_never_replaced(folders):
    write(theirs := folders.data / "cifar-10-python.tar.gz", b"half a download")
    assert_reads("cifar10", folders)
    assert theirs.read_bytes() == b"half a download"


def test_a_pickle_with_another_checksum_is_never_loaded(folders, mirror, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    mirror.files.clear()
    for name in "train", "test":
        write(folders.data / "cifar-100-python" / name, pickle.dumps(Marker()))
    with pytest.raises(DataUnavailable, match="train is not the published file"):
        builtin.read("cifar100", folders)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_cut_download_is_tried_again_and_resumed_where_the_server_can(resumes, folders, mirror):
    mirror.cuts, mirror.resumes = 2, resumes
    assert_reads("cifar10", folders)
    assert (mirror.sent == len(mirror.files["/second/cifar-10-python.tar.gz"])) == resumes


@pytest.mark.parametrize("cuts", [0, 99], ids=["wrong content", "always cut"])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(cuts, folders, mirror):
    mirror.files["/second/cifar-10-python.tar.gz"] = b"<html>Please sign in</html>"
    mirror.cuts = cuts
    with pytest.raises(DataUnavailable, match="HTTP status 404") as refusal:
        builtin.read("cifar10", folders)
    first, second = (f"{url}cifar-10-python.tar.gz" for url in SOURCES["cifar10"].mirrors)
    assert f"{first} or {second} as {folders.data / 'cifar-10-python.tar.gz'}" in str(refusal.value)
    assert not list(folders.data.iterdir())


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_else_log_lines(terminal, folders, monkeypatch, caplog):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with caplog.at_level(logging.INFO):
        assert_reads("cifar10", folders)
    assert ("100%" in stderr.getvalue()) == terminal
    assert ("Downloading" in caplog.text) != terminal
