import itertools
from statistics import fmean

import pytest

from optbench.analysis.verdict.comparison import compare
from optbench.spec.errors import SpecError
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    FAILED,
    QUARTIC,
    RUNNING,
    accuracy,
    compared,
    compared_on_seeds,
    job_run,
    loss,
    planned,
    points,
    reader,
)

GOOD = [0.91, 0.93, 0.90, 0.95, 0.92]
POOR = [0.61, 0.62, 0.62, 0.60, 0.65]


def test_the_verdict_names_the_winner_its_margin_and_its_evidence():
    result = compared_on_seeds({"poor": POOR, "good": GOOD})
    assert [(row.rank, row.label, row.values) for row in result.ranking] == [
        (1, "good", GOOD),
        (2, "poor", POOR),
    ]
    assert (
        result.verdict == "good beats poor in test accuracy, by 30.20 points (p < 0.001, 5 seeds)."
    )


def test_a_loss_ranks_the_lowest_first():
    result = compared_on_seeds({"poor": POOR, "good": GOOD}, ask={"metric": "test_loss"})
    assert (result.winner, result.selected_on) == ("good", "val_loss")
    assert result.ranking[0].mean == pytest.approx(0.078)
    assert result.ranking[0].means["test_accuracy"] == pytest.approx(0.922)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        ({"baseline": "adm"}, "baseline: unknown label 'adm'; did you mean 'adam'"),
        ({"metric": "test_accuracy"}, "metric: this workload has no test_accuracy"),
    ],
)
def test_an_unknown_baseline_or_metric_is_refused(ask, message):
    with pytest.raises(SpecError, match=message):
        compared_on_seeds({"adam": [loss(1.0)]}, workload=QUARTIC, ask=ask)


def test_an_unfinished_job_shows_what_it_has_and_names_no_winner():
    result = compared_on_seeds({"good": GOOD, "poor": [*POOR[:4], RUNNING | accuracy(0.1)]})
    assert result.ranking[1].values == POOR[:4]
    assert (result.pairs[0].seeds, result.pairs[0].obstacle) == ([0, 1, 2, 3], "unfinished")
    assert result.verdict == "No verdict yet, with 1 run to go; good leads so far."


def test_a_job_that_is_still_searching_has_no_ranks():
    plan, search = planned({"a": {}, "b": {}}, tune={"budget": 2})
    runs = [job_run(search[0], accuracy(0.9)), *(job_run(run, RUNNING) for run in search[1:])]
    result = compare(plan, runs, reader())
    assert [row.rank for row in result.workloads[0].ranking] == [None, None]
    assert result.verdict == "No verdict yet, with 3 search runs to go."


def test_an_entry_that_failed_leaves_the_others_their_pair_but_nobody_the_win():
    result = compared_on_seeds({"broken": [FAILED] * 5, "good": GOOD, "poor": POOR})
    assert [pair.verdict for pair in result.pairs] == ["a"]
    assert (result.winner, result.ranking[-1].rank) == (None, None)
    assert result.verdict.endswith("; there is no result for broken.")


@pytest.mark.parametrize(
    ("better", "winner", "verdict"),
    [
        ("aa", "a", "a wins on all 2 workloads."),
        ("ab", None, "No entry wins everywhere: of 2 workloads, a wins on 1 and b wins on 1."),
        (
            "a-",
            None,
            "No entry wins everywhere: of 2 workloads, a wins on 1, with 1 undecided; "
            "a has the best mean rank, 1.",
        ),
        ("--", None, "No workload has a winner."),
    ],
)
def test_a_jobs_winner_wins_every_workload(better, winner, verdict):
    def outcome(run):
        return accuracy((GOOD if run.label == better[run.workload_index] else POOR)[run.spec.seed])

    result = compared({"a": {}, "b": {}}, outcome, workload=DIGITS | {"batch_size": [8, 16]})
    assert (result.winner, result.verdict) == (winner, verdict)


# By rate and decay: validation and test accuracy.
GRID = {(1, 0): (0.5, 0.6), (1, 1): (0.7, 0.55), (2, 0): (0.9, 0.8), (2, 1): (0.8, 0.85)}


def grid_result():
    def outcome(run):
        val, test = GRID.get(tuple(run.varied.values()), (None, None))
        return accuracy(test, val) if val else DIVERGED

    return compared({"a": {"lr": [2, 1, 3], "weight_decay": [0, 1]}}, outcome, seeds=1).workloads[0]


def test_spread_and_sensitivity_cover_the_grid_and_show_divergence():
    result = grid_result()
    assert result.ranking[0].budget == 6
    assert result.ranking[0].spread.model_dump() == {"low": 0.55, "high": 0.85, "diverged": 2}
    rate, decay = result.robustness[0].sensitivity
    assert (rate.values, rate.means) == ([1, 2, 3], [0.55, 0.8, None])
    assert (decay.values, decay.means) == ([0, 1], [0.8, 0.85])


def test_the_expected_best_is_the_mean_over_every_possible_draw():
    curve = grid_result().robustness[0].expected_best
    assert [point.budget for point in curve] == [1, 2, 3, 4, 5, 6]
    for point in curve:
        draws = itertools.combinations([*GRID.values(), (0, None), (0, None)], point.budget)
        best = [max(draw, key=lambda each: each[0])[1] for draw in draws]
        assert point.mean == pytest.approx(fmean(filter(None, best)))
        assert point.diverged == pytest.approx(best.count(None) / len(best))


def falling_at(step):
    steps = [20, 40, 60, 80, 100]
    return points([0.4 if step and each >= step else 0.9 for each in steps], steps)


def timed(pace):
    def outcome(run):
        pacing = {"summary": {"seconds_per_pass": pace[run.label]}}
        return pacing if run.spec.timing else accuracy(0.9)

    return outcome


def test_cost_to_a_target_is_the_median_over_all_seeds_and_counts_a_line_searchs_passes():
    reached = {"plain": [20, 60, None], "search": [20, 20, 40], "slow": [20, None, None]}
    series = {
        "val_loss": lambda run: falling_at(reached[run.label][run.seed]),
        "passes": lambda run: points([9] * 10 + [5] * 90) if run.label == "search" else None,
    }
    result = compared(
        {label: {} for label in reached},
        timed({"plain": 0.5, "search": 0.25, "slow": 1}),
        series,
        seeds=3,
        workload=DIGITS | {"target": {"val_loss": 0.5}},
    )
    costs = {row.label: dict(row.to_target) for row in result.workloads[0].ranking}
    assert costs == {
        "plain": {"reached": 2, "steps": 60, "passes": 120, "seconds": 60},
        "search": {"reached": 3, "steps": 20, "passes": 140, "seconds": 35},
        "slow": {"reached": 1, "steps": None, "passes": None, "seconds": None},
    }


@pytest.mark.parametrize(
    ("workload", "values", "steps"),
    [
        (DIGITS, [1] * 4 + [0] + [1] * 35 + [0.2] * 60, 60),  # one lucky batch is not enough
        (QUARTIC, [1] * 4 + [0.2] * 96, 4),  # step 5 records the value after 4 updates
        (QUARTIC, [1] * 100, 100),  # only the summary has the value after the last
    ],
)
def test_when_a_training_loss_meets_its_target(workload, values, steps):
    result = compared_on_seeds(
        {"a": [loss(0.2)]},
        series={"train_loss": lambda run: points(values)},
        workload=workload | {"target": {"train_loss": 0.5}},
        metric="train_loss",
    )
    assert result.ranking[0].to_target.steps == steps


def test_a_profiles_score_is_its_area_from_1_to_4():
    reached = {"a": [20, 100, 40], "b": [40, 20, None]}
    result = compared(
        {"a": {}, "b": {}},
        timed({"a": 1, "b": 0.5}),
        {"val_loss": lambda run: falling_at(reached[run.label][run.workload_index])},
        seeds=1,
        workload=DIGITS | {"target": {"val_loss": 0.5}, "batch_size": [8, 16, 32]},
    )
    a, b, *by_seconds = result.profiles
    assert (a.ratios, a.tau, a.fraction) == ([1, 5, 1], [1, 4], [2 / 3, 2 / 3])
    assert (b.ratios, b.tau, b.fraction) == ([2, 1, None], [1, 2, 4], [1 / 3, 2 / 3, 2 / 3])
    assert (a.score, b.score) == pytest.approx((2 / 3, (1 / 3 + 2 * 2 / 3) / 3))
    assert [each.ratios for each in by_seconds] == [[1, 10, 1], [1, 1, None]]


@pytest.mark.parametrize(
    ("eigenvalues", "gradient", "bound"),
    [
        ([10.8651007] * 2, 1e-9, 0.0920378),  # the paper's Example 1
        ([1e-4, 2e-4], 1e-10, 2e4),  # flat, but converged
        ([0.4, 1000], 5.0, 6250),  # far from converged, but curved
        ([12 * 0.00025327**2] * 2, 4 * 0.00025327**3, None),  # Σ x⁴
        ([12 * 0.011**2] * 2, 4 * 0.011**3, None),
    ],
)
def test_a_line_search_gets_its_bound_unless_the_hessian_is_degenerate(
    eigenvalues, gradient, bound
):
    series = {
        "lr": lambda run: points(range(8), dtype=float),
        "grad_norm": lambda run: points([gradient], dtype=float),
    }
    ended = loss(0.0, point=[0.1, 0.1], hessian_eigenvalues=eigenvalues)
    result = compared(["backtracking", "adam"], lambda run: ended, series, workload=QUARTIC)
    [limit] = result.workloads[0].line_searches
    assert limit.degenerate == (bound is None)
    assert limit.rate_bound == (bound and pytest.approx(bound, rel=1e-6))
    assert limit.last_rates == [3, 4, 5, 6, 7]
