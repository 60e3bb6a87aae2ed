"""Loading models and tokenizers, with errors that name the cure."""

from collections.abc import Callable
from typing import Any, TypeVar

from jinja2 import TemplateError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.progress import working_on
from sqlverdict_train.run_folder.saved_models import locate_model

_Loaded = TypeVar("_Loaded")
# For a model that was never taught to chat. It is saved with the trained model's tokenizer.
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ 'Answer:\\n' + message.content + eos_token }}"
    "{% else %}{{ message.content + '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Answer:\\n' }}{% endif %}"
)


def _load(read: Callable[..., _Loaded], name: str, **options: Any) -> _Loaded:
    located = locate_model(name)
    try:
        return read(located, **options | {"trust_remote_code": False})
    except Exception as error:  # The hub, safetensors and tokenizers share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot load the model {name}: {cause}\n"
            "Check the name. A gated or private model needs a token in HF_TOKEN. If the hub is out "
            "of reach, give the path of a local folder, or set HF_ENDPOINT to a mirror."
        ) from None


def load_config(name: str) -> PreTrainedConfig:
    config: PreTrainedConfig = _load(AutoConfig.from_pretrained, name)
    return config


def load_model(name: str, **options: Any) -> PreTrainedModel:
    with working_on(f"Loading {name}"):
        return _load(AutoModelForCausalLM.from_pretrained, name, **{"dtype": "float32"} | options)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    tokenizer: PreTrainedTokenizerBase = _load(AutoTokenizer.from_pretrained, name)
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


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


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
