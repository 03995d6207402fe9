from optbench.analysis.leaderboard import FinishedRun, leaderboard
from optbench.spec.runs import Configuration
from tests.analysis.jobs import accuracy, planned, played


def runs(optimizer, lr, tests, val=0.5, state="succeeded", source=None):
    chosen = Configuration(optimizer=optimizer, source=source, hyperparameters={"lr": lr})
    return [
        FinishedRun(chosen, True, seed, state, accuracy(test, val)["summary"], "cpu", str(seed))
        for seed, test in enumerate(tests)
    ]


def finished(run):
    is_final = run.phase == "final"
    return FinishedRun(run.configuration, is_final, run.seed, run.state, run.summary, "cpu", run.id)


def rows(*groups):
    workload = planned(["adam"])[0].workloads[0].workload
    return leaderboard(workload, (run for group in groups for run in group)).rows


def test_each_optimizer_stands_at_its_best_on_validation_data_with_its_budget():
    found = rows(
        runs("adam", 1, [0.5, 0.75], val=0.9),
        runs("adam", 2, [1, 1], val=0.8),
        runs("sgd", 3, [0.75, 0.75]),
        runs("sgd", 4, [0, 0], state="failed"),
    )
    assert [(row.rank, row.config, row.mean, row.budget, row.runs) for row in found] == [
        (1, "sgd lr=3", 0.75, 1, 2),
        (2, "adam lr=1", 0.625, 2, 4),
    ]


def test_a_repeated_configuration_and_seed_counts_once():
    [row] = rows(runs("adam", 1, [0.5, 0.75]), runs("adam", 1, [0.5]))
    assert (row.values, row.runs) == ([0.5, 0.75], 2)


def test_one_lucky_seed_does_not_replace_a_repeated_result():
    [row] = rows(runs("adam", 1, [0.7] * 3, val=0.7), runs("adam", 2, [0.9], val=0.9))
    assert (row.config, row.budget) == ("adam lr=1", 2)


def test_divergence_ranks_last_and_each_version_of_a_plugin_has_its_own_row():
    found = rows(
        runs("Lion", 1, [0.9], state="diverged", source="old"),
        runs("Lion", 1, [0.1], source="new"),
    )
    assert [(row.source, row.mean) for row in found] == [("new", 0.1), ("old", None)]


def test_a_tuned_entry_is_scored_without_its_search_seed():
    plan, stage = planned(["adam"], tune={"budget": 4}, seeds=3)
    ended = played(plan, stage, lambda run: accuracy(1.0 if run.phase == "search" else 0.5))
    [row] = rows(map(finished, ended))
    assert (row.seeds, row.mean, row.budget, row.runs) == ([0, 1, 2], 0.5, 4, 4 + 3 * 2 + 3)


def test_a_row_is_named_by_all_that_differs_from_the_defaults():
    groups = {"head": {"name": "adamw", "eps": 0.5}, "bias": {"momentum": 0}}
    entry = {"name": "sgd", "lr": 0.1, "momentum": 0.9, "schedule": "cosine", "groups": groups}
    [row] = rows(map(finished, played(*planned([entry]), lambda run: accuracy(0.5))))
    assert row.config == (
        "sgd lr=0.1 momentum=0.9 schedule=cosine head=adamw(lr=0.001,eps=0.5) bias=(momentum=0)"
    )
