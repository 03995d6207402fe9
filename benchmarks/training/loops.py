"""The baselines: one run trained with plain torch.nn and torch.optim, in a choice of styles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset

from benchmarks.training import plugin, published, untuned, varied
from benchmarks.training.networks import network
from optbench.datasets import Data, Folders, Split, load
from optbench.datasets.corpus import load_corpus
from optbench.engine.optimizers.library import library_class
from optbench.engine.optimizers.parts import Member, parts_of
from optbench.engine.optimizers.roles import roles_of
from optbench.engine.randomness import Purpose, generator
from optbench.engine.updates.modifiers import schedule_factor
from optbench.models import build_model
from optbench.models.airbench import WHITENING_IMAGES, Airbench
from optbench.optim import Backtracking
from optbench.settings import read_settings
from optbench.spec.catalog.datasets import DatasetChoice
from optbench.spec.catalog.models import DataShape
from optbench.spec.runs import Configuration, ModelWorkload, RunSpec

Batch = tuple[Tensor, Tensor]

MOST_LOGITS = 2**30
OWN_MODULES = plugin, varied, published, untuned
OWN_CODE = {name: value for module in OWN_MODULES for name, value in vars(module).items()}
# A graph would freeze these optimizers' Python, so it holds only their passes.
NOT_CAPTURABLE = (Backtracking, plugin.OwnAdam)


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
    stacked: bool = False
    """All of a process's runs at once, by the script in `stacked.py`."""


class Result(NamedTuple):
    test_loss: float
    test_accuracy: float
    gpu_bytes: int


def train(run: RunSpec, style: Style, device: str) -> Result:
    workload = run.workload
    assert isinstance(workload, ModelWorkload)
    assert isinstance(workload.batch_size, int)
    torch.manual_seed(run.seed)
    model = model_of(workload).to(device)
    channels_last = style.tuned and any(isinstance(m, nn.Conv2d) for m in model.modules())
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
    data = resident(workload.dataset, device, channels_last)
    if isinstance(model, Airbench):
        images, _ = data.batch(
            torch.arange(min(WHITENING_IMAGES, len(data.targets)), device=device)
        )
        model.whitening.fit(images, len(data.targets))
    bf16 = workload.precision == "bf16"
    autocast = partial(torch.autocast, device, torch.bfloat16, enabled=bf16, cache_enabled=False)
    smoothing = workload.label_smoothing

    def cross_entropy(inputs: Tensor, targets: Tensor) -> Tensor:
        scores = model(inputs).flatten(0, -2)
        return F.cross_entropy(scores, targets.flatten(), label_smoothing=smoothing)

    loss_of = autocast()(torch.compile(cross_entropy, dynamic=False, disable=not style.compiled))
    optimizers, schedule = _optimizers(run.configuration, model, style), run.configuration.schedule
    factor = schedule and partial(schedule_factor, schedule, workload.steps)
    schedulers = [LambdaLR(each, factor) for each in optimizers if schedule]
    order = data.order(workload.batch_size, run.seed)
    if style.loader:
        steps = (
            _step(optimizers, partial(loss_of, *batch)).item()
            for batch in _loaded_batches(workload, device)
        )
    elif style.graphs:
        steps = _graphed_steps(optimizers, loss_of, data, order, bool(schedule))
    else:
        steps = (_step(optimizers, partial(loss_of, *data.batch(rows))) for rows in order)
    for done, _ in enumerate(islice(steps, workload.steps), start=1):
        for scheduler in schedulers if done < workload.steps else ():
            scheduler.step()
        if done % workload.eval_every == 0 or done == workload.steps:
            with autocast():
                scores = [_evaluate(model, *split, data.outputs) for split in data.held_out]
    return Result(*scores[-1], torch.cuda.max_memory_reserved() if device == "cuda" else 0)


def model_of(workload: ModelWorkload) -> nn.Module:
    data, choice = _read(workload.dataset), workload.model
    shape = DataShape(workload.task, data.train.inputs.shape[1:], data.outputs)
    if choice.source:
        return OWN_CODE[choice.name](shape, **choice.options)
    if choice.name in ("lm", "airbench"):
        return build_model(choice, shape)
    return network(choice.name, shape.inputs, shape.outputs, **choice.options)


def _optimizers(configuration: Configuration, model: nn.Module, style: Style) -> list[Optimizer]:
    name, given = configuration.optimizer, dict(configuration.hyperparameters)
    if configuration.source:
        return [OWN_CODE[name](model.parameters(), **given)]
    if configuration.groups:
        members = [Member(n, role, model.get_parameter(n)) for n, role in roles_of(model).items()]
        return [
            library_class(part.optimizer)(
                [m.parameter for m in part.members], **part.hyperparameters
            )
            for part in parts_of(configuration, members)
        ]
    if name.endswith("backtracking"):
        variant = name.removesuffix("_backtracking")
        return [Backtracking(model.parameters(), variant=variant, **given)]
    options = {"lr": given["lr"], "weight_decay": given["weight_decay"]}
    options |= {"fused": True, "capturable": style.graphs} if style.tuned else {}
    if name == "muon":
        *hidden, _ = (layer.weight for layer in model.modules() if isinstance(layer, nn.Linear))
        rest = [p for p in model.parameters() if all(p is not matrix for matrix in hidden)]
        for_muon = {key: value for key, value in given.items() if not key.startswith("adamw_")}
        return [torch.optim.Muon(hidden, **for_muon), torch.optim.AdamW(rest, **options)]
    # Adam also stands in for AutoSGM, which would cost the baseline more.
    adam = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    return [adam(model.parameters(), **options)]


def _step(optimizers: list[Optimizer], loss: Callable[[], Tensor]) -> Tensor:
    return _update(optimizers, partial(_gradients, optimizers, loss), loss)


def _gradients(optimizers: list[Optimizer], loss: Callable[[], Tensor]) -> Tensor:
    for optimizer in optimizers:
        optimizer.zero_grad()
    (value := loss()).backward()
    return value.detach()


def _update(
    optimizers: list[Optimizer], closure: Callable[[], Tensor], probe: Callable[[], Tensor]
) -> Tensor:
    if isinstance(optimizers[0], Backtracking):
        return optimizers[0].step(closure, probe)
    loss = closure()
    for optimizer in optimizers:
        optimizer.step()
    return loss


def _graphed_steps(
    optimizers: list[Optimizer],
    loss_of: Callable[..., Tensor],
    data: "Resident",
    order: Iterator[Tensor],
    has_schedule: bool,
) -> Iterator[Tensor]:
    fixed_rows = next(order).clone()

    def loss() -> Tensor:
        return loss_of(*data.batch(fixed_rows))

    if has_schedule or isinstance(optimizers[0], NOT_CAPTURABLE):
        closure = graphed(partial(_gradients, optimizers, loss))
        step = partial(_update, optimizers, closure, graphed(loss))
    else:
        step = graphed(partial(_step, optimizers, loss))
    for following in order:
        yield step()
        fixed_rows.copy_(following)


def graphed(work: Callable[[], Any]) -> Callable[[], Any]:
    """Its first two calls warm up, and the others replay a CUDA graph."""

    def results() -> Iterator[Any]:
        yield work()
        yield work()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = work()
        while True:
            graph.replay()
            yield result

    return results().__next__


@torch.no_grad()
def _evaluate(model: nn.Module, inputs: Tensor, targets: Tensor, outputs: int) -> list[float]:
    """The loss and the accuracy."""
    model.eval()
    size = min(2048 if inputs.is_cuda else 256, MOST_LOGITS // (targets[0].numel() * outputs))
    sums = []
    for piece, wanted in zip(inputs.split(size), targets.split(size), strict=True):
        scores, labels = model(piece).flatten(0, -2).float(), wanted.flatten()
        loss = F.cross_entropy(scores, labels, reduction="sum")
        sums.append(torch.stack([loss, (scores.argmax(1) == labels).sum()]))
    model.train()
    return (sum(sums) / targets.numel()).tolist()


@cache
def _read(choice: DatasetChoice) -> Data:
    if not choice.vocabulary:
        return load(choice, folders())
    tokens = (each.take([*range(len(each))]) for each in load_corpus(choice, folders()))
    splits = (Split(each[:, :-1], each[:, 1:]) for each in tokens)
    return Data(*splits, "language", choice.vocabulary, None, None)


def folders() -> Folders:
    settings = read_settings()
    return Folders(settings.data_dir, settings.downloads, settings.home)


def _standardised(inputs: Tensor, data: Data) -> Tensor:
    if data.mean is None or data.std is None:
        return inputs
    mean, std = (
        torch.from_numpy(x).view(-1, 1, 1).to(inputs.device, torch.float32)
        for x in (data.mean, data.std)
    )
    return (inputs - mean) / std


class Resident:
    """The whole data set on the device, standardised and padded in advance."""

    def __init__(self, choice: DatasetChoice, device: str, channels_last: bool) -> None:
        data, self._augment = _read(choice), choice.augment
        self.outputs, self._shift = data.outputs, choice.shift
        self._format = torch.channels_last if channels_last else torch.contiguous_format

        def prepared(split: Split, padding: int = 0) -> Batch:
            inputs = F.pad(torch.tensor(split.inputs, device=device), [padding] * 4)
            layout = torch.channels_last if padding else self._format
            inputs = _standardised(inputs, data).contiguous(memory_format=layout)
            return inputs, torch.tensor(split.targets, device=device)

        self.inputs, self.targets = prepared(data.train, padding=choice.shift * choice.augment)
        self.held_out = [prepared(split) for split in (data.validation, data.test) if len(split)]

    def order(self, size: int, seed: int) -> Iterator[Tensor]:
        """The rows of each batch, epoch after epoch, as optbench draws them."""
        examples, device = len(self.targets), self.targets.device
        for epoch in count():
            rows = torch.from_numpy(generator(seed, Purpose.EPOCH, epoch).permutation(examples))
            yield from rows.to(device, non_blocking=True).split(size)[: examples // size]

    def batch(self, rows: Tensor) -> Batch:
        if not self._augment:
            return self.inputs[rows].contiguous(memory_format=self._format), self.targets[rows]
        _, channels, padded, _ = self.inputs.shape
        side = torch.arange(padded - 2 * self._shift, device=rows.device)
        offsets = 2 * self._shift + 1
        top, left, flip = torch.randint(2 * offsets, (3, len(rows), 1), device=rows.device)
        lines = (rows[:, None] * padded + top // 2 + side) * padded
        columns = left // 2 + torch.where(flip < offsets, side, side.flip(0))
        pixels = self.inputs.permute(0, 2, 3, 1).view(-1, channels)
        crops = pixels.index_select(0, (lines[:, :, None] + columns[:, None]).flatten())
        inputs = crops.view(len(rows), len(side), len(side), channels).permute(0, 3, 1, 2)
        return inputs.contiguous(memory_format=self._format), self.targets[rows]


resident = cache(Resident)


class Samples(Dataset[Batch]):
    def __init__(self, data: Data) -> None:
        self._inputs, self._targets = torch.tensor(data.train.inputs), data.train.targets.tolist()
        self._mean, self._std = (
            torch.tensor(x).float().view(-1, 1, 1) for x in (data.mean, data.std)
        )

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, row: int) -> Batch:
        return (self._inputs[row].float() - self._mean) / self._std, self._targets[row]


def _loaded_batches(workload: ModelWorkload, device: str) -> Iterator[Batch]:
    assert not workload.dataset.augment
    samples = Samples(_read(workload.dataset))
    loader = DataLoader(samples, workload.batch_size, shuffle=True, drop_last=True)
    for inputs, targets in chain.from_iterable(repeat(loader)):
        yield inputs.to(device), targets.to(device)
