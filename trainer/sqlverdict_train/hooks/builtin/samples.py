"""Writes a few completions and their verdicts to `samples.jsonl`, spread over the whole stage."""

import math
from itertools import islice
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict_train.config.hooks import SampleSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.rollouts import Group, Rollouts, Sample
from sqlverdict_train.run_folder.metrics import append_lines, rewind

_MAX_CHARACTERS = 4000


class Samples(Hook):
    remembered = ("next_step",)

    def __init__(self, settings: SampleSettings) -> None:
        self._count = min(settings.per_step, settings.limit)
        self._limit = settings.limit
        self.next_step = 1

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.run.is_main_process:
            rewind(self.run.folder.samples, self.run.stage, state.global_step)

    def on_rollouts(self, rollouts: Rollouts) -> None:
        if rollouts.step < self.next_step:
            return
        steps = self.run.trainer.state.max_steps
        self.next_step = rollouts.step + math.ceil(steps / (self._limit // self._count))
        if self.run.is_main_process:
            lines = (_line(g, sample) for g in rollouts.groups for sample in _best_and_worst(g))
            path = self.run.folder.samples
            append_lines(path, self.run.stage, rollouts.step, islice(lines, self._count))


def _best_and_worst(group: Group) -> list[Sample]:
    scored = [sample for sample in group.samples if sample.reward is not None]
    ranked = sorted(scored or group.samples, key=lambda sample: -(sample.reward or 0))
    best, worst = ranked[0], ranked[-1]
    return [best] if best.completion == worst.completion else [best, worst]


def _line(group: Group, sample: Sample) -> dict[str, object]:
    return {
        "question": _clipped(group.row.get("question")),
        "completion": _clipped(sample.completion),
        "reward": sample.reward and round(sample.reward, 6),  # TRL holds it in 32 bits.
        "status": sample.status,
        "detail": _clipped(sample.detail),
    }


def _clipped(text: str | None) -> str | None:
    """From the middle, because the answer comes last."""
    if text is None or len(text) <= _MAX_CHARACTERS:
        return text
    half = _MAX_CHARACTERS // 2
    return f"{text[:half]} [...] {text[-half:]}"
