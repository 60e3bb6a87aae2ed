"""Loading models and tokenizers, with errors that name the cure."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from jinja2 import TemplateError
from peft import PeftModel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.modeling_utils import set_zero3_state

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.progress import working_on
from sqlverdict_train.run_folder.saved_models import base_model, is_adapter, locate_model

_Loaded = TypeVar("_Loaded")
_THINKING_SWITCHES = ("enable_thinking", "thinking")
# For a model that was never taught to chat. It is saved with the trained model's tokenizer.
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ 'Answer:\\n' + message.content + eos_token }}"
    "{% else %}{{ message.content + '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Answer:\\n' }}{% endif %}"
)


def _load(read: Callable[..., _Loaded], name: str, own_file: str = "", **options: Any) -> _Loaded:
    """For an adapter, it reads the base model, unless the adapter's folder has `own_file`."""
    located = locate_model(name)
    if is_adapter(located) and not (own_file and Path(located, own_file).exists()):
        located = base_model(located)
        name = f"{located}, on which the adapter {name} sits"
    try:
        return read(located, **options | {"trust_remote_code": False})
    except Exception as error:  # The hub, safetensors and tokenizers share no base class.
        if isinstance(error, TypeError) and any(f"'{key}'" in str(error) for key in options):
            raise InputError(f"bad recipe: model_init_kwargs: {first_line(error)}") from None
        raise InputError(
            f"cannot load the model {name}: {first_line(error)}\n"
            "Check the name. A gated or private model needs a token in HF_TOKEN. If the hub is out "
            "of reach, give the path of a local folder, or set HF_ENDPOINT to a mirror."
        ) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def load_config(name: str) -> PreTrainedConfig:
    config: PreTrainedConfig = _load(AutoConfig.from_pretrained, name)
    return config


def load_model(name: str, **options: Any) -> PreTrainedModel:
    """For an adapter, its base model alone: `with_adapter` adds it."""
    with working_on(f"Loading {name}"):
        return _load(AutoModelForCausalLM.from_pretrained, name, **{"dtype": "float32"} | options)


def with_adapter(model: PreTrainedModel, name: str) -> PreTrainedModel | PeftModel:
    """Not merged, since adding it to 16-bit weights would round its small changes away."""
    if not is_adapter(located := locate_model(name)):
        return model
    if not any(Path(located).glob("adapter_model.*")):  # PEFT would look on the hub.
        raise InputError(f"{name} has no adapter_model.safetensors: choose another checkpoint")
    try:
        return PeftModel.from_pretrained(model, located, torch_device="cpu")
    except Exception as error:
        raise InputError(
            f"cannot put the adapter {name} on {base_model(located)}: {first_line(error)}\n"
            "It is damaged, or was trained on another model than its adapter_config.json names."
        ) from None


def empty_model(name: str) -> PreTrainedModel:
    """The model with no memory for its weights."""
    config = load_config(name)
    # Else, under DeepSpeed ZeRO-3, building it would partition it and wait for every rank.
    with torch.device("meta"), set_zero3_state():
        try:
            model: PreTrainedModel
            model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        except ValueError:
            raise InputError(
                f"{name} is a {config.model_type} model: choose a causal one"
            ) from None
    return model


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    tokenizer: PreTrainedTokenizerBase
    tokenizer = _load(AutoTokenizer.from_pretrained, name, "tokenizer_config.json")
    if tokenizer.eos_token is None:
        raise InputError(
            f"the tokenizer of {name} has no end-of-text token: set eos_token in its "
            "tokenizer_config.json, or choose another model"
        )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TEMPLATE
    return tokenizer


def encode(
    tokenizer: PreTrainedTokenizerBase, messages: Messages, settings: PromptSettings
) -> list[int]:
    """The tokens of a prompt or of a whole exchange, as TRL's trainers make them."""
    try:
        text = tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            **settings.chat_template_kwargs,
        )
    except (TemplateError, TypeError) as error:
        raise InputError(
            f"the model's chat template refused the prompt: {error}. If it takes no system "
            "message, set prompt.system to an empty string; else check prompt.chat_template_kwargs"
        ) from None
    return list(tokenizer.encode(str(text), add_special_tokens=False, verbose=False))


def unasked_thinking(tokenizer: PreTrainedTokenizerBase, settings: PromptSettings) -> str | None:
    """The cure, if the chat template lets the model think first and no setting asks for that."""
    options = settings.chat_template_kwargs
    if options.keys() & _THINKING_SWITCHES:
        return None

    def render(**more: bool) -> str:
        changed = settings.model_copy(update={"chat_template_kwargs": options | more})
        tokens = encode(tokenizer, [{"role": "user", "content": "Why?"}], changed)
        return str(tokenizer.decode(tokens))

    with suppress(InputError):  # The template wants more than a question.
        usual = render()
        for switch in _THINKING_SWITCHES:
            if render(**{switch: False}) != usual:
                return f"set prompt.chat_template_kwargs.{switch}=false"
        if usual.rstrip().endswith("<think>"):
            return "its template has no switch for that, so allow it thousands of tokens"
    return None


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def room_before(config: PreTrainedConfig, new_tokens: int) -> int:
    """The most tokens that the model can have read, and still write a whole turn."""
    return (context_length(config) or sys.maxsize) - new_tokens


def prompt_limit(config: PreTrainedConfig, settings: PromptSettings, new_tokens: int) -> int:
    """The longest prompt that the settings allow and that leaves the model room to answer."""
    context = context_length(config)
    if context is None:
        return settings.max_tokens
    if new_tokens >= context:
        raise InputError(
            f"an answer of {new_tokens} tokens leaves no room in the model's context of {context}: "
            "lower eval.max_new_tokens and grpo.max_completion_length"
        )
    return min(settings.max_tokens, context - new_tokens)
