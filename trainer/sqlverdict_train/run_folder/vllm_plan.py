"""What vLLM has to be told of a run: its longest sequence, and how its model can be split.

The supervisor loads no Transformers, so it reads the model's `config.json` itself.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import base_model, locate_model
from sqlverdict_train.run_folder.storage import read_json

# vLLM pads the vocabulary to a multiple of this, and then splits it.
_VOCABULARY_STEP = 64


@dataclass(frozen=True)
class VllmPlan:
    """Each is 0 where it is not known."""

    longest_sequence: int = 0
    heads: int = 0
    key_value_heads: int = 0
    #: The other sizes that tensor parallelism divides.
    widths: tuple[int, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe, folder: RunFolder | None = None) -> Self:
        """Without the `folder`'s measured prompts, it allows for `prompt.max_tokens`."""
        config = _model_config(recipe.model.name)
        prompt = recipe.prompt.max_tokens
        if folder and folder.longest_prompt.exists():
            prompt = read_json(folder.longest_prompt, int)
        answer = (
            _count(recipe.grpo.get("generation_kwargs"), "max_tokens")
            or _count(recipe.grpo, "max_completion_length")
            or recipe.eval.max_new_tokens
        )
        answer = recipe.episodes.tokens_after_prompt(answer)
        context = _count(config, "max_position_embeddings", "n_positions")
        heads = _count(config, "num_attention_heads", "n_head", "n_heads")
        vocabulary = math.ceil(_count(config, "vocab_size") / _VOCABULARY_STEP) * _VOCABULARY_STEP
        return cls(
            longest_sequence=min(prompt + answer, context or prompt + answer),
            heads=heads,
            key_value_heads=_count(config, "num_key_value_heads") or heads,
            widths=(vocabulary, _count(config, "intermediate_size")),
        )

    def splits_over(self, devices: int) -> bool:
        # With more devices than key-value heads, each of those is copied to as many devices.
        few, many = sorted((self.key_value_heads or 1, devices))
        return not (many % few or any(size % devices for size in (self.heads, *self.widths)))

    def widest_split(self, devices: int) -> int:
        """The largest tensor-parallel size of which whole copies fill the devices."""
        return max(n for n in range(1, devices + 1) if not devices % n and self.splits_over(n))

    def check_split(self, key: str, devices: int) -> None:
        if not self.splits_over(devices):
            sizes = [str(n) for n in range(1, max(self.heads, 1) + 1) if self.splits_over(n)]
            raise InputError(
                f"bad recipe: {key}: vLLM cannot split a model of {self.heads} attention heads "
                f"and {self.key_value_heads} key-value heads over {devices} devices. Its heads and "
                f"widths allow {', '.join(sizes)}: choose one of these, or leave it out"
            )


def _model_config(name: str) -> dict[str, Any]:
    """Empty for a model of the hub that no run has fetched yet."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(InputError, OSError, ValueError, TypeError):
        model = base_model(locate_model(name))
        path: Any = Path(model, "config.json")
        if not path.exists():
            path = try_to_load_from_cache(model, "config.json")
        config = dict(json.loads(Path(path).read_bytes()))
        return config | dict(config.get("text_config") or {})
    return {}


def _count(table: object, *names: str) -> int:
    values = map(table.get, names) if isinstance(table, dict) else ()
    return next((value for value in values if type(value) is int and value > 0), 0)
