"""One pass of a Llama or Qwen decoder without gradients, in as few calls as it allows.

With a token or two for each row, most of the time in Transformers' own `forward` goes on Python
and on launching small kernels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sqlverdict_train.modeling.shared_prefix.activations import (
    ActivationCache,
    is_cpu_fp32,
    is_plain,
)
from sqlverdict_train.modeling.shared_prefix.attention import Layout

Step = Callable[[Tensor], Tensor]

# For so few rows, a CPU's BLAS spends longer on packing a whole matrix than on multiplying by it.
_FEW_ROWS = 64
_TILE = 16


class Decoder:
    """Holds views of `model`'s weights and its adapters' modules, so it serves one generation."""

    def __init__(self, model: Any, kept: ActivationCache | None = None) -> None:
        decoder, self._kept = model.get_decoder(), kept
        self._embed, self._rotary = decoder.embed_tokens, decoder.rotary_emb
        self._layers = [_Layer(layer, kept) for layer in decoder.layers]
        self._norm, self._head = _norm(decoder.norm), _linear(model.get_output_embeddings())

    def logits(
        self, tokens: Tensor, positions: Tensor, layout: Layout, read: Tensor | None = None
    ) -> Tensor:
        """For each of `tokens`, or for those at the places `read`."""
        states = self._embed(tokens)
        if self._kept and (place := self._kept.place_for(self._embed)) is not None:
            place.copy_(states)
        cos, sin = (x[0, :, None] for x in self._rotary(states, positions[None]))
        # With this sign, rotating a head's halves is a roll.
        sin[..., : sin.size(-1) // 2].neg_()
        for layer in self._layers:
            states = layer(states, cos, sin, layout)
        return self._head(self._norm(states if read is None else states[read])).float()


class _Layer:
    def __init__(self, layer: Any, kept: ActivationCache | None) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._module, self._kept = layer, kept
        self._number, self._scale = attention.layer_idx, attention.scaling
        self._head_size = attention.head_dim
        self._before_attention = _norm(layer.input_layernorm)
        self._before_mlp = _norm(layer.post_attention_layernorm)
        self._query, self._key, self._value, self._output = (
            _linear(getattr(attention, f"{name}_proj"), kept) for name in "qkvo"
        )
        self._gate, self._up, self._down = (
            _linear(one, kept) for one in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self._activate = mlp.act_fn
        self._head_norms = [
            _norm(getattr(attention, name))
            for name in ("q_norm", "k_norm")
            if hasattr(attention, name)
        ]

    def __call__(self, states: Tensor, cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
        normed, heads = self._before_attention(states), (states.shape[0], -1, self._head_size)
        query, key = self._query(normed).view(heads), self._key(normed).view(heads)
        if self._head_norms:
            query, key = self._head_norms[0](query), self._head_norms[1](key)
        both = torch.cat([query, key], dim=1)
        both = torch.addcmul(both * cos, both.roll(self._head_size // 2, -1), sin)
        query, key = both.transpose(0, 1)[None].tensor_split([query.size(1)], dim=1)
        value = self._value(normed).view(heads).transpose(0, 1)[None]
        mixed = layout.attend(self._number, query, key, value, scale=self._scale)
        states = states + self._output(mixed.reshape(heads[0], -1))
        normed = self._before_mlp(states)
        added = self._down(self._activate(self._gate(normed)) * self._up(normed))
        place = self._kept.place_for(self._module) if self._kept else None
        return torch.add(states, added, out=place)


def _norm(module: Any) -> Step:
    if not (type(module).__name__.endswith("RMSNorm") and is_plain(module)):
        return partial(module)
    weight, epsilon = module.weight, module.variance_epsilon
    return lambda x: torch.rms_norm(x.to(weight.dtype), weight.shape, weight, epsilon)


def _linear(module: Any, kept: ActivationCache | None = None) -> Step:
    """An adapter, or a layer that someone has hooked, is called as the module that it is."""
    if type(module) is not nn.Linear or not is_plain(module):
        return partial(module)
    weight, bias = module.weight, module.bias
    if not is_cpu_fp32(weight):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    count, rest = divmod(len(weight), _TILE)
    tiles = None if rest else weight.detach().reshape(count, _TILE, -1).mT

    def multiply(x: Tensor) -> Tensor:
        rows = x.shape[0]
        if not kept or (output := kept.place_for(module)) is None:
            output = x.new_empty(rows, len(weight))
        if tiles is None or rows > _FEW_ROWS:
            torch.mm(x, weight.T, out=output)
        else:
            product = torch.bmm(x.expand(count, -1, -1), tiles)
            output.view(rows, count, _TILE).copy_(product.transpose(0, 1))
        return output if bias is None else output.add_(bias)

    return multiply
