"""One run, as an ordinary training loop. This file defines every result.

    for done in range(steps):
        run.begin_step(done)
        loss = run.differentiate()      # zero_grad(); loss(model, batch).backward()
        run.update(loss)                # optimizer.step(closure)

Whatever is faster is an accelerator of this loop, and is checked against it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from optbench.engine.checkpoints.snapshots import Snapshots
from optbench.engine.environment import is_out_of_memory
from optbench.engine.failures import failure_of
from optbench.engine.feed import Feed, Piece
from optbench.engine.optimizers.closures import Passes, Start
from optbench.engine.optimizers.hybrid import Optimizers, RefusedClosure, Stepped
from optbench.engine.randomness import GlobalGenerators, Purpose
from optbench.logbook import Logbook
from optbench.plugins import Registry
from optbench.problems.contract import Problem
from optbench.results.progress import Outcome
from optbench.spec.runs import RunSpec

Result = TypeVar("Result")

# After this many batches, half a percent of BatchNorm's old statistics is left.
REFRESHING_BATCHES = 50
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


class Run:
    """A real module and real optimizers. Call its methods inside `guarded()`."""

    def __init__(
        self, spec: RunSpec, problem: Problem, feed: Feed, device: torch.device, plugins: Registry
    ) -> None:
        self.spec, self.problem, self.feed, self.device = spec, problem, feed, device
        self.failure: Outcome | None = None
        self.logbook = Logbook()
        self.arithmetic: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Surrounds each forward pass."""
        self.is_bf16 = getattr(spec.workload, "precision", None) == "bf16"
        if self.is_bf16:
            self.arithmetic = lambda: torch.autocast(device.type, torch.bfloat16)
        self._plugins, self._done = plugins, 0
        self.generators = GlobalGenerators(spec.seed, device, for_plugin=spec.is_own)
        self._other_batch: list[Piece] | None = None
        self._loss_needs_autograd = False
        self._scored_buffers: dict[str, Tensor] = {}
        self.kept_weights: dict[str, Tensor] = {}
        self.model, self.params = nn.Module(), list[nn.Parameter]()
        with self.guarded():
            self._build()

    def begin_step(self, done: int) -> None:
        self._done = done

    def differentiate(self) -> Tensor:
        """The step's own pass. It leaves fresh gradients, and moves BatchNorm's statistics."""
        self.snapshots  # noqa: B018 (they must see the run before it first changes)
        for p in self._all_params:
            p.grad = None
        return self._mean_loss(backward=True)

    def update(
        self, loss: Tensor, passes: Passes | None = None, start: Start | None = None
    ) -> Stepped:
        """Step the optimizers. `passes` may stand in for this run's own further ones."""
        self.snapshots  # noqa: B018
        self.generators.seed(Purpose.OPTIMIZER, self._done + 1)
        try:
            return self.optimizers.step(self._done, loss, passes or self, start)
        except RefusedClosure as refusal:
            cause = refusal.__cause__
        self._build(takes_closure=False)  # afresh, since its step may have begun before it refused
        try:
            return self.update(self.differentiate(), passes)
        except Exception as error:
            raise (cause if cause and "closure" in str(error).lower() else error) from None

    def gradient_again(self) -> Tensor:
        with self._leaving_no_trace():
            return self.differentiate()

    def loss_again(self) -> Tensor:
        with self._leaving_no_trace():
            return self._without_gradients(lambda: self._mean_loss(backward=False)).detach()

    def other_batches(self, count: int) -> Iterator[None]:
        try:
            for batch in self.feed.other_batches(self.spec.seed, self._done, count):
                self._other_batch = batch
                yield
        finally:
            self._other_batch = None

    def evaluate(self) -> dict[str, Any]:
        """Each metric on each held-out split. The optimizers' `eval()` has been called."""
        return {name: score.item() for name, score in self.scores().items()}

    def scores(self) -> dict[str, Tensor]:
        with self._keeping_modes(), self._leaving_no_trace():
            if self.optimizers.needs_new_statistics and any(True for _ in self.model.buffers()):
                for _ in self.other_batches(REFRESHING_BATCHES):
                    self.feed.sign_of_life()
                    self._without_gradients(lambda: self._mean_loss(backward=False))
            self.model.eval()
            self._scored_buffers = dict(self.model.named_buffers(remove_duplicate=False))
            return self._without_gradients(self._scores)

    def conclude(self) -> dict[str, Any]:
        """After the last evaluation: keep the weights that it saw, and give the summary."""
        for name, x in self.model.state_dict().items() if self.spec.keep else ():
            if isinstance(x, Tensor):
                scored = self._scored_buffers.get(name, x)
                self.kept_weights[name] = scored.to("cpu", copy=True).contiguous()
        self.model.eval()
        summary = self.problem.summarise(self.model) if self.problem.summarise else {}
        return {name: _numbers(name, value).tolist() for name, value in summary.items()}

    def stand_in(self, model: nn.Module) -> "Run":
        """This run's passes, for an accelerator to take with a module of its own."""
        other = copy(self)
        other.model = model
        return other

    def obstacle_to_other_passes(self) -> str | None:
        """Why nothing but its own module may compute its gradients."""
        if self.optimizers.sees_passes:
            return "the optimizer sees the model, sets hooks, or differentiates its gradients"
        if sum(p.requires_grad for p in self._all_params) != len(self.params):
            return "its parameters are frozen or thawed as it trains"
        if self._modes_may_move_weights:
            return "a layer has a train() of its own, which may change its weights"
        return "the model has hooks" if any(self._hooks) else None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever the run's code raises ends that run alone."""
        try:
            with self.logbook:
                yield
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
                raise  # The device's trouble: a narrower stack or a new process helps.
            self.failure = failure_of(error)

    @cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.model, self.optimizers.parts, self.device)

    def _build(self, takes_closure: bool = True) -> None:
        vars(self).pop("snapshots", None)
        self.generators.seed_initial_weights()
        self.model = self.problem.model().to(self.device).train()
        self._all_params = [*self.model.parameters()]
        if any(map(nn.parameter.is_lazy, self._all_params)):
            with torch.no_grad():
                self.problem.loss(
                    self.model.eval(), self.feed.pieces(self.spec.seed, 0, True)[0][0]
                )
            self.model.train()
        self._hooks = [getattr(each, kind) for each in self.model.modules() for kind in _HOOKS]
        self._hooks += [getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS]
        self._modes_may_move_weights = any(
            each._parameters and type(each).train is not nn.Module.train
            for each in self.model.modules()
        )
        self.params = [p for p in self._all_params if p.requires_grad]
        if not self.params:
            raise ValueError("the model has no parameters to train")
        self.generators.seed(Purpose.OPTIMIZER, 0)
        self.optimizers = Optimizers(self.spec, self.model, self.feed, self._plugins, takes_closure)

    def _mean_loss(self, backward: bool) -> Tensor:
        """Each pass of a step sees the same batch, and draws the same random numbers."""
        whole = self.optimizers.sees_passes
        pieces = self._other_batch or self.feed.pieces(self.spec.seed, self._done, whole)
        self.generators.seed(Purpose.PASS, self._done)
        return self.loss_over(pieces, backward)

    def loss_over(self, pieces: Sequence[Piece], backward: bool) -> Tensor:
        count, losses = sum(piece.size for piece in pieces), list[Tensor]()
        for batch, size in pieces:
            if losses:
                self.feed.sign_of_life()
            loss = self._loss(batch) if size == count else self._loss(batch) * (size / count)
            if backward:
                loss.backward(create_graph=self.spec.configuration.create_graph)
            losses.append(loss.detach() if backward else loss)
        return sum(losses[1:], losses[0])

    def _loss(self, batch: Any) -> Tensor:
        # Attention's fused kernels have no second derivatives.
        twice = self.spec.configuration.create_graph
        with self.arithmetic(), sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():
            loss = self.problem.loss(self.model, batch)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            found = (
                f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise TypeError(f"`loss` must return the batch's mean as a tensor, not {found}")
        loss = loss.float() if loss.element_size() < 4 else loss  # Rates and counts take its type.
        return loss.reshape(()) if loss.dim() else loss

    def _scores(self) -> dict[str, Any]:
        problem, scores = self.problem, {}
        for split in problem.held_out:
            self.generators.seed(Purpose.EVALUATION)
            found = {}
            if problem.evaluate:
                with self.arithmetic():
                    found = dict(problem.evaluate(self.model, self.feed.batches_of(split)))
            if missing := problem.metrics.keys() - found.keys() - {"loss"}:
                raise ValueError(f"`evaluate` must return {min(missing)!r}, which `metrics` names")
            if "loss" not in found:
                self.generators.seed(Purpose.EVALUATION)
                pieces = self.feed.held_out(split)
                sums = [(self._loss(batch).detach().double() * n, n) for batch, n in pieces]
                found["loss"] = sum(total for total, _ in sums) / sum(n for _, n in sums)
            for name in {"loss": None, **problem.metrics}:
                scores[f"{split}_{name}"] = score = _numbers(name, found[name])
                if score.numel() != 1:
                    raise ValueError(f"the metric {name!r} must be one number, not {score.numel()}")
        for name, measure in problem.series.items():
            scores[name] = torch.as_tensor(measure(self.model), dtype=torch.float64)
        return scores

    def _without_gradients(self, compute: Callable[[], Result]) -> Result:
        """A physics-informed loss differentiates its model, and so needs autograd even then."""
        try:
            with torch.set_grad_enabled(self._loss_needs_autograd):
                return compute()
        except RuntimeError as error:
            if self._loss_needs_autograd or "require grad" not in str(error):
                raise
        self._loss_needs_autograd = True
        return self._without_gradients(compute)

    @contextmanager
    def _keeping_modes(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            yield
        finally:
            self.model.train(modes[0][1])  # It may do more than set flags: LoRA's layers unmerge.
            for module, was_training in modes:
                module.training = was_training

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """On BatchNorm's statistics, the optimizer's random numbers, or what has been logged."""
        self.feed.sign_of_life()
        kept = [
            (module._buffers, dict(module._buffers))
            for module in self.model.modules()
            if module._buffers
        ]
        for buffers, originals in kept:
            buffers.update({name: x.clone() for name, x in originals.items() if x is not None})
        try:
            with self.generators.preserved(), self.logbook.preserved():
                yield
        finally:
            for buffers, originals in kept:
                # One that has a new shape is a cache, whose length its module may have noted.
                buffers.update(
                    (name, x) for name, x in originals.items() if _are_alike(x, buffers.get(name))
                )


def _are_alike(first: Tensor | None, second: Tensor | None) -> bool:
    return first is None or second is None or first.shape == second.shape


def _numbers(name: str, value: Any) -> Tensor:
    try:
        return torch.as_tensor(value, dtype=torch.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name!r} must be a number, not {type(value).__name__}") from error
