import pytest

from benchmarks.speedups import coverage, estimates
from benchmarks.trials import trained
from optbench.analysis.curves import curves
from optbench.analysis.reports.documents import to_markdown
from optbench.analysis.verdict.comparison import compare
from optbench.results.curves import CurveQuery
from optbench.results.jobs import Cost
from optbench.spec.errors import SpecError
from optbench.tuning.stages import more_seeds, next_stage
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    QUARTIC,
    compared,
    job_run,
    loss,
    planned,
    played,
    points,
    reader,
)

ENTRIES = {"base": {"schedule": "cosine"}, "mine": {}}
SPEEDUP = {"baseline": "base", "speedup": True, "metric": "train_loss"}


def faster_by(factor, passes=2, pace=1.0):
    def outcome(run):
        is_mine, steps = run.label == "mine", run.spec.workload.steps
        if run.phase == "timing":
            return {"summary": {"seconds_per_pass": pace if is_mine else 1.0}}
        value = 1 + 10 / (steps * (factor if is_mine else 1)) ** 0.5
        noise = (run.spec.seed - 2) * is_mine / 1000
        cost = Cost(forward=steps * (passes - 1 if is_mine else 1), backward=steps)
        return loss(value + noise) | {"cost": cost}

    return outcome


def test_a_speed_up_is_given_in_steps_passes_and_seconds():
    result = compared(ENTRIES, faster_by(1.5, passes=4, pace=0.25), **SPEEDUP)
    [found] = result.workloads[0].speedups
    ratios = [each.ratio for each in (found.steps, found.passes, found.seconds)]
    assert ratios == pytest.approx([1.5, 0.75, 3], rel=0.005)
    assert result.verdict.endswith("over base is 1.50× ± 0.01 in steps, and 3.00× ± 0.02 in time.")
    assert "| mine | 1.50× ± 0.01 | 0.75× ± 0.00 |" in to_markdown("job", result)


def test_its_table_names_the_spec_s_baseline_whichever_the_pairs_have():
    plan, stage = planned(ENTRIES, **SPEEDUP)
    result = compare(plan, played(plan, stage, faster_by(1.5)), reader(), baseline="mine")
    assert "| speed-up over base | steps and passes | seconds |" in to_markdown("job", result)


@pytest.mark.parametrize(
    ("factor", "interval", "says"),
    [(9, (4, None), "over 4.00×"), (0.1, (None, 0.25), "under 0.25×")],
)
def test_beyond_the_lengths_trained_there_is_only_a_bound(factor, interval, says):
    result = compared(ENTRIES, faster_by(factor), **SPEEDUP)
    steps = result.workloads[0].speedups[0].steps
    assert (steps.ratio, steps.interval) == (None, pytest.approx(interval))
    assert says in result.verdict


def test_only_the_baseline_trains_again_and_only_as_far_as_needed():
    plan, stage = planned(ENTRIES, **SPEEDUP)
    further = [run for run in played(plan, stage, faster_by(1.2)) if run.phase == "length"]
    assert {(run.label, run.schedule.name) for run in further} == {("base", "cosine")}
    assert sorted({run.workload.steps for run in further}) == [119, 141]
    assert len(further) == 10


def test_a_baseline_that_diverges_when_longer_gives_a_bound():
    def outcome(run):
        return DIVERGED if run.spec.workload.steps > 150 else faster_by(3)(run)

    steps = compared(ENTRIES, outcome, **SPEEDUP).workloads[0].speedups[0].steps
    assert (steps.ratio, steps.interval) == (None, pytest.approx((1.41, None)))


def test_an_entry_that_diverged_has_no_speed_up():
    def outcome(run):
        return DIVERGED if (run.label, run.spec.seed) == ("mine", 0) else faster_by(2)(run)

    assert compared(ENTRIES, outcome, **SPEEDUP).workloads[0].speedups == []


def test_added_seeds_train_at_every_length():
    plan, stage = planned(ENTRIES, **SPEEDUP)
    runs = played(plan, stage, faster_by(1.2))
    plan = plan.model_copy(update={"seeds": [*plan.seeds, 5]})
    runs += [job_run(run, faster_by(1.2)(run)) for run in more_seeds(plan, runs, [5])]
    phase, due = next_stage(plan, "final", runs)
    assert phase == "length"
    assert {(119, 5), (141, 5)} <= {(run.spec.workload.steps, run.spec.seed) for run in due}


def test_two_that_converge_are_compared_by_the_steps_that_they_took():
    def outcome(run):
        steps = 20 if run.label == "mine" else 50
        return loss(1e-20 * steps) | {"stop_reason": "converged", "steps": steps}

    [result] = compared(ENTRIES, outcome, workload=QUARTIC, **SPEEDUP).workloads
    assert result.speedups[0].steps.ratio == pytest.approx(2.5)


@pytest.mark.parametrize(
    "workload",
    [
        {"function": "quadratic", "steps": 200},
        {"model": "logistic", "dataset": "digits", "batch_size": "full", "steps": 40},
    ],
)
def test_gradient_descent_at_three_times_a_small_rate_is_three_times_as_fast(workload):
    entries = [{"name": "sgd", "label": "base", "lr": 1e-3}, {"name": "sgd", "lr": 3e-3}]
    metric = "train_loss" if "function" in workload else "test_loss"
    plan, stage = planned(entries, workload, **SPEEDUP | {"metric": metric, "seeds": 2})
    runs = []
    while stage and stage[0].phase != "timing":
        runs += trained(stage)
        _, stage = next_stage(plan, stage[0].phase, runs)
    [found] = compare(plan, runs, reader()).workloads[0].speedups
    assert found.steps.ratio == pytest.approx(3, rel=0.03)


def test_the_interval_covers_the_truth_about_nineteen_times_in_twenty():
    # At a true 95%, 100 jobs stay over 88%; benchmarks/speedups.py has the precise rates.
    assert coverage(estimates("power law", 1.3, 0.01, jobs=100), 1.3) > 0.88


def test_a_speed_up_needs_a_baseline_and_room_for_its_lengths():
    with pytest.raises(SpecError, match="name it in `baseline`"):
        planned(ENTRIES, speedup=True)
    with pytest.raises(SpecError, match="4 times as long"):
        planned(ENTRIES, DIGITS | {"steps": 10**7}, **SPEEDUP)


def test_curves_run_along_seconds_at_each_entrys_own_pace():
    plan, stage = planned(ENTRIES, **SPEEDUP)
    runs = played(plan, stage, faster_by(1.2, pace=0.25))
    read, query = reader(runs, train_loss=lambda run: points([3, 2])), CurveQuery(x="seconds")
    assert [each.x for each in curves(plan, runs, read, query).curves] == [[2, 4], [0.5, 1]]
    with pytest.raises(SpecError, match="times no run"):
        curves(planned(ENTRIES)[0], runs, read, query)
