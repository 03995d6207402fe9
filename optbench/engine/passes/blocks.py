"""Compiling a model block by block: one block's code then serves every layer and every run."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torch import nn

from optbench.engine.loop import Run
from optbench.engine.passes.modules import positions_of

# Seconds on an H100: to compile a decoder's block, and what that saves at each pass through one.
COMPILING, SAVED_A_BLOCK, SAVED_A_WEIGHT_AND_TOKEN = 13, 1e-4, 3e-14
MOST_SHAPES_A_BLOCK = 64


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """The outermost modules that are made of others, and whose class the model repeats."""
    counts = Counter(type(module) for module in model.modules())
    return [*_blocks_within(model, {kind for kind, count in counts.items() if count > 1})]


def repays_compiling(run: Run, width: int) -> bool:
    """From sizes and not from a clock, so that a resumed run is computed as it was before."""
    if not (blocks := repeated_blocks(run.model)):
        return False
    weights = sum(p.numel() for block in blocks for p in block.parameters())
    saved = len(blocks) * SAVED_A_BLOCK + weights * positions_of(run) * SAVED_A_WEIGHT_AND_TOKEN
    return saved * run.spec.workload.steps * width >= COMPILING


def keep_compiled_code_in(folder: Path) -> None:
    """Call it before any plugin is imported. torch's own place is lost with the temporary files."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder))


@contextmanager
def compiled_blocks(model: nn.Module) -> Iterator[None]:
    """With torch's own random kernels, so that dropout's masks are the plain loop's."""
    from torch._dynamo import config  # It takes seconds to import.

    blocks = repeated_blocks(model)
    for block in blocks:
        block.compile(dynamic=False, options={"fallback_random": True})
    try:
        with config.patch(recompile_limit=MOST_SHAPES_A_BLOCK):
            yield
    finally:
        for block in blocks:
            del block._compiled_call_impl


def _blocks_within(module: nn.Module, repeated: set[type]) -> Iterator[nn.Module]:
    for child in module.children():
        is_container = type(child) in (nn.Sequential, nn.ModuleList, nn.ModuleDict)
        if type(child) in repeated and [*child.children()] and not is_container:
            yield child
        else:
            yield from _blocks_within(child, repeated)
