"""A saved model on vLLM's offline engine, asked exactly as `SavedModelGenerator` asks it."""

import logging
import os
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sqlverdict.evaluation.generator import Answered
from sqlverdict_train.modeling import models
from sqlverdict_train.modeling.devices import device_memory
from sqlverdict_train.modeling.generation import (
    LEAST_TEMPERATURE,
    SavedModelGenerator,
    end_tokens,
)
from sqlverdict_train.progress import Progress, working_on
from sqlverdict_train.run_folder.saved_models import base_model, is_adapter, locate_model
from sqlverdict_train.run_folder.storage import read_json

log = logging.getLogger(__name__)

#: vLLM takes no other value for the highest rank.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
#: Of the memory that is free. vLLM counts from the card's total, and fails if less is free.
_MEMORY_SHARE = 0.9
#: Enough to keep a card busy, and few enough for progress to be reported.
_PROMPTS_A_CALL = 256


def generator_class(vllm: bool) -> type[SavedModelGenerator]:
    if vllm and find_spec("vllm") is None:  # The run's server has an environment of its own.
        log.info("Answering with Transformers, because vLLM is not installed here")
        return SavedModelGenerator
    return VllmGenerator if vllm else SavedModelGenerator


class VllmGenerator(SavedModelGenerator):
    """An engine lasts for one call: it is sized for those prompts, and then frees the card."""

    def _answers(
        self, prompts: list[list[int]], n: int, temperature: float, label: str
    ) -> Iterator[Answered]:
        sampling, done = self.sampling_options(n, temperature), 0
        try:
            for samples in self._generate(prompts, sampling, label):
                yield done, self._replies(samples, sampling["stop_token_ids"])
                done += 1
        except Exception as error:
            # vLLM serves fewer models and adapters, and a finished training must get its figures.
            cause = models.first_line(error)
            log.warning("Warning: vLLM failed, so Transformers answers instead: %s", cause)
        if rest := prompts[done:]:
            for at, replies in super()._answers(rest, n, temperature, label):
                yield done + at, replies

    def engine_options(self, longest_prompt: int) -> dict[str, Any]:
        name = locate_model(self._name)
        free, total = device_memory(self._device) or (1, 1)
        options = {
            "model": base_model(name),
            "dtype": str(self._device.dtype).removeprefix("torch."),
            # Else it wants room for a sequence as long as the model's whole context.
            "max_model_len": longest_prompt + self._settings.max_new_tokens,
            "gpu_memory_utilization": _MEMORY_SHARE * free / total,
            # A model's own sampling or repetition penalty would skew a comparison.
            "generation_config": "vllm",
            "seed": self._seeds.getrandbits(31),
            "trust_remote_code": False,
        }
        if is_adapter(name):
            adapter = read_json(Path(name, "adapter_config.json"), dict)
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values()])
            allowed = next((limit for limit in _LORA_RANKS if limit >= rank), rank)
            options |= {"enable_lora": True, "max_lora_rank": allowed}
        return options

    def sampling_options(self, n: int, temperature: float) -> dict[str, Any]:
        try:
            declared = GenerationConfig.from_pretrained(base_model(locate_model(self._name)))
        except OSError:
            declared = GenerationConfig.from_model_config(models.load_config(self._name))
        return {
            "n": n,
            "temperature": temperature if temperature >= LEAST_TEMPERATURE else 0.0,
            "max_tokens": self._settings.max_new_tokens,
            "stop_token_ids": end_tokens(declared, self._tokenizer),
            "detokenize": False,
        }

    def _generate(
        self, prompts: list[list[int]], sampling: dict[str, Any], label: str
    ) -> Iterator[list[list[int]]]:
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # Results alone on stdout.
        vllm, name = import_module("vllm"), locate_model(self._name)
        # vLLM refuses to give a greedy answer several times.
        copies = 1 if sampling["temperature"] else sampling["n"]
        parameters = vllm.SamplingParams(**sampling | {"n": sampling["n"] // copies})
        adapter = None
        if is_adapter(name):
            request = import_module("vllm.lora.request").LoRARequest
            adapter = request("adapter", 1, str(Path(name).resolve()))
        with working_on(f"Loading {self._name} into vLLM"):
            engine = vllm.LLM(**self.engine_options(max(map(len, prompts))))
        progress = Progress(label, len(prompts))
        try:
            for start in range(0, len(prompts), _PROMPTS_A_CALL):
                batch = [{"prompt_token_ids": one} for one in prompts[start:][:_PROMPTS_A_CALL]]
                for done in engine.generate(
                    batch, parameters, use_tqdm=False, lora_request=adapter
                ):
                    yield [list(one.token_ids) for one in done.outputs] * copies
                if label:
                    progress.reach(start + len(batch))
        finally:
            engine.llm_engine.engine_core.shutdown()  # Ends the process that holds the card.
