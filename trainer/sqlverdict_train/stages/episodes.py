"""GRPO on episodes: our loop as TRL's `rollout_func`, with observations masked out of the loss."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelerate.utils import gather_object

from sqlverdict import Client
from sqlverdict.episodes import Ending, EpisodeSettings, Probe, run_probes
from sqlverdict.evaluation.episodes import play
from sqlverdict.evaluation.generator import Reply
from sqlverdict.protocol import ExecuteResponse
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.kinds.answering import database_of
from sqlverdict_train.kinds.base import required
from sqlverdict_train.modeling.models import room_before
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from sqlverdict_train.modeling.turns import Sampled, TokenConversations, Trajectory, TurnJoiner

#: Among what reward functions pass to `log_extra`: each sample's episode, as JSON.
EPISODE_LOG = "episode_json"


@dataclass(frozen=True)
class EpisodeSetup:
    settings: EpisodeSettings
    prompt: PromptSettings
    client: Client | None


class _Rollout(TokenConversations):
    #: Whether generation in one process waits for the others.
    in_step = False

    def goes_on(self, has_episodes: bool) -> bool:
        return any(gather_object([has_episodes])) if self.in_step else has_episodes


class EpisodeGRPOTrainer(SharedPromptGRPOTrainer):
    """Without `episodes`, a sample is a single answer. `max_completion_length` bounds a turn."""

    model: Any
    rollout_func: Any

    def __init__(self, *args: Any, episodes: EpisodeSetup | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._setup = episodes
        #: The tasks that are being sampled. TRL gives `rollout_func` only their prompts.
        self._rows: Sequence[Any] = []
        self._replies: list[Reply] = []
        self._trajectories: list[Trajectory] = []
        self._has_support = False
        if episodes:
            self.joiner = TurnJoiner(self._tokenizer, episodes.prompt, self.eos_token_ids)
            self.rollout_func = EpisodeGRPOTrainer._play

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        self._rows = inputs
        return super()._generate_and_score_completions(inputs)

    def _generate(self, prompts: list[Any]) -> Any:
        generated = list(super()._generate(prompts))
        if self._setup:
            # TRL decodes the whole episode, in which a reward could find a cell's text.
            generated[3] = [
                [{"role": "assistant", "content": _last_turn(one)}] for one in self._replies
            ]
            # Nor does it take this column from a `rollout_func`.
            generated[5] = (
                [one.support for one in self._trajectories] if self._has_support else None
            )
        return tuple(generated)

    @staticmethod
    def _play(prompts: list[Any], trainer: "EpisodeGRPOTrainer") -> dict[str, Any]:
        return trainer._rollout(prompts)

    def _rollout(self, prompts: list[Any]) -> dict[str, Any]:
        setup: Any = self._setup
        prompt_ids = self._tokenize_prompts(prompts)[0]
        group = self.num_generations if self.model.training else self.num_generations_eval
        first: list[Sampled] = []

        def sample(rows: list[list[int]]) -> list[Sampled]:
            # vLLM takes one prompt of each group, and after the first turn no two are alike.
            sampled = self._sample_turns(rows, 1 if first else group, prompt_ids[0])
            first.extend(sampled[:1])
            return sampled

        room = room_before(self.model.config, self.max_completion_length or 0)
        rollout = _Rollout(self.joiner, prompt_ids, sample, self._within(room))
        rollout.at_once, rollout.in_step = len(prompts), self._generates_in_step()
        db_ids = list(map(database_of, self._rows))
        ended = dict(play(rollout, db_ids, setup.settings, self._run_probes))
        self._replies = [ended[row][0] for row in range(len(prompts))]
        self._trajectories, self._has_support = rollout.trajectories, first[0].support is not None
        has_scores = first[0].log_probs is not None
        return {
            "prompt_ids": prompt_ids,
            "completion_ids": [one.tokens for one in self._trajectories],
            "logprobs": [one.log_probs for one in self._trajectories] if has_scores else None,
            "env_mask": [one.mask for one in self._trajectories],
        }

    def _sample_turns(self, rows: list[list[int]], group: Any, filler: list[int]) -> list[Sampled]:
        """A process with nothing left to sample still joins in where the others wait for it."""
        if not rows and not self._generates_in_step():
            return []
        # vLLM takes an empty list, as in TRL's own loop. A sharded model needs a forward pass.
        given = rows if rows or self.use_vllm else [filler]
        tokens, log_probs, support = self._generate_single_turn(given, None, {}, group)
        return [
            Sampled(list(tokens[at]), log_probs and log_probs[at], support and support[at])
            for at in range(len(rows))
        ]

    def _generates_in_step(self) -> bool:
        if self.use_vllm:
            return bool(self.vllm_mode == "server" or self.args.vllm_tensor_parallel_size > 1)
        return bool(self.is_fsdp_enabled or self.is_deepspeed_enabled)

    def _within(self, room: int) -> int:
        """vLLM may have been given a shorter context than the model's."""
        longest = self.use_vllm and self.args.vllm_max_model_length
        return min(room, longest - (self.max_completion_length or 0)) if longest else room

    def _run_probes(self, probes: Sequence[Probe]) -> list[ExecuteResponse]:
        setup: Any = self._setup
        return run_probes(required(setup.client), probes, setup.settings) if probes else []

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        """Reward functions get the last turn alone, and the rest as the column `transcript`."""
        if not self._setup:
            return super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        episodes = [reply.episode for reply in self._replies]
        rows = [
            row | {"transcript": episode["transcript"] if episode else completion}
            for row, episode, completion in zip(inputs, episodes, completions, strict=True)
        ]
        last_turns = [one.tokens[one.last_turn :] for one in self._trajectories]
        rewards = super()._calculate_rewards(rows, prompts, completions, last_turns)
        self._pending_extra_logs[EPISODE_LOG] = [one and json.dumps(one) for one in episodes]
        return rewards


def _last_turn(reply: Reply) -> str:
    """Even one that gave no answer: a reward for brevity must not take that for an empty text."""
    if reply.text or not reply.episode:
        return reply.text
    # What only looks like a solution, as inside a probe, is not to be found by the extractor.
    return re.sub("(?i)<(?=/?solution>)", "< ", reply.episode["transcript"][-1]["content"])


def solution_of(episode: Mapping[str, Any]) -> str:
    return str(episode["transcript"][-1]["content"]) if episode["ending"] == Ending.ANSWERED else ""
