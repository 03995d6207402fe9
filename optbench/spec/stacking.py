"""How many runs a slot may claim together. Its trainer may then measure that fewer are better."""

from typing import NamedTuple

from optbench.spec.runs import DeviceType, FunctionWorkload, ModelWorkload, RunSpec

WIDEST = {"cpu": 64, "cuda": 32}  # torch has 32 streams for a GPU's lanes
# In all of a stack's runs. A CPU gains only while they stay in its cache.
MOST_WEIGHTS = {"cpu": 2**20, "cuda": 2**28}
DENSE_MODELS = ("logistic", "binary_logistic", "linear", "mlp", "autoencoder")


class StackShape(NamedTuple):
    width: int
    """The most runs that are worth training together."""
    mixes_seeds: bool = True
    """Whether they may differ in seed, and so in batches."""
    needs_measuring: bool = False


def best_shape(run: RunSpec, device: DeviceType) -> StackShape:
    workload = run.workload
    if run.timing:
        return StackShape(1)
    if isinstance(workload, FunctionWorkload):
        return StackShape(16)
    if not isinstance(workload, ModelWorkload) or workload.parameters is None:
        return StackShape(WIDEST[device], needs_measuring=True)
    return _of_kernels(workload.model.name, workload.parameters, device) or StackShape(
        _within(MOST_WEIGHTS[device], workload.parameters, WIDEST[device]), needs_measuring=True
    )


def _of_kernels(model: str, parameters: int, device: DeviceType) -> StackShape | None:
    """The widths that optbench's own kernels are tuned to, by the training benchmark."""
    if model == "lenet":
        return StackShape(8, mixes_seeds=False) if device == "cpu" else StackShape(32)
    if model in DENSE_MODELS:
        return StackShape(_within(2**20 if device == "cpu" else 2**26, parameters, 64))
    return None


def _within(most_weights: int, parameters: int, widest: int) -> int:
    return max(1, min(most_weights // parameters, widest))
