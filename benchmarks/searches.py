"""Tuning on real training: how often luck names a winner, and what rounds and a race gain.

python -m benchmarks.searches luck [JOBS [ROW...]]
python -m benchmarks.searches gain [SEARCHES [ROW...]]
"""

import sys
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats

from benchmarks.trials import Search, played, trained
from benchmarks.twins import FIRST_JOB, Twins, gap_found_four_times_in_five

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
# Past its best rate, SGD on digits guesses, and on diabetes it diverges.
AT_A_CLIFF = {
    "name": "sgd",
    "lr": {"log_uniform": [1e-3, 10]},
    "momentum": {"uniform": [0, 0.95]},
}
CONTESTS = [
    ("autoencoder on digits", {"name": "adamw"}, 8),
    ("mlp on digits", {"name": "adamw"}, 8),
    ("mlp on digits", {"name": "sgd"}, 8),
    ("mlp on diabetes", {"name": "sgd"}, 8),
    ("mlp on digits", AT_A_CLIFF, 16),
    ("autoencoder on digits", THREE_AXES, 8),
    ("mlp on digits", THREE_AXES, 8),
    ("autoencoder on digits", THREE_AXES, 16),
    ("mlp on digits", THREE_AXES, 16),
    ("mlp on diabetes", {"name": "sgd"}, 16),
    ("mlp on digits", {"name": "adamw"}, 24),
]
SEEDS = 5
JUDGING_SEEDS = 20
# The last is 64 runs: six finalists race on three more seeds.
TUNINGS = {
    "128 at once": {"budget": 128, "race": 0},
    "64 at once": {"budget": 64, "race": 0},
    "46 in rounds, and a race": {"budget": 46},
}


def luck(jobs: int = 200, *rows: int) -> None:
    print(
        "| workload | optimizer | axes | budget | false winners | by seeds alone | luck's share "
        "| twice the noise is found | gap found 4 in 5 | result "
        "| by five searches: twice the noise | gap | result |"
    )
    print("| --- " * 13 + "|")
    for name, entry, budget in [CONTESTS[row] for row in rows] or CONTESTS:
        twins = Twins.play(entry, WORKLOADS[name], budget, jobs, trained)
        with patch("optbench.analysis.verdict.pairs.with_luck", lambda gap, *_, **__: gap):
            by_seeds = Twins(twins.plan, twins.jobs).false_winners()
        cells = [name, entry["name"], twins.plan.entries[0].axes, budget]
        cells += [f"{each:.1%}" for each in (twins.false_winners(), by_seeds, twins.share_of_luck)]
        cells += _outcome(twins.found(2 * twins.noise), gap_found_four_times_in_five(twins), twins)
        cells += _by_a_search_for_each_seed(entry, WORKLOADS[name], budget, jobs)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _by_a_search_for_each_seed(entry, workload, budget: int, jobs: int) -> list[str]:
    """As AlgoPerf does it, with the paired t test alone. Any five one-seed jobs make one job."""
    split = Twins.play(entry, workload, round(budget / SEEDS), jobs, trained, seeds=1)
    rng = np.random.default_rng(0)
    gaps = rng.choice(split.gaps, (10_000, SEEDS)) * rng.choice([-1, 1], (10_000, SEEDS))
    needed = stats.t.ppf(0.975, SEEDS - 1) * stats.sem(gaps, axis=1) - gaps.mean(1)
    return _outcome(np.mean(needed < 2 * split.noise), np.quantile(needed, 0.8), split)


def _outcome(found: float, gap: float, twins: Twins) -> list[str]:
    return [f"{found:.0%}", f"{gap:.2g}", f"{twins.result:.3f}"]


def gain(searches: int = 10, *rows: int) -> None:
    print(f"| test loss | {' | '.join(TUNINGS)} | p, against 128 |\n" + "| --- " * 5 + "|")
    names = list(WORKLOADS)
    for name in [names[row] for row in rows] or names:
        *at_once, in_rounds = TUNINGS.values()
        with patch("optbench.spec.entries.rounds_of", lambda budget, *_: [budget]):
            results = [_judged(WORKLOADS[name], tune, searches) for tune in at_once]
        results.append(_judged(WORKLOADS[name], in_rounds, searches))
        cells = [f"{np.mean(each):.4f} ± {stats.sem(each):.4f}" for each in results]
        p = stats.ttest_rel(results[-1], results[0]).pvalue
        print(f"| {name} | {' | '.join(cells)} | {p:.2g} |", flush=True)


def _judged(workload: dict[str, object], tune: dict[str, int], searches: int) -> list[float]:
    fields = {"workload": workload, "tune": tune, "metric": "test_loss", "seeds": JUDGING_SEEDS}
    numbers = range(FIRST_JOB, FIRST_JOB + searches)
    ended = played([Search("a", n, FIVE_AXES, fields, 10**6 + 10 * n) for n in numbers])
    return [
        np.mean([run.summary["test_loss"] for run in runs if run.phase == "final"])
        for runs in ended
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"luck": luck, "gain": gain}[sys.argv[1]](*map(int, sys.argv[2:]))
