"""A job's verdict, as the API returns it. A value that is not finite or not known is None."""

from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from optbench.results.jobs import Job, JobRun
from optbench.spec.metrics import Metric, Unit
from optbench.spec.runs import Configuration, Workload

Interval = tuple[float, float]
Verdict = Literal["a", "b", "inconclusive", "identical"]
Obstacle = Literal[
    "unfinished", "both_diverged", "unequal_grids", "one_seed", "noise", "search", "reused_seeds"
]
Basis = Literal["differences", "log_ratios", "breakdowns"]
FindingCode = Literal[
    "incomplete",
    "diverged",
    "blew_up",
    "ignored_penalty",
    "unequal_budgets",
    "reused_seeds",
    "too_few_seeds",
    "edge_of_grid",
    "repeated_data",
    "still_improving",
    "mixed_hardware",
]


class Result(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class OverSeeds(Result):
    """One configuration's results."""

    seeds: list[int]
    """Those that have a result. `values` and `run_ids` are in the same order."""
    values: list[float | None]
    """The metric at the end; null where the seed diverged."""
    run_ids: list[str]
    diverged: int
    mean: float | None
    """Null if any seed diverged."""
    std: float | None
    interval: Interval | None
    """The 95% t interval of the mean."""


class Spread(Result):
    """How much the metric depends on the configuration."""

    low: float | None
    high: float | None
    diverged: int
    """Configurations with a diverged seed, which `low` and `high` leave out."""


class TargetCost(Result):
    """Medians over all seeds; null unless more than half of them reached the target."""

    reached: int
    """How many seeds did."""
    steps: float | None
    passes: float | None
    """Forward and backward passes together."""
    seconds: float | None
    """`passes` at the pace of this configuration when it trains alone."""


class Standing(OverSeeds):
    """An entry, at its best configuration."""

    rank: int | None
    """Equal results share a rank. Null for an entry with no result."""
    label: str
    optimizer: str
    config: str | None
    varied: dict[str, Any]
    hyperparameters: dict[str, Any]
    configuration: Configuration | None = None
    """All of it: with its schedule, its groups by role and the like."""
    means: dict[str, float | None]
    """Every metric that the workload measures."""
    steps: float | None
    """Taken by a run, on average."""
    passes: float | None
    """Forward and backward passes of a run, on average."""
    budget: int
    """How many configurations the choice was made among."""
    search_passes: int = 0
    """Forward and backward passes of all the runs of its search."""
    spread: Spread
    to_target: TargetCost | None = None


class Pair(Result):
    a: str
    b: str
    seeds: list[int]
    differences: list[float | None]
    """a − b, seed by seed: null where one of them diverged, and 0 where both did."""
    mean: float | None
    interval: Interval | None
    """The 95% paired t interval, for this pair alone. It includes the luck of the search."""
    search_luck: float | None = None
    """The standard error that tuning adds to the gap. Null where it cannot be told."""
    p: float | None
    """Holm-corrected over the workload's pairs."""
    p_uncorrected: float | None
    basis: Basis = "differences"
    """What `p` tests: ratios where a seed lies far out, or who diverged or blew up."""
    verdict: Verdict
    obstacle: Obstacle | None
    """Why the verdict is `inconclusive`."""
    reason: str | None
    """The same in words."""
    seeds_needed: int | None
    """About how many seeds in all would settle a gap of the size seen."""
    budget_needed: int | None = None
    """About what `tune.budget` would, where the luck of the search is too great."""


class Finding(Result):
    code: FindingCode | str
    """One of those listed, or the code of a remark that a run made."""
    message: str
    mend: str
    labels: list[str]
    """The entries that it concerns."""


class Tried(Result):
    """One configuration of a grid or a search."""

    config: str
    varied: dict[str, Any]
    mean: float | None
    """Of the metric; null if any seed diverged."""
    selection_mean: float | None
    """Of the metric that chooses among configurations."""
    seeds: int
    diverged: int


class Sensitivity(Result):
    """The metric against one hyperparameter, with the others at their best."""

    hyperparameter: str
    values: list[Any]
    means: list[float | None]


class ExpectedBest(Result):
    """The metric of the best of `budget` configurations, drawn at random from those tried."""

    budget: int
    mean: float | None
    """Over the draws that hold a configuration with no diverged seed."""
    diverged: float
    """The share of draws that hold none."""


class Robustness(Result):
    label: str
    configurations: list[Tried]
    """The best first."""
    sensitivity: list[Sensitivity]
    expected_best: list[ExpectedBest]


class LineSearchLimit(Result):
    """Where a line search ended on a test function."""

    label: str
    config: str
    stop_reason: str | None
    point: list[float | None] | None
    hessian_eigenvalues: list[float]
    degenerate: bool
    """The Hessian cannot be told from a singular one."""
    rate_bound: float | None
    """Truong and Nguyen's Theorem 0.1: ‖H‖·‖H⁻¹‖² / (2α). Null where degenerate."""
    last_rates: list[float]


class Ratio(Result):
    """What the baseline needs to reach an entry's result, over what the entry took."""

    ratio: float | None
    """Null where only a bound is known."""
    interval: tuple[float | None, float | None]
    """95%, over seeds. An open end is null."""


class Speedup(Result):
    label: str
    over: str
    """The spec's baseline, whichever entry the pairs are compared with."""
    steps: Ratio
    passes: Ratio
    seconds: Ratio


class Ranked(Result):
    """What a ranking is of."""

    workload: Workload
    metric: str
    selected_on: str
    """The metric that chose each configuration."""

    @property
    def measure(self) -> Metric:
        """The declaration of `metric`."""
        return self.metrics[self.metric]

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """All that the workload measures, each with its direction and unit."""
        return self.workload.metrics

    @computed_field  # type: ignore[prop-decorator]
    @property
    def higher_is_better(self) -> bool:
        return self.measure.higher_is_better

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unit(self) -> Unit | None:
        return self.measure.unit


class WorkloadComparison(Ranked):
    label: str
    target: dict[str, float] | None
    verdict: str
    winner: str | None
    """The entry that is shown to beat every other."""
    ranking: list[Standing]
    pairs: list[Pair]
    findings: list[Finding]
    robustness: list[Robustness]
    line_searches: list[LineSearchLimit]
    speedups: list[Speedup] = Field(default_factory=list)
    """With `speedup`, in the order of the ranking."""


class Profile(Result):
    """An entry's performance profile over the workloads that have a target."""

    label: str
    cost: Literal["passes", "seconds"]
    ratios: list[float | None]
    """Its cost over the least, on each such workload; null where it missed the target."""
    tau: list[float]
    """The corners of the profile, from 1 to 4."""
    fraction: list[float]
    """The share of workloads with a ratio of at most `tau`."""
    score: float
    """The area under the profile, from 0 to 1."""


class Overall(Result):
    """An entry over all workloads."""

    label: str
    ranks: list[int | None]
    """On each workload; null where it has no result."""
    mean_rank: float
    """With no result as the last place."""
    interval: Interval
    """The best and the worst mean rank that the tested pairs allow."""


class TransferEntry(Result):
    """Its lists have an item for each of the transfer's workloads."""

    label: str
    best_rates: list[float | None]
    gaps: list[float | None]
    """Its metric less the reference's."""
    intervals: list[Interval | None]


class Transfer(Result):
    """Workloads that differ in one thing, the least of it first."""

    varies: str
    """Such as `batch_size`, `steps` or `model.width`."""
    values: list[Any]
    workloads: list[int]
    """Their places in `Comparison.workloads`."""
    reference: str
    """The baseline, or else the first entry."""
    entries: list[TransferEntry]


class Comparison(Result):
    verdict: str
    winner: str | None
    """The entry that wins on every workload."""
    baseline: str | None
    tuned: bool
    """Configurations were chosen on search seeds, and are compared on fresh ones."""
    complete: bool
    """Every planned final run has a result."""
    workloads: list[WorkloadComparison]
    profiles: list[Profile]
    """For each cost, the best score first."""
    overall: list[Overall] = Field(default_factory=list)
    """Where there are several workloads. The best first."""
    transfers: list[Transfer] = Field(default_factory=list)


class Report(Result):
    """What `optbench run --json` prints."""

    job: Job
    runs: list[JobRun]
    comparison: Comparison


class Regression(Result):
    kind: Literal["worse", "diverged", "no_result"]
    workload: str
    label: str
    message: str
    """A whole sentence, which names the workload and the entry."""
