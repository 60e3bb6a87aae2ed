"""Greedy answers from a saved model, or from one in training."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from peft import PeftModel
from transformers import GenerationConfig, Trainer

from sqlverdict.errors import SqlVerdictError
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.config import EvalSettings, Precision, Recipe
from sqlverdict_train.modeling.devices import choose_device
from sqlverdict_train.modeling.models import (
    encode,
    load_config,
    load_model,
    load_tokenizer,
    prompt_limit,
)
from sqlverdict_train.modeling.shared_prefix.attention import has_tree_attention, obstacle
from sqlverdict_train.modeling.shared_prefix.decoding import generate, greedy
from sqlverdict_train.progress import Progress

log = logging.getLogger(__name__)


class Answerer:
    """Loads the weights on first use, so that prompts can be checked before that."""

    def __init__(
        self,
        name: str,
        prompt: PromptSettings,
        settings: EvalSettings,
        precision: Precision = "auto",
        share_prompts: bool = True,
    ) -> None:
        self._share_prompts = share_prompts
        self._name = name
        self._prompt = prompt
        self._settings = settings
        self._device = choose_device(precision)
        self.token_limit = prompt_limit(load_config(name), prompt, settings.max_new_tokens)
        self._tokenizer = load_tokenizer(name)

    def count_tokens(self, prompt: Messages) -> int:
        return len(encode(self._tokenizer, prompt, self._prompt))

    def answer(self, prompts: Sequence[Messages], label: str) -> list[str]:
        model = self._model
        encoded = [encode(self._tokenizer, prompt, self._prompt) for prompt in prompts]
        shares = self._share_prompts
        if shares and (reason := obstacle(model.config)):
            shares = False
            _say_once(f"Answers do not share prompts, because {reason}")
        progress = Progress(label, len(encoded))
        cpu_bf16 = self._device.is_cpu and self._device.precision == "bf16"
        # In inference mode, autocast would cast every weight again for each token.
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=cpu_bf16):
            return _answer_all(model, self._tokenizer, encoded, self._settings, shares, progress)

    @cached_property
    def _model(self) -> Any:
        dtype = torch.float32 if self._device.is_cpu else self._device.dtype
        model: Any = load_model(self._name, dtype=dtype)
        return model.to(self._device.type).eval()


@cache
def _say_once(message: str) -> None:
    log.info("%s", message)


def greedy_answers(
    model: Any, tokenizer: Any, prompts: Sequence[Messages], recipe: Recipe
) -> list[str]:
    """Answers from a model in training, which is left in the mode that it was in."""
    encoded = [encode(tokenizer, prompt, recipe.prompt) for prompt in prompts]
    # The trainer has weighed every obstacle. Sharing here alone would change its attention.
    shares = has_tree_attention(model.config)
    training = model.training
    try:
        with torch.no_grad():
            return _answer_all(model.eval(), tokenizer, encoded, recipe.eval, shares)
    finally:
        model.train(training)


def _answer_all(
    model: Any,
    tokenizer: Any,
    prompts: list[list[int]],
    settings: EvalSettings,
    shares: bool,
    progress: Progress | None = None,
) -> list[str]:
    declared = model.generation_config.eos_token_id
    named = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    ends = [token for token in named if token is not None]
    # Neighbours share a schema. Without sharing, like lengths waste little padding.
    order = sorted(range(len(prompts)), key=lambda at: prompts[at] if shares else -len(prompts[at]))
    answers: dict[int, str] = {}
    for start in range(0, len(order), settings.batch_size):
        rows = order[start : start + settings.batch_size]
        batch = [prompts[row] for row in rows]
        try:
            if shares:
                tokens = generate(model, batch, greedy, ends, settings.max_new_tokens)
            else:
                tokens = _generate_padded(model, tokenizer, batch, ends, settings.max_new_tokens)
        except torch.OutOfMemoryError:
            raise SqlVerdictError(
                "evaluation ran out of memory: run `sqlverdict eval` with a smaller --batch-size"
            ) from None
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        answers.update(zip(rows, texts, strict=True))
        if progress:
            progress.reach(len(answers))
    return [answers[row] for row in range(len(order))]


def _generate_padded(
    model: Any, tokenizer: Any, prompts: list[list[int]], ends: list[int], limit: int
) -> Any:
    inputs = tokenizer.pad(
        {"input_ids": prompts}, padding_side="left", return_attention_mask=True, return_tensors="pt"
    ).to(model.device)
    # Replaced whole: a model's own sampling or repetition penalty would skew a comparison.
    owner = model.get_base_model() if isinstance(model, PeftModel) else model
    own = owner.generation_config
    owner.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
        do_sample=False,
        use_cache=True,
        max_new_tokens=limit,
        eos_token_id=ends,
        pad_token_id=tokenizer.pad_token_id,
    )
    try:
        # Not the owner's: under FSDP, only the outermost model gathers the embeddings.
        return model.generate(**inputs)[:, inputs["input_ids"].shape[1] :]
    finally:
        owner.generation_config = own


@contextmanager
def eval_mode(trainer: Trainer) -> Iterator[None]:
    """Dropout is off inside. Each module's mode and torch's random state are put back after."""
    model, device = trainer.accelerator.unwrap_model(trainer.model), trainer.accelerator.device
    modes = [(module, module.training) for module in model.modules()]
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    try:
        with torch.random.fork_rng(devices, device_type=kind), torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training
