"""Transformers with learned positions and LayerNorm before each branch: GPT and ViT."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.spec.catalog import models as spec


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.heads, self.causal = heads, causal

    def forward(self, x: Tensor) -> Tensor:
        """x is [N, tokens, width]."""
        x = x + self.mix(self._attend(self.qkv(self.norm1(x))))
        return torch.add(x, self.down(F.gelu(self.up(self.norm2(x)))))

    def _attend(self, qkv: Tensor) -> Tensor:
        parts = qkv.unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)  # [N, heads, tokens, size]
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return attended.transpose(1, 2).flatten(2)


class Transformer(nn.Module):
    """A subclass makes its embedding first, and then calls `add_body`."""

    def add_body(self, options: spec.Transformer, tokens: int, outputs: int, causal: bool) -> None:
        self.positions = nn.Embedding(tokens, options.width)
        blocks = (Block(options.width, options.heads, causal) for _ in range(options.layers))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(options.width)
        self.head = nn.Linear(options.width, outputs)

    def encode(self, embedded: Tensor) -> Tensor:
        encoded: Tensor = self.norm(self.blocks(embedded + self.positions.weight))
        return encoded


class GPT(Transformer):
    def __init__(self, options: spec.GPT, data: spec.DataShape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(data.outputs, options.width)
        self.add_body(options, data.inputs[0], data.outputs, causal=True)

    def forward(self, text: Tensor) -> Tensor:
        scores: Tensor = self.head(self.encode(self.tokens(text)))
        return scores


class ViT(Transformer):
    """Dosovitskiy et al., arXiv:2010.11929, with the tokens' mean in place of a class token."""

    def __init__(self, options: spec.ViT, data: spec.DataShape) -> None:
        super().__init__()
        self.side = options.patch
        self.patches = nn.Linear(data.inputs[0] * self.side**2, options.width)
        self.parameter_roles = {"patches.weight": "embedding"}
        self.add_body(options, options.tokens(data), data.outputs, causal=False)

    def forward(self, images: Tensor) -> Tensor:
        squares = images.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        patches = squares.movedim(1, 3).flatten(3).flatten(1, 2)  # [N, tokens, C·side²]
        scores: Tensor = self.head(self.encode(self.patches(patches)).mean(1))
        return scores
