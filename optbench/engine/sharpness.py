"""The largest eigenvalue of the Hessian of a run's training loss, by Lanczos's method.

It is measured on a copy of the model, so no hook, buffer or gradient of the run's own is touched.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import vector_to_parameters

from optbench.engine.environment import is_out_of_memory
from optbench.engine.loop import Run
from optbench.engine.randomness import GlobalGenerators, Purpose

# The loss is that of the same few batches throughout: enough for this many examples, if they can.
EXAMPLES, MOST_BATCHES = 1024, 16
MOST_PRODUCTS = 60
# Of the residual, relative to the eigenvalue. The eigenvalue's own error is nearer its square.
TOLERANCE = 1e-3


def sharpness(run: Run, weights: Tensor) -> float:
    """At `weights`, the trained parameters as one vector. A failure gives NaN and a remark."""
    generators = GlobalGenerators(run.spec.seed, run.device, for_plugin=bool(run.spec.plugins))
    try:
        # The fused kernels of attention have no second derivatives.
        with generators.preserved(), sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
            generators.seed_initial_weights()
            model = run.problem.model().to(run.device).train()
            model.load_state_dict(run.model.state_dict())
            params = [model.get_parameter(member.name) for member in run.optimizers.members]
            weights = weights[: sum(p.numel() for p in params)].clone()
            vector_to_parameters(weights, params)
            times = partial(_hessian_times, run, model, params, generators)
            return largest_eigenvalue(times, torch.randn_like(weights))
    except Exception as error:
        if isinstance(error, torch.AcceleratorError):
            raise
        if (remark := _not_measured(error)) not in run.optimizers.remarks:
            run.optimizers.remarks.append(remark)
        return math.nan


def _hessian_times(
    run: Run,
    model: nn.Module,
    params: list[nn.Parameter],
    generators: GlobalGenerators,
    vector: Tensor,
) -> Tensor:
    feed, total, examples = run.feed, torch.zeros_like(vector), 0
    count = min(math.ceil(EXAMPLES / feed.batch_size), feed.steps_per_epoch, MOST_BATCHES)
    generators.seed(Purpose.EVALUATION)  # Every product must see the same dropout masks.
    for batch, size in chain.from_iterable(feed.other_batches(run.spec.seed, 0, count)):
        feed.sign_of_life()
        slope = _gradient(run.problem.loss(model, batch), params, create_graph=True) @ vector
        if slope.requires_grad:
            total.add_(_gradient(slope, params, create_graph=False), alpha=size)
        examples += size
    return total / examples


def _gradient(value: Tensor, params: list[nn.Parameter], create_graph: bool) -> Tensor:
    grads = torch.autograd.grad(value, params, create_graph=create_graph, materialize_grads=True)
    return torch.cat([grad.reshape(-1) for grad in grads])


def _not_measured(error: Exception) -> dict[str, str]:
    cause = "out of memory" if is_out_of_memory(error) else str(error).partition("\n")[0][:200]
    return {
        "code": "no_sharpness",
        "message": f"Sharpness could not be measured: {cause}",
        "mend": "It needs a loss that torch can differentiate twice, and about three times the "
        "memory of a step. Training itself was not affected.",
    }


def largest_eigenvalue(times: Callable[[Tensor], Tensor], start: Tensor) -> float:
    """Of a symmetric matrix that is known by its products. Only three vectors are held."""
    before, now = torch.zeros_like(start), start / start.norm()
    tridiagonal, beta = torch.zeros(MOST_PRODUCTS + 1, MOST_PRODUCTS + 1, dtype=torch.float64), 0.0
    for k in range(MOST_PRODUCTS):
        following = times(now).sub_(before, alpha=beta)
        alpha = float(following @ now)
        beta = float(following.sub_(now, alpha=alpha).norm())
        if not math.isfinite(alpha + beta):
            return math.nan
        tridiagonal[k, k], tridiagonal[k + 1, k] = alpha, beta
        values, vectors = torch.linalg.eigh(tridiagonal[: k + 1, : k + 1])
        if beta * abs(vectors[-1, -1]) <= TOLERANCE * abs(values[-1]):
            break
        before, now = now, following.div_(beta)
    return float(values[-1])
