"""A model's sizes, read from its config and from its modules on the meta device."""

from typing import Any, NamedTuple

import torch
from peft import get_peft_model

from sqlverdict.errors import InputError
from sqlverdict_train.config import LoraSettings
from sqlverdict_train.modeling.models import empty_model
from sqlverdict_train.modeling.shared_prefix.attention import obstacle
from sqlverdict_train.stages.fitting import lora_config


class Adapters(NamedTuple):
    parameters: int
    #: The widths of their inputs, added up.
    inputs: int
    names: frozenset[str]


def _depth(model: torch.nn.Module) -> int:
    stacks = (one for one in model.modules() if isinstance(one, torch.nn.ModuleList))
    return len(next(stacks, ())) or 1


class Shape:
    """A size that the config does not name is taken to be a usual transformer's."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._adapters: dict[str, Adapters] = {}
        model = empty_model(name)
        config = model.config.get_text_config()

        def size(*keys: str, usual: int) -> int:
            # Read as data: the attribute raises for a size that varies by layer, as in Gemma 4.
            found = (vars(config).get(config.attribute_map.get(key, key)) for key in keys)
            return next((one for one in found if isinstance(one, int) and one > 0), usual)

        self.parameters = model.num_parameters()
        embedding: Any = model.get_input_embeddings()
        self.vocabulary, width = embedding.weight.shape
        self.hidden = size("hidden_size", usual=width)
        self.layers = size("num_hidden_layers", usual=_depth(model))
        heads = size("num_attention_heads", usual=1)
        head_width = size("head_dim", usual=self.hidden // heads)
        self.queries = heads * head_width
        #: The width of one layer's keys, and of its values.
        self.keys = size("num_key_value_heads", usual=heads) * head_width
        dense = size("intermediate_size", "n_inner", "ffn_dim", usual=4 * self.hidden)
        experts = size("num_experts_per_tok", usual=0)
        self.mlp = experts * size("moe_intermediate_size", usual=dense) or dense
        #: Parameters in the output head, and about as many as in one layer.
        self.head = self.vocabulary * width
        self.layer = max(self.parameters - self.head, 0) // self.layers
        stored = model.config.dtype
        #: Bytes for each parameter in the model's files.
        self.stored = stored.itemsize if isinstance(stored, torch.dtype) else 2
        #: The meta model is not quantized, so it says little about the real one.
        self.is_quantized = bool(getattr(model.config, "quantization_config", None))
        self.can_share = obstacle(model.config) is None

    def adapters(self, settings: LoraSettings) -> Adapters:
        if (key := settings.model_dump_json(exclude={"merge"})) not in self._adapters:
            config: Any = lora_config(settings)
            model = empty_model(self._name)
            try:
                with torch.device("meta"):
                    adapted = get_peft_model(model, config)
            except ValueError as error:
                raise InputError(f"bad recipe: lora.target_modules: {error}") from None
            own = {name: one for name, one in adapted.named_parameters() if one.requires_grad}
            inputs = sum(one.shape[-1] for name, one in own.items() if ".lora_A." in name)
            count = sum(one.numel() for one in own.values())
            self._adapters[key] = Adapters(count, inputs, frozenset(own))
        return self._adapters[key]
