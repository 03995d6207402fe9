"""The audit: what a careful referee would ask about a comparison, and the mend for each."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from optbench.analysis.reports.wording import counted, listed
from optbench.analysis.series import ReadSeries, learning_curves
from optbench.analysis.verdict.blowups import GROWTH
from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.minima import SAME_LOSS
from optbench.analysis.verdict.robustness import is_number
from optbench.analysis.verdict.scores import badness, grouped, score, scores, survivors
from optbench.analysis.verdict.statistics import mean
from optbench.results.comparison import Finding, Pair
from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.axes.spaces import Axis, Choice, LogUniform
from optbench.spec.metrics import TRAIN_LOSS, VAL_LOSS
from optbench.spec.runs import ModelWorkload

FEWEST_SEEDS = 3
USUAL_SEEDS = 5
# The share of a range, at either end, that counts as its edge.
EDGE = 0.1
# Still improving: on most seeds, the loss fell by this share in the last fifth of the budget.
LATE_GAIN = 0.02
CALM_IT = "Try lower rates, a warm-up or `clip_grad_norm`."
# Between a run's traceback and the trainer's advice on it.
BEFORE_HINT = re.compile(r"\n\n(?:To mend it:\n|(?=To wrap it:))")


def findings(contest: Contest, pairs: list[Pair], read: ReadSeries) -> list[Finding]:
    """The gravest first."""
    return [
        *_failed(contest),
        *_cancelled(contest),
        *_remarks(contest),
        *_diverged(contest),
        *_blew_up(contest),
        *_ignored_penalty(contest),
        *_unequal_budgets(contest),
        *_reused_seeds(contest),
        *_too_few_seeds(contest, pairs),
        *_edge_of_grid(contest),
        *_repeated_data(contest),
        *_still_improving(contest, read),
        *_mixed_hardware(contest),
    ]


def _failed(contest: Contest) -> Iterator[Finding]:
    """Each entry's first failure stands for it. Entries that failed alike share a finding."""
    failed = grouped((run for run in contest.runs if run.state == "failed"), lambda run: run.label)
    for (cause, mend), alike in grouped(failed.values(), lambda own: _diagnosis(own[0])).items():
        labels, runs = [own[0].label for own in alike], counted(sum(map(len, alike)), "run")
        message = f"Of {listed(labels)}, {runs} failed{f' ({cause})' if cause else ''}."
        yield Finding(code="incomplete", message=message, mend=mend, labels=labels)


def _diagnosis(run: JobRun) -> tuple[str, str]:
    """The last line of its error, and the mend."""
    error, *hint = BEFORE_HINT.split(run.error or "", 1)
    cause = error.strip().rpartition("\n")[2][:300]
    return cause, "".join(hint).strip() or "Mend the cause, then retry the job."


def _cancelled(contest: Contest) -> Iterator[Finding]:
    if lost := [run for run in contest.runs if run.state == "cancelled"]:
        labels = list(dict.fromkeys(run.label for run in lost))
        is_cut = not {run.seed for run in lost} & set(contest.seeds) and contest.results
        rest = f", which leaves {counted(len(contest.seeds), 'seed')} to compare" if is_cut else ""
        yield Finding(
            code="incomplete",
            message=f"Of {listed(labels)}, {counted(len(lost), 'run')} did not finish{rest}.",
            mend="Retry the job.",
            labels=labels,
        )


def _remarks(contest: Contest) -> Iterator[Finding]:
    made = dict.fromkeys(
        ((remark.code, remark.message, remark.mend), run.label)
        for run in contest.runs
        for remark in run.remarks
    )
    for (code, message, mend), own in grouped(made, lambda each: each[0]).items():
        labels = [label for _, label in own]
        yield Finding(code=code, message=f"{listed(labels)}: {message}", mend=mend, labels=labels)


def _diverged(contest: Contest) -> Iterator[Finding]:
    """One for each chosen configuration that diverged, and one for all that were passed over."""
    passed_over = {}
    for contender in contest.contenders:
        results, tried = contender.results, contender.tried.values()
        if lost := [run for run in results if score(run, contest.metric) is None]:
            share = f" on {len(lost)} of {len(results)} seeds, first" if len(results) > 1 else ""
            first = min(run.steps for run in lost)
            yield Finding(
                code="diverged",
                message=f"{results[0].config} diverged{share} at step {first:,}.",
                mend=CALM_IT,
                labels=[contender.label],
            )
        elif number := sum(None in scores(runs, contest.metric) for runs in tried):
            passed_over[contender.label] = f"{contender.label} ({number} of {len(tried)})"
    if passed_over:
        yield Finding(
            code="diverged",
            message=f"Configurations diverged for {listed([*passed_over.values()])}.",
            mend="Spend that part of the budget on lower rates.",
            labels=list(passed_over),
        )


def _blew_up(contest: Contest) -> Iterator[Finding]:
    for contender in contest.contenders:
        results = contender.results
        if lost := [run for run in results if run.id in contest.blown_up]:
            share = f" on {len(lost)} of {len(results)} seeds" if len(results) > 1 else ""
            worst = max(survivors(scores(lost, TRAIN_LOSS)))
            yield Finding(
                code="blew_up",
                message=f"{lost[0].config} blew up{share}: its training loss ended at up to "
                f"{worst:.3g}, over {GROWTH} times its start.",
                mend=CALM_IT,
                labels=[contender.label],
            )


def _ignored_penalty(contest: Contest) -> Iterator[Finding]:
    labels = [each.label for each in contest.contenders if each.chosen and _decays(each.chosen)]
    if labels and contest.metric == TRAIN_LOSS:
        yield Finding(
            code="ignored_penalty",
            message=f"The training loss leaves out the weight decay of {listed(labels)}, so a run "
            "that overshoots the regularised optimum ranks above one that reaches it.",
            mend="Set `weight_decay: 0`."
            if contest.exact
            else "Set `weight_decay: 0`, and give the workload `l2`, which is part of the loss.",
            labels=labels,
        )


def _decays(run: JobRun) -> bool:
    parts = [run.hyperparameters, *(group.hyperparameters for group in run.groups.values())]
    return any(part.get("weight_decay") for part in parts)


def _budget(contender: Contender) -> int:
    """What the plan gives it, less the configurations that failed."""
    failed = {run.config for run in contender.runs if run.state == "failed"}
    if failed and not contender.tried:
        return 0
    return contender.entry.configurations - len(failed - contender.tried.keys())


def _unequal_budgets(contest: Contest) -> Iterator[Finding]:
    budgets = {each.label: budget for each in contest.contenders if (budget := _budget(each))}
    most = max(budgets.values(), default=0)
    if fewer := [label for label, budget in budgets.items() if budget < most]:
        behind = listed([f"{budgets[label]} for {label}" for label in fewer])
        richest = max(budgets, key=budgets.__getitem__)
        yield Finding(
            code="unequal_budgets",
            message=f"{richest} has {most} configurations to choose from, against {behind}.",
            mend="Give every entry a range to search, or report the budgets with the result."
            if contest.tuned
            else f"Give every entry as many values, or add `tune: {{budget: {most}}}`.",
            labels=fewer,
        )


def _reused_seeds(contest: Contest) -> Iterator[Finding]:
    labels = [each.label for each in contest.contenders if len(each.tried) > 1]
    if labels and not contest.tuned and not contest.exact:
        yield Finding(
            code="reused_seeds",
            message=f"The best configuration of {listed(labels)} was chosen on the seeds that "
            "it is scored on, which flatters it.",
            mend="Add `tune`, which chooses on other seeds.",
            labels=labels,
        )


def _too_few_seeds(contest: Contest, pairs: list[Pair]) -> Iterator[Finding]:
    seeds = len(contest.seeds)
    unsettled = any(pair.obstacle == "noise" for pair in pairs)
    if not contest.exact and seeds < (USUAL_SEEDS if unsettled else FEWEST_SEEDS):
        yield Finding(
            code="too_few_seeds",
            message="One seed shows nothing of the noise."
            if seeds == 1
            else f"{seeds} seeds can show only a very large gap.",
            mend=f"Use at least {USUAL_SEEDS} seeds.",
            labels=[each.label for each in contest.contenders],
        )


def _edge_of_grid(contest: Contest) -> Iterator[Finding]:
    edges = {each.label: ends for each in contest.contenders if (ends := list(_edges(each)))}
    if edges:
        where = listed([f"{label} ({', '.join(ends)})" for label, ends in edges.items()])
        yield Finding(
            code="edge_of_grid",
            message=f"The best value is at the edge of those tried for {where}.",
            mend=f"Extend the {'range' if contest.tuned else 'grid'} on that side.",
            labels=list(edges),
        )


def _edges(contender: Contender) -> Iterator[str]:
    """Such as `highest lr`. A tie with a configuration further in clears an edge."""
    best, metric = contender.chosen, contender.selected_on
    if not best or len(contender.tried) < max(2, _budget(contender)):
        return

    def merit(runs: list[JobRun]) -> object:
        return badness(scores(runs, metric), metric), max(run.steps for run in runs)

    deferred = contender.entry.search.deferred if contender.entry.search else []
    to_match = merit(contender.tried[best.config])
    tied = [runs[0] for runs in contender.tried.values() if merit(runs) == to_match]
    for name, axis in contender.entry.space.items():
        if name in deferred:  # the user has no range there to extend
            continue
        ends = _ends(axis, [runs[0].varied.get(name) for runs in contender.tried.values()])
        sides = {_side(axis, ends, run.varied.get(name)) for run in tied}
        if len(sides) == 1 and (side := sides.pop()):
            yield f"{side}est {name}"


def _ends(axis: Axis, tried: list[Any]) -> tuple[float, float]:
    """A default range may have widened."""
    numbers = [*filter(is_number, tried), *(() if isinstance(axis, Choice) else axis.bounds)]
    return min(numbers, default=0), max(numbers, default=0)


def _side(axis: Axis, ends: tuple[float, float], value: Any) -> str | None:
    """The end of the axis at which the value lies. Nothing lies beyond an end of 0."""
    low, high = ends
    if low == high or not is_number(value):
        return None
    edge = 0 if isinstance(axis, Choice) else EDGE
    scale = math.log if isinstance(axis, LogUniform) else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    return "low" if place <= edge and low else "high" if place >= 1 - edge and high else None


def _repeated_data(contest: Contest) -> Iterator[Finding]:
    workload = contest.runs[0].workload if contest.runs else None
    if not (isinstance(workload, ModelWorkload) and workload.dataset.context):
        return
    if workload.steps > workload.steps_per_epoch:
        held = workload.train_size * workload.dataset.context
        yield Finding(
            code="repeated_data",
            message=f"Each run reads its {held:,} tokens "
            f"{workload.steps / workload.steps_per_epoch:.3g} times, so the ranking also measures "
            "overfitting, which one pass over a large corpus does not.",
            mend="Use more text, or train on fewer `tokens`.",
            labels=[each.label for each in contest.contenders],
        )


def _still_improving(contest: Contest, read: ReadSeries) -> Iterator[Finding]:
    loss = VAL_LOSS if contest.selected_on.split else TRAIN_LOSS
    out_of_budget = [run for run in contest.results if run.stop_reason == "budget"]
    curves = learning_curves(out_of_budget, loss, read)
    labels = []
    for contender in contest.contenders:
        gaining = [run.id in curves and _gained_late(curves[run.id]) for run in contender.results]
        if gaining and mean(gaining) > 2 / 3:
            labels.append(contender.label)
    if labels:
        yield Finding(
            code="still_improving",
            message=f"The {loss.title} of {listed(labels)} was still falling at the end, "
            "so the ranking holds for this budget alone.",
            mend="Train for longer.",
            labels=labels,
        )


def _gained_late(curve: Points) -> bool:
    earlier = np.searchsorted(curve.step, 0.8 * curve.step[-1], "right") - 1
    before, last = float(curve.value[earlier]), float(curve.value[-1])
    return bool(earlier >= 0) and before - last > max(LATE_GAIN * abs(before), SAME_LOSS)


def _mixed_hardware(contest: Contest) -> Iterator[Finding]:
    known = [
        run for run in contest.runs if run.phase != "search" and run.environment.get("hardware")
    ]
    kinds = sorted({str(run.environment["hardware"]) for run in known})
    if len(kinds) > 1:
        yield Finding(
            code="mixed_hardware",
            message=f"The runs trained on {listed(kinds)}, which differ in rounding and speed.",
            mend="Run the job on one kind of device, with `cache: false`.",
            labels=list(dict.fromkeys(run.label for run in known)),
        )
