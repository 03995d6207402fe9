from optbench.analysis.leaderboard import FinishedRun, leaderboard
from tests.analysis.jobs import accuracy, planned


def runs(optimizer, config, tests, val=0.5, state="succeeded", source=None):
    name = f"{optimizer} {config}"
    return [
        FinishedRun(
            optimizer,
            source,
            f"{name} {source}",
            name,
            seed,
            state,
            accuracy(test, val)["summary"],
            "cpu",
            f"{name} {seed}",
        )
        for seed, test in enumerate(tests)
    ]


def finished(run):
    return FinishedRun(
        run.optimizer,
        run.source,
        run.config,
        run.config,
        run.seed,
        run.state,
        run.summary,
        "cpu",
        run.id,
    )


def rows(*groups):
    workload = planned(["adam"])[0].workloads[0].workload
    return leaderboard(workload, (run for group in groups for run in group)).rows


def test_each_optimizer_stands_at_its_best_on_validation_data_with_its_budget():
    found = rows(
        runs("adam", "chosen", [0.5, 0.75], val=0.9),
        runs("adam", "lucky on test", [1, 1], val=0.8),
        runs("sgd", "only", [0.75, 0.75]),
        runs("sgd", "broken", [0, 0], state="failed"),
    )
    assert [(row.rank, row.config, row.mean, row.budget, row.runs) for row in found] == [
        (1, "sgd only", 0.75, 1, 2),
        (2, "adam chosen", 0.625, 2, 4),
    ]


def test_a_repeated_configuration_and_seed_counts_once():
    [row] = rows(runs("adam", "x", [0.5, 0.75]), runs("adam", "x", [0.5]))
    assert (row.values, row.runs) == ([0.5, 0.75], 2)


def test_one_lucky_seed_does_not_replace_a_repeated_result():
    [row] = rows(runs("adam", "repeated", [0.7] * 3, val=0.7), runs("adam", "once", [0.9], val=0.9))
    assert (row.config, row.budget) == ("adam repeated", 2)


def test_divergence_ranks_last_and_each_version_of_a_plugin_has_its_own_row():
    found = rows(
        runs("Lion", "x", [0.9], state="diverged", source="old"),
        runs("Lion", "x", [0.1], source="new"),
    )
    assert [(row.source, row.mean) for row in found] == [("new", 0.1), ("old", None)]
