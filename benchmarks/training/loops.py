"""The baselines: one run trained with plain torch.nn and torch.optim, in a choice of styles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice, repeat
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.training.networks import network
from benchmarks.training.plugin import SignMomentum
from optbench.datasets import Data, Folders, Split, load
from optbench.optim import Backtracking
from optbench.settings import read_settings
from optbench.spec.catalog.datasets import DatasetChoice
from optbench.spec.runs import Configuration, ModelWorkload, RunSpec

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Style:
    name: str
    loader: bool = False
    """A DataLoader with a transform for each sample, and `loss.item()` at each step."""
    tuned: bool = False
    """Channels-last, and a fused optimizer."""
    graphs: bool = False
    compiled: bool = False
    processes: int = 1


class Result(NamedTuple):
    test_loss: float
    test_accuracy: float
    gpu_bytes: int


def train(run: RunSpec, style: Style, device: str) -> Result:
    workload = run.workload
    assert isinstance(workload, ModelWorkload)
    assert isinstance(workload.batch_size, int)
    data = _read(workload.dataset)
    torch.manual_seed(run.seed)
    shape = data.train.inputs.shape[1:]
    model = network(workload.model.name, shape, data.outputs, **workload.model.options).to(device)
    channels_last = style.tuned and any(isinstance(m, nn.Conv2d) for m in model.modules())
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
    resident = _resident(workload.dataset, device, channels_last)
    bf16 = workload.precision == "bf16"
    autocast = partial(torch.autocast, device, torch.bfloat16, enabled=bf16, cache_enabled=False)
    forward = torch.compile(model, dynamic=False) if style.compiled else model

    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        with autocast():
            return F.cross_entropy(forward(inputs).flatten(0, -2), targets.flatten())

    step = partial(_step, _optimizer(run.configuration, model, style), loss_of)
    steps = _loaded_steps(step, workload, device) if style.loader else None
    steps = steps or _resident_steps(step, resident, workload.batch_size, style.graphs)
    for done, _ in enumerate(islice(steps, workload.steps), start=1):
        if done % workload.eval_every == 0 or done == workload.steps:
            with autocast():
                scores = [_evaluate(model, *split) for split in resident.held_out]
    return Result(*scores[-1], torch.cuda.max_memory_reserved() if device == "cuda" else 0)


def _optimizer(
    configuration: Configuration, model: nn.Module, style: Style
) -> torch.optim.Optimizer:
    name, given = configuration.optimizer, dict(configuration.hyperparameters)
    if name.endswith("backtracking"):
        return Backtracking(model.parameters(), variant=name.removesuffix("_backtracking"), **given)
    if name == "SignMomentum":
        return SignMomentum(model.parameters(), **given)
    # Adam also stands in for AutoSGM, which would cost the baseline more.
    adam = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    fast = {"fused": True, "capturable": style.graphs} if style.tuned else {}
    return adam(model.parameters(), given["lr"], weight_decay=given["weight_decay"], **fast)


def _step(optimizer: torch.optim.Optimizer, loss_of: Callable[..., Tensor], batch: Batch) -> Tensor:
    def closure() -> Tensor:
        optimizer.zero_grad()
        (loss := loss_of(*batch)).backward()
        return loss.detach()

    if isinstance(optimizer, Backtracking):
        return optimizer.step(closure, probe=lambda: loss_of(*batch))
    return optimizer.step(closure)


@torch.no_grad()
def _evaluate(model: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[float, float]:
    model.eval()
    pieces = inputs.split(2048 if inputs.is_cuda else 256)
    scores = torch.cat([model(piece) for piece in pieces]).flatten(0, -2).float()
    model.train()
    correct = scores.argmax(1) == targets.flatten()
    return F.cross_entropy(scores, targets.flatten()).item(), correct.float().mean().item()


@cache
def _read(choice: DatasetChoice) -> Data:
    settings = read_settings()
    return load(choice, Folders(settings.data_dir, settings.downloads, settings.home))


def _standardised(inputs: Tensor, data: Data) -> Tensor:
    if data.mean is None or data.std is None:
        return inputs
    mean, std = (
        torch.from_numpy(x).view(-1, 1, 1).to(inputs.device) for x in (data.mean, data.std)
    )
    return (inputs - mean) / std


class Resident:
    """The whole data set on the device, standardised and padded in advance."""

    def __init__(self, choice: DatasetChoice, device: str, channels_last: bool) -> None:
        data, self._augment = _read(choice), choice.augment
        self._format = torch.channels_last if channels_last else torch.contiguous_format

        def prepared(split: Split, padding: int = 0) -> Batch:
            inputs = F.pad(torch.tensor(split.inputs, device=device), [padding] * 4)
            layout = torch.channels_last if padding else self._format
            inputs = _standardised(inputs, data).contiguous(memory_format=layout)
            return inputs, torch.tensor(split.targets, device=device)

        self.inputs, self.targets = prepared(data.train, padding=4 * choice.augment)
        self.held_out = [prepared(split) for split in (data.validation, data.test) if len(split)]

    def batch(self, rows: Tensor) -> Batch:
        if not self._augment:
            return self.inputs[rows].contiguous(memory_format=self._format), self.targets[rows]
        _, channels, padded, _ = self.inputs.shape
        side = torch.arange(padded - 8, device=rows.device)
        top, left, flip = torch.randint(18, (3, len(rows), 1), device=rows.device)
        lines = (rows[:, None] * padded + top // 2 + side) * padded
        columns = left // 2 + torch.where(flip < 9, side, side.flip(0))
        pixels = self.inputs.permute(0, 2, 3, 1).view(-1, channels)
        crops = pixels.index_select(0, (lines[:, :, None] + columns[:, None]).flatten())
        inputs = crops.view(len(rows), len(side), len(side), channels).permute(0, 3, 1, 2)
        return inputs.contiguous(memory_format=self._format), self.targets[rows]


_resident = cache(Resident)


def _resident_steps(
    step: Callable[[Batch], Tensor], data: Resident, size: int, graphs: bool
) -> Iterator[object]:
    count, device = len(data.targets), data.targets.device
    orders = (torch.randperm(count, device=device) for _ in repeat(None))
    batches = chain.from_iterable(order.split(size)[: count // size] for order in orders)
    for rows in islice(batches, 2 if graphs else None):
        yield step(data.batch(rows))
    graph, fixed_rows = torch.cuda.CUDAGraph(), rows.clone()
    with torch.cuda.graph(graph):
        step(data.batch(fixed_rows))
    for rows in batches:
        fixed_rows.copy_(rows)
        yield graph.replay()


class Samples(Dataset[Batch]):
    def __init__(self, data: Data) -> None:
        self._inputs, self._targets = torch.tensor(data.train.inputs), data.train.targets.tolist()
        self._mean, self._std = (torch.tensor(x).view(-1, 1, 1) for x in (data.mean, data.std))

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, row: int) -> Batch:
        return (self._inputs[row].float() - self._mean) / self._std, self._targets[row]


def _loaded_steps(
    step: Callable[[Batch], Tensor], workload: ModelWorkload, device: str
) -> Iterator[object]:
    assert not workload.dataset.augment
    samples = Samples(_read(workload.dataset))
    loader = DataLoader(samples, workload.batch_size, shuffle=True, drop_last=True)
    for inputs, targets in chain.from_iterable(repeat(loader)):
        yield step((inputs.to(device), targets.to(device))).item()
