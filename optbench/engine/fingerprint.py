"""Which trainers' runs can stand in for each other."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy
import torch

from optbench.bundles.hashes import library_hash
from optbench.bundles.sources import SHARED
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.fields import digest
from optbench.spec.revisions import REVISIONS, revision


def revisions(device: str) -> dict[str, str]:
    """By part: its declared revision, and what lies behind it. A part that is left out has "1".

    Call this after loading the plugins, which may have changed torch's settings for every run.
    """
    classes = {name: info.library_class for name, info in OPTIMIZERS.items() if info.library_class}
    libraries = {name: path.partition(".")[0] for name, path in classes.items()}
    hashes = {each: library_hash(each) for each in set(libraries.values()) - SHARED}
    behind = {f"optimizer/{name}": hashes[lib] for name, lib in libraries.items() if lib in hashes}
    behind["loop"] = digest(
        [
            torch.device(device).type,
            torch.__version__.split("+")[0],
            numpy.__version__,
            torch_settings(),
        ]
    )
    return {
        part: f"{revision(part)} {behind.get(part, '')}".strip() for part in [*REVISIONS, *behind]
    }


def fingerprint(revisions: dict[str, str]) -> str:
    """Equal on two trainers only if each may go on with any of the other's runs."""
    return digest(revisions)[:16]


def torch_settings() -> list[str]:
    """Those that move numbers. torch's older switches for TF32 show in these too."""
    return [str(torch.get_default_dtype()), *(each.fp32_precision for each in _products())]


@contextmanager
def using_torch_settings(settings: Sequence[str]) -> Iterator[None]:
    before = torch_settings()
    _set(settings)
    try:
        yield
    finally:
        _set(before)


def _set(settings: Sequence[str]) -> None:
    dtype, *precisions = settings
    torch.set_default_dtype(getattr(torch, dtype.removeprefix("torch.")))
    if precisions != torch_settings()[1:]:
        # torch refuses to read an older switch that disagrees with its newer one.
        older = (
            "medium" if "bf16" in precisions else "high" if precisions[1] == "tf32" else "highest"
        )
        torch.set_float32_matmul_precision(older)
        torch.backends.cudnn.allow_tf32 = precisions[2] == "tf32"
        for each, precision in zip(_products(), precisions, strict=True):
            each.fp32_precision = precision


def _products() -> list[Any]:
    backends = torch.backends
    return [backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]  # type: ignore[attr-defined]
