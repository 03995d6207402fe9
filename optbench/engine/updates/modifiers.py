"""An entry's `schedule`, `clip_grad_norm` and `no_decay`, for any family."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from optbench.engine.protocols import Objective
from optbench.spec.runs import Configuration
from optbench.spec.schedules import Schedule

# Steps whose factors are worked out together.
STRETCH = 256


class Schedules:
    """Every run's schedule as one formula of the step, so that a CUDA graph can follow it."""

    def __init__(self, given: Sequence[Schedule | None], steps: int, device: torch.device) -> None:
        schedules = [each or Schedule(name="constant") for each in given]
        most = max(len(s.milestones) if s.name == "step" else 0 for s in schedules)
        rows = [_coefficients(schedule, steps, most) for schedule in schedules]
        table = torch.tensor(rows, dtype=torch.float64, device=device).T.contiguous()
        self._coefficients, self._drops = table[:8].unbind(), table[8:].unbind()

    def factors(self, done: Tensor) -> Tensor:
        """The factors, [runs], for the step that follows `done` steps."""
        warmup, start, span, level, cosine, linear, gamma, floor = self._coefficients
        progress = ((done - start) / span).clamp_(0, 1)
        factor = level + cosine * torch.cos(progress * math.pi) - linear * progress
        for drop in self._drops:
            factor = torch.where(done >= drop, torch.maximum(factor * gamma, floor), factor)
        return factor * ((done + 1) / warmup).clamp_(max=1)


def schedule_factor(schedule: Schedule, steps: int, done: int) -> float:
    """One run's factor for the step that follows `done` steps."""
    stretch, place = divmod(done, STRETCH)
    return _stretch_of_factors(schedule, steps, stretch)[place]


@lru_cache(maxsize=256)
def _stretch_of_factors(schedule: Schedule, steps: int, stretch: int) -> list[float]:
    done = torch.arange(stretch * STRETCH, (stretch + 1) * STRETCH, dtype=torch.float64)
    return Schedules([schedule], steps, done.device).factors(done).tolist()


def _coefficients(schedule: Schedule, steps: int, drop_count: int) -> list[float]:
    warmup, fall = schedule.warmup(steps), 1 - schedule.final_factor
    cosine = fall / 2 if schedule.name == "cosine" else 0
    linear = fall if schedule.name in ("linear", "wsd") else 0
    drops = [round(share * steps) for share in schedule.milestones if schedule.name == "step"]
    start = schedule.decay_start(steps)
    shape = [warmup, start, max(steps - start, 1), 1 - cosine, cosine, linear]
    never = [math.inf] * (drop_count - len(drops))
    return [*shape, schedule.gamma, schedule.final_factor, *drops, *never]


def clip(grads: Tensor, most: Tensor | float) -> None:
    """As torch's `clip_grad_norm_`, along the last dimension."""
    norms = torch.linalg.vector_norm(grads, dim=-1, keepdim=True)
    grads.mul_((most / (norms + 1e-6)).clamp_(max=1))


def decay_of(configuration: Configuration, objective: Objective, weight_decay: float) -> Tensor:
    """The decay of each weight: [1] where all have the same, else [parameters]."""
    exempt = [layer for layer in objective.layers if layer.role in configuration.no_decay]
    size = objective.weights.shape[1] if exempt and weight_decay else 1
    decay = objective.weights.new_full((size,), weight_decay)
    for layer in exempt if weight_decay else []:
        decay[layer.start : layer.stop] = 0
    return decay
