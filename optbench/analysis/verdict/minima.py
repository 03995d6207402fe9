"""Runs of a test function that reached one minimum tie, whatever loss their stopping rule left."""

from collections.abc import Iterable

from optbench.analysis.verdict.scores import badness, score
from optbench.results.jobs import JobRun
from optbench.spec.metrics import TRAIN_LOSS

SAME_LOSS = 1e-12


def at_one_minimum(a: JobRun, b: JobRun) -> bool:
    first, second = _minimum(a), _minimum(b)
    return first is not None and second is not None and abs(first - second) <= SAME_LOSS


def merits(runs: Iterable[JobRun]) -> dict[str, tuple[float, float]]:
    """`badness` by run id, with the lowest run at each minimum standing for all that are there."""
    own = [(badness([score(run, TRAIN_LOSS)], TRAIN_LOSS), run) for run in runs]
    found: dict[str, tuple[float, float]] = {}
    lowest = None
    for merit, run in sorted(own, key=lambda each: each[0]):
        if lowest and at_one_minimum(lowest, run):
            merit = found[lowest.id]
        elif _minimum(run) is not None:
            lowest = run
        found[run.id] = merit
    return found


def _minimum(run: JobRun) -> float | None:
    return score(run, TRAIN_LOSS) if run.stop_reason in ("converged", "precision_limit") else None
