"""A paragraph that tells how a job was done, for a paper's section on its method."""

from collections.abc import Iterator, Sequence

from optbench.analysis.reports.wording import counted, listed
from optbench.results.comparison import Comparison
from optbench.results.manifest import Environment
from optbench.spec.axes.spaces import Axis, Choice, LogUniform
from optbench.spec.plan import Plan
from optbench.spec.runs import BatchedWorkload, ModelWorkload
from optbench.spec.workloads import PlannedWorkload

MOST_TOLD = 6


def method(plan: Plan, comparison: Comparison, environment: Environment, version: str) -> str:
    labels = listed([entry.label for entry in plan.entries], MOST_TOLD * 2)
    sentences = [
        f"We {'compared' if len(plan.entries) > 1 else 'ran'} {labels} on "
        f"{listed(list(map(_workload, plan.workloads)), MOST_TOLD)}.",
        *_choice(plan, comparison),
        *_statistics(plan, comparison),
        *_speedup(plan),
        _machine(environment, version),
    ]
    return " ".join(sentences)


def _workload(planned: PlannedWorkload) -> str:
    workload, steps = planned.workload, counted(planned.workload.steps, "step")
    if not isinstance(workload, BatchedWorkload):
        return f"{planned.label} (up to {steps})"
    facts = [f"{workload.train_size:,} training examples", f"{steps}"]
    facts.append(
        "full batches" if workload.batch_size == "full" else f"batches of {workload.batch_size}"
    )
    if isinstance(workload, ModelWorkload) and workload.dataset.augment:
        facts.append("random augmentation")
    return f"{planned.label} ({', '.join([*facts, workload.precision])})"


def _choice(plan: Plan, comparison: Comparison) -> Iterator[str]:
    budgets = [entry.configurations for entry in plan.entries]
    if max(budgets) == 1:
        yield "Each optimizer had one configuration, and none was tuned."
        return
    tried = f"{_span(budgets)} configurations"
    if plan.spec.tune:
        seeds = counted(plan.spec.tune.seeds, "search seed")
        yield (
            f"For each optimizer a search tried {tried} on {seeds}. It began with scrambled Sobol "
            "points, and any later round drew from around the best so far."
        )
        if short := plan.spec.tune.short:
            yield f"Its first round trained for {short:.0%} of the steps."
        if race := max(len(plan.race_seeds(each.workload)) for each in plan.workloads):
            finalists = _span([entry.finalists for entry in plan.entries])
            yield f"Its best {finalists} then trained on {counted(race, 'further search seed')}."
    else:
        yield f"For each optimizer we tried a grid of {tried}."
    spaces = [
        f"{entry.label}, "
        + listed([f"{name} {_axis(axis)}" for name, axis in entry.space.items()], MOST_TOLD)
        for entry in plan.entries
        if entry.space
    ]
    if len(spaces) <= MOST_TOLD:
        yield f"We {'began with' if plan.spec.tune else 'varied'}, for {'; for '.join(spaces)}."
    on = {each.metrics[each.selected_on].title: None for each in comparison.workloads}
    yield f"The best was chosen on {' or '.join(on)}."


def _axis(axis: Axis) -> str:
    if isinstance(axis, Choice):
        values = list(map(str, axis.values))
        return (
            f"in {{{', '.join(values)}}}"
            if len(values) <= 2 * MOST_TOLD
            else f"over {len(values)} values"
        )
    low, high = axis.bounds
    return f"from {low:g} to {high:g}{' on a log scale' if isinstance(axis, LogUniform) else ''}"


def _statistics(plan: Plan, comparison: Comparison) -> Iterator[str]:
    metrics = " or ".join({each.measure.title: None for each in comparison.workloads})
    if all(each.workload.is_exact for each in plan.workloads):
        yield f"Nothing is random, so we report the final {metrics} of one run."
        return
    seeds = counted(len(plan.seeds), "seed")
    if plan.spec.tune:
        seeds += " that the search had not used"
    elif any(entry.configurations > 1 for entry in plan.entries):
        seeds += ", on which that choice was also made"
    if len(plan.seeds) == 1:
        yield f"We report the final {metrics} on {seeds}, which gives no estimate of the noise."
        return
    yield f"We report the mean final {metrics}, with its 95% t interval, over {seeds}."
    if len(plan.entries) > 1:
        which = f"each with {comparison.baseline}" if comparison.baseline else "them in pairs"
        yield (
            "A seed fixes the initial weights and the batches for all optimizers alike, so we "
            f"tested {which} by a two-sided paired t test, with Holm's correction on each workload."
        )
    if any(pair.search_luck for each in comparison.workloads for pair in each.pairs):
        yield "The tests also allow for the luck of the search."
    if diverged := sum(row.diverged for each in comparison.workloads for row in each.ranking):
        yield f"Of the reported runs, {diverged:,} diverged, which counts against their optimizers."


def _speedup(plan: Plan) -> Iterator[str]:
    if plan.spec.speedup:
        yield (
            f"For the speed-ups we trained the chosen configuration of {plan.spec.baseline} again "
            "at other lengths, each with its whole schedule and without tuning it anew, and "
            "interpolated the length at which it reaches each optimizer's result."
        )


def _machine(environment: Environment, version: str) -> str:
    libraries = (("PyTorch", "torch"), ("CUDA", "cuda"), ("Python", "python"))
    software = [
        f"{title} {' and '.join(environment[key])}"
        for title, key in libraries
        if key in environment
    ]
    hardware = f" on {listed(environment['hardware'])}" if "hardware" in environment else ""
    return f"The runs used {listed([f'optbench {version}', *software])}{hardware}."


def _span(counts: Sequence[int]) -> str:
    return (
        f"{max(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
    )
