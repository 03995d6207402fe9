"""What an expert writes by hand for one model: a perceptron's runs with Adam, by `baddbmm`."""

from collections.abc import Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.training.loops import Result, Style, graphed, model_of, resident
from optbench.spec.runs import RunSpec


def stacks(runs: Sequence[RunSpec], count: int) -> list[list[RunSpec]]:
    """Each has every seed of its share of the rates, with a seed's runs together."""
    rates = sorted({_rate(run) for run in runs})
    ordered = sorted(runs, key=lambda run: run.seed)
    shares = [rates[first::count] for first in range(min(count, len(rates)))]
    return [[run for run in ordered if _rate(run) in share] for share in shares]


def _rate(run: RunSpec) -> float:
    return run.configuration.hyperparameters["lr"]


def train(runs: Sequence[RunSpec], style: Style, device: str) -> list[Result]:
    workload, seeds = runs[0].workload, sorted({run.seed for run in runs})
    data, size = resident(workload.dataset, device, False), workload.batch_size
    starts = {}
    for seed in seeds:
        torch.manual_seed(seed)
        starts[seed] = [p.detach().view(len(p), -1) for p in model_of(workload).parameters()]
    layers = zip(*(starts[run.seed] for run in runs), strict=True)
    weights = [torch.stack(layer).to(device).requires_grad_() for layer in layers]
    rates = torch.tensor([*map(_rate, runs)], device=device).view(-1, 1, 1)
    # The fused optimizer takes one rate. So it finds the step at a rate of 1, from zero.
    moves = [torch.zeros_like(weight) for weight in weights]
    adam = torch.optim.Adam(moves, lr=1, fused=True, capturable=style.graphs)
    rows = torch.zeros(len(seeds), size, dtype=torch.int64, device=device)

    def step() -> None:
        targets = data.targets[rows].repeat_interleave(len(runs) // len(seeds), 0)
        scores = _scores(weights, data.inputs[rows].flatten(2))
        loss = F.cross_entropy(scores, targets, reduction="sum") / size
        for move, grad in zip(moves, torch.autograd.grad(loss, weights), strict=True):
            move.zero_().grad = grad.contiguous()
        adam.step()
        for weight, move in zip(weights, moves, strict=True):
            weight.detach().addcmul_(move, rates)

    advance = graphed(step) if style.graphs else step
    orders = [data.order(size, seed) for seed in seeds]
    for done, batches in enumerate(islice(zip(*orders, strict=True), workload.steps), start=1):
        torch.stack(batches, out=rows)
        advance()
        if done % workload.eval_every == 0 or done == workload.steps:
            results = [_evaluate(weights, *split) for split in data.held_out]
    memory = torch.cuda.max_memory_reserved() if device == "cuda" else 0
    return [Result(*result, memory) for result in results[-1]]


def _scores(weights: list[Tensor], batches: Tensor) -> Tensor:
    """[runs, classes, examples]. Runs that share a batch take the first layer as one product."""
    first, first_bias, *others = weights
    shared = (each.view(len(batches), -1, each.shape[2]) for each in (first_bias, first))
    x = torch.baddbmm(*shared, batches.mT).view(*first.shape[:2], -1)
    for weight, bias in zip(others[::2], others[1::2], strict=True):
        x = torch.baddbmm(bias, weight, x.relu())
    return x


@torch.no_grad()
def _evaluate(weights: list[Tensor], inputs: Tensor, targets: Tensor) -> list[list[float]]:
    scores = _scores(weights, inputs.flatten(1)[None])
    losses = F.cross_entropy(scores, targets.expand(len(scores), -1), reduction="none")
    correct = scores.max(1).indices == targets
    return torch.stack([losses.mean(1), correct.float().mean(1)], 1).tolist()
