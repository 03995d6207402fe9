import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.tuning.stages import next_stage
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    FAILED,
    accuracy,
    compared,
    job_run,
    planned,
    played,
)


def rate(run):
    return run.spec.configuration.hyperparameters["lr"]


def best_at(lr):
    return lambda run: accuracy(0.9 - math.log10(rate(run) / lr) ** 2 / 100)


def searched(entry, budget, outcome, workload=DIGITS, **tune):
    runs = played(*planned([entry], workload, tune={"budget": budget} | tune, seeds=1), outcome)
    return [run for run in runs if run.phase == "search"], runs[-1]


def test_rounds_come_nearer_to_the_best_than_an_even_grid():
    entry, bests = {"name": "adam", "lr": {"log_uniform": [1e-8, 1]}}, np.geomspace(1e-7, 0.1, 12)
    found = [searched(entry, 20, best_at(best))[1].hyperparameters["lr"] for best in bests]
    # 20 even points over 8 decades miss by a quarter of their spacing on average.
    assert np.abs(np.log10(found / bests)).mean() < 0.6 * (8 / 20 / 4)


@pytest.mark.parametrize("cliff", [0.2, 0.37, 0.55, 0.71, 0.9])
def test_on_one_axis_each_round_closes_in_on_a_cliff(cliff):
    def outcome(run):
        return DIVERGED if rate(run) > cliff else accuracy(rate(run))

    _, final = searched({"name": "adam", "lr": {"uniform": [0.001, 1]}}, 16, outcome)
    assert 0 <= cliff - final.hyperparameters["lr"] < 0.5 / 16


@pytest.mark.parametrize("best", [1e-7, 30])
def test_a_default_range_widens_to_a_best_beyond_it(best):
    [result] = compared(["adam"], best_at(best), tune={"budget": 20}).workloads
    assert 0.5 < result.ranking[0].varied["lr"] / best < 2
    assert not [each for each in result.findings if each.code == "edge_of_grid"]


def test_a_users_range_is_kept_and_its_edge_is_a_finding():
    entry = {"name": "adam", "lr": {"log_uniform": [2e-5, 0.2]}}
    [result] = compared([entry], best_at(30), tune={"budget": 20}).workloads
    assert 0.1 < result.ranking[0].varied["lr"] <= 0.2
    assert [each.code for each in result.findings] == ["edge_of_grid"]


def test_a_default_range_moves_down_where_all_of_it_diverges():
    def outcome(run):
        return DIVERGED if rate(run) > 1e-5 else accuracy(0.9)

    assert searched("adam", 8, outcome)[1].state == "succeeded"


def test_a_range_widens_no_further_than_the_optimizer_allows():
    tried, _ = searched("autosgm", 20, best_at(1e-9))
    assert 1e-5 < min(run.hyperparameters["lr"] for run in tried) < 2e-5


@settings(max_examples=25)
@given(st.sampled_from(sorted(OPTIMIZERS)), st.integers(1, 70), st.sampled_from([None, 0.5]))
def test_a_search_tries_its_budget_of_valid_configurations_and_repeats_exactly(name, budget, short):
    (tried, _), (again, _) = (searched(name, budget, best_at(0.01), short=short) for _ in range(2))
    assert len({run.configuration.model_dump_json() for run in tried}) == len(tried) == budget
    assert [run.configuration for run in tried] == [run.configuration for run in again]
    for run in tried:
        OPTIMIZERS[name].hyperparameters.model_validate(run.hyperparameters)


def test_an_unset_rate_is_searched_beside_a_range_of_another_value():
    decay = {"weight_decay": {"log_uniform": [1e-3, 0.1]}}

    def outcome(run):
        noise = math.sin(run.spec.seed + 1e3 * rate(run)) / 1000
        return accuracy(best_at(0.03)(run)["summary"]["test_accuracy"] + noise)

    [result] = compared({"baseline": decay, "mine": {}}, outcome, tune={"budget": 8}).workloads
    assert all(0.01 < row.hyperparameters["lr"] < 0.1 for row in result.ranking)
    assert result.winner is None


def test_the_unset_rate_of_a_groups_optimizer_is_searched_too():
    entry = {"name": "sgd", "lr": 0.1, "groups": {"head": {"name": "adamw"}}}
    tried, _ = searched(entry, 8, best_at(0.1))
    assert len({run.groups["head"].hyperparameters["lr"] for run in tried}) == 8


@pytest.mark.parametrize(
    ("entry", "budget", "axes"),
    [
        ("adamw", 16, ["lr"]),
        ("adamw", 24, ["lr", "weight_decay"]),
        ("adamw", 48, ["lr", "weight_decay", "betas.0", "schedule.warmup_fraction"]),
        ("sgd", 48, ["lr", "weight_decay", "momentum", "schedule.warmup_fraction"]),
        ("backtracking", 48, ["lr", "weight_decay"]),
        ({"name": "sgd", "weight_decay": 0}, 24, ["lr", "momentum"]),
        ({"name": "sgd", "lr": {"log_uniform": [0.01, 1]}}, 48, ["lr"]),
        ({"name": "sgd", "lr": 0.1}, 48, []),
    ],
)
def test_a_default_space_grows_with_the_budget(entry, budget, axes):
    plan, _ = planned([entry], tune={"budget": budget})
    again, _ = planned(plan.spec.model_dump(mode="json")["optimizers"], tune={"budget": budget})
    assert list(plan.entries[0].space) == axes
    assert again.entries == plan.entries


def test_the_further_axes_are_trained_and_their_best_is_found():
    def outcome(run):
        chosen = run.spec.configuration
        warm_up = chosen.schedule.warmup_fraction if chosen.schedule else 0
        return accuracy(0.5 + warm_up - abs(chosen.hyperparameters["betas"][0] - 0.6))

    _, final = searched("adamw", 64, outcome)
    assert final.hyperparameters["betas"] == [pytest.approx(0.6, abs=0.03), 0.999]
    assert final.schedule.warmup_fraction > 0.15


LM = {"model": {"name": "lm", "layers": 1}, "dataset": "tiny_shakespeare", "steps": 100}
EMBEDDING, HEAD = "groups.embedding.lr", "groups.head.lr"


@pytest.mark.parametrize(
    ("entry", "workload", "axes"),
    [
        ("adamw", LM, ["lr", EMBEDDING, HEAD]),
        ("muon", LM | {"model": ["LM", {"name": "lm", "width": 64}]}, ["lr", EMBEDDING, HEAD]),
        ("adamw", [LM, DIGITS], ["lr", "weight_decay", "betas.0"]),
        ({"name": "muon", "adamw_lr": 0.01}, LM, ["lr", "weight_decay", "momentum"]),
        ({"name": "sgd", "groups": {"head": {"lr": 1}}}, LM, ["lr", EMBEDDING, "weight_decay"]),
        ("dadapt_adam", LM, ["lr", "weight_decay", "betas.0"]),
        ("backtracking", LM, ["lr", "weight_decay"]),
    ],
)
def test_on_lm_the_rates_of_roles_come_next_where_an_entry_can_take_them(entry, workload, axes):
    plan, _ = planned([entry], workload, tune={"budget": 36})
    again, _ = planned(**plan.spec.model_dump(mode="json"))
    assert list(plan.entries[0].space) == axes
    assert again.entries == plan.entries


@pytest.mark.parametrize(("name", "best"), [("adamw", 0.003), ("sgd", 0.1), ("lion", 3e-4)])
def test_on_lm_each_optimizer_finds_the_rates_of_its_roles(name, best):
    wanted = {"weight": best, "embedding": 50 * best, "head": best / 4}

    def misses(chosen):
        rates = {role: group.hyperparameters["lr"] for role, group in chosen.groups.items()}
        lr = chosen.hyperparameters["lr"]
        return np.log10([rates.get(role, lr) / at for role, at in wanted.items()])

    def outcome(run):
        return accuracy(-np.square(misses(run.spec.configuration)).sum())

    _, final = searched(name, 44, outcome, LM)
    assert np.abs(misses(final)).max() < 0.3


def test_weight_decay_is_left_alone_where_the_training_loss_chooses():
    workload = DIGITS | {"dataset": {"name": "digits", "validation": 0}}
    tried, _ = searched("adam", 24, best_at(0.01), workload)
    assert {run.hyperparameters["weight_decay"] for run in tried} == {0}


def test_a_short_first_round_guides_and_a_full_run_is_chosen():
    def outcome(run):
        is_short = run.spec.workload.steps < 100
        return accuracy(best_at(0.01)(run)["summary"]["val_accuracy"] + is_short / 10)

    plan, stage = planned(["adam"], tune={"budget": 12, "short": 0.25}, seeds=1)
    runs = played(plan, stage, outcome)
    assert [run.workload.steps for run in runs] == [25] * 4 + [100] * 9
    assert runs[-1].config in [run.config for run in runs[4:-1]]
    assert plan.steps == 1000


def test_a_first_round_that_failed_goes_on_once_it_is_retried():
    plan, first = planned(["adam"], tune={"budget": 8})
    assert next_stage(plan, "search", [job_run(run, FAILED) for run in first]) is None
    phase, second = next_stage(plan, "search", [job_run(run, accuracy(0.9)) for run in first])
    assert (phase, len(second)) == ("search", 4)


def test_a_ranking_shows_the_passes_that_each_search_took():
    [result] = compared(["adam"], best_at(0.01), tune={"budget": 8}).workloads
    assert result.ranking[0].search_passes == (8 + 3 * 3) * 100 * 2
