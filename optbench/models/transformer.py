"""Transformers with learned positions and LayerNorm before each branch: GPT and ViT."""

import torch.nn.functional as F
from torch import Tensor

from optbench.models.layers import Embedding, LayerNorm, Linear
from optbench.models.wide import State, WideModel
from optbench.spec.catalog import models as spec

TOKENS_IN_A_PIECE = 2048


class Block:
    def __init__(self, model: WideModel, name: str, width: int, heads: int, causal: bool) -> None:
        self.norm1 = LayerNorm(model, f"{name}.norm1", width)
        self.qkv = Linear(model, f"{name}.qkv", width, 3 * width)
        self.mix = Linear(model, f"{name}.mix", width, width)
        self.norm2 = LayerNorm(model, f"{name}.norm2", width)
        self.up = Linear(model, f"{name}.up", width, 4 * width)
        self.down = Linear(model, f"{name}.down", 4 * width, width)
        self.heads, self.causal = heads, causal

    def __call__(self, x: Tensor, state: State) -> Tensor:
        """x is [K, N, tokens, width]."""
        x = x + self.mix(self._attend(self.qkv(self.norm1(x, state), state)), state)
        return x + self.down(F.gelu(self.up(self.norm2(x, state), state)), state)

    def _attend(self, qkv: Tensor) -> Tensor:
        parts = qkv.flatten(0, 1).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)  # [K·N, heads, tokens, size]
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return attended.transpose(1, 2).reshape(*qkv.shape[:3], -1)


class Encoder:
    def __init__(
        self, model: WideModel, options: spec.Transformer, tokens: int, causal: bool
    ) -> None:
        self.positions = Embedding(model, "positions", tokens, options.width)
        self.blocks = [
            Block(model, f"blocks.{place}", options.width, options.heads, causal)
            for place in range(options.layers)
        ]
        self.norm = LayerNorm(model, "norm", options.width)

    def __call__(self, x: Tensor, state: State) -> Tensor:
        x = x + state.parameters[self.positions.weight].unsqueeze(1)
        for block in self.blocks:
            x = block(x, state)
        return self.norm(x, state)


class GPT(WideModel):
    def __init__(self, options: spec.GPT, data: spec.DataShape) -> None:
        super().__init__()
        self.piece = max(1, TOKENS_IN_A_PIECE // data.inputs[0])
        self.tokens = Embedding(self, "tokens", data.outputs, options.width)
        self.encoder = Encoder(self, options, data.inputs[0], causal=True)
        self.head = Linear(self, "head", options.width, data.outputs, "head")

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        return self.head(self.encoder(self.tokens(inputs, state), state), state)


class ViT(WideModel):
    """Dosovitskiy et al., arXiv:2010.11929, with the tokens' mean in place of a class token."""

    def __init__(self, options: spec.ViT, data: spec.DataShape) -> None:
        super().__init__()
        self.piece = max(1, TOKENS_IN_A_PIECE // options.tokens(data))
        self.side = options.patch
        patch_size = data.inputs[0] * self.side**2
        self.patches = Linear(self, "patches", patch_size, options.width, "embedding")
        self.encoder = Encoder(self, options, options.tokens(data), causal=False)
        self.head = Linear(self, "head", options.width, data.outputs, "head")

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        squares = inputs.unfold(3, self.side, self.side).unfold(4, self.side, self.side)
        patches = squares.movedim(2, 4).flatten(4).flatten(2, 3)  # [G, N, tokens, C·side²]
        return self.head(self.encoder(self.patches(patches, state), state).mean(2), state)
