import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.analysis.verdict.comparison import compare
from optbench.tuning.stages import more_seeds, next_stage
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    FAILED,
    QUARTIC,
    accuracy,
    compared,
    job_run,
    loss,
    planned,
    played,
    reader,
)

TUNED = {"tune": {"budget": 4, "race": 0}, "seeds": 3}
TARGET = DIGITS | {"target": {"val_loss": 0.5}}


def rate(run):
    return run.spec.configuration.hyperparameters["lr"]


def misleading(run):
    """Validation favours the highest rate, and test data the lowest."""
    return accuracy(test=1 - rate(run), val=rate(run))


def test_each_entrys_best_on_validation_data_trains_on_fresh_seeds():
    plan, search = planned({"a": {}, "b": {"lr": {"log_uniform": [1e-6, 1e-5]}}}, **TUNED)
    phase, finals = next_stage(plan, "search", [job_run(run, misleading(run)) for run in search])
    highest = {label: max(rate(run) for run in search if run.label == label) for label in "ab"}
    assert phase == "final"
    assert [(run.spec.seed, run.label, rate(run)) for run in finals] == [
        (seed, label, highest[label]) for seed in range(3) for label in "ab"
    ]
    assert not {run.spec.seed for run in finals} & {run.spec.seed for run in search}


def lucky_at_the_highest_rate(run):
    """Lower rates are better, but the search's first seed says the opposite."""
    return accuracy(0.5 + rate(run) / 100 * (1 if run.spec.seed == 1_000_000 else -1))


def raced(outcome=lucky_at_the_highest_rate, workload=DIGITS, seeds=5, **tune):
    grid = {"a": {"lr": [1, 2, 3, 4, 5]}}
    plan, stage = planned(grid, workload, tune={"budget": 5} | tune, seeds=seeds)
    runs = played(plan, stage, outcome)
    race = [run for run in runs if run.phase == "search"][5:]
    return plan, runs, [(run.hyperparameters["lr"], run.seed - 1_000_000) for run in race]


def test_the_best_three_race_on_further_seeds_and_the_winner_is_scored():
    plan, runs, race = raced()
    assert race == [(lr, seed) for seed in (1, 2, 3) for lr in (5, 4, 3)]
    assert [run.config for run in runs if run.phase == "final"] == ["a lr=3"] * 5
    assert (plan.runs, plan.steps) == (len(runs), 100 * len(runs))


def test_a_race_leaves_the_search_described_on_the_seeds_that_all_of_it_had():
    plan, runs, _ = raced()
    [result] = compare(plan, runs, reader()).workloads
    assert [(each.config[-1], each.seeds) for each in result.robustness[0].configurations] == [
        (lr, 1) for lr in "54321"
    ]
    assert (result.ranking[0].config, result.ranking[0].budget) == ("a lr=3", 5)


@pytest.mark.parametrize(
    ("fields", "further"),
    [({"seeds": 1}, 0), ({"seeds": 2}, 1), ({"race": 0}, 0), ({"race": 5, "seeds": 1}, 5)],
)
def test_a_race_is_shorter_with_few_final_seeds_unless_it_is_given(fields, further):
    assert len(raced(**fields)[2]) == 3 * further


def test_a_test_function_has_no_race():
    assert raced(lambda run: loss(rate(run)), QUARTIC)[2] == []


@pytest.mark.parametrize(("mishap", "chosen"), [(DIVERGED, "a lr=4"), (FAILED, "a lr=3")])
def test_in_a_race_divergence_loses_and_a_failure_only_voids_its_seed(mishap, chosen):
    def outcome(run):
        is_hit = (rate(run), run.spec.seed) == (3, 1_000_002)
        return mishap if is_hit else lucky_at_the_highest_rate(run)

    assert raced(outcome)[1][-1].config == chosen


def test_a_configuration_that_diverged_does_not_race():
    _, _, race = raced(lambda run: DIVERGED if rate(run) > 2 else accuracy(rate(run) / 10))
    assert {lr for lr, _ in race} == {1, 2}


@given(st.integers(0, 1000), st.booleans(), st.sampled_from(["test_accuracy", "test_loss"]))
def test_other_test_results_change_no_selection(draw, tuned, metric):
    def chosen(test_draw):
        val, test = np.random.default_rng(draw), np.random.default_rng([draw, test_draw])
        result = compared(
            {"a": {"lr": [1, 2, 3, 4]}, "b": {"lr": [1, 2, 3, 4]}},
            lambda run: accuracy(test.random(), int(val.integers(3)) / 4),  # with many ties
            tune={"budget": 4} if tuned else None,
            metric=metric,
            seeds=2,
        ).workloads[0]
        order = [[each.config for each in entry.configurations] for entry in result.robustness]
        return {row.label: row.config for row in result.ranking}, order

    assert chosen(1) == chosen(2)


def test_without_validation_data_the_training_loss_chooses():
    def outcome(run):
        return {"summary": {"test_accuracy": rate(run), "train_loss": rate(run)}}

    workload = DIGITS | {"dataset": {"name": "digits", "validation": 0}}
    [result] = compared({"a": {"lr": [0.1, 0.2]}}, outcome, workload=workload).workloads
    assert (result.selected_on, result.ranking[0].config) == ("train_loss", "a lr=0.1")


def test_validation_loss_breaks_a_tie_in_accuracy():
    def outcome(run):
        return {"summary": accuracy(0.9)["summary"] | {"val_loss": 1 / rate(run)}}

    assert compared({"a": {"lr": [1, 2]}}, outcome).workloads[0].ranking[0].config == "a lr=2"


def test_of_runs_that_converged_to_the_lowest_minimum_the_cheapest_is_chosen_and_listed_first():
    ends = {1: (1e-24, 90), 2: (1e-21, 30), 3: (0.5, 5), 4: (1e-20, 20)}

    def outcome(run):
        value, steps = ends[rate(run)]
        return loss(value) | {"steps": steps, "stop_reason": "converged"}

    grids = {"a": {"lr": [1, 2, 3]}, "b": {"lr": [1, 3, 4]}}
    [result] = compared(grids, outcome, workload=QUARTIC).workloads
    assert [(row.rank, row.config) for row in result.ranking] == [(1, "b lr=4"), (1, "a lr=2")]
    assert result.verdict == "b and a reach the same training loss, b in the fewest passes."


def test_a_configuration_with_a_diverged_seed_is_not_chosen_for_its_other_seeds():
    def outcome(run):
        return DIVERGED if (rate(run), run.spec.seed) == (0.9, 4) else accuracy(rate(run))

    result = compared({"a": {"lr": [0.5, 0.9]}}, outcome)
    assert result.workloads[0].ranking[0].config == "a lr=0.5"


def test_an_entry_that_only_failed_is_left_out_and_one_that_only_diverged_goes_on():
    plan, search = planned({"fails": {}, "diverges": {}, "works": {}}, TARGET, **TUNED)
    outcomes = {"fails": FAILED, "diverges": DIVERGED, "works": accuracy(0.9)}
    runs = played(plan, search, lambda run: outcomes[run.label])
    assert {run.label for run in runs if run.phase == "final"} == {"diverges", "works"}
    assert [run.label for run in runs if run.phase == "timing"] == ["works"]


def test_a_search_that_wholly_failed_ends_the_job():
    plan, search = planned({"a": {}}, TARGET, **TUNED)
    assert next_stage(plan, "search", [job_run(run, FAILED) for run in search]) is None


def test_only_workloads_with_a_target_are_timed_at_the_chosen_configuration():
    plan, finals = planned({"a": {"lr": [0.1, 0.2]}}, [DIGITS, TARGET], seeds=[7, 3])
    phase, [timed] = next_stage(plan, "final", [job_run(run, misleading(run)) for run in finals])
    assert phase == timed.phase == "timing"
    assert (timed.workload_index, timed.config, timed.spec.seed) == (1, "a lr=0.2", 7)
    assert timed.spec.timing


@pytest.mark.parametrize("ended", ["search", "final", "timing"])
def test_no_stage_is_given_twice(ended):
    plan, search = planned({"a": {}}, TARGET, **TUNED)
    assert next_stage(plan, ended, played(plan, search, misleading)) is None


def test_a_retried_search_run_that_turns_out_best_gets_its_own_final_runs():
    plan, search = planned({"a": {}}, **TUNED)
    best = max(search, key=rate)
    runs = played(plan, search, lambda run: FAILED if run is best else misleading(run))
    retried = [job_run(best, misleading(best)) if run.state == "failed" else run for run in runs]
    phase, finals = next_stage(plan, "final", retried)
    assert (phase, [run.config for run in finals]) == ("final", [best.config] * 3)
    ended = retried + [job_run(run, misleading(run)) for run in finals]
    assert [run.config for run in more_seeds(plan, ended, [3])] == [best.config]


@pytest.mark.parametrize(("tune", "configurations"), [(None, 2), ({"budget": 4}, 1)])
def test_more_seeds_repeat_the_final_configurations_of_models_alone(tune, configurations):
    plan, stage = planned({"a": {"lr": [0.1, 0.2]}}, [QUARTIC, DIGITS], tune=tune, seeds=2)
    runs = played(plan, stage, lambda run: misleading(run) if run.workload_index else loss(1.0))
    added = more_seeds(plan, runs, [1, 2, 3])
    assert len(added) == 2 * configurations
    assert {(run.workload_index, run.phase, run.spec.seed) for run in added} == {
        (1, "final", 2),
        (1, "final", 3),
    }
    assert added[-1].config == "a lr=0.2"
