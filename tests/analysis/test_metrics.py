"""A problem's own metrics work wherever the built-in ones do."""

import pytest

from optbench.analysis.charts import Source, draw
from optbench.analysis.leaderboard import leaderboard
from optbench.analysis.reports.documents import to_markdown
from optbench.analysis.verdict.regression import regressions
from optbench.client.results import Items
from optbench.results.comparison import Comparison
from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError
from optbench.spec.series import leading_series, series_info
from tests.analysis.jobs import VAE, compared, planned, played, points, reader
from tests.analysis.test_leaderboard import finished
from tests.analysis.test_regression import report

ENTRIES = {"a": {"lr": [0.1, 0.2]}, "b": {"lr": [0.1, 0.2]}}


def elbo(test, val=None):
    val = test if val is None else val
    held_out = {"test_elbo": test, "val_elbo": val, "test_miss": -test / 1e3, "val_miss": 0.1}
    return {"summary": held_out | dict.fromkeys(["train_loss", "val_loss", "test_loss"], 1.0)}


def outcome(run):
    """The higher rate is better on validation data, and the lower one on test data."""
    rate, lead = run.varied["lr"], (run.label == "b") * (10 + run.spec.seed / 10)
    return elbo(-100 + lead - 10 * rate, val=-100 + rate)


def test_a_declared_metric_chooses_ranks_and_is_written_without_a_unit():
    comparison = compared(ENTRIES, outcome, workload=VAE)
    [result] = comparison.workloads
    assert (result.metric, result.selected_on) == ("test_elbo", "val_elbo")
    assert [row.config for row in result.ranking] == ["b lr=0.2", "a lr=0.2"]
    assert result.verdict.startswith("b beats a in test elbo, by 10.2 (")
    assert "| b lr=0.2 | -91.8 ± 0.2 |" in to_markdown("job", comparison)


def test_a_fraction_that_should_fall_is_shown_in_percent():
    [result] = compared(ENTRIES, outcome, workload=VAE, metric="test_miss").workloads
    assert result.verdict.startswith("b beats a in test miss, by 1.02 points")


def test_a_result_says_the_direction_and_unit_of_each_metric():
    sent = compared(ENTRIES, outcome, workload=VAE).model_dump(mode="json")
    [result] = sent["workloads"]
    assert (result["higher_is_better"], result["unit"]) == (True, None)
    assert result["metrics"]["val_miss"] == {
        "name": "val_miss",
        "better": "lower",
        "unit": "fraction",
    }
    assert Comparison.model_validate(sent).workloads[0].measure.better == "higher"


def test_a_metric_that_the_workload_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(SpecError, match="no test_accuracy; choose from test_elbo, test_miss"):
        planned(ENTRIES, VAE, metric="test_accuracy")


def test_a_target_is_met_in_the_declared_direction():
    curve = {"val_elbo": lambda run: points([-300, -150, -110], [20, 40, 60])}
    workload = VAE | {"target": {"val_elbo": -200}}
    [result] = compared(ENTRIES, outcome, curve, workload=workload).workloads
    assert result.ranking[0].to_target.steps == 40


@pytest.mark.parametrize(("now", "kinds"), [(-120, ["worse"]), (-100.5, []), (-80, [])])
def test_the_gate_follows_the_declared_direction(now, kinds):
    old, new = (report(lambda _, at=at: elbo(at), workload=VAE) for at in (-100, now))
    new.comparison.workloads[0].workload.problem.__dict__["source"] = "edited"
    assert [found.kind for found in regressions(old, new, None)] == kinds


def test_a_leaderboard_a_chart_and_a_data_frame_take_a_declared_metric():
    plan, stage = planned(ENTRIES, VAE, seeds=3)
    runs = played(plan, stage, outcome)
    [row] = leaderboard(runs[0].workload, [finished(run) for run in runs if run.label == "a"]).rows
    assert row.mean == -102
    boxes = draw(Source(plan, runs, reader(), [], ChartQuery(chart="boxes")))
    assert boxes["layer"][0]["encoding"]["y"]["title"] == "test elbo"
    assert Items(runs).to_pandas()["val_elbo"].max() == -99.8


def test_a_page_leads_with_the_loss_the_choosing_metric_and_the_rates():
    metrics = planned(ENTRIES, VAE)[0].workloads[0].workload.metrics
    names = ["effective_lr", "grad_norm", "log/norm", "lr", "lr/fc", "train_loss", *metrics]
    assert leading_series(names, metrics) == ["train_loss", "val_elbo", "lr", "effective_lr"]
    titles = [series_info(name, metrics).title for name in ("log/norm", "lr/fc", "val_elbo")]
    assert titles == ["norm", "learning rate of fc", "validation elbo"]
