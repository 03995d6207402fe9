import json
from contextlib import suppress

import altair as alt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from optbench.analysis.charts import Source, draw
from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError
from tests.analysis.jobs import DIGITS, DIVERGED, accuracy, loss, planned, played, points, reader


def drawn(optimizers, outcome, stored, workload=DIGITS, seeds=2, **query):
    plan, stage = planned(optimizers, workload, seeds=seeds)
    runs = played(plan, stage, outcome)
    return draw(Source(plan, runs, reader(runs, **stored), list(stored), ChartQuery(**query)))


def layers(spec, mark):
    """The encoding and the rows of each layer with this mark."""
    found = [layer for layer in spec["layer"] if layer["mark"]["type"] == mark]
    return [
        (layer["encoding"], spec["datasets"][(spec | layer)["data"]["name"]]) for layer in found
    ]


def fine(_):
    return accuracy(0.9)


def falling(run):
    return points(1 / np.arange(1, run.steps + 1))


def test_a_curve_is_the_mean_over_seeds_inside_their_range():
    spec = drawn({"a": {}}, fine, {"train_loss": lambda run: points([4 + 2 * run.seed, 1])})
    [(_, line)], [(_, band)] = layers(spec, "line"), layers(spec, "area")
    assert [(row["x"], row["y"]) for row in line] == [(1, 5), (2, 1)]
    assert (band[0]["low"], band[0]["high"]) == (4, 6)


@pytest.mark.parametrize(("metric", "best"), [(None, 2), ("test_loss", 1)])
def test_the_best_that_is_drawn_is_the_best_in_the_metric_asked_for(metric, best):
    def outcome(run):
        return {"summary": dict.fromkeys(run.spec.workload.metrics, run.varied["lr"] / 10)}

    rates = {"train_loss": lambda run: points([run.varied["lr"]] * 2)}
    [(_, line)] = layers(drawn({"a": {"lr": [1, 2]}}, outcome, rates, metric=metric), "line")
    assert {(row["name"], row["y"]) for row in line} == {("a", best)}


def test_one_spike_in_a_long_run_stays_in_the_band_and_on_the_axis():
    values = np.random.default_rng(0).uniform(1, 2, 70_000)
    values[31_234] = 40
    spec = drawn(
        {"a": {}}, fine, {"train_loss": lambda _: points(values)}, DIGITS | {"steps": 70_000}
    )
    [(encoding, band)], [(_, line)] = layers(spec, "area"), layers(spec, "line")
    assert len(band) <= 600
    assert (
        {row["x"]: row["high"] for row in band}[31_235] == 40 == encoding["y"]["scale"]["domain"][1]
    )
    assert all(1.3 < row["y"] < 1.8 for row in line)


def test_smoothing_takes_the_mean_between_evaluations():
    spec = drawn({"a": {}}, fine, {"train_loss": lambda _: points(range(1, 41))}, smooth=True)
    [(_, line)] = layers(spec, "line")
    assert [(row["x"], row["y"]) for row in line] == [(20, 10.5), (40, 30.5)]


def test_divergence_is_marked_and_does_not_flatten_the_others():
    def series(run):
        return points([2, 1e10, 1e30, np.nan]) if run.label == "wild" else falling(run)

    def outcome(run):
        return DIVERGED | {"steps": 4} if run.label == "wild" else fine(run)

    spec = drawn({"calm": {}, "wild": {"lr": 9}}, outcome, {"train_loss": series}, seeds=1)
    [(encoding, _)], [(_, crosses)] = layers(spec, "line"), layers(spec, "point")
    assert crosses == [{"name": "wild", "x": 4}]
    assert encoding["y"]["scale"]["domain"] == pytest.approx([0.01, 2])


def test_rates_are_on_a_log_axis_where_a_skipped_step_is_a_gap():
    spec = drawn({"a": {}}, fine, {"lr": lambda _: points([0.5, 0, 0.25])}, series="lr")
    [(encoding, line)] = layers(spec, "line")
    assert encoding["y"]["scale"]["type"] == "log"
    assert [row["y"] for row in line] == [0.5, None, 0.25]


def test_runs_of_very_unequal_length_get_a_log_axis_that_keeps_their_early_steps():
    def outcome(run):
        return loss(0) | {"steps": 21 if run.label == "quick" else 50_000}

    entries, long = {"slow": {}, "quick": {"lr": 1}}, BOWL | {"steps": 50_000}
    [(encoding, line)] = layers(drawn(entries, outcome, {"train_loss": falling}, long), "line")
    slow = [row["x"] for row in line if row["name"] == "slow"]
    assert encoding["x"]["scale"]["type"] == "log"
    assert slow[:100] == list(range(1, 101))
    assert slow == sorted(set(slow))
    assert (slow[-1], len(slow) <= 600) == (50_000, True)


def test_a_configuration_is_picked_by_whole_words_of_its_name():
    entries, series = {"a": {"lr": [0.3, 0.35]}, "b": {"lr": [0.3, 1]}}, {"train_loss": falling}
    [(_, line)] = layers(drawn(entries, fine, series, config="lr=0.3"), "line")
    assert {row["name"] for row in line} == {"a lr=0.3", "b lr=0.3"}
    with pytest.raises(SpecError, match=r"did you mean 'lr=0\.3'"):
        drawn(entries, fine, series, config="lr=.3")


def test_many_entries_never_share_both_colour_and_dash():
    entries = {f"entry {at}": {"lr": 1 + at} for at in range(20)}
    [(encoding, _)] = layers(drawn(entries, fine, {"train_loss": falling}), "line")
    looks = zip(
        *(encoding[each]["scale"]["range"] for each in ("color", "strokeDash")), strict=True
    )
    assert len({str(look) for look in looks}) == 20


def test_boxes_hold_the_quartiles_of_each_batch_size():
    def outcome(run):
        return accuracy(run.spec.workload.batch_size / 100 + run.spec.seed / 10)

    spec = drawn({"a": {}}, outcome, {}, DIGITS | {"batch_size": [10, 20]}, seeds=5, chart="boxes")
    [(_, boxes)] = layers(spec, "bar")
    assert [box["x"] for box in boxes] == ["10", "20"]
    quartiles = [boxes[1][name] for name in ("low", "first", "y", "third", "high")]
    assert quartiles == pytest.approx([0.2, 0.3, 0.4, 0.5, 0.6])


@pytest.mark.parametrize(("entries", "angle"), [(2, 0), (20, -90)])
def test_the_boxes_of_one_workload_stand_over_their_names(entries, angle):
    labels = [f"entry {at}" for at in range(entries)]
    spec = drawn(
        {label: {"lr": at + 1} for at, label in enumerate(labels)}, fine, {}, chart="boxes"
    )
    [(encoding, _)] = layers(spec, "bar")
    assert encoding["x"]["scale"]["domain"] == labels
    assert encoding["x"]["axis"]["labelAngle"] == angle


def test_sensitivity_plots_the_metric_at_each_value_and_marks_divergence():
    def outcome(run):
        return DIVERGED if run.varied["lr"] == 10 else accuracy(run.varied["lr"])

    spec = drawn({"a": {"lr": [0.01, 0.1, 10]}}, outcome, {}, chart="sensitivity")
    [(encoding, dots)], [(_, crosses)] = layers(spec, "circle"), layers(spec, "point")
    assert encoding["x"]["scale"]["type"] == "log"
    assert [(row["x"], row["y"]) for row in dots] == [(0.01, 0.01), (0.1, 0.1), (10, None)]
    assert [row["x"] for row in crosses] == [10]


BOWL = {"function": {"expression": "x**2 + 4*y**2"}, "start": [2, 1], "steps": 3}


def test_a_path_runs_from_start_to_end_over_true_contours():
    series = {"point/0": lambda _: points([2, 1, -1]), "point/1": lambda _: points([1, -1, 0.5])}
    spec = drawn({"a": {}}, lambda _: loss(0, point=[0, 0]), series, BOWL, chart="paths")
    (_, contours), (_, path) = layers(spec, "line")
    np.testing.assert_allclose(
        [(row["x"], row["y"]) for row in path], [(2, 1), (1, -1), (-1, 0.5), (0, 0)], atol=1e-12
    )
    for line in {row["line"] for row in contours}:
        heights = [row["x"] ** 2 + 4 * row["y"] ** 2 for row in contours if row["line"] == line]
        assert np.ptp(heights) < 0.01


def test_a_runaway_path_is_crossed_where_it_leaves_the_map():
    series = {
        "point/0": lambda _: points([2, 1e3, -1e308], dtype=float),
        "point/1": lambda _: points([1, 1, 1], dtype=float),
    }
    spec = drawn({"a": {}}, lambda _: DIVERGED, series, BOWL, chart="paths")
    encoding, [cross] = layers(spec, "point")[-1]
    assert (cross["x"], cross["y"]) == pytest.approx((encoding["x"]["scale"]["domain"][1], 1))
    zoomed = drawn({"a": {}}, lambda _: DIVERGED, series, BOWL, chart="paths", x_min=2.5, x_max=3)
    assert layers(zoomed, "line")[-1][1] == layers(spec, "line")[-1][1]


@pytest.mark.parametrize(
    "chart", ["curves", "layers", "sensitivity", "tuning", "boxes", "profiles"]
)
def test_every_chart_is_valid_vega_lite(chart):
    series = dict.fromkeys(["train_loss", "lr/fc1.weight"], falling)
    workloads = DIGITS | {"batch_size": [10, 20], "target": {"train_loss": 0.5}}
    spec = drawn({"a": {"betas": [[0.9, 0.9], [0.5, 0.9]]}}, fine, series, workloads, chart=chart)
    assert any(spec["datasets"].values())
    alt.Root.validate(spec | {"datasets": {}})


def test_too_many_panels_are_refused_with_the_mend():
    workloads = DIGITS | {"batch_size": list(range(1, 30))}
    with pytest.raises(SpecError, match="choose a `workload`"):
        drawn({"a": {}}, fine, {"train_loss": falling}, workloads, seeds=1)


@settings(max_examples=40)
@given(st.lists(st.floats(), min_size=1, max_size=6), st.sampled_from(["auto", "linear", "log"]))
def test_any_values_give_strict_json(values, scale):
    series = {"train_loss": lambda _: points(values, dtype=float)}
    spec = drawn({"a": {}}, lambda _: loss(1), series, BOWL, scale=scale)
    assert json.loads(json.dumps(spec, allow_nan=False))["layer"]


def blowing_up(run):
    return (
        points(10.0 ** np.minimum(np.arange(run.steps), 14))
        if run.label == "wild"
        else falling(run)
    )


@pytest.mark.parametrize("chart", ["curves", "boxes"])
def test_a_loss_that_blows_up_and_stays_finite_is_marked_off_the_scale(chart):
    def outcome(run):
        return accuracy(-1e14 if run.label == "wild" else 0.5)

    entries = {"calm": {}, "wild": {"lr": 9}}
    spec = drawn(entries, outcome, {"train_loss": blowing_up}, chart=chart, metric="test_loss")
    [(encoding, _), *_], [(_, arrows)] = (
        layers(spec, "area") + layers(spec, "line") + layers(spec, "circle"),
        layers(spec, "point"),
    )
    assert encoding["y"]["scale"]["domain"][1] <= 1
    assert {row["name"] for row in arrows} == {"wild"}
    assert arrows[0]["value"] == pytest.approx(1e14)


def test_within_limits_every_step_is_drawn_and_the_other_axis_fits_them():
    long = DIGITS | {"steps": 70_000}
    spec = drawn({"a": {}}, fine, {"train_loss": falling}, long, x="passes", x_min=1001, x_max=1200)
    [(encoding, line)] = layers(spec, "line")
    assert [row["x"] for row in line] == list(range(1000, 1201, 2))
    assert encoding["x"]["scale"]["domain"] == [1001, 1200]
    assert encoding["y"]["scale"]["domain"] == pytest.approx([1 / 600, 1 / 501])


def test_a_hidden_entry_keeps_its_colour_and_has_no_line():
    entries, series = {"a": {}, "b": {"lr": 1}, "c": {"lr": 2}}, {"train_loss": falling}
    [(whole, _)] = layers(drawn(entries, fine, series), "line")
    [(encoding, line)] = layers(drawn(entries, fine, series, hide="b"), "line")
    assert encoding["color"] == whole["color"]
    assert {row["name"] for row in line} == {"a", "c"}


def test_the_values_that_a_search_drew_are_no_ticks():
    plan, stage = planned({"a": {"lr": {"log_uniform": [1e-4, 1]}}}, tune={"budget": 6})
    runs = played(plan, stage, fine)
    query = ChartQuery(chart="sensitivity", hyperparameter="lr")
    [(encoding, _)] = layers(draw(Source(plan, runs, reader(), [], query)), "circle")
    assert all(tick == float(f"{tick:.0e}") for tick in encoding["x"]["axis"]["values"])


@settings(max_examples=40)
@given(
    st.sampled_from(["curves", "sensitivity", "boxes", "paths"]),
    st.dictionaries(
        st.sampled_from(["x_min", "x_max", "y_min", "y_max"]), st.floats(-1e300, 1e300), max_size=3
    ),
    st.sampled_from(["auto", "log"]),
)
def test_any_limits_give_a_chart_or_a_refusal(chart, limits, scale):
    series = dict.fromkeys(
        ["train_loss", "point/0", "point/1"], lambda _: points([2, 1, 0.5], dtype=float)
    )
    with suppress(SpecError, ValidationError):
        spec = drawn(
            {"a": {"lr": [1, 2]}},
            lambda _: loss(1),
            series,
            BOWL,
            chart=chart,
            scale=scale,
            **limits,
        )
        assert json.loads(json.dumps(spec, allow_nan=False))["layer"]
