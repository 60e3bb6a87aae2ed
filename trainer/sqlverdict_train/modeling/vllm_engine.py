"""A saved model on vLLM's offline engine, asked exactly as `SavedModelGenerator` asks it."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlverdict.episodes import EpisodeSettings
from sqlverdict.evaluation.generator import Conversations
from sqlverdict.tasks.prompts import Messages
from sqlverdict_train.modeling import models
from sqlverdict_train.modeling.devices import device_memory
from sqlverdict_train.modeling.generation import (
    LEAST_TEMPERATURE,
    Completed,
    SavedModelGenerator,
    saved_end_tokens,
)
from sqlverdict_train.progress import Progress, advanced, working_on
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

    _engine: Any = None
    #: While an engine may be kept, the longest prompt that it will get.
    _longest = 0
    _has_failed = False

    @contextmanager
    def conversations(
        self,
        prompts: Sequence[Messages],
        settings: EpisodeSettings,
        temperature: float = 0.0,
        label: str = "",
    ) -> Iterator[Conversations]:
        """One engine serves all the turns."""
        turn = self._settings.max_new_tokens
        longest = max(map(self.count_tokens, prompts)) + settings.longest(turn) - turn
        with (
            self._one_engine(min(longest, models.room_before(self._config, turn))),
            super().conversations(prompts, settings, temperature, label) as conversations,
        ):
            yield conversations

    @contextmanager
    def _one_engine(self, longest_prompt: int) -> Iterator[None]:
        self._longest, self._has_failed = longest_prompt, False
        try:
            yield
        finally:
            self._longest = 0
            self._free_card()

    def _free_card(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.llm_engine.engine_core.shutdown()  # Ends the process that holds the card.

    def _sample(
        self, prompts: list[list[int]], n: int, temperature: float, label: str
    ) -> Iterator[Completed]:
        sampling, done = self.sampling_options(n, temperature), 0
        with ExitStack() as stack:
            if not self._longest:
                stack.enter_context(self._one_engine(max(map(len, prompts))))
            try:
                for samples in () if self._has_failed else self._generate(prompts, sampling, label):
                    yield done, samples
                    done += 1
            except Exception as error:
                # vLLM serves fewer models and adapters, and a finished run must get its figures.
                cause, self._has_failed = models.first_line(error), True
                log.warning("Warning: vLLM failed, so Transformers answers instead: %s", cause)
                self._free_card()
        if rest := prompts[done:]:
            for at, samples in super()._sample(rest, n, temperature, label):
                yield done + at, samples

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

    @cached_property
    def _ends(self) -> list[int]:
        return saved_end_tokens(self._name, self._tokenizer)

    def sampling_options(self, n: int, temperature: float) -> dict[str, Any]:
        return {
            "n": n,
            "temperature": temperature if temperature >= LEAST_TEMPERATURE else 0.0,
            "max_tokens": self._settings.max_new_tokens,
            "stop_token_ids": self._ends,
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
        if not self._engine:
            with working_on(f"Loading {self._name} into vLLM"):
                self._engine = vllm.LLM(**self.engine_options(self._longest))
        progress = Progress(label, len(prompts))
        for start in range(0, len(prompts), _PROMPTS_A_CALL):
            batch = [{"prompt_token_ids": one} for one in prompts[start:][:_PROMPTS_A_CALL]]
            for done in self._engine.generate(
                batch, parameters, use_tqdm=False, lora_request=adapter
            ):
                yield [list(one.token_ids) for one in done.outputs] * copies
            advanced()
            if label:
                progress.reach(start + len(batch))
