"""The layers of torch.nn, made wide, with their default initialisation."""

from collections.abc import Sequence
from functools import partial
from math import prod, sqrt

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import init

from optbench.kernels.cpu.dense import affine_on_blocks
from optbench.kernels.cpu.pooled import pooled_convolution_on_blocks
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.dense import affine
from optbench.kernels.layouts import for_each_run
from optbench.kernels.norm import Twins, normalise
from optbench.kernels.pooled import pooled_convolution
from optbench.models.wide import Kind, Slot, State, WideModel
from optbench.spec.catalog.models import Convolution


def _add_weight(model: WideModel, name: str, shape: tuple[int, ...], kind: Kind = "weight") -> int:
    initialise = partial(init.kaiming_uniform_, a=sqrt(5))
    return model.add_parameter(Slot(f"{name}.weight", shape, kind, initialise))


def _add_bias(model: WideModel, name: str, weight_shape: tuple[int, ...]) -> int:
    bound = 1 / sqrt(prod(weight_shape[1:]))
    initialise = partial(init.uniform_, a=-bound, b=bound)
    return model.add_parameter(Slot(f"{name}.bias", weight_shape[:1], "bias", initialise))


class Linear:
    def __init__(
        self, model: WideModel, name: str, inputs: int, outputs: int, kind: Kind = "weight"
    ) -> None:
        self.weight = _add_weight(model, name, (outputs, inputs), kind)
        self.bias = _add_bias(model, name, (outputs, inputs))

    def __call__(self, x: Tensor, state: State) -> Tensor:
        weight, bias = state.parameters[self.weight], state.parameters[self.bias]
        y = affine(for_each_run(x.flatten(1, -2), len(weight)), weight, bias)
        return y if x.dim() == 3 else y.unflatten(1, x.shape[1:-1])


class FullyConnected:
    """A linear layer on all of an example's numbers, with or without ReLU."""

    def __init__(
        self,
        model: WideModel,
        name: str,
        inputs: int,
        outputs: int,
        relu: bool,
        kind: Kind = "weight",
    ) -> None:
        self.linear, self.relu = Linear(model, name, inputs, outputs, kind), relu

    def __call__(self, x: Tensor, state: State) -> Tensor:
        y = self.linear(x if x.dim() == 3 else x.contiguous().flatten(2), state)
        return y.relu() if self.relu else y

    def record(self, tape: Tape, x: Node, parameters: Sequence[Node]) -> Node:
        weight, bias = parameters[self.linear.weight], parameters[self.linear.bias]
        flat = x.viewed(lambda blocks: blocks.flatten(2, -2))
        return affine_on_blocks(tape, flat, weight, bias, self.relu)


class PooledConvolution:
    """A convolution without padding, ReLU, and 2×2 pooling."""

    def __init__(self, model: WideModel, name: str, shape: tuple[int, ...], pool: str) -> None:
        self.weight = _add_weight(model, name, shape)
        self.bias = _add_bias(model, name, shape)
        self.pool = pool

    def __call__(self, x: Tensor, state: State) -> Tensor:
        weight, bias = state.parameters[self.weight], state.parameters[self.bias]
        return pooled_convolution(x, weight, bias, self.pool)

    def record(self, tape: Tape, x: Node, parameters: Sequence[Node]) -> Node:
        weight, bias = parameters[self.weight], parameters[self.bias]
        return pooled_convolution_on_blocks(tape, x, weight, bias, self.pool)


class _Norm:
    def __init__(self, model: WideModel, name: str, size: int) -> None:
        self.weight = model.add_parameter(Slot(f"{name}.weight", (size,), "norm", init.ones_))
        self.bias = model.add_parameter(Slot(f"{name}.bias", (size,), "norm", init.zeros_))


class LayerNorm(_Norm):
    def __call__(self, x: Tensor, state: State) -> Tensor:
        """x is [K, N, tokens, C]."""
        weight, bias = state.parameters[self.weight], state.parameters[self.bias]
        if len(weight) == 1:
            return F.layer_norm(x, x.shape[-1:], weight.squeeze(0), bias.squeeze(0))
        normal = F.layer_norm(x, x.shape[-1:])
        return torch.addcmul(bias[:, None, None], normal, weight[:, None, None])


class BatchNorm(_Norm):
    def __init__(self, model: WideModel, name: str, size: int) -> None:
        super().__init__(model, name, size)
        self.mean = model.add_buffer(Slot(f"{name}.running_mean", (size,), "norm", init.zeros_))
        self.variance = model.add_buffer(Slot(f"{name}.running_var", (size,), "norm", init.ones_))

    def vectors(self, state: State) -> list[Tensor]:
        statistics = [state.buffers[place].view(-1) for place in (self.mean, self.variance)]
        return statistics + [
            state.parameters[place].flatten() for place in (self.weight, self.bias)
        ]


class NormalisedConvolution:
    """A padded convolution without bias, BatchNorm, a shortcut and ReLU, on runs as channels."""

    def __init__(self, model: WideModel, name: str, plan: Convolution) -> None:
        shape = (plan.outputs, plan.inputs, plan.kernel, plan.kernel)
        self.weight = _add_weight(model, f"{name}.conv", shape)
        self.norm = BatchNorm(model, f"{name}.norm", plan.outputs)
        self.plan = plan

    def __call__(
        self, x: Tensor, state: State, shortcut: Tensor | None = None, relu: bool = True
    ) -> Twins:
        plan, weight = self.plan, state.parameters[self.weight].flatten(0, 1)
        groups = x.shape[1] // plan.inputs
        y = F.conv2d(x, weight, stride=plan.stride, padding=plan.kernel // 2, groups=groups)
        return normalise(y, self.norm.vectors(state), state.training, shortcut, relu)


class Embedding:
    def __init__(self, model: WideModel, name: str, count: int, size: int) -> None:
        slot = Slot(f"{name}.weight", (count, size), "embedding", init.normal_)
        self.weight = model.add_parameter(slot)

    def __call__(self, tokens: Tensor, state: State) -> Tensor:
        """tokens is [G, N, T]."""
        tables = state.parameters[self.weight]
        runs, count, _ = tables.shape
        starts = torch.arange(0, runs * count, count, device=tokens.device)
        rows = for_each_run(tokens, runs) + starts[:, None, None]
        return F.embedding(rows, tables.flatten(0, 1))
