"""Token sequences merged wherever they start alike, and attention over that tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered depth first, so each one's descendants directly follow it."""

    tokens: list[int]
    depths: list[int]
    #: For each node, one past its last descendant.
    ends: list[int]
    #: For each sequence, the node of each of its tokens.
    paths: list[list[int]]

    @classmethod
    def of(cls, sequences: Sequence[list[int]]) -> "PrefixTree":
        tokens: list[int] = []
        depths: list[int] = []
        ends: dict[int, int] = {}
        paths: list[list[int]] = [[] for _ in sequences]
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            # In sorted order, the previous sequence is never longer than one that it begins.
            shared = next(
                (depth for depth, node in enumerate(path) if tokens[node] != sequence[depth]),
                len(path),
            )
            ends.update(dict.fromkeys(path[shared:], len(tokens)))
            first = len(tokens)
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            paths[index] = path = [*path[:shared], *range(first, len(tokens))]
        return cls(tokens, depths, [ends.get(n, len(tokens)) for n in range(len(tokens))], paths)

    def blocks(self, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """For each run of `size` nodes: the nodes that any of them sees, and which sees which.

        One mask over the whole tree would cost the square of its size. A block needs only itself
        and the ancestors of its first node.
        """
        ends = torch.tensor(self.ends)
        for start in range(0, len(ends), size):
            stop = min(start + size, len(ends))
            seen = (ends[:stop] > start).nonzero()[:, 0]
            nodes = torch.arange(start, stop)[:, None]
            yield seen, (seen <= nodes) & (nodes < ends[seen])


class _LocalName(str):
    """A pickled model gets plain attention, since the process that loads it may lack ours."""

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, ("sdpa",)


_NAME = _LocalName("sqlverdict_tree")
_ARCHITECTURES = ("llama", "qwen2", "qwen3")
# A smaller block wastes less work on masked pairs; an accelerator would rather have fewer calls.
_CPU_BLOCK = 128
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
    # cuDNN builds and keeps a graph for each shape, and nearly every pass here has new shapes.
    cudnn = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        return layout.attend(module.layer_idx, query, key, value, **how), None
    finally:
        torch.backends.cuda.enable_cudnn_sdp(cudnn)


def additive_mask(visible: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """The mask for `grouped_attention`, made once and not by torch in every layer."""
    kind = query.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else query.dtype
    mask = torch.where(visible.to(query.device), 0.0, -torch.inf).to(dtype)
    return torch.cat([mask] * (query.size(1) // key.size(1)), dim=-2)


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **how: Any
) -> Tensor:
    """Heads that share their keys are stacked as more queries, which spares copying the keys."""
    stacked = query.reshape(query.size(0), key.size(1), -1, query.size(3))
    return scaled_dot_product_attention(stacked, key, value, mask, **how).reshape(query.shape)


class TreeLayout:
    """Each node sees its ancestors and itself."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._block = _CPU_BLOCK if device.type == "cpu" else _ACCELERATOR_BLOCK
        seen, self._visible = zip(*tree.blocks(self._block), strict=True)
        self._seen = torch.cat(seen).to(device)
        self._widths = [len(nodes) for nodes in seen]
        self._masks: list[Tensor] = []

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **how: Any) -> Tensor:
        self._masks = self._masks or [additive_mask(one, query, key) for one in self._visible]
        queries = torch.split(query, self._block, dim=2)
        keys, values = (
            torch.split(x.index_select(2, self._seen), self._widths, dim=2) for x in (key, value)
        )
        blocks = zip(queries, keys, values, self._masks, strict=True)
        return torch.cat([grouped_attention(*block, **how).transpose(1, 2) for block in blocks], 1)
