"""Tuning on real training: how often luck names a winner, and what the rounds gain.

python -m benchmarks.searches luck [JOBS]
python -m benchmarks.searches gain [SEARCHES]
"""

import sys
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats

from benchmarks.trials import Search, played, trained
from benchmarks.twins import Twins, gap_found_four_times_in_five

_DIGITS = {"dataset": "digits", "batch_size": 64, "epochs": 5, "eval_every": 100}
WORKLOADS = {
    "autoencoder on digits": _DIGITS | {"model": {"name": "autoencoder", "hidden": [32, 8]}},
    "mlp on digits": _DIGITS | {"model": {"name": "mlp", "hidden": [32]}},
    "mlp on diabetes": _DIGITS
    | {"model": {"name": "mlp", "hidden": [32]}, "dataset": "diabetes", "epochs": 20},
}
THREE_AXES = {
    "name": "adamw",
    "lr": {"log_uniform": [1e-4, 1e-1]},
    "weight_decay": {"log_uniform": [1e-4, 1]},
    "betas": [{"uniform": [0.5, 0.99]}, 0.999],
}
FIVE_AXES = THREE_AXES | {
    "lr": {"log_uniform": [1e-4, 1]},
    "betas": [{"uniform": [0.5, 0.99]}, {"uniform": [0.8, 0.9999]}],
    "schedule": {"name": "cosine", "warmup_fraction": {"uniform": [0, 0.3]}},
}
CONTESTS = [
    ("autoencoder on digits", THREE_AXES, 8),
    ("mlp on digits", THREE_AXES, 8),
    ("mlp on digits", {"name": "adamw"}, 8),
    ("mlp on diabetes", {"name": "sgd"}, 8),
    ("mlp on diabetes", FIVE_AXES, 32),
]
JUDGING_SEEDS = 20


def luck(jobs: int = 200) -> None:
    print(
        "| workload | optimizer | axes | budget | false winners | by seeds alone "
        "| twice the noise is found | gap found 4 in 5 | the same, by 5 searches |\n"
        + "| --- " * 9
        + "|"
    )
    for name, entry, budget in CONTESTS:
        twins = Twins.play(entry, WORKLOADS[name], budget, jobs, trained)
        with patch("optbench.analysis.verdict.luck.LUCK_OF_AN_AXIS", 0):
            by_seeds = twins.false_winners()
        # As AlgoPerf does: a search for each seed, and the t test, which needs 1.68 deviations.
        split = Twins.play(entry, WORKLOADS[name], round(budget / 5), jobs, trained, seeds=1)
        rates = [twins.false_winners(), by_seeds, twins.found(2 * twins.noise)]
        gaps = [gap_found_four_times_in_five(twins), 1.68 * split.noise]
        cells = [name, entry["name"], len(twins.plan.entries[0].space), budget]
        cells += [*(f"{rate:.1%}" for rate in rates), *(f"{gap:.2g}" for gap in gaps)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def gain(searches: int = 10) -> None:
    print("| test loss | 128 at once | 64 at once | 64 in rounds | p, rounds against 128 |")
    print("| --- " * 5 + "|")
    for name, workload in WORKLOADS.items():
        with patch("optbench.spec.entries.rounds_of", lambda budget, *_: [budget]):
            results = [_judged(workload, budget, searches) for budget in (128, 64)]
        results.append(_judged(workload, 64, searches))
        cells = [f"{np.mean(each):.4f} ± {stats.sem(each):.4f}" for each in results]
        p = stats.ttest_rel(results[-1], results[0]).pvalue
        print(f"| {name} | {' | '.join(cells)} | {p:.2g} |", flush=True)


def _judged(workload: dict[str, object], budget: int, searches: int) -> list[float]:
    fields = {
        "workload": workload,
        "tune": {"budget": budget},
        "metric": "test_loss",
        "seeds": JUDGING_SEEDS,
    }
    ended = played([Search("a", n, FIVE_AXES, fields, 10**6 + n) for n in range(searches)])
    return [
        np.mean([run.summary["test_loss"] for run in runs if run.phase == "final"])
        for runs in ended
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"luck": luck, "gain": gain}[sys.argv[1]](*map(int, sys.argv[2:]))
