"""The client against a scripted server: what it repeats, what it raises and what it writes."""

import json
import pickle
import time

import httpx2
import numpy as np
import pytest

import optbench
from optbench import Client

JOB = {
    "id": "0123456789abcdef",
    "name": "sweep",
    "owner": "ada",
    "state": "running",
    "phase": "final",
    "progress": dict.fromkeys(
        ["fraction", "runs", "finished", "running", "diverged", "failed", "cached"], 0
    ),
    "tags": [],
    "priority": "normal",
    "device_seconds": 0,
    "created_at": "2026-01-01T00:00:00Z",
    "spec": {},
} | dict.fromkeys(["waiting", "error", "device", "started_at", "finished_at", "estimated_finish"])


def job(**changes):
    return httpx2.Response(200, json=JOB | changes)


def problem(status, detail="no", headers=None):
    body = {"title": "", "status": status, "detail": detail}
    return httpx2.Response(status, json=body, headers=headers)


def broken_off(*pieces, **headers):
    def body():
        yield from pieces
        raise httpx2.ReadError("reset")

    return httpx2.Response(200, content=body(), headers=headers)


class Script:
    """Gives its answers in order, and the last one for ever."""

    def __init__(self, *answers):
        self.answers, self.requests = list(answers), []
        self.client = Client("http://server.test", "t", transport=httpx2.MockTransport(self))

    def __call__(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Time passes only by sleeping, and at once."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: 1 + sum(slept))
    return slept


def test_a_submit_is_repeated_under_one_key_and_the_next_submit_has_another():
    script = Script(httpx2.ReadTimeout("slow"), problem(503), job())
    script.client.submit({"name": "x"})
    script.client.submit({"name": "x"})
    keys = [request.headers["Idempotency-Key"] for request in script.requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_adding_seeds_is_repeated_under_one_key():
    script = Script(job(), httpx2.ReadError("reset"), job())
    script.client.job("0123").add_seeds(2)
    _, first, second = (request.headers.get("Idempotency-Key") for request in script.requests)
    assert first == second is not None


UNSAFE = [lambda job: job.retry(), lambda job: job.delete()]


@pytest.mark.parametrize("action", UNSAFE)
@pytest.mark.parametrize("failure", [httpx2.ReadError("reset"), problem(503), problem(504)])
def test_what_may_have_happened_is_not_done_twice(action, failure):
    script = Script(job(), failure, job())
    with pytest.raises((optbench.Unreachable, optbench.ServerError)):
        action(script.client.job("0123"))
    assert len(script.requests) == 2


@pytest.mark.parametrize("action", UNSAFE)
def test_what_was_never_sent_is_tried_again(action):
    script = Script(job(), httpx2.ConnectError("refused"), job())
    action(script.client.job("0123"))
    assert len(script.requests) == 3


def test_retry_after_is_waited_for(pauses):
    Script(problem(429, headers={"Retry-After": "3"}), job()).client.job("0123")
    assert pauses == [3]


def test_a_retry_after_past_the_clients_patience_is_left_to_the_caller(pauses):
    with pytest.raises(optbench.ServerError) as raised:
        Script(problem(503, headers={"Retry-After": "3600"})).client.job("0123")
    assert (raised.value.retry_after, pauses) == (3600, [])


def test_a_dead_server_is_given_up_within_the_clients_patience(pauses):
    with pytest.raises(optbench.Unreachable, match=r"server\.test.*refused.*optbench serve"):
        Script(httpx2.ConnectError("refused")).client.jobs()
    assert 1 < sum(pauses) <= 5


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, "Unauthorized"),
        (403, "Forbidden"),
        (404, "NotFound"),
        (409, "Conflict"),
        (413, "Invalid"),
        (422, "Invalid"),
        (429, "TooMany"),
        (500, "ServerError"),
    ],
)
def test_a_refusal_is_raised_at_once_as_its_own_kind(status, kind):
    script = Script(problem(status, "do this instead"))
    with pytest.raises(getattr(optbench, kind), match=r"^do this instead$") as raised:
        script.client.queue()
    assert len(script.requests) == 1
    assert pickle.loads(pickle.dumps(raised.value)).status == status


def test_an_error_cannot_steer_the_terminal():
    with pytest.raises(optbench.Invalid) as raised:
        Script(problem(422, "\x1b[2J\x9b\rtwo\nlines")).client.queue()
    assert str(raised.value) == "\ufffd[2J\ufffd\ufffdtwo\nlines"


def test_another_programs_page_is_explained():
    with pytest.raises(optbench.OptbenchError, match="an optbench server"):
        Script(httpx2.Response(200, html="<h1>Hello</h1>")).client.queue()


def test_a_redirect_is_reported_and_not_followed():
    script = Script(httpx2.Response(302, headers={"Location": "https://login.test/"}))
    with pytest.raises(optbench.ApiError, match=r"302.*login\.test"):
        script.client.queue()
    assert len(script.requests) == 1


@pytest.mark.parametrize("job_id", ["..", "../queue", "a?b#c"])
def test_an_id_cannot_change_the_route(job_id):
    script = Script(job())
    script.client.job(job_id)
    assert script.requests[0].url.path == f"/v1/jobs/{job_id}"


def test_a_server_under_a_path_keeps_it():
    script = Script(job())
    Client("http://server.test/lab/", "t", transport=httpx2.MockTransport(script)).job("0123")
    assert script.requests[0].url.path == "/lab/v1/jobs/0123"


def test_lists_are_followed_to_their_end_or_to_the_limit():
    def server(request):
        start = int(request.url.params.get("cursor", 0))
        stop = min(start + int(request.url.params["limit"]), 1200)
        items = [JOB | {"name": str(index)} for index in range(start, stop)]
        return httpx2.Response(
            200, json={"items": items, "next": str(stop) if stop < 1200 else None}
        )

    client = Client("http://server.test", "t", transport=httpx2.MockTransport(server))
    assert [int(job.name) for job in client.jobs()] == list(range(1200))
    assert [int(job.name) for job in client.jobs(limit=501)] == list(range(501))


def test_a_file_is_sent_as_it_is_and_a_dict_may_hold_numpy(tmp_path):
    (tmp_path / "spec.yaml").write_bytes(written := b"\xef\xbb\xbf# mine\r\nseeds: 1e0\r\n")
    script = Script(job())
    script.client.submit(tmp_path / "spec.yaml")
    script.client.submit({"lr": np.logspace(0, 2, 3), "seeds": range(2), "steps": np.int64(4)})
    assert script.requests[0].content == written
    assert json.loads(script.requests[1].content) == {
        "lr": [1, 10, 100],
        "seeds": [0, 1],
        "steps": 4,
    }


def test_an_upload_starts_from_its_first_byte_at_each_attempt(tmp_path):
    (tmp_path / "My table.CSV").write_bytes(b"x,y\n1,2\n")
    script = Script(problem(503), problem(422))
    with pytest.raises(optbench.Invalid):
        script.client.upload(tmp_path / "My table.CSV", ignore=["a", "b"])
    assert [request.content for request in script.requests] == [b"x,y\n1,2\n"] * 2
    assert str(script.requests[1].url.params) == "ignore=a&ignore=b&name=My_table&format=csv"


def test_waiting_outlasts_a_restart_of_the_server(pauses):
    outage = [httpx2.ConnectError("refused")] * 20
    waited = Script(job(), *outage, job(state="succeeded")).client.job("0123")
    assert waited.wait(progress=False) is waited
    assert waited.state == "succeeded"
    assert sum(pauses) > 30


def test_waiting_for_a_job_that_fails_raises_unless_told_not_to():
    failed = Script(job(), job(state="failed", error="2 runs failed")).client.job("0123")
    with pytest.raises(optbench.JobFailed, match="2 runs failed") as raised:
        failed.wait()
    assert raised.value.job.state == failed.wait(check=False).state == "failed"


def test_a_timeout_says_why_the_job_waits(pauses):
    waiting = {"code": "no_worker", "message": "No worker is running."}
    with pytest.raises(TimeoutError, match="No worker is running"):
        Script(job(waiting=waiting)).client.job("0123").wait(7, progress=False)
    assert sum(pauses) == pytest.approx(7)


def test_events_go_on_from_the_last_whole_one_after_a_cut():
    def event(position, **changes):
        return f"id: 1-{position}\nevent: job\ndata: {json.dumps(JOB | changes)}\n\n".encode()

    stream = {"Content-Type": "text/event-stream"}
    script = Script(
        job(),
        broken_off(event(1), event(2)[:40], **stream),
        httpx2.Response(200, content=event(2), headers=stream),
        problem(503),
        httpx2.Response(200, content=event(3, state="succeeded"), headers=stream),
    )
    assert [event.id for event in script.client.job("0123").events()] == ["1-1", "1-2", "1-3"]
    resumed = [request.headers.get("Last-Event-ID") for request in script.requests[1:]]
    assert resumed == [None, "1-1", "1-2", "1-2"]


def test_a_download_that_breaks_starts_again(tmp_path):
    script = Script(job(), broken_off(b"half"), httpx2.Response(200, content=b"whole"))
    written = script.client.job("0123").export(tmp_path / "new" / "table.tex", baseline="adam")
    assert written.read_bytes() == b"whole"
    assert dict(script.requests[-1].url.params) == {"format": "latex", "baseline": "adam"}


def test_a_download_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (old := tmp_path / "curves.csv").write_text("old")
    with pytest.raises(optbench.NotFound):
        Script(job(), broken_off(b"half"), problem(404)).client.job("0123").export(old)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"curves.csv": "old"}


def test_an_export_that_cannot_be_written_says_why_before_asking(tmp_path):
    script = Script(job())
    found = script.client.job("0123")
    with pytest.raises(optbench.Invalid, match=r"curves\.xls.*\.parquet"):
        found.export(tmp_path / "curves.xls")
    with pytest.raises(FileExistsError, match="not a regular file"):
        found.export(tmp_path, format="csv")
    assert len(script.requests) == 1
