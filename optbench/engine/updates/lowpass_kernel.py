"""AutoSGM's update as one CPU kernel: `lowpass.update` itself, traced on a vector at a time."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from optbench.kernels.cpu.cells import Cell
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.vectors import Array, Program, Tile
from optbench.optim import lowpass
from optbench.optim.lowpass import Gains, Terms


def fused_update(
    w: Tensor, g: Tensor, state: lowpass.State, terms: Terms, gains: Gains, mean_rate: Tensor
) -> Launch:
    """Tensors are [repeats, places, n], or have 1 for n. Layer mode is not element-wise."""
    given = {name: gain for name, gain in gains._asdict().items() if gain is not None}
    tensors = w, *state.values(), g, *given.values(), mean_rate
    return Launch(_update, *tensors, changed=("w", *state), read=("g", *given), terms=terms)


def _update(
    p: Program, *operands: Array, changed: Sequence[str], read: Sequence[str], terms: Terms
) -> None:
    arrays = dict(zip([*changed, *read, "mean_rate"], operands, strict=True))
    (count,), rates = arrays["w"].shape, p.zeros(1)
    for tile in p.tiles(count, p.lanes):
        cells = {name: _cell(arrays[name], tile) for name in [*changed, *read]}
        gains = Gains(**{name: cells[name] for name in read if name != "g"})
        scratch: Any = Cell(p.zero), Cell(p.zero)
        rate: Any = lowpass.update(cells["w"], cells["g"], cells, terms, gains, scratch)
        for name in changed:
            arrays[name][(tile,)] = cells[name].vector
        inside = [lane if lane < len(tile) else p.lanes for lane in range(p.lanes)]
        rates[0] += rate.vector.shuffled(p.zero, inside)
    if terms.lr_mode != "constant":
        arrays["mean_rate"][0] = rates[0].total() / count


def _cell(array: Array, tile: Tile) -> Any:
    is_one_number = array.shape[0] == 1 or array.strides[0] == 0
    return Cell(array[0] if is_one_number else array[(tile,)])
