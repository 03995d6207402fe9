import html
import re
import subprocess
import sys
import traceback

import pytest

from optbench.results.progress import Outcome
from optbench.spec.documents import read_document
from optbench.store.tables import JobRow
from optbench.studies import list_studies
from tests.api.made_up import LABELS, NAME, SPEC, finished_job, plain_job
from tests.store.team import spec


@pytest.fixture(scope="module")
def job(team):
    return finished_job(team)


@pytest.fixture(scope="module")
def browser(sign_in):
    return sign_in()


def words(response):
    """What a reader sees."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def test_empty_pages_say_what_to_do(browser):
    assert "Clear the filters" in words(browser.get("/jobs?name=nothing-of-this-name&state=&tag="))


def test_names_stay_text_on_every_page(browser, job, team):
    run = next(run for run in team.runs(job) if run.label == LABELS[1])
    for path in ("/jobs", f"/jobs/{job.id}", f"/runs/{run.id}?job={job.id}", f"/new?job={job.id}"):
        page = browser.get(path).raise_for_status()
        assert NAME in words(page)
        assert not re.search("<b>|<i>|<img src=x", page.text)
        assert "unsafe" not in page.headers["content-security-policy"]


def test_every_link_and_chart_of_a_job_works(browser, job):
    page = browser.get(f"/jobs/{job.id}?workload=1&metric=val_accuracy").text
    addresses = re.findall(r'(?:href|data-source)="(/[^"]*)"', page)
    slow = re.compile("format=(pdf|svg|png|html)|vega")
    assert sum("/chart?" in each for each in addresses) == 10
    for address in {html.unescape(each) for each in addresses if not slow.search(each)}:
        assert browser.get(address).status_code == 200, address


def test_an_entry_has_one_colour_in_the_ranking_the_charts_and_its_run(browser, job, team):
    page = browser.get(f"/jobs/{job.id}").text
    [colour] = set(re.findall(r'fill="(#\w+)"/></svg>(?:<a [^>]*>)?constructor', page))
    run = next(run for run in team.runs(job) if run.label == "constructor")
    alone = browser.get(f"/runs/{run.id}/chart?job={job.id}&label=constructor").json()
    assert alone["layer"][0]["encoding"]["color"]["scale"]["range"] == [colour]
    only = browser.get(f"/jobs/{job.id}/chart?label=constructor&workload=0").json()
    assert only["layer"][0]["encoding"]["color"]["scale"]["range"] == [colour]


def test_the_leaderboard_lists_the_best_configuration(browser, job):
    assert re.search(
        r"mlp on digits chosen on validation accuracy .* 1 adam lr=",
        words(browser.get("/leaderboard")),
    )


def test_a_row_of_the_leaderboard_leads_to_all_its_runs_and_a_run_to_its_jobs(browser, team):
    first, second = (
        plain_job(team, [{"name": "adam", "lr": [0.1, 0.2]}, other], steps=30, cache=True)
        for other in ("sgd", "adamw")
    )
    [row] = re.findall(r'href="(/runs\?[^"]*=adam&[^"]*)"', browser.get("/leaderboard").text)
    linked = re.findall(r'href="/runs/(\d+)"', browser.get(html.unescape(row)).text)
    assert sorted(linked) == sorted(run.id for run in team.runs(first, optimizer="adam"))
    page = browser.get(f"/runs/{linked[0]}").text
    assert re.findall(r'href="/jobs/(\w+)"', page) == [second.id, first.id]


def test_the_queue_says_who_holds_a_device_and_why_a_job_waits(browser, team):
    slot = team.slot()
    team.submit(spec(name="first"))
    held = team.claim(slot)
    team.submit(spec(name="second", device="cuda"), owner="other")
    seen = words(browser.get("/queue"))
    team.commit(held)
    assert "cpu busy first · 1 run for owner" in seen
    assert "Start one with optbench worker --device cuda" in seen


def test_a_failed_job_leads_to_its_run_s_error(browser, team):
    slot, failed = team.slot(), team.submit(spec([0.7]))
    team.commit(team.claim(slot), 3, Outcome("failed", "error", "KeyError: <x>"))
    page = browser.get(f"/jobs/{failed.id}").text
    [address] = re.findall(r'href="([^"]*)">Read the first failed', page)
    assert "KeyError: <x>" in words(browser.get(html.unescape(address)))
    assert browser.post(f"/jobs/{failed.id}/retry").json()["state"] == "queued"


def test_the_editor_offers_every_study_and_shows_its_plan(browser):
    for study in list_studies():
        page = browser.get(f"/new?study={study.name}").text
        [text] = re.findall(r"<textarea[^>]*>\n(.*)</textarea>", page, re.DOTALL)
        assert html.unescape(text) == study.text
    assert words(browser.post("/new/plan", json=SPEC)).startswith("24 runs, 960 steps")


def test_a_fault_in_the_editor_names_the_field_and_the_mend(browser):
    shown = words(browser.post("/new/plan", json=SPEC | {"optimizers": ["adamm"]}))
    assert shown.startswith(
        "Line 1 optimizers[0].name unknown optimizer 'adamm'; did you mean 'adam'?"
    )


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("workload:\n  model: mlp\n  dataset: digitz\noptimizers: [adam]", 3),
        ("optimizers:\n  - adam\n  - name: sgd\n    lr: -1\nworkload: {function: quartic}", 4),
        ("optimizers: [adam]\nseeds: 2\n\tname: x\nworkload: {function: quartic}", 3),
        ('{\n"optimizers": ["adam"],\n"workload": {"function": "quartic"},\n"seeds": 0\n}', 4),
        ("optimizers: [adam]\nworkload:\n  model: mlp\n", 2),
    ],
)
def test_a_fault_is_put_on_its_line(browser, text, line):
    assert words(browser.post("/new/plan", content=text)).startswith(f"Line {line} ")


def test_a_spec_from_a_program_or_an_old_job_is_edited_without_its_usual_labels(browser, team):
    def offered():
        [text] = re.findall(
            r"<textarea.*?\n(.*)</textarea>", browser.get(f"/new?job={sent.id}").text, re.DOTALL
        )
        return read_document(html.unescape(text).encode())

    document = spec(optimizers=["adam", {"name": "sgd", "label": "plain"}], device="cuda")
    sent = team.submit(document)
    assert offered() == document
    with team.db.write() as session:
        session.get(JobRow, sent.id).written = None
    old = offered()
    assert [part.get("label") for part in (*old["workload"], *old["optimizers"])] == [
        None,
        None,
        "plain",
    ]


def test_a_traceback_shows_its_cause_first(browser, team):
    try:
        try:
            {}["momentum"]
        except KeyError as missing:
            raise RuntimeError("no step\nat all") from missing
    except RuntimeError:
        error = traceback.format_exc()
    slot, failed = team.slot(), team.submit(spec([0.9]))
    team.commit(team.claim(slot), 3, Outcome("failed", "error", error))
    for path in (f"/jobs/{failed.id}", f"/runs/{team.runs(failed)[0].id}"):
        first = words(browser.get(path)).partition("Traceback")[0]
        assert re.search(r"RuntimeError: no step at all File .* from KeyError: 'momentum'", first)


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/jobs/ffffffff", 404, "No job has the id"),
        ("/nowhere", 404, "no page at this address"),
        ("/jobs?state=asleep", 422, "'queued'"),
        ("/jobs?name=%00", 422, "Name"),
        ("/runs/x", 422, "Run_id"),
        ("/new?study=baseline", 422, "did you mean 'baselines'"),
    ],
)
def test_an_error_is_a_page(browser, path, status, says):
    response = browser.get(path)
    assert response.status_code == status
    assert response.headers["content-type"].startswith("text/html")
    assert says in words(response)


def test_starting_the_server_loads_no_slow_library():
    code = "import sys, optbench.api.app; print({'altair', 'pyarrow', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
