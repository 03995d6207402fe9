"""Tiny data of each kind, for the models that cannot train on the digits."""

import numpy as np

import optbench
from optbench.datasets import RawData


def _numbers(count, modulus):
    """They look random enough, and no library's generator has a say in them."""
    return np.arange(count) ** 2 * 7919 % 10_007 % modulus


@optbench.dataset
def pictures():
    images = _numbers(30 * 3 * 16 * 16, 256).reshape(30, 3, 16, 16)
    return RawData.from_arrays((images.astype(np.uint8), np.arange(30) % 2))


@optbench.dataset
def letters():
    return RawData.from_text("".join("abcdefg "[each] for each in _numbers(2000, 8)))
