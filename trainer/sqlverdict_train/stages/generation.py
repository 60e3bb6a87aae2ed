"""Greedy answers from a saved model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import GenerationConfig

from sqlverdict.errors import SqlVerdictError
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.config import EvalSettings, Precision
from sqlverdict_train.progress import Progress
from sqlverdict_train.stages.devices import choose_device
from sqlverdict_train.stages.models import (
    encode,
    load_config,
    load_model,
    load_tokenizer,
    prompt_limit,
)


class Answerer:
    """Loads the weights on first use, so that prompts can be checked before that."""

    def __init__(
        self,
        name: str,
        prompt: PromptSettings,
        settings: EvalSettings,
        precision: Precision = "auto",
    ) -> None:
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
        # Like lengths waste little padding, and longest first finds a lack of memory early.
        order = sorted(range(len(encoded)), key=lambda index: -len(encoded[index]))
        answers: dict[int, str] = {}
        progress = Progress(label, len(order))
        for start in range(0, len(order), self._settings.batch_size):
            batch = order[start : start + self._settings.batch_size]
            texts = self._generate(model, [encoded[index] for index in batch])
            answers.update(zip(batch, texts, strict=True))
            progress.reach(len(answers))
        return [answers[index] for index in range(len(order))]

    @cached_property
    def _model(self) -> Any:
        dtype = torch.float32 if self._device.is_cpu else self._device.dtype
        model: Any = load_model(self._name, dtype=dtype)
        declared = model.generation_config.eos_token_id
        ends = {
            self._tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        }
        # Replaced whole: a model's own sampling or repetition penalty would skew a comparison.
        model.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
            do_sample=False,
            use_cache=True,
            max_new_tokens=self._settings.max_new_tokens,
            eos_token_id=[token for token in ends if token is not None],
            pad_token_id=self._tokenizer.pad_token_id,
        )
        return model.to(self._device.type).eval()

    def _generate(self, model: Any, prompts: list[list[int]]) -> list[str]:
        inputs = self._tokenizer.pad(
            {"input_ids": prompts},
            padding_side="left",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(model.device)
        cpu_bf16 = self._device.is_cpu and self._device.precision == "bf16"
        try:
            with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=cpu_bf16):
                output = model.generate(**inputs)
        except torch.OutOfMemoryError:
            raise SqlVerdictError(
                "evaluation ran out of memory: run `sqlverdict eval` with a smaller --batch-size"
            ) from None
        answers = output[:, inputs["input_ids"].shape[1] :]
        return self._tokenizer.batch_decode(answers, skip_special_tokens=True)
