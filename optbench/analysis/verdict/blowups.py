"""Runs whose loss stayed finite, and ended far above where it began."""

from collections.abc import Sequence

import numpy as np

from optbench.analysis.series import ReadSeries
from optbench.analysis.verdict.scores import score
from optbench.results.jobs import JobRun
from optbench.spec.metrics import TRAIN_LOSS

GROWTH = 10
# Every entry starts from the same loss, so a few runs tell it.
WITNESSES = 3
FIRST_STEPS = 5


def blown_up(runs: Sequence[JobRun], read: ReadSeries) -> frozenset[str]:
    """The ids of those among one workload's runs that ended at over ten times the first loss."""
    ended = {run.id: loss for run in runs if (loss := score(run, TRAIN_LOSS)) is not None}
    calmest = sorted(ended, key=ended.__getitem__)[:WITNESSES]
    curves = read(calmest, TRAIN_LOSS.name).values() if calmest else ()
    early = [np.abs(curve.value[:FIRST_STEPS]) for curve in curves if len(curve.value)]
    # One small batch may have a tiny loss by chance.
    start = max((max(float(each[0]), float(np.median(each))) for each in early), default=0)
    return frozenset(each for each, loss in ended.items() if start and loss > GROWTH * start)
