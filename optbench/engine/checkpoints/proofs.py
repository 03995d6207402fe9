"""A plugin's checkpoint is proved, not assumed, since its state can hide anywhere.

A run trains a few steps past its checkpoint, and a witness records where they led. Whoever resumes
it takes those steps again, in fresh objects, and must arrive at the same place.
"""

import hashlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

PROVED_STEPS = 3
SAMPLED_WEIGHTS = 8192
# At another width, or on other hardware, rounding differs: this share of the steps' length.
ROUNDING = 0.03
# On a GPU, this many times what two repeats of the steps differ by.
REPEAT_FACTOR = 4


class Witness(NamedTuple):
    circumstances: str
    """Everything that rounding depends on."""
    digest: str
    sample: Tensor

    @classmethod
    def of(cls, weights: Tensor, circumstances: str) -> "Witness":
        content: Any = weights.cpu().contiguous().view(torch.uint8).numpy()
        return cls(circumstances, hashlib.sha256(content).hexdigest(), sample_of(weights))

    def confirms(self, again: "Witness", start: Tensor, repeat: "Witness | None") -> bool:
        """`start` is a sample from the checkpoint, and `repeat` a second replay on a GPU."""
        if again.digest == self.digest:
            return True
        if again.sample.shape != self.sample.shape:
            return False
        allowed = REPEAT_FACTOR * float((repeat.sample - again.sample).norm()) if repeat else 0.0
        if again.circumstances != self.circumstances:
            allowed += ROUNDING * float((self.sample - start).norm())
            allowed += torch.finfo(torch.float32).eps * float(start.norm())
        return bool(allowed) and float((again.sample - self.sample).norm()) <= allowed


def sample_of(weights: Tensor) -> Tensor:
    return weights[:: len(weights) // SAMPLED_WEIGHTS | 1].to("cpu", torch.float64, copy=True)
