"""The further lengths at which a baseline trains, so that a speed-up can be read off."""

import math

FURTHEST = 4
"""No length is more than this factor from the workload's own."""
COARSE, FINE = 2, 16
"""Lengths to a doubling: of the ladder, and of those added where an entry's result lies."""


def ladder(steps: int) -> list[int]:
    """Rising, with `steps` itself."""
    most = round(COARSE * math.log2(FURTHEST))
    return sorted({max(1, round(steps * 2 ** (rung / COARSE))) for rung in range(-most, most + 1)})


def fine_length(steps: int, near: float) -> int:
    """From a fixed set, so that jobs share their baselines."""
    rung = round(FINE * math.log2(near / steps))
    return max(1, round(steps * math.pow(2, rung / FINE)))
