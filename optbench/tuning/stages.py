"""What a job trains next: rounds of search, a race, finals, further lengths, timings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from optbench.analysis.verdict.contenders import Contender, Contest, contests
from optbench.analysis.verdict.speedups import further_lengths
from optbench.results.jobs import LIVE, JobRun
from optbench.spec.plan import Phase, Plan, PlannedRun
from optbench.spec.workloads import at_length
from optbench.tuning.rounds import next_round


def next_stage(
    plan: Plan, ended: Phase, runs: Sequence[JobRun]
) -> tuple[Phase, list[PlannedRun]] | None:
    """The stage after `ended`, without the runs that the job already has.

    A retried search run can change an entry's best, so finals may be due after any stage.
    """
    standing = list(contests(plan, runs))
    if rounds := list(_rounds(plan, standing)):
        return "search", rounds
    if race := _new(_race(plan, standing), runs):
        return "search", race
    if plan.spec.tune and (finals := _new(_finals(plan, standing), runs)):
        return "final", finals
    if ended == "timing" or any(run.state in LIVE for run in runs if run.phase == "final"):
        return None
    if lengths := _new(_lengths(plan, standing), runs):
        return "length", lengths
    timings = _new(_timings(plan, standing), runs)
    return ("timing", timings) if timings else None


def more_seeds(plan: Plan, runs: Sequence[JobRun], seeds: list[int]) -> list[PlannedRun]:
    """The final stage's configurations again, on `seeds`. Nothing is tuned again."""
    standing = [replace(each, seeds=seeds) for each in contests(plan, runs) if not each.exact]
    return _new(_finals(plan, standing), runs)


def _rounds(plan: Plan, standing: list[Contest]) -> Iterator[PlannedRun]:
    for contest in standing:
        workload = contest.planned.workload
        due = {each.label: next_round(contest, each) for each in contest.contenders}
        for seed in plan.seeds_for(workload, "search"):
            yield from plan.runs_of(contest.index, workload, due, seed, "search")


def _race(plan: Plan, standing: list[Contest]) -> Iterator[PlannedRun]:
    for contest in standing:
        racing = (each.finalists for each in contest.contenders if len(each.finalists) > 1)
        entrants = [runs[0] for finalists in racing for runs in finalists.values()]
        for seed in plan.race_seeds(contest.planned.workload):
            for run in entrants:
                yield _again(plan, contest, run, "search", seed, run.workload.steps)


def _finals(plan: Plan, standing: list[Contest]) -> Iterator[PlannedRun]:
    """Seed by seed, so that a partial stage already pairs its entries."""
    for contest in standing:
        scored = [run for each in contest.contenders for run in _to_score(contest, each)]
        yield from (
            _again(plan, contest, run, "final", seed) for seed in contest.seeds for run in scored
        )


def _to_score(contest: Contest, contender: Contender) -> Iterable[JobRun]:
    if contest.tuned:
        return [contender.chosen] if contender.chosen else []
    return {run.config: run for run in contender.runs}.values()


def _lengths(plan: Plan, standing: list[Contest]) -> Iterator[PlannedRun]:
    for contest in standing:
        if (baseline := contest.entry(contest.paced_by)) and baseline.chosen:
            for steps in sorted(further_lengths(contest, baseline)):
                for seed in contest.seeds:
                    yield _again(plan, contest, baseline.chosen, "length", seed, steps)


def _timings(plan: Plan, standing: list[Contest]) -> Iterator[PlannedRun]:
    for contest in standing:
        for contender in contest.contenders if contest.planned.target or plan.spec.speedup else ():
            trained = [run for run in contender.results if run.state == "succeeded"]
            if trained:
                yield _again(plan, contest, trained[0], "timing", contest.seeds[0])


def _again(
    plan: Plan, contest: Contest, run: JobRun, phase: Phase, seed: int, steps: int | None = None
) -> PlannedRun:
    workload = contest.planned.workload
    spec = plan.run_of(at_length(workload, steps or workload.steps), run.configuration, seed, phase)
    return PlannedRun(run.workload_index, run.label, run.config, run.varied, phase, spec)


def _new(planned: Iterable[PlannedRun], runs: Sequence[JobRun]) -> list[PlannedRun]:
    had = {(*_place(run), run.seed, run.workload.steps) for run in runs}
    return [
        run for run in planned if (*_place(run), run.spec.seed, run.spec.workload.steps) not in had
    ]


def _place(run: JobRun | PlannedRun) -> tuple[int, str, str, Phase]:
    return run.workload_index, run.label, run.config, run.phase
