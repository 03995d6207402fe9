import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.verdict import searched
from optbench.analysis.reports import sections
from optbench.analysis.verdict.statistics import Sample, residual_std
from tests.analysis.jobs import DIVERGED, QUARTIC, accuracy, compared, loss

RANGE = {"lr": {"uniform": [0.01, 1]}, "weight_decay": {"uniform": [0, 1]}}


def on_a_slope(steepness, lead=0.01):
    """The final seeds agree that `a` leads. The searches' own results lie on a slope."""

    def outcome(run):
        if run.phase == "search":
            return accuracy(0.7 - steepness * run.spec.configuration.hyperparameters["lr"])
        return accuracy(0.7 + (run.label == "a") * (lead + run.spec.seed / 1e4))

    return outcome


def test_a_lead_that_another_search_could_undo_is_no_win_and_names_a_budget():
    [result] = compared({"a": RANGE, "b": RANGE}, on_a_slope(0.2), tune={"budget": 8}).workloads
    [pair] = result.pairs
    assert (pair.verdict, pair.obstacle) == ("inconclusive", "search")
    assert pair.interval[0] < 0 < min(pair.differences)
    assert f"luck of the search (a budget of about {pair.budget_needed} would" in result.verdict
    assert sections.pairs(result).rows[0][-1] == f"needs budget ~{pair.budget_needed}"
    assert pair.budget_needed > 8


@pytest.mark.parametrize(("steepness", "lead"), [(0.001, 0.01), (0.2, 0.15)])
def test_a_flat_top_or_a_wide_lead_wins(steepness, lead):
    entries = {"a": RANGE, "b": RANGE}
    assert compared(entries, on_a_slope(steepness, lead), tune={"budget": 8}).winner == "a"


@pytest.mark.parametrize(("fixed", "winner"), [("b", "a"), ("a", None)])
def test_only_a_search_that_lost_can_have_been_too_unlucky(fixed, winner):
    entries = {"a": RANGE, "b": RANGE} | {fixed: {"lr": 0.1}}
    assert compared(entries, on_a_slope(0.2), tune={"budget": 8}).winner == winner


def test_a_list_that_was_tried_in_full_leaves_nothing_to_luck():
    entries = {label: {"lr": [0.1, 0.5, 0.9]} for label in "ab"}
    assert compared(entries, on_a_slope(0.5), tune={"budget": 8}).winner == "a"


def test_one_try_in_a_range_names_no_winner():
    result = compared({"a": RANGE, "b": RANGE}, on_a_slope(0), tune={"budget": 1})
    assert result.workloads[0].pairs[0].obstacle == "search"


@pytest.mark.parametrize(("factor", "winner"), [(0.9, None), (1e-12, "a")])
def test_on_a_test_function_the_search_is_the_only_luck(factor, winner):
    def outcome(run):
        return loss(run.varied["lr"] * (factor if run.label == "a" else 1))

    result = compared({"a": {}, "b": {}}, outcome, workload=QUARTIC, tune={"budget": 8})
    assert result.winner == winner


def test_on_one_axis_without_noise_the_luck_is_half_the_step_between_the_best_two():
    entries = {label: {"lr": {"uniform": [0.01, 1]}} for label in "ab"}
    [result] = compared(entries, on_a_slope(0.2), tune={"budget": 8}).workloads
    best, second, *_ = (each.varied["lr"] for each in result.robustness[0].configurations)
    assert result.pairs[0].search_luck == pytest.approx(0.2 * (second - best) / 2)


def test_what_is_left_of_a_race_is_the_residual_of_a_two_way_analysis_of_variance():
    table = np.random.default_rng(0).normal(size=(3, 4))
    design = np.hstack([np.repeat(np.eye(3), 4, axis=0), np.tile(np.eye(4), (3, 1))[:, 1:]])
    _, [squares], rank, _ = np.linalg.lstsq(design, table.ravel())
    assert residual_std(table.tolist()) == pytest.approx(math.sqrt(squares / (12 - rank)))
    assert residual_std([[1, 2]]) is residual_std([[1], [2]]) is residual_std([]) is None


@given(st.integers(2, 10), st.floats(0.1, 10), st.floats(0.001, 3))
def test_luck_never_makes_a_gap_surer(seeds, gap, luck):
    plain, lucky = Sample(seeds, gap, 1), Sample(seeds, gap, 1, luck)
    assert lucky.p >= plain.p
    assert lucky.interval[0] <= plain.interval[0]


def test_on_one_axis_twice_the_total_noise_is_found_four_times_in_five():
    twins = searched("bowl", axes=1, budget=8, depth=5, jobs=100)
    assert twins.found(2 * twins.noise) > 0.8


def test_a_leader_with_one_outstanding_try_beats_a_rival_whose_tries_all_fall_short():
    entries = {label: {"lr": {"uniform": [0.01, 1]}} for label in "ab"}

    def outcome(run):
        rate = run.varied["lr"]
        return loss(rate**100 if run.label == "a" else 1 + rate)

    assert compared(entries, outcome, workload=QUARTIC, tune={"budget": 8}).winner == "a"


@pytest.mark.parametrize("beyond", [DIVERGED, accuracy(0.1)])
def test_a_cliff_beside_the_best_adds_to_the_luck_of_several_axes(beyond):
    def luck(fallen):
        def outcome(run):
            rate = run.varied["lr"]
            return fallen if rate > 0.6 else accuracy(0.7 + rate / 5 + run.spec.seed % 7 / 1e4)

        [result] = compared({"a": RANGE, "b": RANGE}, outcome, tune={"budget": 7}).workloads
        return result.pairs[0].search_luck

    # Both searches are one round of the same points, with the same finalists.
    assert luck(beyond) > 1.1 * luck(accuracy(0.74))


@pytest.mark.parametrize("shape", ["cliff", "valley"])
def test_two_searches_of_an_uneven_space_seldom_have_a_winner(shape):
    assert searched(shape, axes=2, budget=8, depth=50, jobs=100).false_winners() < 0.12


def test_two_searches_of_one_space_seldom_have_a_winner():
    twins = searched("bowl", axes=3, budget=8, depth=50, jobs=100)
    # At a true 6%, 100 jobs stay under 12%. The seeds alone would name one in most of them.
    assert twins.false_winners() < 0.12
    assert twins.found(6 * twins.noise) > 0.8


def test_without_a_race_no_part_of_a_step_is_put_down_to_noise():
    def outcome(run):
        if run.phase == "search":
            return accuracy(0.7 - 0.2 * run.varied["lr"])
        return accuracy(0.7 + (run.label == "a") * run.spec.seed / 100)

    entries = {label: {"lr": {"uniform": [0.01, 1]}} for label in "ab"}
    [result] = compared(entries, outcome, tune={"budget": 8, "race": 0}).workloads
    best, second, *_ = (each.varied["lr"] for each in result.robustness[0].configurations)
    of_a_run = np.std(range(5), ddof=1) / 100 / math.sqrt(2)
    half_a_step = 0.2 * (second - best) / 2
    assert result.pairs[0].search_luck == pytest.approx(math.hypot(of_a_run, half_a_step))
