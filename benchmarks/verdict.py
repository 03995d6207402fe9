"""How often the verdict is wrong, on simulated jobs whose truth is known.

    python -m benchmarks.verdict [JOBS]

Plans, stages, selection and verdicts are the product's own; only training is replaced by noise.
"""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from optbench.analysis.verdict.comparison import compare
from optbench.results.comparison import WorkloadComparison
from tests.analysis.jobs import DIVERGED, accuracy, planned, played, reader

NOISE = 0.01
TEST_EXAMPLES = 360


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


def simulate(scenario: Scenario, seeds: int, jobs: int) -> Iterator[WorkloadComparison]:
    rates = np.geomspace(1e-4, 1e-1, scenario.configurations).tolist()
    axes = {"lr": rates} if scenario.choice == "grid" else {}
    plan, stage = planned(
        {f"e{number}": axes for number in range(scenario.entries)},
        seeds=seeds,
        tune={"budget": scenario.configurations} if scenario.choice == "tune" else None,
    )
    rng = np.random.default_rng(seeds)
    for _ in range(jobs):
        runs = played(plan, stage, _training(scenario, stage[0].varied, rng))
        yield compare(plan, runs, reader()).workloads[0]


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


EQUALLY_GOOD = {
    "2 entries": Scenario(),
    "2 entries, grids": Scenario(choice="grid"),
    "2 entries, tuned": Scenario(choice="tune"),
    "4 entries": Scenario(4),
    "4 entries, grids": Scenario(4, "grid"),
    "4 entries, tuned": Scenario(4, "tune"),
    "2 entries, coarse accuracies": Scenario(counted=True),
    "2 entries, 3 seeds in 10 diverge": Scenario(diverging=0.3),
    "2 entries, one flat and one peaked, grids": Scenario(choice="grid", peaked=True),
    "2 entries, one flat and one peaked, tuned": Scenario(choice="tune", peaked=True),
    "2 entries, one flat and one peaked, grids of 16": Scenario(2, "grid", 16, peaked=True),
}
ONE_BETTER = {
    "2 entries": Scenario(gap=2),
    "2 entries, grids": Scenario(choice="grid", gap=2),
    "2 entries, tuned": Scenario(choice="tune", gap=2),
    "2 entries, the better flat and the other peaked, grids": Scenario(
        2, "grid", gap=2, peaked=True
    ),
}


def main(jobs: int = 4000) -> None:
    for title, rate, scenarios in [
        ("false winners", false_winners, EQUALLY_GOOD),
        ("true gaps found", gaps_found, ONE_BETTER),
    ]:
        print(f"\n| {title} | 3 seeds | 5 seeds | 10 seeds |\n| --- | --- | --- | --- |")
        for name, scenario in scenarios.items():
            rates = (f"{rate(scenario, seeds, jobs):.1%}" for seeds in (3, 5, 10))
            print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
