"""GRPO on the run's training tasks, by TRL's trainer with the seams that callbacks lack.

Each private method of TRL's that is used here has a test.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import TrainerCallback
from trl.trainer.utils import pad

from sqlverdict import Client
from sqlverdict.episodes import Probe
from sqlverdict.protocol import ExecuteResponse
from sqlverdict_train.hooks.base import ForcedCompletion, Group, Rollouts, Sample
from sqlverdict_train.hooks.runtime.runner import HookRunner
from sqlverdict_train.kinds.grading import weighted_rewards
from sqlverdict_train.modeling.models import load_tokenizer
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.dynamic_sampling import DynamicSamplingGRPOTrainer
from sqlverdict_train.stages.episodes import EPISODE_LOG, EpisodeSetup, solution_of
from sqlverdict_train.stages.fitting import fit, lora_config, refusals_explained, starting_model
from sqlverdict_train.stages.options import grpo_config

#: A prompt's tokens and a completion's.
TokenPair = tuple[Sequence[int], Sequence[int]]

#: Per-token scores that TRL has computed for the samples, and wants for every row.
SCORES = ("old_per_token_logps", "ref_per_token_logps", "sampling_per_token_logps")
#: TRL's other columns for each completion token, and their padding. `sampling_mask` holds the
#: tokens that vLLM's top-k, top-p or min-p left to draw from.
_PADDING = {"completion_mask": 0, "tool_mask": 1, "sampling_mask": -1, **dict.fromkeys(SCORES, 0)}


class _SkipEmptyStep(TrainerCallback):
    """With gradients of zero, momentum and weight decay would still move the weights."""

    has_tokens = False

    def on_pre_optimizer_step(self, *arguments: Any, **kwargs: Any) -> None:
        if not self.has_tokens:
            kwargs["model"].zero_grad(set_to_none=True)
        self.has_tokens = False


class HookedGRPOTrainer(DynamicSamplingGRPOTrainer):
    """Until a hook drops a group or sets the entropy bonus, it has TRL's loss and gradients."""

    model: Any
    num_generations: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._prompt_ids: list[list[int]] = []
        self._loss_masks: Sequence[list[int] | None] = []
        self._rollouts = Rollouts(0, [])
        self._some_dropped = False
        self._empty_step = _SkipEmptyStep()
        self.add_callback(self._empty_step)

    def set_entropy_coef(self, value: float) -> None:
        self.entropy_coef = value
        # TRL settles this in its constructor, so a bonus that starts at 0 would never come on.
        self._entropy_bonus_enabled = True

    def token_log_probs(self, pairs: Sequence[TokenPair]) -> list[list[float]]:
        """The policy's log-probability of each completion token. All processes share the work."""
        processes, size = self.accelerator.num_processes, self.args.per_device_train_batch_size
        # Equal shares: a sharded model needs every process in every forward pass.
        share = math.ceil(len(pairs) / processes)
        padded = [*pairs, *pairs[-1:] * (share * processes - len(pairs))]
        mine = padded[self.accelerator.process_index * share :][:share]
        scores: list[list[float]] = []
        for start in range(0, share, size):
            prompts, completions = zip(*mine[start : start + size], strict=True)
            prompt_ids, prompt_mask = self._padded(prompts, "left")
            completion_ids, completion_mask = self._padded(completions, "right")
            with torch.no_grad():
                log_probs, _, _ = self._get_per_token_logps_and_entropies(
                    self.model,
                    torch.cat([prompt_ids, completion_ids], dim=1),
                    torch.cat([prompt_mask, completion_mask], dim=1),
                    completion_ids.size(1),
                )
            rows = zip(log_probs.tolist(), completions, strict=True)
            scores += [row[: len(completion)] for row, completion in rows]
        return list(gather_object(scores))[: len(pairs)]

    def _padded(self, rows: Sequence[Sequence[int]], side: str) -> tuple[Any, Any]:
        tensors = [torch.tensor(row, device=self.accelerator.device) for row in rows]
        ids = pad(tensors, self._tokenizer.pad_token_id, side)
        return ids, pad([torch.ones_like(row) for row in tensors], 0, side)

    @property
    def _runner(self) -> HookRunner | None:
        return next((c for c in self.callback_handler.callbacks if isinstance(c, HookRunner)), None)

    def _timed(self, segment: str) -> AbstractContextManager[None]:
        return self._runner.run.clock.segment(segment) if self._runner else nullcontext()

    def _generate(self, prompts: list[Any]) -> Any:
        with self._timed("rollout"):
            generated = super()._generate(prompts)
        self._prompt_ids = generated[0]
        self._loss_masks = generated[2] or [None] * len(prompts)
        return generated

    def _run_probes(self, probes: Sequence[Probe]) -> list[ExecuteResponse]:
        with self._timed("probes"):
            return super()._run_probes(probes)

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        with self._timed("reward"):
            rewards = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        if self._runner and self.model.training:
            self._rollouts = self._gather_rollouts(inputs, completion_ids_list, rewards)
        return rewards

    def _gather_rollouts(self, inputs: Any, completion_ids: Any, rewards: Any) -> Rollouts:
        """A group may lie across processes, so each process gets them all, as it does `rewards`."""
        logged = (self._logged(name, len(inputs)) for name in ("_status", "_detail", "_unchecked"))
        played = [one and json.loads(one) for one in self._logged(EPISODE_LOG, len(inputs))]
        tokens = (self._prompt_ids, completion_ids, self._loss_masks)
        mine = zip(inputs, *tokens, played, *logged, strict=True)
        gathered = zip(*gather_object(list(mine)), strict=True)
        rows, prompts, completions, masks, episodes, *verdicts = gathered
        verdicts[-1] = tuple(map(bool, verdicts[-1]))
        texts = self._tokenizer.batch_decode(list(completions), skip_special_tokens=True)
        texts = [
            solution_of(one) if one else text for text, one in zip(texts, episodes, strict=True)
        ]
        totals = (rewards * self.reward_weights.to(rewards.device)).nansum(dim=1)
        totals[rewards.isnan().all(dim=1)] = math.nan
        by_name = [
            dict(zip(self.reward_func_names, _none_for_nan(row), strict=True)) for row in rewards
        ]
        samples = list(
            map(
                Sample,
                texts,
                completions,
                by_name,
                _none_for_nan(totals),
                *verdicts,
                episodes,
                masks,
            )
        )
        size = self.num_generations
        groups = [
            Group(rows[start], prompts[start], samples[start : start + size])
            for start in range(0, len(samples), size)
        ]
        return Rollouts(self.state.global_step + 1, groups)

    def _logged(self, suffix: str, count: int) -> Sequence[Any]:
        """For each sample, what a reward function passed to `log_extra` under such a name."""
        columns = [
            values
            for name, values in self._pending_extra_logs.items()
            if name.endswith(suffix) and len(values) == count
        ]
        return [next(filter(None, (c[row] for c in columns)), None) for row in range(count)]

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        if self._runner and self.model.training:
            self._runner.on_rollouts(self._rollouts)
            with self._timed("filter"):
                self._mask_dropped_groups(batch, self._runner)
        return batch

    def _mask_dropped_groups(self, batch: dict[str, Any], runner: HookRunner) -> None:
        """A zero advantage would leave the KL and entropy terms; no tokens leaves nothing."""
        votes = gather_object([[group.dropped for group in self._rollouts.groups]])
        kept = ~torch.tensor(votes, device=self.accelerator.device).any(dim=0)
        settings = runner.run.folder.recipe.hooks
        if settings.filter.enabled or settings.custom:
            runner.run.record("filter/kept", kept.sum().item() / len(kept))
        self._some_dropped = not kept.all()
        if not self._some_dropped:
            return
        rows = kept.repeat_interleave(self.num_generations)
        mine = rows.view(self.accelerator.num_processes, -1)[self.accelerator.process_index]
        batch["advantages"] = batch["advantages"] * mine
        batch["completion_mask"] = batch["completion_mask"] * mine.unsqueeze(1)
        self._teach(batch)
        counted = batch["completion_mask"] * batch.get("tool_mask", 1)
        batch["num_items_in_batch"] = self.accelerator.gather(counted.sum()).sum()

    def _teach(self, batch: dict[str, Any]) -> None:
        """A forced completion takes the first row of its group, in whichever process that lies."""
        groups = self._rollouts.groups
        given = gather_object([{at: one.lesson for at, one in enumerate(groups) if one.lesson}])
        forced = {at: one for from_process in given for at, one in from_process.items()}
        pairs = [(groups[at].prompt_ids, one.completion_ids) for at, one in forced.items()]
        scores = self.token_log_probs(pairs) if pairs and batch.keys() & SCORES else None
        count = len(batch["advantages"])
        mine = {}
        for number, (at, completion) in enumerate(forced.items()):
            process, row = divmod(at * self.num_generations, count)
            if process == self.accelerator.process_index:
                mine[row] = (completion, scores[number] if scores else [])
        teacher_force(batch, mine, self._tokenizer.pad_token_id)

    def _get_per_token_logps_and_entropies(self, model: Any, *batch: Any, **named: Any) -> Any:
        """A forced token was drawn from no set, so it is scored against the whole vocabulary."""
        score: Any = super()._get_per_token_logps_and_entropies
        if (support := named.pop("sampling_mask", None)) is None:
            return score(model, *batch, **named)
        ids, present, length = batch[:3]
        forced = (support < 0).all(dim=2) & present[:, -length:].bool()
        support = support.clone()
        support[..., 0][forced] = ids[:, -length:][forced]  # An empty set would give NaN.
        log_probs, *others = score(model, *batch, sampling_mask=support, **named)
        # A sharded model needs every process in every forward pass.
        if self.accelerator.gather(forced.sum()).any():
            whole, *_ = score(model, *batch, **named)
            log_probs = torch.where(forced, whole, log_probs)
        return log_probs, *others

    def _compute_loss(self, model: Any, inputs: Any) -> Any:
        compute: Any = super()._compute_loss
        tokens = inputs["completion_mask"].sum()
        if not self._some_dropped or self.accelerator.gather(tokens).any():
            self._empty_step.has_tokens = True
            return compute(model, inputs)
        # TRL would log an entropy and a KL of 0 for a batch without tokens. It leaves out NaN.
        metrics = self._metrics["train"]
        counts = {name: len(values) for name, values in metrics.items()}
        loss = compute(model, inputs)
        for name, values in metrics.items():
            if name != "entropy_coef" and len(values) > counts.get(name, 0):
                values[-1] = math.nan
        return loss


def _none_for_nan(values: torch.Tensor) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def teacher_force(
    batch: dict[str, Any],
    forced: Mapping[int, tuple[ForcedCompletion, Sequence[float]]],
    pad_token: int,
) -> None:
    """Write completions that a hook supplies into a batch that TRL has already scored.

    `forced` has, by row, a completion and the policy's log-probabilities of its tokens. With those
    as its old and reference scores too, it starts with no clipping and no KL term.
    """
    longest = max((len(completion.completion_ids) for completion, _ in forced.values()), default=0)
    more = max(longest - batch["completion_ids"].size(1), 0)
    for name, padding in {"completion_ids": pad_token, **_PADDING}.items():
        if name in batch:
            sides = (0, 0) * (batch[name].dim() - 2) + (0, more)
            batch[name] = torch.nn.functional.pad(batch[name], sides, value=padding)
            batch[name][list(forced)] = padding
    for row, (completion, scores) in forced.items():
        length = len(completion.completion_ids)
        batch["advantages"][row] = completion.advantage
        batch["completion_mask"][row, :length] = 1
        batch["completion_ids"][row, :length] = torch.tensor(completion.completion_ids)
        if completion.loss_mask is not None:
            batch.setdefault("tool_mask", torch.ones_like(batch["completion_mask"]))
            batch["tool_mask"][row, :length] = torch.tensor(completion.loss_mask)
        for name in batch.keys() & SCORES:
            batch[name][row, :length] = torch.tensor(scores)


def run(folder: RunFolder, client: Client | None) -> None:
    begin(Part.SET_UP)
    with refusals_explained("grpo"):
        trainer = build_trainer(folder, client)
    fit(trainer, folder, "grpo", client)


def build_trainer(folder: RunFolder, client: Client | None) -> HookedGRPOTrainer:
    config = grpo_config(folder)
    tokenizer, examples = load_tokenizer(folder.model_before("grpo")), folder.examples("train")
    weighted = weighted_rewards(folder.recipe, client, tokenizer, examples)
    rewards, weights = zip(*weighted, strict=True)
    config.reward_weights = list(weights)
    episodes = None
    if folder.recipe.episodes.enabled:
        episodes = EpisodeSetup(folder.recipe.episodes, folder.recipe.prompt, client)
    return HookedGRPOTrainer(
        model=starting_model(folder, "grpo", config),
        reward_funcs=list(rewards),
        args=config,
        train_dataset=Dataset.from_list(examples),
        processing_class=tokenizer,
        peft_config=lora_config(folder.recipe.lora),
        share_prompts=folder.recipe.share_prompts,
        dynamic_sampling=folder.recipe.hooks.dynamic_sampling,
        episodes=episodes,
    )
