"""How often the verdict is wrong, on simulated jobs whose truth is known.

    python -m benchmarks.verdict seeds [JOBS]
    python -m benchmarks.verdict searches [JOBS [ROW...]]

Plans, stages, selection and verdicts are the product's own; only training is replaced by noise.
"""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.twins import Twins
from optbench.analysis.verdict.comparison import compare
from optbench.results.comparison import WorkloadComparison
from optbench.spec.axes.grids import assign
from tests.analysis.jobs import DIGITS, DIVERGED, accuracy, job_run, planned, played, points, reader

NOISE = 0.01
TEST_EXAMPLES = 360
START = 100.0


class Scenario(NamedTuple):
    entries: int = 2
    choice: str = "none"
    """How a configuration is chosen: `none`, from a `grid`, or by `tune`."""
    configurations: int = 4
    gap: float = 0
    """The first entry's true lead, in standard deviations of the paired differences."""
    peaked: bool = False
    """All but the first entry have one good configuration. Otherwise all are equally good."""
    counted: bool = False
    """Accuracies are counts of right answers, and the noise is about one example."""
    diverging: float = 0
    tail: float = 0
    """Losses are compared, and this is the standard deviation of their logarithm."""
    blowing_up: float = 0


def simulate(scenario: Scenario, seeds: int, jobs: int) -> Iterator[WorkloadComparison]:
    rates = np.geomspace(1e-4, 1e-1, scenario.configurations).tolist()
    axes = {"lr": rates} if scenario.choice == "grid" else {}
    plan, stage = planned(
        {f"e{number}": axes for number in range(scenario.entries)},
        seeds=seeds,
        metric="test_loss" if scenario.tail else None,
        tune={"budget": scenario.configurations} if scenario.choice == "tune" else None,
    )
    rng = np.random.default_rng(seeds)
    for _ in range(jobs):
        runs = played(plan, stage, _training(scenario, stage[0].varied, rng))
        yield compare(
            plan,
            runs,
            reader(runs, train_loss=lambda run: points([START]))
            if scenario.blowing_up
            else reader(),
        ).workloads[0]


def _training(scenario, good, rng):
    """Each seed has luck that all runs share. A run's own luck shows on validation and test."""
    luck_of_seed = {}
    noise = 1 / TEST_EXAMPLES if scenario.counted else NOISE

    def outcome(run):
        if rng.random() < scenario.diverging:
            return DIVERGED
        shared, own, on_test, on_val = rng.normal(size=4).tolist()
        truth = luck_of_seed.setdefault(run.spec.seed, shared) + 0.8 * own
        if run.label == "e0":
            truth += scenario.gap * math.sqrt(2)
        elif scenario.peaked and run.varied != good:
            truth -= 10
        if scenario.tail:
            growth = 10 ** rng.uniform(4, 30) if rng.random() < scenario.blowing_up else 1
            loss = growth * math.exp(-scenario.tail * (truth + 0.6 * on_test))
            return {"summary": dict.fromkeys(["train_loss", "val_loss", "test_loss"], loss)}
        test, val = (0.7 + noise * (truth + 0.6 * each) for each in (on_test, on_val))
        if scenario.counted:
            test = round(test * TEST_EXAMPLES) / TEST_EXAMPLES
        return accuracy(test, val)

    return outcome


def false_winners(scenario: Scenario, seeds: int, jobs: int) -> float:
    """The share of jobs in which any pair has a winner."""
    results = simulate(scenario, seeds, jobs)
    return sum(any(pair.verdict in ("a", "b") for pair in each.pairs) for each in results) / jobs


def gaps_found(scenario: Scenario, seeds: int, jobs: int) -> float:
    return sum(each.winner == "e0" for each in simulate(scenario, seeds, jobs)) / jobs


def searched(shape: str, axes: int, budget: int, depth: float, jobs: int) -> Twins:
    """Two searches of one landscape, which rises by `depth` noises along half an axis.

    A `bowl` is quadratic, and a `valley` a bowl that rises a tenth as much along all but the
    rate. At a `cliff`, higher rates are steadily better until they diverge.
    """
    names = ["lr", "weight_decay", "eps", "clip_grad_norm", "schedule.warmup_fraction"][:axes]
    ranges = {"schedule": {"name": "constant"}} if axes == 5 else {}
    entry = {"name": "adam"} | assign(ranges, {name: {"uniform": [0.001, 0.999]} for name in names})
    bottom = dict(zip(names, [0.6, 0.35, 0.55, 0.45, 0.3], strict=False))
    rng = np.random.default_rng(budget)

    def outcome(run):
        along_rate, *along_others = (2 * (run.varied[name] - at) for name, at in bottom.items())
        if shape == "cliff" and along_rate > 0:
            return DIVERGED
        of_rate = -along_rate if shape == "cliff" else along_rate**2
        of_others = sum(each**2 for each in along_others) / (10 if shape == "valley" else 1)
        height = depth * (of_rate + of_others)
        own, on_test, on_val = rng.normal(size=3).tolist()
        return accuracy(
            *(0.7 + NOISE * (0.8 * own + 0.6 * each - height) for each in (on_test, on_val))
        )

    def train(runs):
        return [job_run(run, outcome(run)) for run in runs]

    return Twins.play(entry, DIGITS, budget, jobs, train)


SEARCHES = [(1, 8), (1, 16), (2, 8), (3, 8), (3, 16), (5, 32)]
LANDSCAPES = [("bowl", 5), ("bowl", 50), ("cliff", 5), ("cliff", 50), ("valley", 50)]
EQUALLY_GOOD = {
    "2 entries": Scenario(),
    "2 entries, grids": Scenario(choice="grid"),
    "2 entries, tuned": Scenario(choice="tune"),
    "4 entries": Scenario(4),
    "4 entries, grids": Scenario(4, "grid"),
    "4 entries, tuned": Scenario(4, "tune"),
    "2 entries, coarse accuracies": Scenario(counted=True),
    "2 entries, 3 seeds in 10 diverge": Scenario(diverging=0.3),
    "2 entries, heavy-tailed losses": Scenario(tail=1.5),
    "2 entries, 3 seeds in 10 blow up": Scenario(tail=0.1, blowing_up=0.3),
    "2 entries, 5 seeds in 10 blow up": Scenario(tail=0.1, blowing_up=0.5),
    "2 entries, one flat and one peaked, grids": Scenario(choice="grid", peaked=True),
    "2 entries, one flat and one peaked, tuned": Scenario(choice="tune", peaked=True),
    "2 entries, one flat and one peaked, grids of 16": Scenario(2, "grid", 16, peaked=True),
}
ONE_BETTER = {
    "2 entries": Scenario(gap=2),
    "2 entries, grids": Scenario(choice="grid", gap=2),
    "2 entries, tuned": Scenario(choice="tune", gap=2),
    "2 entries, heavy-tailed losses": Scenario(tail=1.5, gap=2),
    "2 entries, the better flat and the other peaked, grids": Scenario(
        2, "grid", gap=2, peaked=True
    ),
}


def over_seeds(jobs: int = 1000) -> None:
    for title, rate, scenarios in [
        ("false winners", false_winners, EQUALLY_GOOD),
        ("true gaps found", gaps_found, ONE_BETTER),
    ]:
        print(f"\n| {title} | 3 seeds | 5 seeds | 10 seeds |\n| --- | --- | --- | --- |")
        for name, scenario in scenarios.items():
            rates = (f"{rate(scenario, seeds, jobs):.1%}" for seeds in (3, 5, 10))
            print(f"| {name} | {' | '.join(rates)} |", flush=True)


def landscapes(jobs: int = 400, *rows: int) -> None:
    """Each cell has the false winners, how often twice the noise is found, and luck's share."""
    titles = [f"{shape} of depth {depth}" for shape, depth in LANDSCAPES]
    print(f"| axes | budget | {' | '.join(titles)} |\n" + "| --- " * 7 + "|")
    for axes, budget in [SEARCHES[row] for row in rows] or SEARCHES:
        pairs = (searched(shape, axes, budget, depth, jobs) for shape, depth in LANDSCAPES)
        cells = [
            f"{each.false_winners():.1%}, {each.found(2 * each.noise):.0%} "
            f"({each.share_of_luck:.0%})"
            for each in pairs
        ]
        print(f"| {axes} | {budget} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    {"seeds": over_seeds, "searches": landscapes}[sys.argv[1]](*map(int, sys.argv[2:]))
