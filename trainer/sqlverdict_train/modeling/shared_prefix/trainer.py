"""The seam: where TRL's trainers are switched to shared prompts. Check it on each TRL release."""

import logging
from typing import Any

import torch
import transformers
from peft import PeftModel
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOTrainer, SFTTrainer

from sqlverdict_train.modeling.shared_prefix.activations import (
    ActivationCache,
    is_cpu_fp32,
    is_plain,
)
from sqlverdict_train.modeling.shared_prefix.attention import obstacle
from sqlverdict_train.modeling.shared_prefix.decoding import generate
from sqlverdict_train.modeling.shared_prefix.log_probs import SharedScoring

log = logging.getLogger(__name__)

_OWN_GENERATION = ("use_vllm", "generation_kwargs", "cache_implementation")
# Settings of a model's own that change no token, or that TRL overrides with one of another name.
_HARMLESS_SETTINGS = (
    "_",
    "bos_token_id",
    "cache_",
    "max_length",
    "output_",
    "transformers_version",
    "use_cache",
)

Batch = dict[str, Any]


def share_scoring(trainer: transformers.Trainer) -> SharedScoring | None:
    """Switch a TRL trainer's model to shared prompts, or say why it stays as it is."""
    if reason := _obstacle(trainer):
        if trainer.is_world_process_zero():
            log.info("Prompts are not shared, because %s: using stock TRL", reason)
        return None
    return SharedScoring(_language_model(trainer.model), quiet=not trainer.is_world_process_zero())


def _language_model(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, PeftModel) else model


def _obstacle(trainer: Any) -> str | None:
    model, args = trainer.model, trainer.args
    if trainer.accelerator.distributed_type.name in ("FSDP", "DEEPSPEED"):
        # Each pass gathers weights from every rank, and ranks would make unlike numbers of passes.
        return "the weights are sharded"
    if args.parallelism_config or args.torch_compile or args.use_liger_kernel:
        return "parallelism_config, torch_compile or use_liger_kernel is set"
    if getattr(trainer, "padding_free", False):
        return "packing or padding_free is set"
    if getattr(args, "use_transformers_continuous_batching", False):
        return "continuous batching needs an attention of its own"
    if args.neftune_noise_alpha:
        return "neftune_noise_alpha scales its noise by the length of a row"
    if isinstance(trainer, SFTTrainer) and (trainer.label_smoother or trainer.compute_loss_func):
        return "label_smoothing_factor and compute_loss_func need the logits of every token"
    if len({weights.device for weights in model.parameters()}) > 1:
        return "the model is split across devices"
    if isinstance(model, PeftModel) and model.active_peft_config.is_prompt_learning:
        return "the adapter adds tokens of its own"
    return obstacle(_language_model(model).config)


def _generation_obstacle(trainer: Any) -> str | None:
    for name in _OWN_GENERATION:
        if getattr(trainer.args, name):
            return f"{name} is set"
    if trainer.repetition_penalty != 1.0:
        return "repetition_penalty is set"
    if trainer.max_completion_length is None:
        return "max_completion_length is None"
    # Whatever TRL leaves unset, `generate` takes from the model.
    defaults = transformers.GenerationConfig._get_default_generation_params()
    for name, chosen in vars(trainer.generation_config).items():
        declared = getattr(trainer.model.generation_config, name, None)
        is_set = declared is not False and declared not in (None, defaults.get(name))
        if chosen is None and is_set and not name.startswith(_HARMLESS_SETTINGS):
            return f"the model's generation_config sets {name}"
    return None


def _repeats_generation(model: Any) -> bool:
    # Checkpointing is a wish for less memory, and adapters have dropout of their own.
    if isinstance(model, PeftModel) or model.is_activation_checkpointing:
        return False
    layers = model.get_decoder().layers
    return (
        not model.config.attention_dropout
        and all(map(is_cpu_fp32, layers.parameters()))
        and all(map(is_plain, layers.modules()))
    )


class _ForgetActivations(transformers.TrainerCallback):
    def __init__(self, scoring: SharedScoring) -> None:
        self._scoring = scoring

    def on_pre_optimizer_step(self, *arguments: Any, **named: Any) -> None:
        if self._scoring.activations:
            self._scoring.activations.clear()


class SharedPromptGRPOTrainer(GRPOTrainer):
    """`GRPOTrainer` with the same loss and gradients, computing each distinct prefix once."""

    args: Any
    max_completion_length: Any

    def __init__(self, *arguments: Any, share_prompts: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._scoring = share_scoring(self) if share_prompts else None
        if self._scoring and self.ref_model is not None:
            SharedScoring(self.ref_model, quiet=True)
        if self._scoring:
            self.add_callback(_ForgetActivations(self._scoring))
        reason = _generation_obstacle(self) if self._scoring else None
        self._shares_generation = bool(self._scoring) and not reason
        if reason and self.is_world_process_zero():
            log.info("Generation does not share prompts, because %s", reason)

    def _generate_single_turn(self, prompt_ids: list[list[int]], *rest: Any, **named: Any) -> Any:
        if not self._shares_generation:
            stock: Any = super()._generate_single_turn
            return stock(prompt_ids, *rest, **named)
        model = self.accelerator.unwrap_model(self.model)
        training = model.training
        try:
            with self.accelerator.autocast():
                ends, limit = self.eos_token_ids, self.max_completion_length
                kept = self._activation_cache(model) if training else None
                tokens = generate(model.eval(), prompt_ids, self._sample, ends, limit, kept)
                return tokens, None, None
        finally:
            model.train(training)

    def _activation_cache(self, model: Any) -> ActivationCache | None:
        """Only where the training pass would compute just what generation does."""
        scoring: Any = self._scoring
        if not _repeats_generation(model):
            scoring.activations = None
        elif scoring.activations is None:
            scoring.activations = ActivationCache(model)
        kept: ActivationCache | None = scoring.activations
        return kept

    def _sample(self, logits: Any, count: int) -> torch.Tensor:
        warpers = transformers.LogitsProcessorList()
        if self.temperature != 1.0:
            warpers.append(transformers.TemperatureLogitsWarper(float(self.temperature)))
        if self.top_k:
            warpers.append(transformers.TopKLogitsWarper(self.top_k))
        if self.top_p < 1.0:
            warpers.append(transformers.TopPLogitsWarper(self.top_p))
        if self.min_p:
            warpers.append(transformers.MinPLogitsWarper(self.min_p))
        no_history: Any = None
        chances = warpers(no_history, logits).softmax(dim=1)
        # For a single draw, torch makes a random number for every token of the vocabulary.
        return torch.multinomial(chances, max(count, 2), replacement=True)

    def _prepare_inputs(self, generation_batch: Batch) -> Batch:
        earlier = self._buffered_inputs
        inputs: Batch = super()._prepare_inputs(generation_batch)
        if self._buffered_inputs is earlier or not (span := self._free_span()):
            return inputs
        batches: list[Batch] = self._buffered_inputs or []
        for start in range(0, len(batches), span):
            batches[start : start + span] = regroup(batches[start : start + span])
        return batches[int(self._step) % len(batches)]

    def _free_span(self) -> int:
        """How many micro-batches in a row may trade rows without changing any step's loss."""
        batches, accumulated = self.args.steps_per_generation, self.args.gradient_accumulation_steps
        span: int = min(batches, accumulated)
        # These average over a micro-batch's tokens, so they depend on which rows meet in one.
        averages = self.loss_type == "bnpo" or self.top_entropy_quantile < 1 or self._uses_entropy()
        if not self._scoring or averages or max(batches, accumulated) % span or span == 1:
            return 0
        return span

    def _uses_entropy(self) -> bool:
        return bool(
            self._entropy_bonus_enabled and (self.entropy_coef or self.use_adaptive_entropy)
        )

    def _compute_loss(self, model: Any, inputs: Batch) -> Any:
        stock: Any = super()._compute_loss
        if not self._scoring or self.beta != 0.0 or self._uses_entropy():
            return stock(model, inputs)
        advantages = inputs["advantages"]  # TRL allows one for each row, or one for each token.
        idle = (advantages == 0).reshape(len(advantages), -1).all(dim=1)
        with self._scoring.no_gradient_for(idle.tolist()):
            return stock(model, inputs)


def regroup(batches: list[Batch]) -> list[Batch]:
    """The same rows in batches of the same sizes, ordered by prompt."""
    per_row = [key for key, value in batches[0].items() if torch.is_tensor(value) and value.dim()]
    rows = [
        {key: batch[key][at] for key in per_row}
        for batch in batches
        for at in range(len(batch["prompt_ids"]))
    ]
    rows.sort(key=lambda row: row["prompt_ids"][row["prompt_mask"].bool()].tolist())
    regrouped = []
    for batch in batches:
        count = len(batch["prompt_ids"])
        taken, rows = rows[:count], rows[count:]
        regrouped.append(batch | {key: _stack([row[key] for row in taken]) for key in per_row})
    return regrouped


def _stack(values: list[torch.Tensor]) -> torch.Tensor:
    # TRL trims each micro-batch's completions to its own longest.
    return pad_sequence(values, batch_first=True) if values[0].dim() else torch.stack(values)
