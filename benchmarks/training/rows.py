"""What is timed, and against what."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.training.loops import Style
from benchmarks.training.sides import CORES

# The sides draw different batches, so their means of n runs may differ by this much over √n.
ACCURACY_NOISE = 0.08


@dataclass(frozen=True)
class Sweep:
    title: str
    workload: dict[str, Any]
    optimizers: list[Any]
    baselines: dict[str, list[Style]]
    """Each baseline is the fastest of its styles."""
    seeds: int = 1
    baseline_seeds: int | None = None
    """Where fewer, the baseline's time is scaled up: its runs take turns, at the same cost each."""
    accuracy_noise: float = ACCURACY_NOISE

    @property
    def spec(self) -> dict[str, Any]:
        return {"workload": self.workload, "optimizers": self.optimizers, "seeds": self.seeds}


def _threads_or_processes(style: Style) -> list[Style]:
    return [style, replace(style, name=f"{style.name}, {CORES} processes", processes=CORES)]


def _adam(count: int, name: str = "adam", least: float = 3e-4) -> list[Any]:
    """Rates that span a factor of 10."""
    rates = [float(f"{least * 10 ** (place / max(count - 1, 1)):.2g}") for place in range(count)]
    return [{"name": name, "lr": rates}]


def _cifar(model: str, size: int = 50_000, augment: bool = False, **fields: Any) -> dict[str, Any]:
    dataset = {"name": "cifar10", "train_size": size, "test_size": size // 5, "augment": augment}
    return {"model": model, "dataset": dataset, "epochs": 1} | fields


def _text(characters: int, **fields: Any) -> dict[str, Any]:
    dataset = {"name": "tiny_shakespeare", "train_size": characters // 64}
    return {"model": "gpt", "dataset": dataset | {"test_size": characters // 640}} | fields


TUNED = Style("tuned", tuned=True)
GRAPHS = Style("graphs", tuned=True, graphs=True)
ON_CPU = {"tuned": _threads_or_processes(TUNED)}
ALONE = {"tuned": [TUNED]}
EAGER = {"eager": [Style("eager")]}
COMPILED = replace(GRAPHS, name="compiled, graphs", compiled=True)
ON_GPU = {"tuned": [GRAPHS, COMPILED, replace(GRAPHS, name="graphs, 3 processes", processes=3)]}

DIGITS = {"model": "mlp", "dataset": "digits", "batch_size": 64, "epochs": 20}
PAPER = [
    {"name": name, "lr": [3e-3, 1e-3, 1e-4], "weight_decay": 1e-5} for name in ("autosgm", "adam")
]
SEARCHES = [
    {"name": name, "alpha": [0.5, 0.1], "beta": [0.7, 0.5]}
    for name in ("backtracking", "two_way_backtracking")
]

SWEEPS = {
    "cpu": {
        "lenet": Sweep(
            "LeNet, 8 configurations × 2 seeds",
            _cifar("lenet", 15_000),
            _adam(8),
            ON_CPU | {"usual": _threads_or_processes(Style("usual", loader=True))},
            seeds=2,
        ),
        "paper": Sweep(
            "The paper's grid, 6 × 5 seeds, augmented",
            _cifar("lenet", 20_000, augment=True),
            PAPER,
            ON_CPU,
            seeds=5,
        ),
        "mlp": Sweep("MLP on digits, 12 × 5 seeds", DIGITS, _adam(12), ON_CPU, seeds=5),
        "small-batches": Sweep(
            "LeNet, 7 × 2 seeds, batch 64",
            _cifar("lenet", 10_000, batch_size=64),
            _adam(7),
            ON_CPU,
            seeds=2,
        ),
        "large-batches": Sweep(
            "LeNet, 16 × 1 seed, batch 512",
            _cifar("lenet", 10_000, batch_size=512),
            _adam(16),
            ON_CPU,
        ),
        "odd-batches": Sweep(
            "LeNet, 3 × 3 seeds, batch 50",
            _cifar("lenet", 15_000, batch_size=50),
            _adam(3),
            ON_CPU,
            seeds=3,
        ),
        "mlp-other": Sweep(
            "MLP on digits, 20 × 4 seeds, batch 32",
            DIGITS | {"batch_size": 32},
            _adam(20),
            ON_CPU,
            seeds=4,
        ),
        "searches": Sweep("LeNet, 8 line searches", _cifar("lenet", 5000), SEARCHES, ON_CPU),
        "plugin": Sweep(
            "LeNet, a plugin optimizer, 8 × 2 seeds",
            _cifar("lenet", 8000),
            _adam(8, "SignMomentum", least=1e-4),
            ON_CPU,
            seeds=2,
        ),
        "lenet-alone": Sweep("LeNet alone", _cifar("lenet"), ["adam"], ALONE),
        "resnet18": Sweep("ResNet18 alone", _cifar("resnet18", 1800), ["adam"], ALONE),
        "gpt": Sweep("GPT alone", _text(80_000, epochs=1), ["adamw"], ALONE),
        "vit": Sweep("ViT alone", _cifar("vit", 1200), ["adamw"], ALONE),
    },
    "cuda": {
        "paper": Sweep(
            "The paper's LeNet grid, 90 runs",
            _cifar("lenet", augment=True, batch_size=[128, 256, 1024], epochs=3),
            PAPER,
            EAGER | ON_GPU,
            seeds=5,
            baseline_seeds=1,
        ),
        "resnet50": Sweep(
            "ResNet50, batch 256, bf16",
            _cifar("resnet50", augment=True, batch_size=256, precision="bf16", epochs=2),
            ["adam"],
            EAGER | {"tuned": [GRAPHS, COMPILED]},
            accuracy_noise=0.15,  # after two epochs, the plain loop's own seeds span 7 points
        ),
        "gpt": Sweep(
            "GPT, 8 configurations", _text(640_000, epochs=1), _adam(8, "adamw"), EAGER | ON_GPU
        ),
        "searches": Sweep(
            "LeNet, 8 line searches", _cifar("lenet"), SEARCHES, {"closure": [TUNED]}
        ),
        "mlp": Sweep("MLP on digits, 60 runs", DIGITS, _adam(12), ON_GPU, seeds=5),
        "mlp-long": Sweep(
            "The same for 200 epochs",
            DIGITS | {"epochs": 200},
            _adam(12),
            ON_GPU,
            seeds=5,
            baseline_seeds=1,
        ),
    },
}
