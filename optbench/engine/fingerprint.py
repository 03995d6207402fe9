"""Which trainers' runs can stand in for each other."""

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
    backends = torch.backends
    products = backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul  # type: ignore[attr-defined]
    return [str(torch.get_default_dtype()), *(each.fp32_precision for each in products)]
