"""The commands that talk to a server, and those that need nothing, as real processes."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

from optbench.results.catalog import Upload
from optbench.results.exports import ExportQuery
from tests.servers import Deployment, free_port, wait_for

SPEC = """
name: "[red]bowl[/red] :smile:"
tags: [paper]
workload: {function: {expression: "x**2"}, start: [1], steps: 10}
optimizers: [{name: sgd, momentum: 0, lr: 0.25}, adam]
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("team")) as deployment:
        deployment.serve("--workers", 1)
        deployment.environment["OPTBENCH_URL"] = deployment.url
        (deployment.folder / "spec.yaml").write_text(SPEC)
        # No worker takes it, so it stays in the queue.
        (deployment.folder / "stuck.yaml").write_text(f"{SPEC}device: cuda".replace("paper", "x"))
        yield deployment


@pytest.fixture(scope="module")
def report(team):
    ended = team.run("submit", team.folder / "spec.yaml", "--wait", "--json")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_submit_waits_for_the_results(report):
    assert report["job"]["state"] == "succeeded"
    assert report["runs"][0]["summary"]["train_loss"] == 4.0**-10
    assert report["comparison"]["workloads"][0]["ranking"][0]["label"] == "sgd"


def test_a_job_is_listed_and_shown_by_a_short_id(team, report):
    [listed] = json.loads(team.run("jobs", "--tag", "paper", "--json").stdout)
    assert listed == report["job"]
    shown = team.run("show", listed["id"][:4], "--baseline", "adam").stdout
    assert "([red]bowl[/red] :smile:) succeeded: 2/2 runs" in shown
    assert "9.537e-07" in shown


def test_jobs_are_compared_with_no_spec(team, report):
    (team.folder / "more.yaml").write_text(
        SPEC.replace("sgd,", "sgd, label: slow,").replace("0.25", "0.1").replace("paper", "y")
    )
    other = team.run("submit", team.folder / "more.yaml", "--wait", "--json").stdout
    printed = team.run("compare", report["job"]["id"], json.loads(other)["job"]["id"]).stdout
    assert "sgd beats slow and adam in training loss" in printed


def test_an_export_with_no_file_goes_to_stdout(team, report):
    lines = team.run("export", report["job"]["id"], "--format", "csv", "--series", "lr").stdout
    assert len(lines.splitlines()) == 1 + 2 * 10


def test_leaving_a_watch_keeps_the_job_and_cancelling_ends_it(team):
    job_id = team.run("submit", team.folder / "stuck.yaml").stdout.strip()
    leaving, staying = team.start("watch", job_id), team.start("watch", job_id)
    for watcher in (leaving, staying):
        wait_for(lambda log=watcher.log: "No worker for cuda" in log.read_text())
    leaving.send_signal(signal.SIGINT)
    assert leaving.wait(60) == 130
    assert staying.poll() is None

    assert json.loads(team.run("cancel", job_id, "--json").stdout)["state"] == "cancelled"
    assert staying.wait(60) == 1
    assert json.loads(team.run("retry", job_id, "--json").stdout)["state"] == "queued"


def test_a_terminal_gets_a_bar(team):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "optbench", "submit", team.folder / "spec.yaml", "--wait"]
    environment = team.environment | {"TERM": "xterm"}
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            for piece in iter(partial(terminal.read, 4096), b""):
                screen += piece
    assert process.returncode == 0
    assert "━" * 20 in screen.decode()
    assert "100%" in screen.decode()


def test_an_uploaded_table_is_named_by_a_spec_and_a_local_one_is_sent(team):
    rows = "".join(f"{i / 2},{i / 7}\n" for i in range(50))
    (team.folder / "line.csv").write_text(f"x,y\n{rows}")
    uploaded = team.run("upload", team.folder / "line.csv", "--target", "y")
    assert (
        uploaded.stdout == "line: regression, 40 training and 10 test examples\npredicts y from x\n"
    )

    spec = team.folder / "data.yaml"
    text = "workload: {model: mlp, steps: 1, dataset: [line, {file: line.csv, target: %s}]}"
    spec.write_text(f"optimizers: [adam]\nseeds: 1\n{text % 'z'}")
    refused = team.run("submit", spec)
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: workload.dataset[1].target: ")

    spec.write_text(f"optimizers: [{{name: adam, lr: -1}}]\n{text % 'y'}")
    assert team.run("submit", spec).stderr.startswith("error: optimizers[0].lr: ")
    with team.http(team.token("looker")) as http:
        assert "line-" not in http.get("/v1/catalog").text

    spec.write_text(f"optimizers: [adam]\nseeds: 1\n{text % 'y'}")
    runs = json.loads(team.run("submit", spec, "--wait", "--json").stdout)["runs"]
    named, sent = (run["workload"]["dataset"] for run in runs)
    assert named["content"] == sent["content"]


def test_a_token_works_until_it_is_revoked(team, report):
    token = team.token("bob")
    forbidden = team.run("cancel", report["job"]["id"], token=token)
    assert forbidden.returncode == 1
    assert "ask them, or an admin" in forbidden.stderr

    listed = team.run("token", "list").stdout
    assert token not in listed
    [token_id] = [line.split()[0] for line in listed.splitlines() if line.endswith("bob")]
    assert team.run("token", "revoke", token_id).returncode == 0
    refused = team.run("jobs", token=token)
    assert refused.returncode == 1
    assert "unknown or revoked" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "\x1b[2Jx"], 1, "no job has the id"),
        (["jobs", "--state", "done"], 2, "state: Input should be 'queued'"),
        (["submit", "armijo-exampels"], 2, "did you mean 'armijo-examples'"),
        (["run", "\x1b[2J.yaml"], 2, "cannot read \ufffd[2J.yaml"),
    ],
)
def test_a_mistake_gets_one_plain_line(team, arguments, status, message):
    ended = team.run(*arguments)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (status, "", 1)
    assert message in ended.stderr
    assert "\x1b" not in ended.stderr


def test_a_server_that_is_down_is_named(team):
    ended = team.run("jobs", url=(url := f"http://127.0.0.1:{free_port()}"))
    assert ended.returncode == 1
    assert ended.stderr.startswith(f"error: no answer from {url}")


def test_studies_are_listed_with_their_cost(here):
    costs = {each["name"]: each for each in json.loads(here.run("studies", "--json").stdout)}
    assert costs["autosgm-lenet"]["runs"] == 90  # the paper's count
    assert "optimizers:" in here.run("studies", "autosgm-lenet").stdout


@pytest.mark.parametrize(("command", "query"), [("export", ExportQuery), ("upload", Upload)])
def test_a_command_offers_every_option_of_its_route(here, command, query):
    offered = set(here.run(command, "--help").stdout.split())
    assert {f"--{field.replace('_', '-')}" for field in query.model_fields} <= offered


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "optbench", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"pydantic", "httpx2", "numpy", "sqlalchemy", "rich", "torch"}
