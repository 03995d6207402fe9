"""A step's parts as CUDA graphs: small models are bound by launches, and a graph is one launch."""

from collections.abc import Callable, Sequence

from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.passes.chains import ChainPasses
from optbench.engine.passes.replay import Check, Replayed
from optbench.engine.protocols import Objective, Step, Update

TOLERANCE, BF16_TOLERANCE = 1e-3, 2e-2


def chain_passes(runs: Sequence[Run]) -> ChainPasses:
    return GraphedChainPasses(runs) if runs[0].device.type == "cuda" else ChainPasses(runs)


class GraphedChainPasses(ChainPasses):
    """A pass gathers its own batch, from a draw that is copied into one fixed tensor."""

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        self._fixed_draw = self._draw.clone()
        self._trial = self.weights.clone()
        tolerance = BF16_TOLERANCE if self._bf16 else TOLERANCE
        # The gradients are cleared, so that a replay cannot pass on what the eager call left.
        with_grads = Check[Tensor](lambda: self._clear, lambda x: [x, self.grads], tolerance)
        loss_alone = Check[Tensor](lambda: lambda: None, lambda loss: [loss], tolerance)
        self._gradient_graph = Replayed(
            "gradient", self._afresh(super()._gradient_pass, None), with_grads, self.notes
        )
        self._trial_graph = Replayed(
            "trial", self._afresh(super().loss, self._trial), loss_alone, self.notes
        )

    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        if self._draw is not self._fixed_draw:
            return super().loss(weights, runs)
        self._feed.sign_of_life()
        rows = slice(None) if runs is None else runs
        self._trial[rows] = weights
        return self._trial_graph()[rows]

    def _gradient_pass(self, rows: slice | None) -> Tensor:
        if self._draw is not self._fixed_draw or rows is not None:
            return super()._gradient_pass(rows)
        return self._gradient_graph()

    def _switch_to(self, draw: Tensor) -> None:
        """An epoch's short last batch does not fit the graphs, and is computed eagerly."""
        fits = draw.shape == self._fixed_draw.shape
        self._draw, self._batch = self._fixed_draw.copy_(draw) if fits else draw, None

    def _afresh(self, function: Callable[..., Tensor], *arguments: object) -> Callable[[], Tensor]:
        def with_own_batch() -> Tensor:
            self._batch = None
            try:
                return function(*arguments)
            finally:
                self._batch = None

        return with_own_batch

    def _clear(self) -> None:
        self.grads.zero_()


def graphed_step(
    update: Update, objective: Objective, notes: dict[str, str]
) -> Callable[[Tensor], Step]:
    weights, grads = objective.weights, objective.grads
    fixed_loss = weights.new_zeros(len(weights))

    def snapshot() -> Callable[[], None]:
        saved = weights.clone(), grads.clone(), [update.state(run) for run in range(len(weights))]

        def restore() -> None:
            weights.copy_(saved[0])
            grads.copy_(saved[1])
            for run, state in enumerate(saved[2]):
                update.restore(run, state or {})

        return restore

    check = Check[Step](snapshot, lambda step: [weights, step.lr], tolerance=0)
    replayed = Replayed("update", lambda: update.step(fixed_loss), check, notes)

    def step(loss: Tensor) -> Step:
        fixed_loss.copy_(loss)
        return replayed()

    return step
