import csv
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from optbench.results.exports import ExportQuery
from optbench.store.accounts.users import Caller
from optbench.store.errors import NotFound
from optbench.store.queue import control
from optbench.store.reads import exports
from tests.api.made_up import LABELS, SPEC, finished_job
from tests.latex import compile_latex


@pytest.fixture(scope="module")
def job(team):
    return finished_job(team)


@pytest.fixture(scope="module")
def export(http, job):
    def get(form, **query):
        return http.get(f"/v1/jobs/{job.id}/export", params={"format": form} | query)

    return get


def parquet(response):
    return pd.read_parquet(io.BytesIO(response.raise_for_status().content))


def test_parquet_equals_the_json_series_exactly(http, job, export):
    table, points = parquet(export("parquet")), 0
    for run in http.get(f"/v1/jobs/{job.id}/runs").json()["items"]:
        for name in http.get(f"/v1/runs/{run['id']}/series").json()["items"]:
            series = http.get(f"/v1/runs/{run['id']}/series/{name}").json()
            own = table[(table.run_id == run["id"]) & (table.series == name)]
            assert own.step.tolist() == series["step"]
            assert [each if np.isfinite(each) else None for each in own.value] == series["value"]
            described = own[["label", "config", "seed", "phase"]].drop_duplicates()
            assert described.values.tolist() == [[run[column] for column in described]]
            points += len(own)
    assert len(table) == points == 24 * (40 + 40 + 10 + 4)


def test_infinity_and_nan_stay_apart(export):
    table = parquet(export("parquet", series="train_loss", label="constructor", workload=1))
    assert set(table.workload) == {"mlp on digits batch_size=32"}
    ends = table[(table.config == "constructor lr=3") & (table.seed == 0)].value.tail(3)
    np.testing.assert_array_equal(ends, [-np.inf, np.inf, np.nan])


def test_csv_holds_the_same_numbers_and_no_formula(export):
    rows, table = list(csv.DictReader(io.StringIO(export("csv").text))), parquet(export("parquet"))
    np.testing.assert_array_equal([float(row["value"]) for row in rows], table.value)
    assert {row["label"] for row in rows} == {"'=SUM(A1)", *LABELS[1:]}
    assert not any(row["config"].startswith("=") for row in rows)


@pytest.mark.parametrize("at_once", [7, 40, 100])
def test_reading_in_parts_loses_and_doubles_nothing(export, monkeypatch, at_once):
    whole = parquet(export("parquet", workload=0))
    monkeypatch.setattr("optbench.analysis.series.POINTS_AT_ONCE", at_once)
    in_parts = parquet(export("parquet", workload=0))
    pd.testing.assert_frame_equal(in_parts, whole, check_categorical=False)


def test_a_job_deleted_during_its_export_breaks_the_download(team):
    doomed = finished_job(team, SPEC | {"cache": False, "seeds": 1})
    batches = exports.read_points(team.db, doomed.id, ExportQuery(format="csv"))
    next(batches)
    control.delete_job(team.db, Caller("owner"), doomed.id)
    with pytest.raises(NotFound):
        list(batches)


def test_the_latex_tables_compile_with_the_names_for_a_paper(export, tmp_path):
    tables = export("latex", rename=["constructor=Ours", "mlp on digits batch_size=16=Small"]).text
    assert r"\#1 \$5 \'{e}" in tables
    assert all(new in tables for new in ("Ours", "Small"))
    assert not any(old in tables for old in ("constructor", "size=16"))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    compile_latex(tmp_path, start + tables + r"\end{document}")


def test_tables_take_a_workload_a_metric_and_a_baseline(export):
    text = export("markdown", workload=1, metric="train_loss", baseline="constructor").text
    assert "batch_size=32" in text
    assert "batch_size=16" not in text
    assert "| training loss" in text
    assert text.count("− constructor |") == 2


def test_a_figure_shows_labels_as_text(export):
    picture = ElementTree.fromstring(export("svg", chart="boxes").content)
    assert set(LABELS) <= set(picture.itertext())


@pytest.mark.parametrize(("form", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_figures_come_as_files_with_plain_names(export, job, form, magic):
    response = export(form, series="lr/fc1.weight", x="passes", workload=1)
    assert response.content.startswith(magic)
    name = f"script-b-50-{job.id[:8]}-mlp-on-digits-batch_size-32-curves-lr-fc1-weight.{form}"
    assert response.headers["content-disposition"] == f'attachment; filename="{name}"'


@pytest.mark.parametrize(("fit", "points"), [("column", 234), ("5.5in", 396)])
def test_a_figure_for_a_paper_has_its_width_its_names_and_lines_that_differ_in_grey(
    export, fit, points
):
    chosen = {"label": LABELS[::2], "rename": "constructor=Ours", "y_max": 30}
    picture = ElementTree.fromstring(export("svg", fit=fit, **chosen).content)
    assert float(picture.get("width")) == pytest.approx(points, abs=1)
    words = set(picture.itertext())
    assert {"Ours", LABELS[0]} <= words
    assert not {"constructor", LABELS[1]} & words
    lines = picture.findall(".//*[@aria-roledescription='line mark']")
    assert len({line.get("stroke-dasharray") for line in lines}) == 2
    assert all("Times" in each.get("font-family") for each in picture.findall(".//{*}text"))


def test_the_exported_spec_reruns_the_job_from_the_cache(http, export, job):
    again = http.post("/v1/jobs", content=export("spec").content).json()
    assert again["spec"] == job.spec
    assert again["progress"]["cached"] == 24


@pytest.mark.parametrize(
    ("form", "query", "says"),
    [
        ("csv", {"series": "train_los"}, "did you mean 'train_loss'"),
        ("parquet", {"workload": 2}, "workloads are 0 to 1"),
        ("latex", {"baseline": "nobody"}, "unknown label"),
        ("pdf", {"chart": "paths"}, "two variables"),
        ("pdf", {"chart": "profiles"}, "`target`"),
        ("svg", {"chart": "sensitivity", "hyperparameter": "lrr"}, "did you mean 'lr'"),
        ("svg", {"serie": "lr"}, "did you mean 'series'"),
        ("svg", {"rename": "constructr=x"}, "did you mean 'constructor'"),
        ("svg", {"rename": f"constructor={LABELS[0]}"}, "one name"),
        ("svg", {"fit": "1cm"}, "2in to 20in"),
        ("svg", {"y_min": 2, "y_max": 1}, "less than y_max"),
        ("svg", {"y_min": 0, "scale": "log"}, "starts above 0"),
        ("xlsx", {}, "parquet"),
    ],
)
def test_a_bad_query_is_refused_with_the_mend(export, form, query, says):
    response = export(form, **query)
    assert response.status_code == 422
    assert says in response.json()["detail"]


def test_a_job_with_no_points_gives_an_empty_table(http, team):
    waiting = team.submit(SPEC | {"device": "cuda"})
    table = parquet(http.get(f"/v1/jobs/{waiting.id}/export?format=parquet&series=val_loss"))
    assert table.empty
    assert list(table)[-3:] == ["series", "step", "value"]
