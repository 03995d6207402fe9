"""Examples into blocks, and back."""

from functools import partial
from math import ceil

from torch import Tensor

from optbench.kernels.cpu.compiler import lanes
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.cpu.vectors import Array, Program, Vector


def empty_blocks(inputs: Tensor) -> Tensor:
    """[G, B, ..., L] for inputs [G, N, ...]. The last block's spare lanes stay zero."""
    (groups, count, *shape), size = inputs.shape, lanes(inputs.dtype)
    blocks = inputs.new_empty(groups, ceil(count / size), *shape, size)
    if count % size:
        blocks[:, -1] = 0
    return blocks


def fill_blocks(blocks: Tensor, inputs: Tensor) -> None:
    blocks, rows, size = blocks.flatten(2, -2), inputs.flatten(2).contiguous(), blocks.shape[-1]
    whole, rest = divmod(rows.shape[1], size)
    if rest:  # by torch, or each remainder would need a kernel of its own
        blocks[:, -1, :, :rest] = rows[:, -rest:].mT
        blocks, rows = blocks[:, :whole], rows[:, :-rest]
    if whole:
        Launch(_transpose, blocks, rows.view(len(rows), whole, size, -1))()


def from_blocks(tape: Tape, blocks: Node, count: int) -> Node:
    """[K, B, features, L] as [K, N, features], still with neighbouring examples side by side."""
    runs, number, features, size = blocks.value.shape
    outputs = blocks.new(runs, features, number, size)
    tape.add_forward(partial(outputs.value.copy_, blocks.value.transpose(1, 2)))
    if blocks.grad is not None and outputs.grad is not None:
        tape.add_backward(partial(blocks.grad.transpose(1, 2).copy_, outputs.grad.zero_()))
    return outputs.viewed(lambda each: each.flatten(2)[..., :count].mT)


def transposed(p: Program, rows: list[Vector]) -> list[Vector]:
    """Each round swaps one bit of a row's number with the same bit of a lane's."""
    rows = rows + [p.zero] * (p.lanes - len(rows))
    for bit in (1 << power for power in range(p.lanes.bit_length() - 1)):
        low = [lane - bit + p.lanes if lane & bit else lane for lane in range(p.lanes)]
        high = [lane + bit for lane in low]
        rows = [
            rows[row & ~bit].shuffled(rows[row | bit], high if row & bit else low)
            for row in range(p.lanes)
        ]
    return rows


def _transpose(p: Program, block: Array, rows: Array) -> None:
    for tile in p.tiles(rows.shape[1], p.lanes):
        columns = transposed(p, [rows[example, tile] for example in range(p.lanes)])
        for feature, column in zip(tile, columns, strict=False):
            block[feature] = column
