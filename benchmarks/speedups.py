"""How near the speed-up's estimate comes, on simulated jobs whose truth is known.

python -m benchmarks.speedups [JOBS]
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from optbench.analysis.verdict.comparison import compare
from optbench.results.comparison import Ratio
from tests.analysis.jobs import DIGITS, planned, played, reader

STEPS = 1000
# The loss after a length, given as a multiple of the workload's.
LAWS: dict[str, Callable[[float], float]] = {
    "power law": lambda length: 2 + length**-0.5,
    "exponential": lambda length: 0.05 + math.exp(-length),
}


def estimates(law: str, truth: float, noise: float, jobs: int) -> list[Ratio]:
    """Each seed has luck that its runs share, and each run as much of its own."""
    plan, stage = planned(
        {"baseline": {}, "mine": {}},
        DIGITS | {"steps": STEPS},
        baseline="baseline",
        speedup=True,
        metric="test_loss",
    )
    rng = np.random.default_rng(0)

    def estimate() -> Ratio:
        shared = rng.normal(size=len(plan.seeds))

        def outcome(run):
            length = run.spec.workload.steps / STEPS * (truth if run.label == "mine" else 1)
            loss = LAWS[law](length) * math.exp(noise * (shared[run.spec.seed] + rng.normal()))
            return {"summary": dict.fromkeys(run.spec.workload.metrics, loss)}

        return compare(plan, played(plan, stage, outcome), reader()).workloads[0].speedups[0].steps

    return [estimate() for _ in range(jobs)]


def coverage(found: list[Ratio], truth: float) -> float:
    ends = (each.interval for each in found)
    return float(np.mean([(low or 0) <= truth <= (high or math.inf) for low, high in ends]))


def main(jobs: int = 200) -> None:
    print("| loss | noise | truth | median error | within 10% | interval covers |")
    print("| --- " * 6 + "|")
    for law, noise in [("power law", 0.002), ("power law", 0.01), ("exponential", 0.02)]:
        for truth in (0.6, 1.3, 3):
            found = estimates(law, truth, noise, jobs)
            errors = np.array([abs((each.ratio or math.inf) / truth - 1) for each in found])
            shares = (np.median(errors), np.mean(errors < 0.1), coverage(found, truth))
            cells = [law, f"{noise:.1%}", f"{truth}×", *(f"{share:.1%}" for share in shares)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
