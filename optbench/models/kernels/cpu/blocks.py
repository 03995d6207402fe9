"""Examples into blocks, and back."""

import torch.nn.functional as F
from torch import Tensor

from optbench.models.kernels.cpu.launching import lanes, launch
from optbench.models.kernels.cpu.vectors import Array, Program, Vector


def as_blocks(inputs: Tensor) -> Tensor:
    """[G, N, ...] as [G, B, ..., L], with the last block filled up with zeros."""
    (groups, count, *shape), size = inputs.shape, lanes(inputs.dtype)
    flat = inputs.contiguous().view(groups, count, -1)
    if spare := -count % size:
        flat = F.pad(flat, (0, 0, 0, spare))
    rows = flat.view(groups, -1, size, flat.shape[2])
    blocks = rows.new_empty(rows.mT.shape)
    launch(_transpose, blocks, rows)
    return blocks.view(groups, -1, *shape, size)


def from_blocks(blocks: Tensor, count: int) -> Tensor:
    """[K, B, features, L] as [K, N, features]."""
    outputs = blocks.transpose(1, 2).flatten(2).mT
    return outputs if outputs.shape[1] == count else outputs[:, :count]


def transposed(p: Program, rows: list[Vector]) -> list[Vector]:
    """Each round interleaves the first half of the rows with the second."""
    rows, half = rows + [p.zero] * (p.lanes - len(rows)), p.lanes // 2
    low = [lane // 2 + lane % 2 * p.lanes for lane in range(p.lanes)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [first.shuffled(second, order) for first, second in pairs for order in (low, high)]
    return rows


def _transpose(p: Program, block: Array, rows: Array) -> None:
    for tile in p.tiles(rows.shape[1], p.lanes):
        columns = transposed(p, [rows[example, tile] for example in range(p.lanes)])
        for feature, column in zip(tile, columns, strict=False):
            block[feature] = column
