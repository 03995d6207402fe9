"""Any nn.Module as a wide model: its runs are computed one after another."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from optbench.kernels.layouts import for_each_run
from optbench.models.wide import Kind, Slot, State, WideModel


class PlainModel(WideModel):
    built_in = False

    def __init__(self, factory: Callable[[], nn.Module], device: torch.device) -> None:
        super().__init__()
        self._factory = factory
        self._module = factory().to(device)
        parameters, buffers = _tensors(self._module)
        if not parameters:
            raise ValueError("the model has no parameters to train")
        head = _last_linear_weight(self._module)
        for name, values in parameters.items():
            kind = "head" if values is head else _kind(self._module, name)
            self.add_parameter(Slot(name, tuple(values.shape), kind, nn.init.zeros_))
        for name, values in buffers.items():
            self.add_buffer(Slot(name, tuple(values.shape), "norm", nn.init.zeros_))

    def initial(self) -> tuple[list[Tensor], list[Tensor]]:
        parameters, buffers = _tensors(self._factory())
        return [p.detach() for p in parameters.values()], [b.detach() for b in buffers.values()]

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        self._module.train(state.training)
        batches = for_each_run(inputs, state.runs)
        outputs = []
        for run, (batch, seed) in enumerate(zip(batches, state.mask_seeds, strict=True)):
            torch.default_generator.manual_seed(seed)
            if batch.is_cuda:
                torch.cuda.default_generators[batch.device.index].manual_seed(seed)
            outputs.append(self._one_run(batch.clone(), state, run))
        return torch.stack(outputs)

    def _one_run(self, batch: Tensor, state: State, run: int) -> Tensor:
        rows = [tensor[run] for tensor in state.parameters]
        # Copies, since views of one tensor share the counter by which autograd detects changes.
        rows += [tensor[run].clone() for tensor in state.buffers]
        names = [slot.name for slot in self.parameters + self.buffers]
        tensors = dict(zip(names, rows, strict=True))
        outputs: Tensor = torch.func.functional_call(self._module, tensors, (batch,))
        if state.training:
            for slot, buffer in zip(self.buffers, state.buffers, strict=True):
                buffer[run] = tensors[slot.name].detach()
        return outputs


def _tensors(module: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """What is trained, and what is not: a frozen parameter counts as a buffer."""
    trained: dict[str, Tensor] = {}
    kept: dict[str, Tensor] = dict(module.named_buffers())
    for name, parameter in module.named_parameters():
        (trained if parameter.requires_grad else kept)[name] = parameter
    return trained, kept


def _last_linear_weight(module: nn.Module) -> Tensor | None:
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    has_body = sum(parameter.dim() > 1 for parameter in module.parameters()) > 1
    return linears[-1].weight if linears and has_body else None


def _kind(module: nn.Module, name: str) -> Kind:
    path, _, last = name.rpartition(".")
    owner = module.get_submodule(path)
    if "Norm" in type(owner).__name__:
        return "norm"
    if isinstance(owner, nn.Embedding):
        return "embedding"
    return "bias" if "bias" in last else "weight"
