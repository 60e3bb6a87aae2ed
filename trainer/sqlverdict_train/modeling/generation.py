"""The local `Generator`s: a saved model, and the model that a trainer is training."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from accelerate.utils import gather_object
from peft import PeftModel
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, Trainer
from trl.distributed import DistributedBackend

from sqlverdict.episodes import EpisodeSettings
from sqlverdict.errors import SqlVerdictError
from sqlverdict.evaluation.generator import (
    MANY_CUT_OFF,
    Answered,
    Conversations,
    Generator,
    Reply,
    StreamingGenerator,
    check_sampling,
)
from sqlverdict.tasks.prompts import Messages, PromptSettings
from sqlverdict_train.config import EvalSettings, Precision, Recipe
from sqlverdict_train.modeling import models
from sqlverdict_train.modeling.devices import choose_device
from sqlverdict_train.modeling.shared_prefix import attention
from sqlverdict_train.modeling.shared_prefix.decoding import Chooser, generate, greedy
from sqlverdict_train.modeling.turns import Sampled, TokenConversations, TurnJoiner
from sqlverdict_train.progress import Progress, advanced
from sqlverdict_train.run_folder.saved_models import base_model, locate_model

log = logging.getLogger(__name__)

#: Under this, logits divided by the temperature can overflow. The result is greedy in any case.
LEAST_TEMPERATURE = 1e-6

#: A prompt's position, and the tokens of each of its samples.
Completed = tuple[int, list[list[int]]]


class SavedModelGenerator(StreamingGenerator):
    """Loads the weights on first use, so that prompts can be checked before that.

    Each call draws new samples, and the same calls with the same `seed` draw the same ones.
    """

    def __init__(
        self,
        name: str,
        prompt: PromptSettings,
        settings: EvalSettings,
        precision: Precision = "auto",
        share_prompts: bool = True,
        seed: int = 0,
    ) -> None:
        self._share_prompts = share_prompts
        self._name = name
        self._prompt = prompt
        self._settings = settings
        self._seeds = random.Random(seed)
        self._device = choose_device(precision)
        self._config = models.load_config(name)
        self.token_limit = models.prompt_limit(self._config, prompt, settings.max_new_tokens)
        self._tokenizer = models.load_tokenizer(name)

    def count_tokens(self, prompt: Messages) -> int:
        return len(models.encode(self._tokenizer, prompt, self._prompt))

    def stream(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> Iterator[Answered]:
        check_sampling(n, temperature)
        encoded = [models.encode(self._tokenizer, prompt, self._prompt) for prompt in prompts]
        cut_off = 0
        for at, samples in self._sample(encoded, n, temperature, label) if prompts else ():
            texts = zip(_decoded(self._tokenizer, samples), samples, strict=True)
            replies = [Reply(text, set(self._ends).isdisjoint(tokens)) for text, tokens in texts]
            cut_off += sum(reply.cut_off for reply in replies)
            yield at, replies
        # One prompt has no accuracy, and `ask` warns in its own words.
        if len(prompts) > 1 and cut_off > MANY_CUT_OFF * n * len(prompts):
            thinking = models.unasked_thinking(self._tokenizer, self._prompt)
            log.warning(
                "Warning: %s: %d of %d answers were cut off at %d tokens, so this may understate "
                "the model: raise eval.max_new_tokens (--max-new-tokens in `sqlverdict eval`)%s",
                *(label.rstrip(":") or self._name, cut_off, n * len(prompts)),
                self._settings.max_new_tokens,
                f". The model thinks before it answers: {thinking}" if thinking else "",
            )

    @contextmanager
    def conversations(
        self,
        prompts: Sequence[Messages],
        settings: EpisodeSettings,
        temperature: float = 0.0,
        label: str = "",
    ) -> Iterator[Conversations]:
        def sample(rows: list[list[int]]) -> list[Sampled]:
            found = dict(self._sample(rows, 1, temperature, "")) if rows else {}
            return [Sampled(found[at][0]) for at in range(len(rows))]

        encoded = [models.encode(self._tokenizer, prompt, self._prompt) for prompt in prompts]
        joiner = TurnJoiner(self._tokenizer, self._prompt, self._ends)
        room = models.room_before(self._config, self._settings.max_new_tokens)
        yield TokenConversations(joiner, encoded, sample, room, label)

    @cached_property
    def _ends(self) -> list[int]:
        return end_tokens(self._model.generation_config, self._tokenizer)

    def _sample(
        self, prompts: list[list[int]], n: int, temperature: float, label: str
    ) -> Iterator[Completed]:
        model, tokenizer = self._model, self._tokenizer
        choose = _chooser(temperature, self._seeds, model.device)
        cpu_bf16 = self._device.is_cpu and self._device.precision == "bf16"
        completed = _complete(model, tokenizer, prompts, self._settings, n, choose, label)
        while True:
            # In inference mode, autocast would cast every weight again for each token.
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=cpu_bf16):
                done = next(completed, None)
            if done is None:
                return
            yield done

    @cached_property
    def _model(self) -> Any:
        dtype = torch.float32 if self._device.is_cpu else self._device.dtype
        model: Any = models.with_adapter(models.load_model(self._name, dtype=dtype), self._name)
        model.get_input_embeddings().register_forward_pre_hook(lambda *_: advanced())
        reason = attention.obstacle(model.config)
        if isinstance(model, PeftModel) and model.active_peft_config.is_prompt_learning:
            reason = "the adapter adds tokens of its own"
        if self._share_prompts and reason:
            _say_once(f"Answers do not share prompts, because {reason}")
        elif self._share_prompts:
            attention.use_tree_attention(model.config)
        return model.to(self._device.type).eval()


class TrainerGenerator(Generator):
    """The model in training, whose modes and random state are left as they were.

    Every process calls with the same prompts and gets every completion. Samples depend on the
    seed, the step and the calls made so far in that step, so a resumed run draws the same ones.
    """

    def __init__(self, trainer: Trainer, recipe: Recipe) -> None:
        self._trainer = trainer
        self._recipe = recipe
        self._seeded_at: int | None = None

    def complete(
        self, prompts: Sequence[Messages], n: int, temperature: float, label: str
    ) -> list[list[str]]:
        tokenizer: Any = self._trainer.processing_class
        encoded = [models.encode(tokenizer, one, self._recipe.prompt) for one in prompts]
        return [_decoded(tokenizer, some) for some in self._sample(encoded, n, temperature, label)]

    @contextmanager
    def conversations(
        self,
        prompts: Sequence[Messages],
        settings: EpisodeSettings,
        temperature: float = 0.0,
        label: str = "",
    ) -> Iterator[Conversations]:
        def sample(rows: list[list[int]]) -> list[Sampled]:
            return [Sampled(tokens) for (tokens,) in self._sample(rows, 1, temperature, "")]

        trainer, recipe = self._trainer, self._recipe
        tokenizer: Any = trainer.processing_class
        model = trainer.accelerator.unwrap_model(trainer.model)
        yield TokenConversations(
            TurnJoiner(tokenizer, recipe.prompt, end_tokens(model.generation_config, tokenizer)),
            [models.encode(tokenizer, prompt, recipe.prompt) for prompt in prompts],
            sample,
            models.room_before(model.config, recipe.eval.max_new_tokens),
            label if trainer.is_world_process_zero() else "",
        )

    def _sample(
        self, prompts: list[list[int]], n: int, temperature: float, label: str
    ) -> list[list[list[int]]]:
        trainer, accelerator = self._trainer, self._trainer.accelerator
        # With sharded weights all processes must make the same passes, so each answers everything.
        sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        rank, ranks = (0, 1) if sharded else (accelerator.process_index, accelerator.num_processes)
        if self._seeded_at != (step := trainer.state.global_step):
            self._seeded_at, self._seeds = step, random.Random(f"{trainer.args.seed}:{step}:{rank}")
        choose = _chooser(temperature, self._seeds, accelerator.device)
        label = label if trainer.is_world_process_zero() else ""
        tokenizer, encoded = trainer.processing_class, prompts[rank::ranks]
        backend: Any = DistributedBackend(accelerator)  # type: ignore[no-untyped-call]
        with eval_mode(trainer), backend.summon_full_params(trainer.model_wrapped, recurse=False):
            model = accelerator.unwrap_model(trainer.model)
            with accelerator.autocast():
                settings = self._recipe.eval
                tokens = dict(_complete(model, tokenizer, encoded, settings, n, choose, label))
        mine = [tokens[at] for at in range(len(encoded))]
        parts = [mine] if sharded else gather_object([mine])
        return [parts[at % ranks][at // ranks] for at in range(len(prompts))]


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


@cache
def _say_once(message: str) -> None:
    log.info("%s", message)


def _chooser(temperature: float, seeds: random.Random, device: torch.device) -> Chooser:
    """Samples from the whole vocabulary, with a random state of its own."""
    if temperature < LEAST_TEMPERATURE:
        return greedy
    state = torch.Generator(device).manual_seed(seeds.getrandbits(63))

    def sample(logits: Tensor, count: int) -> Tensor:
        chances = (logits / temperature).softmax(dim=1)
        return torch.multinomial(chances, count, replacement=True, generator=state)

    return sample


def end_tokens(config: GenerationConfig, tokenizer: Any) -> list[int]:
    declared: Any = config.eos_token_id
    named = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    return [token for token in named if token is not None]


def saved_end_tokens(name: str, tokenizer: Any) -> list[int]:
    """Without loading the weights."""
    try:
        declared = GenerationConfig.from_pretrained(base_model(locate_model(name)))
    except OSError:
        declared = GenerationConfig.from_model_config(models.load_config(name))
    return end_tokens(declared, tokenizer)


def _decoded(tokenizer: Any, samples: list[list[int]]) -> list[str]:
    return list(tokenizer.batch_decode(samples, skip_special_tokens=True))


def _complete(
    model: Any,
    tokenizer: Any,
    prompts: list[list[int]],
    settings: EvalSettings,
    n: int,
    choose: Chooser,
    label: str,
) -> Iterator[Completed]:
    # The model's owner has weighed every obstacle. Sharing here alone would change its attention.
    shares = attention.has_tree_attention(model.config)
    ends, limit = end_tokens(model.generation_config, tokenizer), settings.max_new_tokens
    # Neighbours share a schema. Without sharing, like lengths waste little padding.
    order = sorted(range(len(prompts)), key=lambda at: prompts[at] if shares else -len(prompts[at]))
    order = [at for at in order for _ in range(n)]
    samples: list[list[int]] = []
    progress = Progress(label, len(order))
    for start in range(0, len(order), settings.batch_size):
        rows = order[start : start + settings.batch_size]
        batch = [prompts[row] for row in rows]
        try:
            if shares:
                tokens = generate(model, batch, choose, ends, limit)
            else:
                tokens = _generate_padded(model, tokenizer, batch, choose, ends, limit)
        except torch.OutOfMemoryError:
            raise SqlVerdictError(
                "evaluation ran out of memory: run `sqlverdict eval` with a smaller --batch-size"
            ) from None
        if label:
            progress.reach(start + len(rows))
        for row, completion in zip(rows, tokens, strict=True):
            samples.append(completion)
            if len(samples) == n:
                yield row, samples
                samples = []


def _generate_padded(
    model: Any,
    tokenizer: Any,
    prompts: list[list[int]],
    choose: Chooser,
    ends: list[int],
    limit: int,
) -> Any:
    inputs = tokenizer.pad(
        {"input_ids": prompts}, padding_side="left", return_attention_mask=True, return_tensors="pt"
    ).to(model.device)

    def only_the_chosen(history: Tensor, logits: Tensor) -> Tensor:
        """Transformers' own sampling would draw from the random state that training uses."""
        return torch.zeros_like(logits).scatter(1, choose(logits, 1), 1.0)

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
        output = model.generate(**inputs, logits_processor=LogitsProcessorList([only_the_chosen]))
        return output[:, inputs["input_ids"].shape[1] :].tolist()
    finally:
        owner.generation_config = own
