"""The four corners of a pooling window, summed together in registers."""

from collections.abc import Iterable, Iterator

from optbench.kernels.cpu.vectors import Array, Program, Tile, Vector

CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]
# Sixteen sums keep any core's multipliers busy, and with more NEON's code spills.
MOST_CHANNELS = 4


def window_tiles(p: Program, channels: int) -> Iterator[Tile]:
    """A channel takes four registers and one for its tap, which leaves one for the values."""
    return p.even_tiles(channels, min((p.registers - 1) // 5, MOST_CHANNELS))


def add_products(sums: Array, taps: list[Vector], window: Iterable[Vector]) -> None:
    """Give `window` lazily, so that each value is loaded only when its turn comes."""
    for (a, b), value in zip(CORNERS, window, strict=True):
        for place, tap in enumerate(taps):
            sums[place, a, b] += tap * value
