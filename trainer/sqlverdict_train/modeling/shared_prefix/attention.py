"""Attention over a tree of prefixes, as one of Transformers' attention implementations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from sqlverdict_train.modeling.shared_prefix.tree import Block, PrefixTree


class _LocalName(str):
    """A pickled model gets plain attention, since the process that loads it may lack ours."""

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, ("sdpa",)


_NAME = _LocalName("sqlverdict_tree")
_ARCHITECTURES = ("llama", "qwen2", "qwen3")
# A smaller block wastes less work on masked pairs; an accelerator would rather have fewer calls.
_CPU_BLOCK = 320
_ACCELERATOR_BLOCK = 1024


class Layout(Protocol):
    """Says which tokens of a packed row see which. Tensors are (1, heads, tokens, head size)."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **how: Any) -> Tensor:
        """Returns (1, tokens, heads, head size). `how` goes to torch's attention."""


def obstacle(config: PreTrainedConfig) -> str | None:
    """Why a model of this kind cannot share prompts, if it cannot."""
    if config.model_type not in _ARCHITECTURES:
        return f"{config.model_type} is none of the architectures {', '.join(_ARCHITECTURES)}"
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention"}:
        return "the model has sliding-window attention"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "the model's position encoding changes with the length of the batch"
    return None


def use_tree_attention(config: PreTrainedConfig) -> None:
    """For good, since activation checkpointing repeats a pass long after it was called."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    config._attn_implementation = _NAME


def has_tree_attention(config: PreTrainedConfig) -> bool:
    return bool(config._attn_implementation == _NAME)


def packed_inputs(
    tokens: Sequence[int], positions: Sequence[int], layout: Layout, device: torch.device
) -> dict[str, Any]:
    return {
        "input_ids": torch.tensor([tokens], device=device),
        "position_ids": torch.tensor([positions], device=device),
        # Given a mask of four dimensions, Transformers builds none of its own.
        "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),
        "use_cache": False,
        "layout": layout,
    }


def _attention(
    module: Any, *tensors: Tensor, layout: Layout | None = None, **options: Any
) -> tuple[Tensor, None]:
    query, key, value, mask = tensors
    if layout is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    how = {"scale": options["scaling"], "dropout_p": options["dropout"]}
    with without_cudnn():
        return layout.attend(module.layer_idx, query, key, value, **how), None


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN builds and keeps a graph for each shape, and nearly every pass here has new shapes."""
    cudnn = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(cudnn)


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Made once, and not by torch in every layer. CUDA copies a mask whose rows are unaligned."""
    rows, columns = visible.shape[:-1], visible.size(-1)
    mask = visible.new_zeros((*rows, columns + -columns % 16), dtype=dtype)[..., :columns]
    return mask.masked_fill_(~visible, -torch.inf)


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **how: Any
) -> Tensor:
    """Heads that share their keys are stacked as more queries, so that the keys are read once."""
    stacked = query.reshape(query.size(0), key.size(1), -1, query.size(3))
    return scaled_dot_product_attention(stacked, key, value, mask, **how).reshape(query.shape)


class TreeLayout:
    """Each node sees its ancestors and itself."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._blocks = list(tree.blocks(_CPU_BLOCK if device.type == "cpu" else _ACCELERATOR_BLOCK))
        seen = [[*block.ancestors, *block.nodes] for block in self._blocks]
        self._seen = torch.cat([torch.tensor(nodes) for nodes in seen]).to(device)
        self._widths = [len(nodes) for nodes in seen]
        self._ends = torch.tensor(tree.ends, device=device)
        self._masks: list[Tensor | None] = []

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **how: Any) -> Tensor:
        # Under autocast, the rotation has left queries and keys in fp32.
        query, key = query.to(value.dtype), key.to(value.dtype)
        if not self._masks:
            seen = torch.split(self._seen, self._widths)
            self._masks = [
                self._mask(*one, value.dtype) for one in zip(self._blocks, seen, strict=True)
            ]
        queries = torch.split(query[0].transpose(0, 1), [len(one.nodes) for one in self._blocks])
        keys, values = (
            torch.split(x[0].transpose(0, 1).index_select(0, self._seen), self._widths)
            for x in (key, value)
        )
        blocks = zip(queries, keys, values, self._masks, strict=True)
        return torch.cat([_attend_block(*block, **how) for block in blocks]).flatten(1, 2)[None]

    def _mask(self, block: Block, seen: Tensor, dtype: torch.dtype) -> Tensor | None:
        if block.causal:
            return None
        nodes = seen[len(block.ancestors) :, None]
        return additive_mask((seen <= nodes) & (nodes < self._ends[seen]), dtype)


def _attend_block(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **how: Any
) -> Tensor:
    """Takes (tokens, heads, head size). Returns (tokens, key heads, their queries, head size)."""
    # Torch counts a causal block's queries from its first key, so the ancestors get blank ones.
    blank = len(key) - len(query) if mask is None else 0
    if blank:
        query = torch.nn.functional.pad(query, (0, 0, 0, 0, blank, 0))
    # Each key head is a batch entry with views for heads, so neither keys nor masks are copied.
    query = torch.unflatten(query, 1, (key.size(1), -1)).permute(1, 2, 0, 3)
    key, value = (
        x.transpose(0, 1)[:, None].expand(-1, query.size(1), -1, -1) for x in (key, value)
    )
    mixed = scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, **how)
    return mixed.permute(2, 0, 1, 3)[blank:]
