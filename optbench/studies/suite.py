"""The standard suite of `optbench screen`: a convex, a vision and a language workload."""

from collections.abc import Sequence
from typing import Any

BASELINES = ("adamw", "nesterov", "muon")
CORPUS = "python-reference.txt"

_CONVEX = {"label": "convex", "model": "logistic", "batch_size": 64}
_SMALL = [
    _CONVEX | {"dataset": "digits", "epochs": 20},
    {
        "label": "vision",
        "model": {"name": "vit", "layers": 2, "width": 32, "heads": 2, "patch": 4},
        "dataset": "digits",
        "batch_size": 64,
        "epochs": 10,
    },
    {
        "label": "language",
        "model": {"name": "gpt", "layers": 2, "width": 32, "heads": 2},
        "dataset": {"file": CORPUS, "context": 32},
        "batch_size": 16,
        "steps": 300,
        "eval_every": 60,
    },
]
_LARGE = [
    _CONVEX | {"dataset": "fashion_mnist", "batch_size": 256, "epochs": 10},
    {"label": "vision", "model": "resnet18", "dataset": "cifar10", "batch_size": 256, "epochs": 10},
    {
        "label": "language",
        "model": {"name": "gpt", "layers": 4, "width": 256},
        "dataset": "tiny_shakespeare",
        "batch_size": 64,
        "steps": 1500,
    },
]


def suite_for(optimizers: Sequence[str], is_large: bool) -> dict[str, Any]:
    """The spec. A lone optimizer is its baseline, so that only its own pairs are tested."""
    return {
        "name": f"screen of {', '.join(optimizers)}"[:200],
        "workload": [dict(each) for each in (_LARGE if is_large else _SMALL)],
        "optimizers": [*optimizers, *BASELINES],
        "tune": {"budget": 20 if is_large else 12},
        "seeds": 5,
        "metric": "test_loss",
    } | ({"baseline": optimizers[0]} if len(optimizers) == 1 else {})


def corpus() -> str:
    """English that needs no download: the language reference behind Python's `help()`."""
    from pydoc_data.topics import topics

    # Topics repeat one another, which would put training text in the held-out splits.
    paragraphs = "\n\n".join(topics.values()).split("\n\n")
    return "\n\n".join(dict.fromkeys(paragraphs))
