"""The built-in models: their options, what data they fit, and their size."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from optbench.spec.catalog.datasets import Task
from optbench.spec.errors import SpecError
from optbench.spec.fields import NotBoolean, Strict

TOKENS_IN_A_PIECE = 2048
LOGITS_IN_A_PIECE = 2**21
# Layers and width. The names count the blocks' weights, and for 124m, as is usual, one embedding.
LM_SIZES = {"1m": (4, 128), "3m": (4, 256), "10m": (6, 384), "25m": (8, 512), "124m": (12, 768)}

Units = Annotated[int, Field(ge=1, le=65_536), NotBoolean]
Hidden = Annotated[list[Units], Field(min_length=1, max_length=64)]


@dataclass(frozen=True)
class DataShape:
    """What a model is built for."""

    task: Task
    inputs: tuple[int, ...]
    """Of one example: (channels, height, width), (features,), or (context,) for text."""
    outputs: int


class ModelOptions(Strict):
    """One model's options. The defaults here suit a plugin, of which nothing is known."""

    def task(self, data: DataShape) -> Task:
        """What the model learns from this data. Raises SpecError where it does not fit."""
        return data.task

    def parameters(self, data: DataShape) -> int | None:
        return None

    def piece(self, data: DataShape) -> int | None:
        """How many examples are best computed at once on a CPU. None where they interact."""
        return None


def _refuse_text(data: DataShape) -> None:
    if data.task == "language":
        raise SpecError("", "this model cannot read text; use lm or gpt")


def _image(data: DataShape, smallest: int = 1) -> tuple[int, ...]:
    _refuse_text(data)
    if len(data.inputs) != 3:
        raise SpecError("", "this model needs images, and the data set has features; use mlp")
    if min(data.inputs[1:]) < smallest:
        _, height, width = data.inputs
        raise SpecError(
            "",
            f"this model needs images of at least {smallest}×{smallest}, "
            f"and the data set's are {height}×{width}; use mlp",
        )
    return data.inputs


def _dense_parameters(sizes: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


class DenseOptions(ModelOptions):
    """A chain of linear layers with ReLU between them."""

    def sizes(self, data: DataShape) -> list[int]:
        return [prod(data.inputs), data.outputs]

    def task(self, data: DataShape) -> Task:
        _refuse_text(data)
        return data.task

    def parameters(self, data: DataShape) -> int:
        return _dense_parameters(self.sizes(data))

    def piece(self, data: DataShape) -> int:
        return 2048


class Logistic(DenseOptions):
    def task(self, data: DataShape) -> Task:
        if super().task(data) != "classification":
            raise SpecError("", "logistic needs class labels; for regression use linear")
        return data.task


class BinaryLogistic(Logistic):
    bias: bool = True
    """Add an intercept."""

    def sizes(self, data: DataShape) -> list[int]:
        return [prod(data.inputs), 1]

    def parameters(self, data: DataShape) -> int:
        return prod(data.inputs) + self.bias


class Linear(DenseOptions):
    def task(self, data: DataShape) -> Task:
        if super().task(data) != "regression":
            raise SpecError("", "linear needs numeric targets; for class labels use logistic")
        return data.task


class MLP(DenseOptions):
    hidden: Hidden = Field(default=[64])
    """The size of each hidden layer."""

    def sizes(self, data: DataShape) -> list[int]:
        return [prod(data.inputs), *self.hidden, data.outputs]


class Autoencoder(DenseOptions):
    hidden: Hidden = Field(default=[128, 32])
    """The encoder's layers, ending with the code; the decoder mirrors them."""

    def sizes(self, data: DataShape) -> list[int]:
        encoder = [prod(data.inputs), *self.hidden]
        return encoder + encoder[-2::-1]

    def task(self, data: DataShape) -> Task:
        _refuse_text(data)
        return "reconstruction"


class LeNet(ModelOptions):
    pool: Literal["max", "avg"] = "max"

    def dense_sizes(self, data: DataShape) -> list[int]:
        area = prod(((side - 4) // 2 - 4) // 2 for side in data.inputs[1:])
        return [16 * area, 120, 84, data.outputs]

    def task(self, data: DataShape) -> Task:
        _image(data, smallest=16)
        return data.task

    def parameters(self, data: DataShape) -> int:
        convolutions = (data.inputs[0] * 25 + 1) * 6 + (6 * 25 + 1) * 16
        return convolutions + _dense_parameters(self.dense_sizes(data))

    def piece(self, data: DataShape) -> int:
        return 256


class Convolution(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1


class ResidualBlock(NamedTuple):
    path: list[Convolution]
    shortcut: Convolution | None


class ResNet(ModelOptions):
    depths: ClassVar[tuple[int, ...]]

    first_stride: Annotated[int, Field(ge=1, le=2), NotBoolean] = 1
    """2 takes a quarter of the arithmetic, as in the AutoSGM authors' code."""

    def path(self, inputs: int, channels: int, stride: int) -> list[Convolution]:
        raise NotImplementedError

    def stem(self, data: DataShape) -> Convolution:
        return Convolution(data.inputs[0], 64, 3)

    def blocks(self) -> list[ResidualBlock]:
        blocks, inputs = [], 64
        for stage, depth in enumerate(self.depths):
            for stride in [2 if stage else self.first_stride] + [1] * (depth - 1):
                path = self.path(inputs, 64 << stage, stride)
                outputs = path[-1].outputs
                reshapes = stride > 1 or inputs != outputs
                shortcut = Convolution(inputs, outputs, 1, stride) if reshapes else None
                blocks.append(ResidualBlock(path, shortcut))
                inputs = outputs
        return blocks

    def task(self, data: DataShape) -> Task:
        _image(data)
        return data.task

    def parameters(self, data: DataShape) -> int:
        blocks = self.blocks()
        every = [self.stem(data), *(c for b in blocks for c in [*b.path, b.shortcut] if c)]
        normalised = sum((c.inputs * c.kernel**2 + 2) * c.outputs for c in every)
        return normalised + _dense_parameters([blocks[-1].path[-1].outputs, data.outputs])


class ResNet18(ResNet):
    depths = (2, 2, 2, 2)

    def path(self, inputs: int, channels: int, stride: int) -> list[Convolution]:
        return [Convolution(inputs, channels, 3, stride), Convolution(channels, channels, 3)]


class ResNet50(ResNet):
    depths = (3, 4, 6, 3)

    def path(self, inputs: int, channels: int, stride: int) -> list[Convolution]:
        return [
            Convolution(inputs, channels, 1),
            Convolution(channels, channels, 3, stride),
            Convolution(channels, 4 * channels, 1),
        ]


class Airbench(ModelOptions):
    average_views: bool = True
    """In evaluation, average each image's scores over its mirror image and two small shifts."""

    def widths(self, data: DataShape) -> list[int]:
        """The channels after whitening, and after each group."""
        return [8 * data.inputs[0], 64, 256, 256]

    def task(self, data: DataShape) -> Task:
        _image(data, smallest=9)
        return data.task

    def parameters(self, data: DataShape) -> int:
        widths = self.widths(data)
        groups = sum((9 * (inputs + outputs) + 2) * outputs for inputs, outputs in pairwise(widths))
        return widths[0] + groups + widths[-1] * data.outputs


class Transformer(ModelOptions):
    layers: Annotated[int, Field(ge=1, le=96), NotBoolean] = 4
    width: Annotated[int, Field(ge=1, le=8192), NotBoolean] = 128
    """The size of a token's embedding."""
    heads: Annotated[int, Field(ge=1, le=128), NotBoolean] = 4

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self

    def tokens(self, data: DataShape) -> int:
        return data.inputs[0]

    def piece(self, data: DataShape) -> int:
        return max(1, TOKENS_IN_A_PIECE // self.tokens(data))

    def _parameters_after_embedding(self, tokens: int, outputs: int) -> int:
        block = 12 * self.width**2 + 13 * self.width
        return (tokens + 2) * self.width + self.layers * block + (self.width + 1) * outputs


class GPT(Transformer):
    def task(self, data: DataShape) -> Task:
        if data.task != "language":
            raise SpecError("", "gpt needs text, such as tiny_shakespeare")
        return data.task

    def parameters(self, data: DataShape) -> int:
        embedding = data.outputs * self.width
        return embedding + self._parameters_after_embedding(data.inputs[0], data.outputs)


class LM(Transformer):
    size: Literal["1m", "3m", "10m", "25m", "124m"] | None = Field(None, exclude=True)
    """A name for `layers` and `width`."""
    heads: Annotated[int, Field(ge=1, le=128), NotBoolean] = Field(
        default_factory=lambda given: max(1, given.get("width", 1) // 128)
    )
    """By default, one for every 128 of `width`."""

    @model_validator(mode="before")
    @classmethod
    def _from_size(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and (size := LM_SIZES.get(str(data.get("size"))))):
            return data
        if data.keys() & {"layers", "width"}:
            raise ValueError("give `size`, or `layers` and `width`, not both")
        return data | {"layers": size[0], "width": size[1]}

    @model_validator(mode="after")
    def _heads_can_turn(self) -> Self:
        if self.width % (4 * self.heads):
            raise ValueError(f"width ({self.width}) must be a multiple of 4·heads ({self.heads})")
        return self

    def task(self, data: DataShape) -> Task:
        if data.task != "language":
            raise SpecError("", "lm needs text, such as fineweb or tiny_shakespeare")
        return data.task

    def parameters(self, data: DataShape) -> int:
        block = 12 * self.width**2 + 11 * self.width
        return (2 * self.width + 1) * data.outputs + self.layers * block + 2 * self.width

    def piece(self, data: DataShape) -> int:
        tokens = min(TOKENS_IN_A_PIECE, LOGITS_IN_A_PIECE // data.outputs)
        return max(1, tokens // self.tokens(data))


class ViT(Transformer):
    patch: Annotated[int, Field(ge=1, le=64), NotBoolean] = 4
    """The side of the squares that an image is cut into."""

    def tokens(self, data: DataShape) -> int:
        return prod(data.inputs[1:]) // self.patch**2

    def task(self, data: DataShape) -> Task:
        _, height, width = _image(data)
        if height % self.patch or width % self.patch:
            raise SpecError("patch", f"must divide the images' sides, {height} and {width}")
        return data.task

    def parameters(self, data: DataShape) -> int:
        embedding = (data.inputs[0] * self.patch**2 + 1) * self.width
        return embedding + self._parameters_after_embedding(self.tokens(data), data.outputs)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    summary: str
    options: type[ModelOptions]
    batch_size: int = 128
    """The default."""
    epochs: int = 10
    """The default budget."""
    smallest_batch: int = 1
    """2 with BatchNorm."""
    source: str | None = None


MODELS = {
    info.name: info
    for info in [
        ModelInfo("logistic", "Multinomial logistic regression.", Logistic, 64, epochs=20),
        ModelInfo("binary_logistic", "Logistic regression on two classes.", BinaryLogistic, 64, 20),
        ModelInfo("linear", "Linear least squares.", Linear, 64, epochs=20),
        ModelInfo("mlp", "A perceptron with ReLU, for classes or regression.", MLP, 64, epochs=20),
        ModelInfo("autoencoder", "A perceptron that reconstructs its input.", Autoencoder),
        ModelInfo("lenet", "LeNet-5 with ReLU: two convolutions, three linear layers.", LeNet),
        ModelInfo("resnet18", "ResNet-18 with a 3×3 stem.", ResNet18, smallest_batch=2),
        ModelInfo("resnet50", "ResNet-50 with a 3×3 stem.", ResNet50, smallest_batch=2),
        ModelInfo("airbench", "The network of cifar10-airbench.", Airbench, 2000, 8, 2),
        ModelInfo("vit", "A small vision transformer.", ViT),
        ModelInfo("gpt", "A character-level transformer language model.", GPT, 32, epochs=2),
        ModelInfo("lm", "The decoder of modded-nanogpt's optimizer track.", LM, 32, epochs=1),
    ]
}
