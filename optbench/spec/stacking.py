"""How runs are best grouped on a device, as measured by the training benchmark."""

from typing import NamedTuple

from optbench.spec.runs import DeviceType, FunctionWorkload, ModelWorkload, RunSpec

DENSE_MODELS = ("logistic", "binary_logistic", "linear", "mlp", "autoencoder")
WIDEST = 64


class StackShape(NamedTuple):
    width: int
    """The most runs that are worth training together."""
    mixes_seeds: bool
    """Whether they may differ in seed, and so in batches."""


def best_shape(run: RunSpec, device: DeviceType) -> StackShape:
    workload = run.workload
    if isinstance(workload, FunctionWorkload):
        return StackShape(1 if run.timing else 16, mixes_seeds=True)
    if run.timing or not isinstance(workload, ModelWorkload) or workload.parameters is None:
        return StackShape(1, mixes_seeds=False)
    shape = _on_cpu if device == "cpu" else _on_gpu
    width, mixes_seeds = shape(workload, workload.parameters)
    return StackShape(max(1, min(width, WIDEST)), mixes_seeds)


def _on_cpu(workload: ModelWorkload, parameters: int) -> StackShape:
    """Stacks save calls and share batches. A model bound by arithmetic gains from neither."""
    if workload.model.name == "lenet":
        return StackShape(8, mixes_seeds=False)
    if workload.model.name in DENSE_MODELS:
        return StackShape(2**20 // parameters, mixes_seeds=True)
    return StackShape(2**17 // parameters, mixes_seeds=False)


def _on_gpu(workload: ModelWorkload, parameters: int) -> StackShape:
    if workload.model.name == "lenet":
        return StackShape(32, mixes_seeds=True)
    if workload.model.name in DENSE_MODELS:
        return StackShape(2**26 // parameters, mixes_seeds=True)
    return StackShape(2**23 // parameters, mixes_seeds=True)
