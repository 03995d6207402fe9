"""Verdicts over several workloads, and over several jobs."""

import math

import pytest

from optbench.analysis.charts import Source, draw
from optbench.analysis.reports import sections
from optbench.analysis.verdict.comparison import compare, compare_jobs
from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError
from tests.analysis.jobs import DIGITS, accuracy, compared, planned, played, reader

RATES = {label: {"lr": [0.01, 0.02, 0.04, 0.08]} for label in ("base", "mine")}
BY_EPOCHS = {"model": "mlp", "dataset": "digits", "epochs": 2}


def scaling(run):
    """The best rate doubles with the batch. `mine` leads by a point for each 16 examples."""
    batch = run.spec.workload.batch_size
    off = math.log2(run.varied["lr"] / 0.01 / (batch / 16)) ** 2 / 10
    return accuracy(0.8 - off + (run.label == "mine") * (batch / 1600 + (run.spec.seed - 2) / 1e4))


@pytest.mark.parametrize(
    ("workload", "found"),
    [
        (BY_EPOCHS | {"batch_size": [64, 16]}, [("batch_size", [16, 64], [1, 0])]),
        (DIGITS | {"batch_size": [16, 64]}, [("batch_size", [16, 64], [0, 1])]),
        (DIGITS | {"steps": [100, 200]}, [("steps", [100, 200], [0, 1])]),
        (
            DIGITS | {"model": {"name": "mlp", "hidden": [[32], [8]]}},
            [("model.hidden", [[8], [32]], [1, 0])],
        ),
        (DIGITS | {"model": ["mlp", "logistic"]}, []),
        ([DIGITS | {"batch_size": 16}, DIGITS | {"steps": 7}], []),
    ],
)
def test_workloads_that_differ_in_one_size_are_a_transfer(workload, found):
    result = compared(["adam"], lambda run: accuracy(0.9), workload=workload, seeds=1)
    assert [(each.varies, each.values, each.workloads) for each in result.transfers] == found


def test_a_transfer_gives_the_best_rates_and_the_gap_to_the_baseline():
    result = compared(RATES, scaling, workload=BY_EPOCHS | {"batch_size": [16, 32, 64]})
    [transfer] = result.transfers
    mine = transfer.entries[1]
    assert (mine.best_rates, mine.gaps) == ([0.01, 0.02, 0.04], pytest.approx([0.01, 0.02, 0.04]))
    table = list(sections.across(result).values())[1]
    assert table.rows[-1] == ["mine − base", "+1.00", "+2.00", "+4.00"]


def test_its_charts_fit_each_entry_and_mark_the_best_rates():
    plan, stage = planned(RATES, BY_EPOCHS | {"batch_size": [16, 32, 64]}, baseline="mine")
    runs = played(plan, stage, scaling)
    rates, gaps = (
        draw(Source(plan, runs, reader(), [], ChartQuery(chart=name)))
        for name in ("transfer", "gaps")
    )
    base, mine = (panel["layer"][-1] for panel in rates["concat"])
    tops = [each["encoding"]["y"]["scale"]["domain"][1] for each in (base, mine)]
    assert tops == pytest.approx([0.8, 0.84])
    assert [row["x"] for row in rates["datasets"][mine["data"]["name"]]] == [0.01, 0.02, 0.04]
    drawn = gaps["datasets"][gaps["layer"][-1]["data"]["name"]]
    assert [row["y"] for row in drawn] == pytest.approx([-0.01, -0.02, -0.04])


@pytest.mark.parametrize("baseline", [None, "c"])
def test_an_overall_rank_is_as_sure_as_the_pairs_behind_it(baseline):
    def outcome(run):
        """`c` is clearly last. `a` is clearly first on one workload, and by noise on the other."""
        lead = 0.1 if run.workload_index else 0.001 + (run.spec.seed - 2) / 100
        wobble = run.spec.seed % 2 / 1000
        return accuracy({"a": 0.8 + lead, "b": 0.8 + wobble, "c": 0.3}[run.label])

    workloads = DIGITS | {"model": ["mlp", "logistic"]}
    result = compared(
        {label: {} for label in "abc"}, outcome, workload=workloads, baseline=baseline
    )
    assert [(row.label, row.mean_rank, row.interval) for row in result.overall] == [
        ("a", 1, (1, 1.5)),
        ("b", 2, (1.5, 2)),
        ("c", 3, (3, 3)),
    ]
    assert result.verdict.endswith("a has the best mean rank, 1 (1 to 1.5).")
    assert sections.across(result)["Entries by workloads"].rows[2] == [
        "c",
        "30.0%",
        "30.0%",
        "3",
        "3",
    ]


def job(entries, batch_size, **fields):
    plan, stage = planned(entries, BY_EPOCHS | {"batch_size": batch_size}, **fields)
    return plan, played(plan, stage, scaling)


def test_separate_jobs_compare_as_one_job_would():
    jobs = {
        f"{label}{size}": job({label: RATES[label]}, size) for size in (16, 64) for label in RATES
    }
    apart, together = compare_jobs(jobs, reader()), compare(*job(RATES, [16, 64]), reader())
    assert (apart.verdict, apart.overall) == (together.verdict, together.overall)
    assert apart.transfers == together.transfers
    assert [each.pairs for each in apart.workloads] == [each.pairs for each in together.workloads]


def test_shared_runs_count_once_and_namesakes_are_told_apart():
    first, second = job(RATES, 16), job({"mine": RATES["mine"]}, 16)
    [result] = compare_jobs({"aaaa": first, "bbbb": first, "cccc": second}, reader()).workloads
    assert sorted(row.label for row in result.ranking) == ["base", "mine", "mine (cccc)"]


def test_jobs_with_no_seed_in_common_name_no_winner():
    jobs = {
        label: job({label: RATES[label]}, 16, seeds=[at, at + 1])
        for at, label in [(0, "base"), (2, "mine")]
    }
    assert "no seed is shared" in compare_jobs(jobs, reader()).verdict


def test_jobs_that_compare_different_metrics_need_one_to_be_chosen():
    jobs = {"a": job(RATES, 16), "b": job(RATES, 16, metric="test_loss")}
    with pytest.raises(SpecError, match="test_accuracy and test_loss"):
        compare_jobs(jobs, reader())
    assert compare_jobs(jobs, reader(), "test_loss").workloads[0].metric == "test_loss"
