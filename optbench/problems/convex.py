"""Linear models, whose optimum f* is known, and so their distance from it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.datasets.arrays import Array
from optbench.problems.contract import Problem
from optbench.problems.examples import DeviceData, SparseExamples
from optbench.problems.optimum import Objective, Signal, shared_optimum
from optbench.problems.supervised import Supervision, supervised_problem
from optbench.spec.metrics import SUBOPTIMALITY
from optbench.spec.runs import ModelWorkload


def convex_problem(
    workload: ModelWorkload, data: DeviceData, folder: Path, sign_of_life: Signal
) -> Problem:
    """f − f* is worked out in float64 on the whole training set, whatever the run's precision."""
    train = data.splits(workload, torch.float64)[0]
    inputs, targets = (part.cpu() for part in train.take(slice(None)))
    rows = train.rows if isinstance(train, SparseExamples) else inputs.flatten(1).numpy()
    if workload.model.options.get("bias", True):
        joined = scipy.sparse.hstack if isinstance(train, SparseExamples) else np.hstack
        rows = joined([rows, np.ones((len(train), 1))])
    supervision = Supervision(workload.task, workload.label_smoothing)
    is_binary = workload.model.name == "binary_logistic"
    wanted = targets if supervision.has_labels else targets.double()

    def loss(scores: Tensor) -> Tensor:
        outputs = F.pad(scores, (1, 0)) if is_binary else scores
        return supervision.of_outputs(outputs, wanted, supervision.label_smoothing)

    rows = rows.tocsr() if scipy.sparse.issparse(rows) else rows
    f = Objective(rows, 1 if is_binary else data.shape.outputs, loss, workload.l2 or 0.0)
    identity = repr(supervision).encode() + wanted.numpy().tobytes()
    optimum = shared_optimum(f, identity, folder, sign_of_life)
    # Rounding hides a smaller gap, and a log axis has no place for 0.
    least = float(np.spacing(optimum))
    return replace(
        supervised_problem(workload, data, plugin=None),
        piece=None,  # A full batch is then fetched once.
        series={SUBOPTIMALITY.name: lambda model: max(f(_weights(model)) - optimum, least)},
        summarise=lambda _: {"optimum": optimum},
    )


def _weights(model: nn.Module) -> Array:
    """[features, outputs], with any bias as the last row."""
    weight, *bias = (p.detach().cpu().double() for p in model.parameters())
    return torch.vstack([weight.T, *bias]).numpy()
