"""The built-in optimizers: their hyperparameters, defaults and search spaces."""

from dataclasses import dataclass, field
from typing import Any, Literal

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
    hidden_only: bool = False
    """It takes hidden matrices and filters, and leaves the other parameters to AdamW."""
    calls_closure: bool = False
    """It needs the loss or further passes, though it is no line search."""
    create_graph: bool = False
    """It differentiates its gradients, once in each step."""
    shared: tuple[str, ...] = ()
    """Hyperparameters of which its library heeds one value, so that roles cannot differ in them."""
    takes_groups: bool = True
    """False for a plugin that is given its model or names, and so makes its own groups."""

    @property
    def takes_closure(self) -> bool:
        return self.line_search or self.calls_closure

    @property
    def distribution(self) -> str | None:
        """What pip installs for a baseline."""
        module = self.library_class and self.library_class.partition(".")[0]
        return {"dog": "dog-optimizer", "momo": "momo-opt"}.get(module or "", module)


def _four_decades(low: float, name: str = "lr") -> Space:
    """Every default search is equally wide, so that equal budgets are equally fair."""
    return {name: LogUniform(log_uniform=(low, float(f"{low * 1e4:.3g}")))}


def search_around(lr: float) -> Space:
    """For an optimizer of which only the default rate is known."""
    return _four_decades(float(f"{lr / 100:.3g}"))


def _setting(name: str, summary: str, options: type[Strict], low: float) -> OptimizerInfo:
    return OptimizerInfo(name, summary, "autosgm", options, _four_decades(low))


def _search(
    name: str, summary: str, options: type[Strict] = fields.Backtracking, space: Space | None = None
) -> OptimizerInfo:
    space = space or _four_decades(1e-2)
    return OptimizerInfo(name, summary, "armijo", options, space, line_search=True)


def _library(
    name: str, summary: str, options: type[Strict], space: float | Space, cls: str, **traits: Any
) -> OptimizerInfo:
    """A number for `space` is the least `lr` to search."""
    space = space if isinstance(space, dict) else _four_decades(space)
    return OptimizerInfo(name, summary, "torch", options, space, library_class=cls, **traits)


_OURS = [
    _setting(
        "autosgm", "A lowpass-filtered gradient with an automatic rate.", fields.AutoSGM, 2e-5
    ),
    OptimizerInfo(
        "autosgm26",
        "The AutoSGM that its authors ship in 2026, with one rate for each tensor.",
        "torch",
        fields.AutoSGM26,
        _four_decades(1e-4),
    ),
    _setting("sgd", "Stochastic gradient descent, with or without momentum.", fields.SGD, 3e-4),
    _setting("heavy_ball", "Polyak's momentum.", fields.MomentumMethod, 1e-4),
    _setting("nesterov", "Nesterov's momentum.", fields.MomentumMethod, 1e-4),
    _setting("adam", "Momentum, normalised by the root mean square.", fields.Adam, 2e-5),
    _setting("adamw", "Adam with decoupled weight decay.", fields.AdamW, 2e-5),
    _search("backtracking", "Armijo's search, shrinking from lr at every step."),
    _search("two_way_backtracking", "Armijo's search, from the last rate, up to lr."),
    _search("unbounded_backtracking", "Armijo's search, with a cap that rises near a minimum."),
    _search("uncapped_backtracking", "Armijo's search, growing for as long as the rate passes."),
    _search(
        "sls", "Armijo's search on each batch, from a rate that doubles each epoch.", fields.SLS
    ),
    _search("sps", "Polyak's rate on each batch.", fields.SPS, _four_decades(5e-3, "c")),
    _search("ponos", "A non-monotone search from Polyak's rate.", fields.PoNoS, _four_decades(0.1)),
    OptimizerInfo(
        "mbt",
        "SGD at a rate that two-way backtracking finds on 20 batches.",
        "mbt",
        fields.MBT,
        _four_decades(1e-2),
        line_search=True,
    ),
]

_COMPANION = "adamw_lr", "adamw_betas"

_FROM_TORCH = [
    _library("rmsprop", "torch's RMSprop.", fields.RMSprop, 2e-5, "torch.optim.RMSprop"),
    _library(
        "adagrad",
        "torch's Adagrad.",
        fields.Adagrad,
        1e-4,
        "torch.optim.Adagrad",
        shared=("initial_accumulator_value",),
    ),
    _library("adadelta", "torch's Adadelta.", fields.Adadelta, 1e-2, "torch.optim.Adadelta"),
    _library("nadam", "torch's NAdam.", fields.NAdam, 2e-5, "torch.optim.NAdam"),
    _library("radam", "torch's RAdam.", fields.RAdam, 2e-5, "torch.optim.RAdam"),
    _library(
        "adafactor",
        "torch's Adafactor.",
        fields.Adafactor,
        1e-4,
        "torch.optim.Adafactor",
        lr_is_applied=False,
    ),
    _library(
        "lbfgs",
        "torch's L-BFGS, for full batches and test functions.",
        fields.LBFGS,
        _four_decades(3e-4) | {"line_search_fn": Choice(values=["strong_wolfe"])},
        "torch.optim.LBFGS",
        line_search=True,
        lr_is_applied=False,
    ),
    _library(
        "muon",
        "torch's Muon on hidden matrices, AdamW on the rest.",
        fields.Muon,
        2e-5,
        "torch.optim.Muon",
        lr_is_applied=False,
        hidden_only=True,
        shared=_COMPANION,
    ),
]

_FROM_THE_EXTRA = [
    _library(
        "schedulefree_sgd",
        "Schedule-free SGD, from schedulefree.",
        fields.ScheduleFreeSGD,
        3e-3,
        "schedulefree.SGDScheduleFree",
    ),
    _library(
        "schedulefree_adamw",
        "Schedule-free AdamW, from schedulefree.",
        fields.ScheduleFreeAdamW,
        1e-4,
        "schedulefree.AdamWScheduleFree",
    ),
    _library(
        "prodigy",
        "Adam at an estimated rate, from prodigyopt.",
        fields.Prodigy,
        _four_decades(1e-2, "d_coef"),
        "prodigyopt.Prodigy",
        shared=("lr", "betas", "use_bias_correction", "d0", "d_coef"),
    ),
    _library(
        "dadapt_adam",
        "Adam at the rate of D-Adaptation, from pytorch_optimizer.",
        fields.DAdaptAdam,
        1e-2,
        "pytorch_optimizer.DAdaptAdam",
        shared=("lr", "betas", "d0"),
    ),
    _library(
        "dog",
        "SGD at a rate of distance over gradients, from dog-optimizer.",
        fields.DoG,
        _four_decades(1e-6, "reps_rel"),
        "dog.DoG",
    ),
    _library(
        "momo",
        "Momentum at a Polyak rate, from momo-opt.",
        fields.MoMo,
        1e-2,
        "momo.Momo",
        lr_is_applied=False,
        calls_closure=True,
        shared=(*fields.MoMo.model_fields,),
    ),
    _library(
        "momo_adam",
        "Adam at a Polyak rate, from momo-opt.",
        fields.MoMoAdam,
        1e-4,
        "momo.MomoAdam",
        lr_is_applied=False,
        calls_closure=True,
        shared=(*fields.MoMoAdam.model_fields,),
    ),
    _library(
        "lion",
        "The sign of the momentum, from pytorch_optimizer.",
        fields.Lion,
        2e-6,
        "pytorch_optimizer.Lion",
    ),
    _library(
        "ademamix",
        "AdamW with a second, slow momentum, from pytorch_optimizer.",
        fields.AdEMAMix,
        2e-5,
        "pytorch_optimizer.AdEMAMix",
    ),
    _library(
        "mars",
        "AdamW on a gradient of less variance, from pytorch_optimizer.",
        fields.MARS,
        2e-5,
        "pytorch_optimizer.MARS",
    ),
    _library(
        "sam",
        "Sharpness-aware SGD, at two passes a step, from pytorch_optimizer.",
        fields.SAM,
        3e-4,
        "pytorch_optimizer.SAM",
        calls_closure=True,
    ),
    _library(
        "adahessian",
        "Adam over the Hessian's diagonal, from pytorch_optimizer.",
        fields.AdaHessian,
        1e-3,
        "pytorch_optimizer.AdaHessian",
        create_graph=True,
    ),
    _library(
        "soap",
        "Adam in Shampoo's eigenbasis, from pytorch_optimizer.",
        fields.SOAP,
        2e-5,
        "pytorch_optimizer.SOAP",
    ),
    _library(
        "shampoo",
        "Shampoo on hidden matrices, from pytorch_optimizer; AdamW on the rest.",
        fields.Shampoo,
        2e-5,
        "pytorch_optimizer.ScalableShampoo",
        hidden_only=True,
        shared=(*_COMPANION, "preconditioning_compute_steps", "block_size"),
    ),
    _library(
        "normuon",
        "Muon with normalised rows, from pytorch_optimizer; AdamW on the rest.",
        fields.NorMuon,
        2e-5,
        "pytorch_optimizer.NorMuon",
        lr_is_applied=False,
        hidden_only=True,
        shared=_COMPANION,
    ),
    _library(
        "kron",
        "PSGD with Kronecker factors, from pytorch_optimizer.",
        fields.Kron,
        2e-5,
        "pytorch_optimizer.Kron",
    ),
    _library(
        "scion",
        "Steepest descent in each role's own norm, from pytorch_optimizer.",
        fields.Scion,
        2e-6,
        "pytorch_optimizer.SCION",
        lr_is_applied=False,
        shared=("scale", "sign_scale"),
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
