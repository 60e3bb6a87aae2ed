"""DAPO's dynamic sampling: groups without a spread give way to groups of other tasks.

TRL samples and scores a batch in one method. Here the rounds come first, and that method is then
handed the chosen groups as if it had just sampled them.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from accelerate.utils import gather_object

from sqlverdict.verdict import Status
from sqlverdict_train.config.hooks import DynamicSamplingSettings
from sqlverdict_train.stages.episodes import EpisodeGRPOTrainer

#: When a task is due, in epochs; its position; and how often in a row it has had no spread.
Turn = tuple[float, int, int]

# `_generate` returns this many columns with a value for each sample, and then those of images.
_COLUMNS = 6


class TaskQueue:
    """Each epoch has every task once, in a new order, except those that are sitting it out."""

    def __init__(self, turns: list[Turn], seed: int | None, max_skipped_epochs: int) -> None:
        """`turns` is a heap, and all the state that there is. Without a seed, tasks keep order."""
        self._turns = turns
        self._seed = seed
        self._max_skipped_epochs = max_skipped_epochs

    def __len__(self) -> int:
        return len(self._turns)

    def fill(self, count: int) -> None:
        self._turns[:] = sorted((self._due(0, task), task, 0) for task in range(count))

    def take(self, count: int) -> list[Turn]:
        return [heapq.heappop(self._turns) for _ in range(count)]

    def put_back(self, turn: Turn, had_spread: bool) -> None:
        due, task, streak = turn
        streak = 0 if had_spread else streak + 1
        skipped = min(2**streak - 1, self._max_skipped_epochs)
        heapq.heappush(self._turns, (self._due(int(due) + 1 + skipped, task), task, streak))

    def _due(self, epoch: int, task: int) -> float:
        if self._seed is None:
            return epoch
        return epoch + Random(f"{self._seed} {epoch} {task}").random()


@dataclass(frozen=True)
class _Sample:
    row: dict[str, Any]
    #: Its value in each column that `_generate` returned, or None where there was no column.
    generated: tuple[Any, ...]
    #: What reward functions passed to `log_extra`.
    logged: dict[str, Any]
    rewards: list[float]


class DynamicSamplingGRPOTrainer(EpisodeGRPOTrainer):
    """Without `dynamic_sampling`, it samples as TRL does."""

    model: Any
    num_generations: int
    train_dataset: Any

    def __init__(
        self, *args: Any, dynamic_sampling: DynamicSamplingSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._sampling = dynamic_sampling or DynamicSamplingSettings()
        self._task_history: list[Turn] = []
        self._chosen: list[_Sample] | None = None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if not (self._sampling.enabled and self.model.training):
            return super()._generate_and_score_completions(inputs)
        wanted = len(inputs) * self.accelerator.num_processes // self.num_generations
        groups, spreads, rounds = self._sample_until_full(wanted)
        # A batch keeps its size, so one that is still short is filled up with groups without.
        order = sorted(range(len(groups)), key=lambda at: not spreads[at])
        self._chosen = [sample for at in order[:wanted] for sample in groups[at]]
        try:
            rows = [sample.row for sample in self._mine(self._chosen)]
            batch = super()._generate_and_score_completions(rows)
        finally:
            self._chosen = None
        self._log_sampling([sample for group in groups for sample in group], spreads, rounds)
        return batch

    def _sample_until_full(self, wanted: int) -> tuple[list[list[_Sample]], list[bool], int]:
        """Every process takes the same turns, since each has all the rewards."""
        seed = self.args.seed if self.shuffle_dataset else None
        queue = TaskQueue(self._task_history, seed, self._sampling.max_skipped_epochs)
        if not queue:
            queue.fill(len(self.train_dataset))
        # The fewest groups whose samples the processes can share evenly.
        processes = self.accelerator.num_processes
        unit = processes // math.gcd(processes, self.num_generations)
        turns: list[Turn] = []
        groups: list[list[_Sample]] = []
        spreads: list[bool] = []
        rounds = 0
        while (found := sum(spreads)) < wanted and rounds < self._sampling.max_rounds:
            # As many as should fill the batch at the rate so far. A surplus would be thrown away.
            count = math.ceil((wanted - found) * len(spreads) / found) if found else wanted
            count = min(count + -count % unit, wanted, len(queue) - len(queue) % unit)
            if not count:
                break
            turns += queue.take(count)
            groups += self._sample_groups([task for _, task, _ in turns[-count:]])
            spreads += map(self._has_spread, groups[-count:])
            rounds += 1
        for turn, had_spread in zip(turns, spreads, strict=True):
            queue.put_back(turn, had_spread)
        return groups, spreads, rounds

    def _sample_groups(self, tasks: Sequence[int]) -> list[list[_Sample]]:
        size = self.num_generations
        repeated = [task for task in tasks for _ in range(size)]
        rows = [self.train_dataset[task] for task in self._mine(repeated)]
        prompts = [row["prompt"] for row in rows]
        self._rows = rows
        columns = self._generate(prompts)[:_COLUMNS]
        _, completion_ids, _, completions, _, _ = columns
        rewards = self._calculate_rewards(rows, prompts, completions, completion_ids)
        logs = self._pending_extra_logs
        mine = [
            _Sample(
                row,
                tuple(column and column[at] for column in columns),
                {name: values[at] for name, values in logs.items() if len(values) == len(rows)},
                scores,
            )
            for at, (row, scores) in enumerate(zip(rows, self._mine(rewards.tolist()), strict=True))
        ]
        logs.clear()
        samples = gather_object(mine)
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _mine(self, values: Sequence[Any]) -> Sequence[Any]:
        share = len(values) // self.accelerator.num_processes
        return values[self.accelerator.process_index * share :][:share]

    def _has_spread(self, group: Sequence[_Sample]) -> bool:
        totals = self._totals(group)
        if self._sampling.spread_in == "reward":
            return len(set(totals[~totals.isnan()].tolist())) > 1
        scored = [one for one, total in zip(group, totals, strict=True) if not total.isnan()]
        return len(set(map(_is_right, scored))) > 1

    def _totals(self, samples: Sequence[_Sample]) -> torch.Tensor:
        """NaN for a sample that no function scored."""
        rewards = torch.tensor([sample.rewards for sample in samples])
        totals = (rewards * self.reward_weights.cpu()).nansum(dim=1)
        return totals.masked_fill(rewards.isnan().all(dim=1), math.nan)

    def _generate(self, prompts: list[Any]) -> Any:
        if self._chosen is None:
            return super()._generate(prompts)
        columns = zip(*(sample.generated for sample in self._mine(self._chosen)), strict=True)
        return *(None if one[0] is None else list(one) for one in columns), {}, None, []

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        if self._chosen is None:
            return super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        for name in {name for sample in self._chosen for name in sample.logged}:
            self._pending_extra_logs[name] = [s.logged.get(name) for s in self._mine(self._chosen)]
        rewards = [sample.rewards for sample in self._chosen]
        return torch.tensor(rewards, device=self.accelerator.device)

    def _log_sampling(self, samples: list[_Sample], spreads: list[bool], rounds: int) -> None:
        metrics = self._metrics["train"]
        metrics["sampling/groups"].append(len(spreads))
        metrics["sampling/rounds"].append(rounds)
        metrics["sampling/with_spread"].append(sum(spreads) / len(spreads))
        # The chosen groups are part right whatever the model has learned, so their mean is flat.
        metrics["reward"][-1] = self._totals(samples).nanmean().item()
        means = torch.tensor([sample.rewards for sample in samples]).nanmean(dim=0).tolist()
        for name, mean in zip(self.reward_func_names, means, strict=True):
            metrics[f"rewards/{name}/mean"][-1] = mean


def _is_right(sample: _Sample) -> bool:
    statuses = (value for name, value in sample.logged.items() if name.endswith("_status"))
    return Status.MATCH in statuses
