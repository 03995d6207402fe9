"""A real browser, and a team's deployment: Postgres, Redis, a server and a worker of its own."""

from contextlib import closing
from zipfile import ZipFile

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.api.web.browsers import watched
from tests.servers import finished
from tests.worker.cluster import Cluster

SPEC = """\
name: in a browser </script>
workload: {model: mlp, dataset: digits, epochs: 3}
optimizers: [{name: autosgm, lr: [1e-3, 1e-2]}, {name: sgd, lr: 0.1, label: "</script><b>"}]
seeds: 2
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("browser"))) as cluster:
        cluster.launch_worker()
        cluster.deployment.secret = cluster.token
        yield cluster.deployment


def test_sign_in_submit_watch_change_a_chart_and_download(chromium, server):
    with watched(chromium, f"{server.url}/") as page:
        page.goto(f"{server.url}/sign-in#{server.secret}")
        page.get_by_role("link", name="Start from an example").click()
        expect(page.locator("#plan")).to_contain_text("45 runs")
        page.get_by_label("Job spec").fill(SPEC.replace("autosgm", "autosg"))
        expect(page.locator("#plan")).to_contain_text("did you mean 'autosgm'?")
        page.get_by_label("Job spec").fill(SPEC)
        expect(page.locator("#plan")).to_contain_text("6 runs")
        page.get_by_role("button", name="Submit").click()

        expect(page.locator("h1")).to_have_text("in a browser </script> succeeded")
        expect(page.locator("figure")).to_have_count(7)
        for figure in page.locator("figure").all():
            figure.scroll_into_view_if_needed()
            expect(figure.locator("svg.marks")).to_be_visible()
        first = page.locator("figure").first
        first.scroll_into_view_if_needed()
        first.get_by_label("Series").select_option("val_loss")
        page.get_by_label("Along").select_option("passes")
        expect(first.locator(".role-axis-title")).to_have_text(["passes", "validation loss"])
        expect(first.locator(".legend")).to_contain_text("</script><b>")

        with page.expect_download() as figure:
            first.get_by_role("link", name="SVG").click()
        assert ">passes<" in figure.value.path().read_text()
        page.get_by_text("Export").click()
        with page.expect_download() as table:
            page.get_by_role("link", name="Parquet").click()
        assert pd.read_parquet(table.value.path()).run_id.nunique() == 6

        page.get_by_text("Export").click()
        with page.expect_download() as paper:
            page.get_by_role("link", name="paper.zip").click()
        assert "method.tex" in ZipFile(paper.value.path()).namelist()

        page.get_by_text("Add seeds").click()
        page.get_by_label("How many").fill("1")
        page.get_by_role("button", name="Train").click()
        expect(page.locator("#title")).to_contain_text("· 9 runs")


def test_a_page_follows_a_job_and_fits_a_phone(chromium, server):
    endless = SPEC.replace("epochs: 3", "epochs: 100000")
    job = server.http(server.secret).post("/v1/jobs", content=endless).json()
    with watched(chromium, f"{server.url}/", viewport={"width": 360, "height": 700}) as page:
        page.goto(f"{server.url}/jobs/{job['id']}")
        page.get_by_label("Token").fill(f" {server.secret} ")
        page.get_by_role("button", name="Sign in").click()
        page.locator("figure").first.scroll_into_view_if_needed()
        line = page.locator("figure .mark-line path").first
        expect(line).not_to_have_attribute("d", line.get_attribute("d"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("h1")).to_contain_text("cancelled")


def test_the_html_export_draws_its_charts_offline(chromium, server, tmp_path):
    http = server.http(server.secret)
    entry = {"name": "adam", "label": "</script>"}
    paths = {"name": "</script>", "workload": {"function": "rosenbrock"}, "optimizers": [entry]}
    job = finished(http, http.post("/v1/jobs", json=paths).json())
    report = tmp_path / "report.html"
    report.write_bytes(http.get(f"/v1/jobs/{job['id']}/export?format=html").content)
    with watched(chromium, report.as_uri(), offline=True) as page:
        page.goto(report.as_uri())
        expect(page.locator(".legend")).to_have_text(["</script>"] * 4)
        curve = page.locator("figure").nth(1)
        ticks = curve.locator(".role-axis-label").first
        before = ticks.text_content()
        curve.locator(".plot").press("+")
        expect(ticks).not_to_have_text(before)
        curve.get_by_role("button", name="</script>").click()
        expect(curve.locator(".mark-line path")).to_be_hidden()


def test_the_api_s_own_page_works_offline(chromium, server):
    with watched(chromium, f"{server.url}/") as page:
        page.goto(f"{server.url}/docs")
        expect(page.locator('[data-path="/v1/jobs/{job_id}/export"]')).to_be_visible()
