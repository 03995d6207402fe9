"""The decoder of modded-nanogpt's optimizer track (Keller Jordan and others), at any size."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.spec.catalog import models as spec

LOGIT_CAP = 15
SLOWEST_FREQUENCY = 1 / 1024
# The track scales attention by 0.12 for heads of 128. Other sizes follow the usual 1/√size.
ATTENTION_GAIN = 0.12 * math.sqrt(128)


def _linear(inputs: int, outputs: int, variance: float = 0.33) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=math.sqrt(variance / inputs))
    nn.init.zeros_(layer.bias)
    return layer


class Attention(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, width: int, heads: int, context: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (_linear(width, width) for _ in range(3))
        self.out = _linear(width, width, variance=0)
        self.heads, self.size = heads, width // heads
        # Half of a head's pairs of coordinates turn with the position, and the others stand still.
        turning = SLOWEST_FREQUENCY ** torch.linspace(0, 1, self.size // 4)
        angles = torch.outer(torch.arange(context), F.pad(turning, (0, len(turning))))
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)
        self.register_buffer("sin", torch.cat([angles.sin(), -angles.sin()], -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """x is [N, tokens, width]."""
        query, key, value = (
            layer(x).unflatten(2, (self.heads, self.size)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )  # [N, heads, tokens, size]
        query, key = self._turned(query), self._turned(key)
        scale = ATTENTION_GAIN / math.sqrt(self.size)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        mixed: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return mixed

    def _turned(self, x: Tensor) -> Tensor:
        """RoPE: a normalised head's halves (a, b) become (a·cos + b·sin, b·cos − a·sin)."""
        x, tokens = F.rms_norm(x, (self.size,)), x.shape[2]
        swapped = x.roll(self.size // 2, dims=-1)
        return torch.addcmul(x * self.cos[:tokens], swapped, self.sin[:tokens]).type_as(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, context: int) -> None:
        super().__init__()
        self.norm1 = nn.RMSNorm(width)
        self.attention = Attention(width, heads, context)
        self.norm2 = nn.RMSNorm(width)
        self.up = _linear(width, 4 * width)
        self.down = _linear(4 * width, width, variance=0)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        widened: Tensor = F.relu(self.up(self.norm2(x)))
        out: Tensor = x + self.down(widened.square())
        return out


class LM(nn.Module):
    def __init__(self, options: spec.LM, data: spec.DataShape) -> None:
        super().__init__()
        width, (context,) = options.width, data.inputs
        self.tokens = nn.Embedding(data.outputs, width)
        self.norm1 = nn.RMSNorm(width)
        blocks = (Block(width, options.heads, context) for _ in range(options.layers))
        self.blocks = nn.Sequential(*blocks)
        self.norm2 = nn.RMSNorm(width)
        self.head = _linear(width, data.outputs, variance=0)

    def forward(self, text: Tensor) -> Tensor:
        """From tokens [N, tokens] to logits [N, tokens, vocabulary], capped softly."""
        z: Tensor = self.head(self.norm2(self.blocks(self.norm1(self.tokens(text)))))
        z = z.to(torch.promote_types(z.dtype, torch.float32))
        capped: Tensor = LOGIT_CAP * z * torch.rsqrt(z.square() + LOGIT_CAP**2)
        return capped
