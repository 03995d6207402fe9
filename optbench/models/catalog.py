"""From a model's options to its module."""

from collections.abc import Callable
from typing import Any

from torch import nn

from optbench.models.airbench import Airbench
from optbench.models.dense import binary_logistic, dense
from optbench.models.lenet import lenet
from optbench.models.lm import LM
from optbench.models.resnet import ResNet
from optbench.models.transformer import GPT, ViT
from optbench.spec.catalog import models as spec
from optbench.spec.fields import Named

_DEFINITIONS: dict[type[spec.ModelOptions], Callable[[Any, spec.DataShape], nn.Module]] = {
    spec.DenseOptions: dense,
    spec.BinaryLogistic: binary_logistic,
    spec.LeNet: lenet,
    spec.ResNet: ResNet,
    spec.Airbench: Airbench,
    spec.LM: LM,
    spec.GPT: GPT,
    spec.ViT: ViT,
}


def build_model(choice: Named, data: spec.DataShape) -> nn.Module:
    options = spec.MODELS[choice.name].options.model_validate(choice.options)
    define = next(_DEFINITIONS[kind] for kind in type(options).__mro__ if kind in _DEFINITIONS)
    return define(options, data)
