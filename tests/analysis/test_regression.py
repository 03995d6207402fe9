import math

import numpy as np
import pytest

from optbench.analysis.verdict.comparison import compare
from optbench.analysis.verdict.regression import regressions
from optbench.results.comparison import Report
from optbench.spec.errors import SpecError
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    FAILED,
    QUARTIC,
    accuracy,
    by_seed,
    loss,
    planned,
    played,
    reader,
)

OLD = [0.900, 0.902, 0.898, 0.901, 0.899]


def report(outcome, entries=None, **fields):
    plan, stage = planned(entries or {"a": {}}, **fields)
    runs = played(plan, stage, outcome)
    return Report.model_construct(runs=runs, comparison=compare(plan, runs, reader()))


def of(values, **fields):
    return report(by_seed({"a": values}), seeds=len(values), **fields)


def kinds(old, new, tolerance=None):
    return [found.kind for found in regressions(old, new, tolerance)]


@pytest.mark.parametrize(
    ("change", "tolerance", "expected"),
    [
        (0, 0, []),
        (0.05, None, []),
        (-0.005, None, []),
        (-0.02, None, ["worse"]),
        (-0.005, 0.004, ["worse"]),
        (-0.02, 0.03, []),
    ],
)
def test_only_a_loss_of_accuracy_beyond_the_tolerance_is_a_regression(change, tolerance, expected):
    assert kinds(of(OLD), of([each + change for each in OLD]), tolerance) == expected


def test_a_higher_loss_is_a_regression_that_says_by_how_much():
    [found] = regressions(of([loss(1.0)], workload=QUARTIC), of([loss(2.0)], workload=QUARTIC), 0.5)
    assert found.message == (
        "a on quartic went from a training loss of 1 to 2, past the tolerance of 0.5."
    )


def test_the_default_tolerance_passes_rounding_that_acts_as_other_seeds_would():
    rng = np.random.default_rng(0)
    reports = [of(rng.normal(0.6, 0.01, 5).tolist()) for _ in range(300)]
    alarms = sum(
        bool(kinds(old, new)) for old, new in zip(reports[::2], reports[1::2], strict=True)
    )
    assert alarms <= 3


def test_a_new_divergence_is_a_regression_whatever_the_tolerance_and_an_old_one_is_not():
    diverging = of([*OLD[:4], DIVERGED])
    assert kinds(of(OLD), diverging, 1) == ["diverged"]
    assert kinds(diverging, diverging) == []


def test_a_new_divergence_away_from_the_best_configuration_counts():
    def diverging(run):
        return DIVERGED if run.varied["lr"] == 2 else accuracy(0.9)

    grid = {"a": {"lr": [1, 2]}}
    assert kinds(report(lambda run: accuracy(0.9), grid), report(diverging, grid)) == ["diverged"]


def test_an_entry_that_now_fails_is_a_regression():
    assert kinds(of(OLD), of([FAILED] * 5)) == ["no_result"]


def test_seeds_that_only_one_report_has_are_left_out():
    assert kinds(of(OLD[:2]), of([*OLD[:2], 0.1]), 0) == []


def test_a_report_with_nothing_in_common_is_refused():
    others = [
        of(OLD, workload=DIGITS | {"steps": 5}),
        of([FAILED] * 5),
        report(lambda run: accuracy(0.9), {"b": {}}),
    ]
    for old in others:
        with pytest.raises(SpecError, match="against: the old report has no result"):
            regressions(old, of(OLD), None)


@pytest.mark.parametrize("tolerance", [-1, math.nan, math.inf])
def test_a_tolerance_that_would_switch_the_gate_off_or_jam_it_is_refused(tolerance):
    with pytest.raises(SpecError, match="tolerance"):
        regressions(of(OLD), of(OLD), tolerance)
