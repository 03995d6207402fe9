import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.analysis.curves import curves
from optbench.analysis.series import thin
from optbench.results.curves import CurveQuery
from optbench.spec.errors import SpecError
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    RUNNING,
    accuracy,
    job_run,
    planned,
    played,
    points,
    reader,
)


def curve_of(seeds, outcomes=None, passes=None, **query):
    plan, stage = planned({"a": {}}, DIGITS | {"batch_size": 64}, seeds=len(seeds))
    runs = played(plan, stage, lambda run: (outcomes or {}).get(run.spec.seed, accuracy(0.9)))
    read = reader(
        runs, train_loss=lambda run: seeds[run.seed], passes=lambda run: passes and passes[run.seed]
    )
    [curve] = curves(plan, runs, read, CurveQuery(**query)).curves
    return curve


def test_seeds_of_unequal_length_give_a_mean_and_band_of_those_that_got_there():
    curve = curve_of([points([4, 2, 1]), points([6, 3]), None], {1: RUNNING, 2: RUNNING})
    assert (curve.x, curve.mean, curve.count) == ([1, 2, 3], [5, 2.5, 1], [2, 2, 1])
    assert (curve.low, curve.high, curve.downsampled) == ([4, 2, 1], [6, 3, 1], False)


def test_seeds_are_matched_by_step():
    curve = curve_of([points([1, 2], [10, 20]), points([3, 5], [10, 15])])
    assert (curve.x, curve.mean) == ([10, 15, 20], [2, 5, 2])


@pytest.mark.parametrize("last", [[], [math.nan], [math.inf]])
def test_the_mean_ends_where_a_seed_diverged_and_the_band_goes_on(last):
    curve = curve_of([points([4, 2, 1, 1]), points([6, 8, *last])], {1: DIVERGED | {"steps": 2}})
    assert (curve.mean, curve.high) == ([5, 5, None, None], [6, 8, 1, 1])
    assert [(each.seed, each.x) for each in curve.diverged] == [(1, 2)]


def test_a_seed_that_diverged_before_any_point_is_still_shown():
    curve = curve_of([None], {0: DIVERGED})
    assert (curve.x, curve.diverged[0].x) == ([], 7)


def test_x_in_epochs_and_in_passes():
    seeds = [points([1, 1], [2, 4]), points([1], [2])]
    per_epoch = (
        planned({"a": {}}, DIGITS | {"batch_size": 64})[0].workloads[0].workload.steps_per_epoch
    )
    assert curve_of(seeds, x="epochs").x == [2 / per_epoch, 4 / per_epoch]
    assert curve_of(seeds, x="passes").x == [4, 8]
    assert curve_of(seeds, passes=[points([3, 3, 3, 3]), points([9, 9])], x="passes").x == [12, 18]


def test_a_thinned_band_keeps_one_seeds_spike():
    values = np.random.default_rng(0).random((3, 70_000))
    values[1, 31_415] = 1.5
    curve = curve_of([points(each) for each in values], max_points=50)
    assert curve.downsampled
    assert len(curve.x) <= 50
    assert curve.high[curve.x.index(31_416)] == 1.5


def drawn(plan, runs, **query):
    read = reader(runs, train_loss=lambda run: points([1]))
    return curves(plan, runs, read, CurveQuery(**query)).curves


def test_a_query_picks_workloads_entries_and_best_configurations():
    grids = {"a": {"lr": [0.1, 0.2]}, "b": {"lr": [0.1, 0.2]}}
    plan, stage = planned(grids, DIGITS | {"batch_size": [8, 16]})
    runs = played(plan, stage, lambda run: accuracy(0.5, run.varied["lr"]))
    assert len(drawn(plan, runs)) == 8
    [best] = drawn(plan, runs, workload=1, label="b", configs="best")
    assert (best.workload_index, best.config, best.best) == (1, "b lr=0.2", True)
    for query in ({"workload": 2}, {"label": "c"}):
        with pytest.raises(SpecError):
            drawn(plan, runs, **query)


def test_the_search_is_drawn_until_there_are_final_runs():
    plan, search = planned({"a": {}}, tune={"budget": 4})
    searching = [job_run(run, RUNNING) for run in search]
    assert [curve.phase for curve in drawn(plan, searching)] == ["search"] * 4
    finished = played(plan, search, lambda run: accuracy(0.9))
    assert [curve.phase for curve in drawn(plan, finished)] == ["final"]


@given(st.lists(st.floats(width=32), max_size=200), st.integers(2, 40))
def test_thinning_keeps_the_ends_the_extremes_and_what_is_not_finite(values, most):
    whole = points(values)
    step, value = thin(whole, most)
    assert len(step) <= most
    assert (np.diff(step) > 0).all()
    np.testing.assert_array_equal(value, whole.value[step - 1])
    assert not values or (step[0], step[-1]) == (1, len(values))
    if most >= 3:
        assert np.isfinite(value).all() == np.isfinite(whole.value).all()
    if most >= 5 and (finite := [each for each in values if math.isfinite(each)]):
        assert {min(finite), max(finite)} <= set(value.tolist())
