"""What is timed, and against what."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from benchmarks.training.loops import Style
from benchmarks.training.sides import CORES
from optbench.spec.documents import read_document
from optbench.studies import list_studies

# Crops, masks and rounding differ, so the sides' means of n runs may by this much over √n.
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
    judged_by_gradient: bool = False
    """For a row whose accuracy is too noisy to show that both sides do the same work."""
    beside_adamw: list[Any] = field(default_factory=list)
    """As many configurations of AdamW, whose time in optbench is one more baseline."""
    variables: dict[str, str] = field(default_factory=dict)
    """Set for both sides."""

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


PROCESSES = min(CORES, 12)
TUNED = Style("tuned", tuned=True)
GRAPHS = Style("graphs", tuned=True, graphs=True)
ON_CPU = {"tuned": _threads_or_processes(TUNED)}
ALONE = {"tuned": [TUNED]}
EAGER = {"eager": [Style("eager")]}
COMPILED = replace(GRAPHS, name="compiled, graphs", compiled=True)
ON_GPU = {"tuned": [GRAPHS, COMPILED, replace(GRAPHS, name="graphs, 3 processes", processes=3)]}
CROWDED = {
    "tuned": [
        replace(style, name=f"{style.name}, {PROCESSES} processes", processes=PROCESSES)
        for style in (GRAPHS, COMPILED)
    ]
}
EIGHT_PROCESSES = replace(GRAPHS, name="graphs, 8 processes", processes=8)
STACKED = {"stacked": _threads_or_processes(Style("stacked", stacked=True))}
STACKED_ON_GPU = {"stacked": [Style("stacked, graphs", stacked=True, graphs=True)]}
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

DIGITS = {"model": "mlp", "dataset": "digits", "batch_size": 64, "epochs": 20}
PAPER = [
    {"name": name, "lr": [3e-3, 1e-3, 1e-4], "weight_decay": 1e-5} for name in ("autosgm", "adam")
]
SEARCHES = [
    {"name": name, "alpha": [0.5, 0.1], "beta": [0.7, 0.5]}
    for name in ("backtracking", "two_way_backtracking")
]


def _own_model(title: str, workload: dict[str, Any], optimizer: str, least: float = 3e-4) -> Sweep:
    rates = _adam(12, optimizer, least)
    return Sweep(f"{title}, 12 × 4 seeds", workload | {"epochs": 10}, rates, ON_CPU, seeds=4)


def _beside_adamw(title: str, optimizer: str, least: float = 3e-4) -> Sweep:
    title, rates = f"MLP on digits, {title}, 12 × 5 seeds", _adam(12, optimizer, least)
    return Sweep(title, DIGITS, rates, ON_CPU, seeds=5, beside_adamw=_adam(12, "adamw"))


def _rows_of(
    file: str, least_rates: dict[str, float], dense: dict[str, Any], cnn: dict[str, Any]
) -> dict[str, Sweep]:
    """Each kind of row that times a user's code, for the optimizers and the models of one file."""
    entries = [entry for name, least in least_rates.items() for entry in _adam(2, name, least)]
    title, first = f"{file}: {cnn['model']}, 3 optimizers × 2 × 2 seeds", [*least_rates][:1]
    rows = {f"{file}-cnn": Sweep(title, cnn, entries, ON_CPU, seeds=2)}
    for kind, workload, epochs in (("cnn", cnn, 5), ("dense", dense, 150)):
        title, workload = f"{file}: {workload['model']} alone", workload | {"epochs": epochs}
        rows[f"{file}-{kind}-alone"] = Sweep(title, workload, first, ON_CPU)
    for name, least in least_rates.items():
        key = f"{file}-{name.lower()}"
        rows[key] = _own_model(f"{file}: {dense['model']}, {name}", dense, name, least)
        rows[f"{key}-mlp"] = _beside_adamw(f"{file}: {name}", name, least)
    return rows


def _on_gpu(title: str, workload: dict[str, Any], optimizer: str, steps: int) -> Sweep:
    """The steps are as many as the tuned baseline should take about 20 s for."""
    workload = workload | {"epochs": None, "steps": steps, "eval_every": steps}
    title, rates = f"{title}, 4 × 4 seeds", _adam(4, optimizer)
    return Sweep(title, workload, rates, CROWDED, seeds=4, baseline_seeds=1)


OWN_MLP = DIGITS | {"model": "own_mlp"}
OWN_CNN = _cifar("own_cnn", 2000, batch_size=64)
FASHION = {"name": "fashion_mnist", "train_size": 2000, "test_size": 400}
OWN_TRANSFORMER = _text(64_000, model="own_transformer", batch_size=16, epochs=1)
OWN_CODE = {
    "own-mlp": _own_model("Own MLP, own Adam", OWN_MLP, "OwnAdam"),
    "own-cnn": Sweep("Own CNN, own Adam, 8 runs", OWN_CNN, _adam(8, "OwnAdam"), ON_CPU),
    "own-transformer": Sweep(
        "Own transformer, own Muon, 8 runs", OWN_TRANSFORMER, _adam(8, "OwnMuon"), ON_CPU
    ),
    "own-optimizer": _beside_adamw("own Adam", "OwnAdam"),
    "muon": Sweep(
        "MLP on digits, muon, 12 × 5 seeds",
        DIGITS | {"epochs": 10},
        _adam(12, "muon"),
        ON_CPU,
        seeds=5,
    ),
    "own-mlp-alone": Sweep("Own MLP alone", OWN_MLP | {"epochs": 250}, ["OwnAdam"], ON_CPU),
    "own-cnn-alone": Sweep("Own CNN alone", OWN_CNN | {"epochs": 5}, ["OwnAdam"], ALONE),
    "own-transformer-alone": Sweep(
        "Own transformer alone", OWN_TRANSFORMER | {"epochs": 4}, ["OwnMuon"], ALONE
    ),
    **_rows_of(
        "varied",
        {"Lamb": 3e-3, "Cautious": 3e-4, "Factored": 3e-4},
        DIGITS | {"model": "gated_residual"},
        OWN_CNN | {"model": "separable_cnn"},
    ),
    **_rows_of(
        "published",
        {"Yogi": 1e-3, "NovoGrad": 1e-3, "Adan": 1e-3},
        DIGITS | {"model": "highway"},
        OWN_CNN | {"model": "se_resnet", "dataset": FASHION},
    ),
    **_rows_of(
        "untuned",
        {"MADGRAD": 3e-4, "SM3": 1e-2, "DoG": 0.1},
        DIGITS | {"model": "row_gru"},
        OWN_CNN | {"model": "small_densenet"},
    ),
}


def _lm(size: str, context: int, steps: int) -> dict[str, Any]:
    dataset = {"name": "fineweb", "context": context, "train_size": 32 * steps}
    model, budget = {"name": "lm", "size": size}, {"steps": steps, "eval_every": steps}
    workload = {"model": model, "dataset": dataset | {"validation_size": 128}}
    return workload | budget | {"batch_size": 32, "precision": "bf16"}


def _small_lm(title: str, optimizer: str) -> Sweep:
    """Each of the baseline's processes holds some 6 GB of logits, so there are only 8."""
    row = _on_gpu(f"lm of 10M, {title}", _lm("10m", 256, 160), optimizer, 160)
    style = replace(COMPILED, name="compiled, graphs, 8 processes", processes=8)
    return replace(row, baselines={"tuned": [style]})


AIRBENCH = next(read_document(s.text.encode()) for s in list_studies() if s.name == "airbench")
GPT = {"model": "gpt", "dataset": "tiny_shakespeare"}
OWN_CODE_ON_GPU = {
    "own-mlp": _on_gpu("Own MLP, own Adam", _cifar("own_mlp"), "OwnAdam", 4000),
    "own-mlp-muon": _on_gpu("Own MLP, own Muon", _cifar("own_mlp"), "OwnMuon", 2500),
    "own-cnn": _on_gpu("Own CNN, own Adam", _cifar("own_cnn"), "OwnAdam", 1800),
    "own-cnn-muon": _on_gpu("Own CNN, own Muon", _cifar("own_cnn"), "OwnMuon", 1200),
    "gpt-own": _on_gpu("GPT, own Adam", GPT, "OwnAdam", 600),
    "gpt-own-muon": _on_gpu("GPT, own Muon", GPT, "OwnMuon", 320),
    "lenet-own": replace(
        _on_gpu("LeNet, own Adam", _cifar("lenet"), "OwnAdam", 4000),
        baselines={},
        beside_adamw=_adam(4, "adamw"),
    ),
    "resnet18": replace(
        _on_gpu("ResNet18, bf16", _cifar("resnet18", precision="bf16"), "adamw", 400),
        baselines={"tuned": [GRAPHS, COMPILED]},
    ),
    "lm-own-muon": _small_lm("own Muon", "OwnMuon"),
    "lm-muon": _small_lm("muon", "muon"),
    "lm-124m": Sweep("lm of 124M alone", _lm("124m", 1024, 100), ["adamw"], {"tuned": [COMPILED]}),
    "airbench": Sweep(
        "airbench, 4 seeds",
        AIRBENCH["workload"],
        AIRBENCH["optimizers"],
        {"tuned": [COMPILED]},
        seeds=4,
        baseline_seeds=1,
    ),
}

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
        "mlp": Sweep("MLP on digits, 12 × 5 seeds", DIGITS, _adam(12), ON_CPU | STACKED, seeds=5),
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
            ON_CPU | STACKED,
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
        **OWN_CODE,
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
            judged_by_gradient=True,  # after two epochs, the plain loop's own seeds span 7 points
        ),
        "gpt": Sweep(
            "GPT, 8 configurations", _text(640_000, epochs=1), _adam(8, "adamw"), EAGER | ON_GPU
        ),
        "searches": Sweep(
            "LeNet, 8 line searches",
            _cifar("lenet"),
            SEARCHES,
            {"closure": [TUNED, GRAPHS, EIGHT_PROCESSES]},
        ),
        "mlp": Sweep("MLP on digits, 60 runs", DIGITS, _adam(12), ON_GPU | STACKED_ON_GPU, seeds=5),
        "mlp-long": Sweep(
            "The same for 200 epochs",
            DIGITS | {"epochs": 200},
            _adam(12),
            ON_GPU | STACKED_ON_GPU,
            seeds=5,
            baseline_seeds=1,
        ),
        **OWN_CODE_ON_GPU,
    },
}
if torch.backends.cpu.get_cpu_capability() == "AVX512":
    SWEEPS["cpu"]["lenet-avx2"] = replace(
        SWEEPS["cpu"]["lenet"],
        title="LeNet, 8 configurations × 2 seeds, held to AVX2",
        baselines=ON_CPU,
        variables=AVX2,
    )

FIRST_ON_GPU = [
    "own-cnn-muon",
    "gpt-own",
    "lm-own-muon",
    "lenet-own",
    "paper",
    "resnet18",
    "lm-124m",
    "airbench",
]
"""One row for each kind of work, since a GPU is paid for by the minute."""
