import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.verdict import Scenario, false_winners, gaps_found
from optbench.analysis.verdict.statistics import holm, sample
from tests.analysis.jobs import (
    DIVERGED,
    QUARTIC,
    accuracy,
    by_seed,
    compared,
    compared_on_seeds,
    loss,
)

A = [0.91, 0.93, 0.90, 0.95, 0.92]
B = [0.88, 0.91, 0.89, 0.90, 0.90]
C = [0.92, 0.88, 0.91, 0.86, 0.89]


def test_students_sleep_data_gives_its_textbook_interval_and_p():
    # Cushny and Peebles, as R's t.test(paired = TRUE) prints them.
    drugs = {
        "one": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
        "two": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    }
    table = {label: [loss(value) for value in values] for label, values in drugs.items()}
    [pair] = compared_on_seeds(table, metric="train_loss").pairs
    assert (pair.a, pair.b, pair.verdict) == ("one", "two", "a")
    assert pair.mean == pytest.approx(-1.58)
    assert pair.interval == pytest.approx((-2.4598858, -0.7001142))
    assert pair.p == pytest.approx(0.002833, abs=5e-7)


@given(st.integers(2, 30), st.integers(0, 1000), st.sampled_from([1e-20, 1, 1e30]))
def test_intervals_and_p_values_equal_scipys(seeds, draw, scale):
    values = dict(zip("ab", scale * np.random.default_rng(draw).random((2, seeds)), strict=True))
    table = {label: [loss(value) for value in own.tolist()] for label, own in values.items()}
    result = compared_on_seeds(table, metric="train_loss")
    [pair], leader = result.pairs, result.ranking[0]
    paired = stats.ttest_rel(values[pair.a], values[pair.b])
    alone = stats.ttest_1samp(values[leader.label], 0)
    assert pair.differences == (values[pair.a] - values[pair.b]).tolist()
    assert pair.p == pytest.approx(paired.pvalue, rel=1e-9)
    assert pair.interval == pytest.approx(tuple(paired.confidence_interval()), rel=1e-9, abs=0)
    assert leader.interval == pytest.approx(tuple(alone.confidence_interval()), rel=1e-9, abs=0)


def test_holm_multiplies_by_the_tests_left_and_never_reorders():
    assert holm([0.01, 0.04, 0.03, 0.005], 4) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, None, 0.01], 3) == pytest.approx([1.0, None, 0.03])


def test_p_is_corrected_for_the_pairs_of_the_workload():
    result = compared_on_seeds({"a": A, "b": B, "c": C})
    raw = stats.ttest_rel(A, B).pvalue
    pair = result.pairs[0]
    assert raw < 0.05 < 3 * raw
    assert (pair.p_uncorrected, pair.p) == pytest.approx((raw, 3 * raw))
    assert (pair.verdict, pair.obstacle, result.winner) == ("inconclusive", "noise", None)


def test_a_baseline_is_b_in_every_pair_and_leaves_fewer_to_correct_for():
    result = compared_on_seeds({"a": A, "b": B, "c": C}, baseline="a")
    assert [(pair.a, pair.b, pair.verdict) for pair in result.pairs] == [
        ("b", "a", "b"),
        ("c", "a", "inconclusive"),
    ]
    assert result.pairs[0].p == pytest.approx(2 * stats.ttest_rel(A, B).pvalue)
    assert "the baseline a beats b; it is undecided against c" in result.verdict


def test_many_entries_list_the_leaders_pairs_but_are_corrected_for_all():
    table = {"leader": A} | {f"e{number}": B for number in range(24)}
    result = compared_on_seeds(table)
    assert {pair.a for pair in result.pairs} == {"leader"}
    assert len(result.pairs) == 24
    assert result.pairs[0].p == 1  # 300 pairs at p = 0.019


def test_the_seeds_said_to_be_needed_give_the_test_its_power():
    found = sample(np.subtract(A, C).tolist())
    needed = found.size_needed(0.05)

    def power(size):
        return stats.nct.sf(
            stats.t.ppf(0.975, size - 1), size - 1, found.mean / found.std * size**0.5
        )

    assert power(needed) >= 0.8 > power(needed - 2)
    assert f"about {needed} would settle it" in compared_on_seeds({"a": A, "c": C}).verdict


def test_identical_results_are_called_identical():
    result = compared_on_seeds({"a": A, "b": A})
    [pair] = result.pairs
    assert (pair.verdict, pair.p, pair.interval) == ("identical", 1, (0, 0))
    assert [row.rank for row in result.ranking] == [1, 1]
    assert result.verdict == "a and b reach the same test accuracy."


def test_seeds_that_were_added_and_cancelled_leave_the_verdict_of_those_completed():
    cancelled = {"state": "cancelled"}
    result = compared(
        {"a": {}, "b": {}},
        by_seed({"a": [*A, 0.1, cancelled], "b": [*B, cancelled, cancelled]}),
        seeds=7,
    )
    [workload], before = result.workloads, compared_on_seeds({"a": A, "b": B})
    assert (workload.verdict, workload.winner, result.complete) == (before.verdict, "a", False)
    assert "3 runs did not finish, which leaves 5 seeds" in workload.findings[0].message


def test_one_seed_names_no_winner():
    result = compared_on_seeds({"a": [0.9], "b": [0.2]})
    [pair] = result.pairs
    assert (pair.verdict, pair.obstacle, pair.p, pair.interval) == (
        "inconclusive",
        "one_seed",
        None,
        None,
    )


@pytest.mark.parametrize(("lead", "verdict"), [(1, "inconclusive"), (40, "a")])
def test_a_lead_of_one_example_on_two_seeds_is_no_certainty(lead, verdict):
    table = {"a": [(300 + lead) / 360, (310 + lead) / 360], "b": [300 / 360, 310 / 360]}
    assert compared_on_seeds(table).pairs[0].verdict == verdict


def test_a_diverged_seed_counts_against_the_entry_whose_other_seeds_are_better():
    result = compared_on_seeds({"risky": [0.99, 0.99, DIVERGED, 0.99, 0.99], "steady": B})
    steady, risky = result.ranking
    assert (steady.label, risky.mean, risky.diverged) == ("steady", None, 1)
    assert risky.values == [0.99, 0.99, None, 0.99, 0.99]
    assert result.pairs[0].differences[2] is None
    assert result.pairs[0].verdict == "inconclusive"


def test_a_diverged_runs_last_finite_values_are_no_result():
    result = compared_on_seeds({"risky": [DIVERGED | accuracy(0.99)] * 5, "steady": B})
    assert result.winner == "steady"
    assert result.verdict == "steady beats risky in test accuracy, as risky diverged."


def test_entries_that_always_diverge_are_not_identical():
    result = compared_on_seeds({"a": [DIVERGED] * 3, "b": [DIVERGED] * 3})
    assert result.pairs[0].obstacle == "both_diverged"
    assert result.verdict == "No winner: every entry with a result diverged."


@pytest.mark.parametrize(
    ("other", "tune", "winner"),
    [([1e-3], None, None), ([1e-3, 1e-2], None, "a"), ([1e-3], {"budget": 4}, "a")],
)
def test_a_winner_needs_equal_grids_or_fresh_seeds(other, tune, winner):
    def outcome(run):
        return accuracy({"a": 0.9, "b": 0.5}[run.label] + run.spec.seed % 3 * len(run.config) / 1e4)

    result = compared({"a": {"lr": [1e-3, 1e-2]}, "b": {"lr": other}}, outcome, tune=tune)
    assert result.winner == winner
    assert ("the grids are unequal (2 and 1" in result.verdict) == (winner is None)


def test_a_narrow_lead_picked_from_many_good_configurations_is_not_a_win():
    def outcome(run, flat):
        peak = run.varied["lr"] == 1
        good = {"a": A if peak else A[::-1] if flat else [0.1] * 5, "b": B if peak else [0.1] * 5}
        return by_seed(good)(run)

    grids = {label: {"lr": list(range(1, 10))} for label in "ab"}
    assert compared(grids, lambda run: outcome(run, flat=False)).winner == "a"
    [pair] = compared(grids, lambda run: outcome(run, flat=True)).workloads[0].pairs
    assert pair.p < 0.05
    assert (pair.verdict, pair.obstacle) == ("inconclusive", "reused_seeds")


@pytest.mark.parametrize(("stop_reason", "verdict"), [("budget", "a"), ("converged", "identical")])
def test_a_test_function_needs_no_seeds_and_its_stopping_rule_picks_no_winner(stop_reason, verdict):
    table = {"a": [loss(1e-22) | {"stop_reason": stop_reason}]}
    table["b"] = [loss(1e-20) | {"stop_reason": stop_reason}]
    assert compared_on_seeds(table, workload=QUARTIC).pairs[0].verdict == verdict


OUTCOMES = st.sampled_from([0.0, 0.5, 1.0, DIVERGED, {"state": "failed"}, {"state": "queued"}, {}])


@given(st.integers(1, 4), st.integers(1, 3), st.booleans(), st.data())
def test_any_mix_of_outcomes_gives_finite_numbers_and_a_sentence(seeds, entries, tuned, data):
    def outcome(run):
        drawn = data.draw(OUTCOMES)
        return drawn if isinstance(drawn, dict) else accuracy(drawn)

    grids = {f"e{number}": {"lr": [0.1, 0.2]} for number in range(entries)}
    result = compared(grids, outcome, seeds=seeds, tune={"budget": 2} if tuned else None)
    json.dumps(result.model_dump(), allow_nan=False)
    assert result.verdict.endswith(".")
    assert "None" not in result.verdict
    assert result.complete or result.winner is None


@pytest.mark.parametrize(
    ("scenario", "seeds"),
    [
        (Scenario(), 3),
        (Scenario(4), 5),
        (Scenario(2, "tune"), 5),
        (Scenario(2, "grid", 8, peaked=True), 10),
    ],
)
def test_equally_good_entries_seldom_have_a_winner(scenario, seeds):
    # 500 jobs at a true 5% stay under 7.5%; benchmarks/verdict.py has the precise rates.
    assert false_winners(scenario, seeds, jobs=500) <= 0.075


def test_a_gap_of_two_standard_deviations_is_found_with_five_seeds():
    assert gaps_found(Scenario(gap=2), seeds=5, jobs=500) >= 0.85
