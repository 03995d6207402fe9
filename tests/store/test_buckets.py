"""The S3 store against a small server on loopback, which can be slow or fall silent."""

import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest

from optbench.store import buckets
from optbench.store.artifacts import Artifacts

SILENCE = 2
MIB = 2**20


class Bucket(BaseHTTPRequestHandler):
    """One object, which is put whole or in parts."""

    protocol_version = "HTTP/1.1"

    def parse_request(self):
        if self.server.is_silent:  # it has read one line, and reads no more
            self.close_connection = self.server.ended.wait()
            return False
        return super().parse_request()

    def do_PUT(self):
        (number,) = parse_qs(urlsplit(self.path).query).get("partNumber", ["1"])
        self.server.parts[int(number)] = self._body()
        time.sleep(self.server.seconds_a_part)
        self._answer(b"")

    def do_POST(self):
        self._body()
        self._answer(b"<Result><UploadId>1</UploadId></Result>")

    def do_GET(self):
        whole = b"".join(part for _, part in sorted(self.server.parts.items()))
        first, last = self.headers.get("Range", f"bytes=0-{len(whole)}")[6:].split("-")
        self._answer(whole[int(first) : int(last) + 1])

    do_HEAD = do_GET

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", "tag")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.ended = threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.fixture
def artifacts(server, monkeypatch):
    server.is_silent, server.seconds_a_part, server.parts = False, 0, {1: b""}
    options = {"endpoint_url": f"http://127.0.0.1:{server.server_port}", "key": "a", "secret": "b"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")
    artifacts = Artifacts("s3://bucket/optbench", "id")
    assert artifacts.is_attached()  # and botocore has loaded
    monkeypatch.setattr(buckets, "SILENCE_SECONDS", SILENCE)
    return artifacts


def test_a_slow_upload_outlasts_the_limit_and_comes_back_whole(artifacts, server, tmp_path):
    (file := tmp_path / "file").write_bytes(content := os.urandom(41 * MIB))
    server.seconds_a_part, began = SILENCE / 4, time.monotonic()
    artifacts.put(file, "key")
    assert time.monotonic() - began > SILENCE
    size, pieces = artifacts.stream("key")
    assert (size, b"".join(pieces)) == (len(content), content)
    assert artifacts.get("key", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content


@pytest.mark.parametrize("action", ["put", "get", "delete"])
def test_a_silent_server_is_given_up_on(action, artifacts, server, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "SILENCE_SECONDS", 0.3)
    (file := tmp_path / "file").write_bytes(bytes(9 * MIB))  # more than the sockets' buffers hold
    arguments = {"put": (file, "key"), "get": ("key", file), "delete": (["a", "b"],)}[action]
    server.is_silent, began = True, time.monotonic()
    with pytest.raises(OSError, match="was silent"):
        getattr(artifacts, action)(*arguments)
    assert time.monotonic() - began < 5
