"""The built-in optimizers: their hyperparameters, defaults and search spaces."""

from dataclasses import dataclass, field
from typing import Literal

from optbench.spec.axes.spaces import Choice, LogUniform, Space
from optbench.spec.catalog import hyperparameters as fields
from optbench.spec.fields import Strict
from optbench.spec.runs import Configuration

# Which update code trains it. Any optimizer that we did not write is of the `torch` family.
Family = Literal["autosgm", "armijo", "mbt", "torch"]


@dataclass(frozen=True)
class OptimizerInfo:
    name: str
    summary: str
    family: Family
    hyperparameters: type[Strict]
    search_space: Space = field(default_factory=dict)
    line_search: bool = False
    """It chooses its own rate, so it refuses `schedule` and `clip_grad_norm`."""
    lr_is_applied: bool = True
    """False where the `lr` series is only the nominal rate."""
    source: str | None = None
    library_class: str | None = None
    """The class that implements a baseline, as `module.Class`."""
    elementwise: bool = False
    """A baseline that ignores shapes, and so may step a whole model as one vector."""


def _four_decades(low: float, name: str = "lr") -> Space:
    """Every default search is equally wide, so that equal budgets are equally fair."""
    return {name: LogUniform(log_uniform=(low, float(f"{low * 1e4:.3g}")))}


def search_around(lr: float) -> Space:
    """For an optimizer of which only the default rate is known."""
    return _four_decades(float(f"{lr / 100:.3g}"))


def _setting(name: str, summary: str, options: type[Strict], low: float) -> OptimizerInfo:
    return OptimizerInfo(name, summary, "autosgm", options, _four_decades(low))


def _armijo(name: str, summary: str) -> OptimizerInfo:
    space = _four_decades(1e-2)
    return OptimizerInfo(name, summary, "armijo", fields.Backtracking, space, line_search=True)


def _elementwise(
    name: str, summary: str, options: type[Strict], low: float, library_class: str
) -> OptimizerInfo:
    space = _four_decades(low)
    return OptimizerInfo(
        name, summary, "torch", options, space, library_class=library_class, elementwise=True
    )


_OURS = [
    _setting(
        "autosgm", "A lowpass-filtered gradient with an automatic rate.", fields.AutoSGM, 2e-5
    ),
    _setting("sgd", "Stochastic gradient descent, with or without momentum.", fields.SGD, 3e-4),
    _setting("heavy_ball", "Polyak's momentum.", fields.MomentumMethod, 1e-4),
    _setting("nesterov", "Nesterov's momentum.", fields.MomentumMethod, 1e-4),
    _setting("adam", "Momentum, normalised by the root mean square.", fields.Adam, 2e-5),
    _setting("adamw", "Adam with decoupled weight decay.", fields.AdamW, 2e-5),
    _armijo("backtracking", "Armijo's search, shrinking from lr at every step."),
    _armijo("two_way_backtracking", "Armijo's search, from the last rate, up to lr."),
    _armijo("unbounded_backtracking", "Armijo's search, with a cap that rises near a minimum."),
    _armijo("uncapped_backtracking", "Armijo's search, growing for as long as the rate passes."),
    OptimizerInfo(
        "mbt",
        "SGD at a rate that two-way backtracking finds on 20 batches.",
        "mbt",
        fields.MBT,
        _four_decades(1e-2),
        line_search=True,
    ),
]

_FROM_TORCH = [
    _elementwise("rmsprop", "torch's RMSprop.", fields.RMSprop, 2e-5, "torch.optim.RMSprop"),
    _elementwise("adagrad", "torch's Adagrad.", fields.Adagrad, 1e-4, "torch.optim.Adagrad"),
    _elementwise("adadelta", "torch's Adadelta.", fields.Adadelta, 1e-2, "torch.optim.Adadelta"),
    _elementwise("nadam", "torch's NAdam.", fields.NAdam, 2e-5, "torch.optim.NAdam"),
    _elementwise("radam", "torch's RAdam.", fields.RAdam, 2e-5, "torch.optim.RAdam"),
    OptimizerInfo(
        "lbfgs",
        "torch's L-BFGS, for full batches and test functions. Its lr series is nominal.",
        "torch",
        fields.LBFGS,
        _four_decades(3e-4) | {"line_search_fn": Choice(values=["strong_wolfe"])},
        line_search=True,
        lr_is_applied=False,
        library_class="torch.optim.LBFGS",
    ),
    OptimizerInfo(
        "muon",
        "torch's Muon on hidden matrices, AdamW on the rest. Its lr series is nominal.",
        "torch",
        fields.Muon,
        _four_decades(2e-5),
        lr_is_applied=False,
        library_class="torch.optim.Muon",
    ),
]

_FROM_THE_EXTRA = [
    _elementwise(
        "schedulefree_sgd",
        "Schedule-free SGD, from schedulefree.",
        fields.ScheduleFreeSGD,
        3e-3,
        "schedulefree.SGDScheduleFree",
    ),
    _elementwise(
        "schedulefree_adamw",
        "Schedule-free AdamW, from schedulefree.",
        fields.ScheduleFreeAdamW,
        1e-4,
        "schedulefree.AdamWScheduleFree",
    ),
    OptimizerInfo(
        "prodigy",
        "Adam at an estimated rate, from prodigyopt.",
        "torch",
        fields.Prodigy,
        _four_decades(1e-2, "d_coef"),
        library_class="prodigyopt.Prodigy",
    ),
    OptimizerInfo(
        "soap",
        "Adam in Shampoo's eigenbasis, from pytorch_optimizer.",
        "torch",
        fields.SOAP,
        _four_decades(2e-5),
        library_class="pytorch_optimizer.SOAP",
    ),
    _elementwise(
        "lion",
        "The sign of the momentum, from pytorch_optimizer.",
        fields.Lion,
        2e-6,
        "pytorch_optimizer.Lion",
    ),
]

OPTIMIZERS = {info.name: info for info in [*_OURS, *_FROM_TORCH, *_FROM_THE_EXTRA]}


def family(configuration: Configuration) -> Family:
    is_ours = not (configuration.source or configuration.groups or configuration.create_graph)
    return OPTIMIZERS[configuration.optimizer].family if is_ours else "torch"


def stack_family(configuration: Configuration) -> str:
    """Runs may share a stack only where this is equal."""
    if family(configuration) != "torch":
        return family(configuration)
    return "/".join(["torch", configuration.optimizer, *sorted(configuration.plugins)])
