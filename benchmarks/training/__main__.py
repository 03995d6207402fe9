"""Print a Markdown table of optbench's speed beside its baselines'. Fails if accuracies differ."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from benchmarks.training import contests, gradients
from benchmarks.training.cold import cold_start
from benchmarks.training.contests import Contest
from benchmarks.training.rows import ACCURACY_NOISE, FIRST_ON_GPU, SWEEPS, Sweep
from benchmarks.training.sides import CORES, Timing, running_server
from optbench.engine.environment import environment

HEADINGS = ["work", "optbench", "baseline", "its time", "ratio", "test accuracy", "peak MiB"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(SWEEPS), default="cpu")
    parser.add_argument("--only", action="append", metavar="ROW", help="may be repeated")
    parser.add_argument(
        "--all", action="store_true", help="on a GPU, every row and the eager baselines"
    )
    parser.add_argument("--repeats", type=int, help="turns: 5 on a CPU, 1 on a GPU")
    asked = parser.parse_args()
    repeats = asked.repeats or (5 if asked.device == "cpu" else 1)
    with running_server(asked.device) as server:
        rows = {
            name: partial(
                contests.sweep, row if asked.all else _without_eager(row), server, asked.device
            )
            for name, row in SWEEPS[asked.device].items()
        }
        if asked.device == "cpu":
            rows["quartic"] = partial(contests.quartic, server)
            rows |= {"step": contests.optimizer_step, "cold": cold_start}
        if unknown := set(asked.only or []) - set(rows):
            parser.error(f"no row {unknown.pop()!r}; choose from {', '.join(rows)}")
        print(f"{CORES} cores; {environment(asked.device)}\n")
        print(_line(HEADINGS), _line(["---"] * len(HEADINGS)), sep="\n")
        names = asked.only or (rows if asked.all or asked.device == "cpu" else FIRST_ON_GPU)
        agreed = [_report(rows[name](repeats)) for name in names]
    return 0 if all(agreed) else 1


def _without_eager(row: Sweep) -> Sweep:
    return replace(row, baselines={name: s for name, s in row.baselines.items() if name != "eager"})


def _report(contest: Contest) -> bool:
    ours, agreed = contest.ours, True
    ours_took = _time(ours)
    if contest.samples:
        ours_took += f", {contest.samples / _median(ours):,.0f} samples/s"
    if contest.first:
        ours_took += f", setup {median(timing.setup_seconds for timing in ours):.2f} s"
        ours_took += f"; first job {contest.first.seconds:.2f} s"
        ours_took += f", setup {contest.first.setup_seconds:.2f} s"
    for name, theirs in contest.baselines.items():
        ratio, accuracy, memory = f"{_median(theirs) / _median(ours):.2f}×", "", ""
        if contest.first:
            ratio += f" (first job {_median(theirs) / contest.first.seconds:.2f}×)"
        if count := len(theirs[0].accuracies):
            a, b = fmean(ours[0].accuracies), fmean(theirs[0].accuracies)
            accuracy, same = f"{a:.1%} / {b:.1%}", abs(a - b) <= ACCURACY_NOISE / count**0.5
            if contest.gradient_error is not None:
                accuracy += f", gradients within {contest.gradient_error:.0e}"
                same = contest.gradient_error <= gradients.TOLERANCE
            accuracy, agreed = accuracy + ("" if same else " DIFFERENT"), agreed and same
        if theirs[0].memory:
            memory = " / ".join(f"{max(t.memory for t in side) >> 20:,}" for side in (ours, theirs))
        cells = [contest.title, ours_took, name, _time(theirs), ratio, accuracy, memory]
        print(_line(cells), flush=True)
    return agreed


def _median(timings: list[Timing]) -> float:
    return median(timing.seconds for timing in timings)


def _time(timings: list[Timing]) -> str:
    seconds = sorted(timing.seconds for timing in timings)
    spread = f" ({seconds[0]:.2f}–{seconds[-1]:.2f})" if len(seconds) > 1 else ""
    return f"{median(seconds):.2f} s{spread}"


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
