"""Each built-in optimizer's hyperparameters. A library's method keeps its names and defaults."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from optbench.spec.fields import (
    Count,
    Fraction,
    NonNegative,
    NotBoolean,
    Positive,
    Real,
    Strict,
    Whole,
    unwritten,
)

OpenFraction = Annotated[float, Field(gt=0, lt=1), NotBoolean]
Rate = Annotated[Positive, Field(description="The learning rate.")]
Betas = Annotated[
    tuple[Fraction, Fraction],
    Field(description="How slowly the averages of the gradient and of its square forget."),
]
Epsilon = Annotated[Positive, Field(description="Keeps the denominator from zero.")]
Momentum = Annotated[Fraction, Field(description="The share of the last direction that is kept.")]
Penalty = Annotated[
    NonNegative, Field(description="Adds this multiple of the weights to the gradient.")
]
Decay = Annotated[
    NonNegative, Field(description="Shrinks the weights by rate × this, apart from the gradient.")
]
CompanionRate = Annotated[
    Positive | None, Field(description="The rate of what AdamW takes; by default `lr`.")
]
LowerBound = Annotated[float, Field(description="The least that the loss can be."), NotBoolean]


class AutoSGM(Strict):
    lr: Positive = 1e-3
    """The rate at the start and after each restart."""
    beta_i: Fraction = 0.9
    """The pole of the gradient's lowpass filter: momentum."""
    beta_e: Fraction = 0.999
    """The pole of the averages that normalise the gradient and estimate the rate."""
    beta_d: NonNegative = 0.0
    """The gain on the gradient's change: Nesterov's look-ahead."""
    beta_o: Fraction = 0.0
    """The pole of the filter on the weights that evaluation sees."""
    eps: Epsilon = 1e-8
    weight_decay: Penalty = 0.0
    lr_mode: Literal["element", "layer", "constant"] = "element"
    """An automatic rate for each weight, one for each parameter tensor, or `lr` throughout."""
    restart_threshold: NonNegative = 1e-5
    """An automatic rate that falls below this restarts from `lr`."""
    eta_i: Positive | None = None
    """The input gain of the gradient's filter; by default 1 − beta_i."""
    debias: bool = True
    """Correct the filtered gradient for its start from zero."""
    normalize: bool = True
    """Divide by the gradient's root mean square."""
    decoupled_decay: bool = False
    """Apply `weight_decay` to the weights, as AdamW does."""

    @model_validator(mode="after")
    def _automatic_rate_is_possible(self) -> Self:
        if self.lr_mode != "constant" and not self.normalize:
            raise ValueError("an automatic rate needs normalize: true; or set lr_mode: constant")
        if self.lr_mode != "constant" and self.lr <= self.restart_threshold:
            raise ValueError(
                f"lr ({self.lr:g}) must exceed restart_threshold ({self.restart_threshold:g}); "
                "raise lr or lower restart_threshold"
            )
        return self


class AutoSGM26(Strict):
    lr: Positive = 1e-2
    """The rate in mode 0. In the others it scales and caps the automatic rate."""
    mode: Annotated[int, Field(ge=0, le=3), NotBoolean] = 0
    """0 keeps `lr`; 1 and 2 follow the weights' correlation with the step; 3 warms up."""
    beta: Fraction = 0.9
    """The pole of the gradient's filter: momentum."""
    gamma: Fraction = 0.0
    """The zero of that filter: 0 is heavy ball, and beta / (1 + beta) is Nesterov."""
    beta_a: Fraction = 0.999
    """The pole of the average that normalises the gradient."""
    beta_n: Fraction = 0.9999
    """The pole of the averages that estimate the rate."""
    eps: Epsilon = 1e-10
    weight_decay: Penalty = 0.0
    decoupled_decay: bool = False
    """Apply `weight_decay` to the weights, apart from the gradient."""


class SGD(Strict):
    lr: Rate = 1e-3
    momentum: Momentum = 0.0
    nesterov: bool = False
    """Look ahead along the momentum."""
    weight_decay: Penalty = 0.0

    @model_validator(mode="after")
    def _nesterov_has_momentum(self) -> Self:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs momentum; add momentum: 0.9")
        return self


class MomentumMethod(Strict):
    lr: Rate = 1e-3
    momentum: Momentum = 0.9
    weight_decay: Penalty = 0.0


class Adam(Strict):
    lr: Rate = 1e-3
    betas: Betas = (0.9, 0.999)
    eps: Epsilon = 1e-8
    weight_decay: Penalty = 0.0


class AdamW(Adam):
    weight_decay: Decay = 1e-2


class Backtracking(Strict):
    lr: Positive = 1.0
    """The rate that the first search starts from."""
    alpha: OpenFraction = 0.5
    """The share of the predicted decrease that a rate must achieve."""
    beta: OpenFraction = 0.7
    """The ratio of one trial's rate to the next larger one."""
    weight_decay: Penalty = 0.0


Growth = Annotated[
    float, Field(ge=1, description="The factor by which the rate may grow in an epoch."), NotBoolean
]


class SLS(Strict):
    lr: Positive = 1.0
    """The rate before the first step."""
    c: OpenFraction = 0.1
    """The share of the predicted decrease that a rate must achieve."""
    beta: OpenFraction = 0.9
    """The ratio of one trial's rate to the one before."""
    gamma: Growth = 2.0
    weight_decay: Penalty = 0.0


class SPS(Strict):
    lr: Positive = 1.0
    """The rate before the first step."""
    c: Positive = 0.5
    """Divides Polyak's rate."""
    gamma: Growth = 2.0
    weight_decay: Penalty = 0.0


class PoNoS(Strict):
    lr: Annotated[float, Field(ge=1e-6), NotBoolean] = 10.0
    """The largest rate."""
    c: OpenFraction = 0.5
    """The share of the predicted decrease that a rate must achieve."""
    c_p: Positive = 0.1
    """Divides Polyak's rate, from which a search starts."""
    beta: OpenFraction = 0.5
    """The ratio of one trial's rate to the one before."""
    weight_decay: Penalty = 0.0


class MBT(SGD):
    lr: Annotated[float, Field(ge=1e-6, le=100), NotBoolean] = 1.0
    """The rate that the first search starts from."""


class RMSprop(Strict):
    lr: Rate = 1e-2
    alpha: Fraction = 0.99
    """How slowly the average of the squared gradient forgets."""
    eps: Epsilon = 1e-8
    weight_decay: Penalty = 0.0
    momentum: Momentum = 0.0
    centered: bool = False
    """Normalise by the gradient's variance."""


class Adagrad(Strict):
    lr: Rate = 1e-2
    lr_decay: NonNegative = 0.0
    """Divides the rate by 1 + steps × this."""
    weight_decay: Penalty = 0.0
    initial_accumulator_value: NonNegative = 0.0
    """Where the sum of squared gradients starts."""
    eps: Epsilon = 1e-10


class Adadelta(Strict):
    lr: Rate = 1.0
    rho: Fraction = 0.9
    """How slowly the averages of squared gradients and steps forget."""
    eps: Epsilon = 1e-6
    weight_decay: Penalty = 0.0


class _EitherDecay(Adam):
    decoupled_weight_decay: bool = False
    """Apply `weight_decay` to the weights, as AdamW does."""


class RAdam(_EitherDecay):
    @model_validator(mode="after")
    def _variance_becomes_tractable(self) -> Self:
        if self.betas[1] <= 2 / 3:
            raise ValueError("radam never normalises unless the second of betas exceeds 2/3")
        return self


class NAdam(_EitherDecay):
    lr: Rate = 2e-3
    momentum_decay: NonNegative = 4e-3
    """How fast the momentum warms up."""


class LBFGS(Strict):
    lr: Rate = 1.0
    max_iter: Annotated[int, Field(ge=1, le=1000), NotBoolean] = 20
    """Iterations in one step."""
    tolerance_grad: NonNegative = 1e-7
    """A step ends once no element of the gradient exceeds this."""
    tolerance_change: NonNegative = 1e-9
    """A step ends once the loss or the weights change by less."""
    history_size: Count = 100
    """Pairs of changes that estimate the curvature."""
    line_search_fn: Literal["strong_wolfe"] | None = None
    """How each iteration chooses its rate; by default it takes `lr`."""


class Muon(Strict):
    lr: Rate = 1e-3
    weight_decay: Decay = 0.1
    momentum: Momentum = 0.95
    nesterov: bool = True
    """Look ahead along the momentum."""
    ns_steps: Annotated[int, Field(ge=1, lt=100), NotBoolean] = 5
    """Newton-Schulz iterations."""
    ns_coefficients: tuple[Real, Real, Real] = unwritten((3.4445, -4.775, 2.0315))
    """Of each iteration's polynomial."""
    renormalize: bool = unwritten(False)
    """Before each step, scale each matrix to the norm √rows, as airbench does."""
    adjust_lr_fn: Literal["original", "match_rms_adamw"] = "match_rms_adamw"
    """How the rate scales with a matrix's shape. The default lets one rate suit AdamW too."""
    adamw_lr: CompanionRate = None
    adamw_betas: Betas = (0.9, 0.999)


class NorMuon(Strict):
    lr: Rate = 1e-3
    weight_decay: Decay = 0.0
    momentum: Momentum = 0.95
    beta2: Fraction = 0.95
    """How slowly each row's mean square forgets."""
    nesterov: bool = True
    """Look ahead along the momentum."""
    ns_steps: Annotated[int, Field(ge=1, lt=100), NotBoolean] = 5
    """Newton-Schulz iterations."""
    update_scale: Literal["match_rms", "preserve_norm"] = "match_rms"
    """The size of a step. The default lets one rate suit AdamW too."""
    adamw_lr: CompanionRate = None
    adamw_betas: Betas = (0.9, 0.95)


class Shampoo(Strict):
    lr: Rate = 1e-3
    betas: Betas = (0.9, 0.95)
    weight_decay: Decay = 0.0
    preconditioning_compute_steps: Count = 10
    """Steps between updates of the preconditioners, and before the first."""
    block_size: Count = 512
    """A larger matrix is preconditioned in blocks of this side."""
    adamw_lr: CompanionRate = None
    adamw_betas: Betas = (0.9, 0.999)


class Kron(Strict):
    lr: Rate = 1e-3
    momentum: Momentum = 0.9
    weight_decay: Decay = 0.0
    max_size_triangular: Count = 8192
    """A longer dimension gets a diagonal preconditioner."""


class Scion(Strict):
    lr: Rate = 2.5e-4
    momentum: Momentum = 0.9
    scale: Positive = 50.0
    """The radius of hidden matrices and of vectors."""
    sign_scale: Positive = 3000.0
    """The radius of embeddings and the head, which step by their signs."""
    constraint: bool = False
    """Keep the weights within their radii."""
    weight_decay: Decay = 0.0

    @model_validator(mode="after")
    def _decay_is_applied(self) -> Self:
        if self.constraint and self.weight_decay:
            raise ValueError("constraint takes the place of weight_decay; remove one of them")
        return self


class Adafactor(Strict):
    lr: Annotated[float, Field(gt=0, le=1), NotBoolean] = 1e-2
    """Caps the rate, which is 1 / √steps times the size of the weights."""
    beta2_decay: Annotated[float, Field(le=0), NotBoolean] = -0.8
    """A new squared gradient's share in the averages is the step to this power."""
    d: Annotated[float, Field(ge=1), NotBoolean] = 1.0
    """Clips the root mean square of a step's direction."""
    weight_decay: Decay = 0.0


class AdEMAMix(Strict):
    lr: Rate = 1e-3
    betas: tuple[OpenFraction, Fraction, OpenFraction] = (0.9, 0.999, 0.9999)
    """Adam's two, and how slowly the second average of the gradient forgets."""
    alpha: NonNegative = 5.0
    """The weight of that slow average."""
    t_alpha_beta3: Count | None = None
    """Steps over which `alpha` and the last of `betas` warm up."""
    eps: Epsilon = 1e-8
    weight_decay: Decay = 0.0


class MARS(Strict):
    lr: Rate = 3e-3
    betas: Betas = (0.95, 0.99)
    gamma: NonNegative = 0.025
    """The gain on the gradient's change since the last step."""
    eps: Epsilon = 1e-8
    weight_decay: Decay = 0.0


class AdaHessian(Strict):
    lr: Rate = 0.1
    betas: Betas = (0.9, 0.999)
    hessian_power: Annotated[float, Field(gt=0, le=1), NotBoolean] = 1.0
    """The power of the Hessian's diagonal that divides the step."""
    eps: Epsilon = 1e-4
    weight_decay: Decay = 0.0


class SAM(Strict):
    lr: Rate = 0.1
    rho: Positive = 0.05
    """How far uphill the gradient is taken."""
    adaptive: bool = False
    """Measure that distance relative to each weight, as ASAM does."""
    momentum: Momentum = 0.9
    weight_decay: Penalty = 0.0


class MoMo(Strict):
    lr: Positive = 1.0
    """Caps the rate that the model of the loss gives."""
    beta: Momentum = 0.9
    lb: LowerBound = 0.0
    weight_decay: Decay = 0.0


class MoMoAdam(Strict):
    lr: Positive = 1e-2
    """Caps the rate that the model of the loss gives."""
    betas: Betas = (0.9, 0.999)
    eps: Epsilon = 1e-8
    lb: LowerBound = 0.0
    weight_decay: Decay = 0.0


class DoG(Strict):
    lr: Positive = 1.0
    """A factor on the rate that DoG estimates. Its authors advise against changing it."""
    reps_rel: Positive = 1e-6
    """The first step's length, relative to the weights'."""
    eps: Epsilon = 1e-8
    weight_decay: Penalty = 0.0


class DAdaptAdam(Adam):
    lr: Positive = 1.0
    """A factor on the rate that D-Adaptation estimates."""
    weight_decay: Decay = 0.0
    d0: Positive = 1e-6
    """The first estimate."""


class ScheduleFreeSGD(Strict):
    lr: Rate = 1.0
    momentum: OpenFraction = 0.9
    """How near to the average the gradient is taken."""
    weight_decay: Penalty = 0.0
    warmup_steps: Whole = 0
    """Steps of linear warm-up."""


class ScheduleFreeAdamW(Strict):
    lr: Rate = 2.5e-3
    betas: tuple[OpenFraction, Fraction] = (0.9, 0.999)
    """How near to the average the gradient is taken, and how slowly its mean square forgets."""
    eps: Epsilon = 1e-8
    weight_decay: Decay = 0.0
    warmup_steps: Whole = 0
    """Steps of linear warm-up."""


class Prodigy(Adam):
    lr: Positive = 1.0
    """A factor on the rate that Prodigy estimates."""
    weight_decay: Decay = 0.0
    use_bias_correction: bool = False
    """Debias as Adam does."""
    safeguard_warmup: bool = False
    """Keep a schedule's warm-up out of the estimate."""
    d0: Positive = 1e-6
    """The first estimate."""
    d_coef: Positive = 1.0
    """Scales the estimate: the makers' preferred way to tune."""


class SOAP(AdamW):
    lr: Rate = 3e-3
    betas: Betas = (0.95, 0.95)
    precondition_frequency: Count = 10
    """Steps between updates of the eigenbasis."""
    max_precondition_dim: Count = 10_000
    """Longer dimensions are not preconditioned."""


class Lion(Strict):
    lr: Rate = 1e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    """The momentum's share in the step's sign, and how slowly it forgets."""
    weight_decay: Decay = 0.0
