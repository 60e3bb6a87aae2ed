"""The training and reference passes, with each distinct prefix of a batch computed once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from trl.trainer import utils as trl_utils
from trl.trainer.utils import FusedCausalLMOutput

from sqlverdict_train.modeling.shared_prefix import attention
from sqlverdict_train.modeling.shared_prefix.activations import ActivationCache
from sqlverdict_train.modeling.shared_prefix.tree import PrefixTree

log = logging.getLogger(__name__)

_UNSCORED = -100
_PER_TOKEN = ("log_probs", "entropy", "is_top1")
_NEEDED = {"input_ids", "attention_mask", "labels", "fused_lm_head"}
_IDLE_ARGUMENTS = {"use_cache", "num_items_in_batch", "return_dict"}
_CPU_TILE = 1024


class SharedScoring:
    """Takes over the calls by which TRL's trainers score a padded batch; the results stay the same.

    It works inside the model's `forward`, so that LoRA and DDP, which wrap that, need no care.
    `model` is a causal language model that a TRL trainer has given its fused output head.
    """

    def __init__(self, model: Any, quiet: bool = False) -> None:
        # Unbound, so that a copy of the model scores with its own weights.
        self._padded_forward = model.forward.__func__
        self._quiet = quiet
        self._without_gradient: list[bool] | None = None
        self.activations: ActivationCache | None = None
        attention.use_tree_attention(model.config)

        @wraps(type(model).forward)  # `generate` and `Trainer` read the signature.
        def forward(model: Any, *arguments: Any, **inputs: Any) -> Any:
            if inputs.get("fused_lm_head") and self._understands(arguments, inputs):
                return self._score_batch(model, inputs)
            return self._padded_forward(model, *arguments, **inputs)

        model.forward = MethodType(forward, model)

    def _understands(self, arguments: tuple[Any, ...], inputs: dict[str, Any]) -> bool:
        given = {name for name, value in inputs.items() if value is not None} - _IDLE_ARGUMENTS
        if not arguments and given == _NEEDED:
            return True
        if not self._quiet:
            self._quiet = True
            names = ", ".join(sorted(given - {"fused_lm_head"}))
            log.info("Prompts are not shared in a call with %s: using stock TRL", names)
        return False

    @contextmanager
    def no_gradient_for(self, rows: list[bool]) -> Iterator[None]:
        """These rows are still scored, for the metrics, at a third of the cost."""
        self._without_gradient = rows
        try:
            yield
        finally:
            self._without_gradient = None

    def _score_batch(self, model: Any, inputs: dict[str, Any]) -> FusedCausalLMOutput:
        scored = inputs["labels"][:, 1:] != _UNSCORED
        idle = self._without_gradient or [False] * len(scored)
        rows = scored.any(dim=1).nonzero()[:, 0].tolist()
        learning = [row for row in rows if not idle[row]]
        # Backward needs a graph even if it will carry zeros, and DDP needs one on every rank.
        parts = [self._score_rows(model, inputs, learning)]
        if watched := [row for row in rows if idle[row]]:
            with torch.no_grad():
                parts.append(self._score_rows(model, inputs, watched))
        fields = {name: sum((p[name] for p in parts[1:]), parts[0][name]) for name in parts[0]}
        count = inputs.get("num_items_in_batch") or scored.sum().clamp(min=1)
        loss = -fields["log_probs"].sum() / count
        return FusedCausalLMOutput(loss=loss, label_mask=scored, **fields)

    def _score_rows(self, model: Any, inputs: dict[str, Any], rows: list[int]) -> dict[str, Tensor]:
        """Per-token results in the batch's shape, zero outside `rows`."""
        ids, present, labels = (inputs[n].cpu() for n in ("input_ids", "attention_mask", "labels"))
        scored = labels[:, 1:] != _UNSCORED
        # The last token is predicted, and never read.
        is_read = present[:, :-1].bool() & (scored.flip(1).cumsum(1).flip(1) > 0)
        sequences = [ids[row, :-1][is_read[row]].tolist() for row in rows]
        tree = PrefixTree.of([*sequences] if any(sequences) else [*sequences, [0]])

        # Each distinct pair of a node and the token after it goes through the output head once.
        # The first pair is a stand-in for the places that are not scored.
        pairs = {(0, _UNSCORED): 0}
        places = torch.zeros_like(scored, dtype=torch.long)
        for row, path in zip(rows, tree.paths, strict=False):
            wanted = scored[row] & is_read[row]
            nodes = [path[depth] for depth in wanted[is_read[row]].nonzero()[:, 0].tolist()]
            found = zip(nodes, labels[row, 1:][wanted].tolist(), strict=True)
            places[row, wanted] = places.new_tensor(
                [pairs.setdefault(p, len(pairs)) for p in found]
            )

        device = inputs["input_ids"].device
        read_nodes, targets = torch.tensor(list(pairs), device=device).unbind(1)

        def keep_read_nodes(backbone: Any, arguments: Any, output: Any) -> None:
            """On a CPU, TRL's head would otherwise project the prompt's tokens too."""
            output.last_hidden_state = output.last_hidden_state.index_select(1, read_nodes)

        # Again, since any other attention would silently let every token see the whole row.
        attention.use_tree_attention(model.config)
        with (
            model.base_model.register_forward_hook(keep_read_nodes),
            _tiles_for(device),
            self.activations.reused_for(tree) if self.activations else nullcontext(),
        ):
            output = self._padded_forward(
                model,
                **attention.packed_inputs(
                    tree.tokens, tree.depths, attention.TreeLayout(tree, device), device
                ),
                shift_labels=targets[None],
                fused_lm_head=True,
            )
        index = places.to(device)
        return {name: _spread(output[name][0], index) for name in _PER_TOKEN if name in output}


@contextmanager
def _tiles_for(device: torch.device) -> Iterator[None]:
    """TRL's head passes over a tile of logits many times, so on a CPU it should fit the cache."""
    usual = trl_utils._CHUNKED_LOGPROB_CHUNK_SIZE
    trl_utils._CHUNKED_LOGPROB_CHUNK_SIZE = _CPU_TILE if device.type == "cpu" else usual
    try:
        yield
    finally:
        trl_utils._CHUNKED_LOGPROB_CHUNK_SIZE = usual


def _spread(values: Tensor, index: Tensor) -> Tensor:
    # Unlike indexing, `index_select` sums its gradient in a fixed order on a CPU.
    return values.index_select(0, index.flatten()).view(index.shape)
