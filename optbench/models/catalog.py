"""From a model's options to its definition."""

from optbench.models.dense import Dense
from optbench.models.lenet import LeNet
from optbench.models.resnet import ResNet
from optbench.models.transformer import GPT, ViT
from optbench.models.wide import WideModel
from optbench.spec.catalog import models as spec
from optbench.spec.fields import Named


def build_model(choice: Named, data: spec.DataShape) -> WideModel:
    match spec.MODELS[choice.name].options.model_validate(choice.options):
        case spec.DenseOptions() as options:
            return Dense(options, data)
        case spec.LeNet() as options:
            return LeNet(options, data)
        case spec.ResNet() as options:
            return ResNet(options, data)
        case spec.GPT() as options:
            return GPT(options, data)
        case spec.ViT() as options:
            return ViT(options, data)
    raise NotImplementedError(choice.name)
