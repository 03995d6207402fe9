"""Several jobs' contests as those of one job."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import grouped
from optbench.results.jobs import JobRun
from optbench.spec.errors import SpecError

SHORT_ID = 8


def merged(by_job: Mapping[str, Iterable[Contest]]) -> list[Contest]:
    """Entries meet where their workloads are equal, and a label means one entry across the rest."""
    held = [(job, contest) for job, own in by_job.items() for contest in own]
    alike = grouped(held, lambda each: each[1].planned.workload.model_dump_json())
    contests: dict[str, Contest] = {}
    for index, own in enumerate(alike.values()):
        job, first = own[0]
        if metrics := sorted({each.metric.name for _, each in own} - {first.metric.name}):
            raise SpecError(
                "metric",
                f"these jobs compare {first.metric.name} and {metrics[0]} on "
                f"{first.planned.label}; choose one",
            )
        label = _free(first.planned.label, contests, job)
        contests[label] = replace(
            first,
            index=index,
            planned=first.planned.model_copy(update={"label": label}),
            tuned=all(each.tuned for _, each in own),
            seeds=[seed for seed in first.seeds if all(seed in each.seeds for _, each in own)],
            contenders=list(_contenders(own)),
            paced_by=first.paced_by if len(own) == 1 else None,
        )
    return list(contests.values())


def _contenders(own: list[tuple[str, Contest]]) -> Iterator[Contender]:
    """One that two jobs share through the cache counts once. Namesakes that differ both stay."""
    seen: dict[str, list[str]] = {}
    for job, contest in own:
        for each in contest.contenders:
            if seen.get(each.label) != (ids := [run.id for run in each.results]):
                label = _free(each.label, seen, job)
                seen[label] = ids
                yield _relabelled(each, label)


def _free(label: str, taken: Mapping[str, object], job: str) -> str:
    while label in taken:
        label = f"{label} ({job[:SHORT_ID]})"
    return label


def _relabelled(contender: Contender, label: str) -> Contender:
    if label == contender.label:
        return contender
    named = {
        (run.id, run.phase): run.model_copy(
            update={"label": label, "config": label + run.config.removeprefix(run.label)}
        )
        for run in contender.runs
    }

    def renamed(configurations: dict[str, list[JobRun]]) -> dict[str, list[JobRun]]:
        groups = ([named[run.id, run.phase] for run in runs] for runs in configurations.values())
        return {runs[0].config: runs for runs in groups}

    chosen = contender.chosen
    return replace(
        contender,
        entry=contender.entry.model_copy(update={"label": label}),
        runs=list(named.values()),
        tried=renamed(contender.tried),
        finalists=renamed(contender.finalists),
        chosen=chosen and named[chosen.id, chosen.phase],
        results=[named[run.id, run.phase] for run in contender.results],
    )
