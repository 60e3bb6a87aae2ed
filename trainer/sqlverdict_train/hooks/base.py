"""What a hook is, what it sees of a batch, and what it may ask of the run."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from statistics import fmean, stdev
from typing import Any, ClassVar

import torch
from transformers import Trainer, TrainerCallback

from sqlverdict import Client
from sqlverdict.evaluation.generator import Generator
from sqlverdict_train.config.sections import Training
from sqlverdict_train.modeling.generation import TrainerGenerator
from sqlverdict_train.run_folder.layout import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    completion: str
    completion_ids: Sequence[int]
    #: By reward function, before weighting. None where a function does not apply to the task.
    rewards: Mapping[str, float | None]
    #: The weighted sum. None if no function scored the sample.
    reward: float | None
    status: str | None = None
    detail: str | None = None
    #: A match that no variant could check.
    unchecked: bool = False
    #: For an episode, its `turns`, `probes`, `errors`, `ending` and `transcript`. `completion` is
    #: then the turn that answered, or empty, and `completion_ids` has every turn and observation.
    episode: Mapping[str, Any] | None = None
    #: With episodes, 1 for each token that the model wrote and 0 for the others.
    loss_mask: Sequence[int] | None = None


@dataclass(frozen=True)
class ForcedCompletion:
    """A completion that the model did not write, and learns from by teacher forcing."""

    completion_ids: Sequence[int]
    advantage: float
    #: 0 for each token that is shown and not taught, such as an observation's.
    loss_mask: Sequence[int] | None = None


@dataclass
class Group:
    """The samples for one task."""

    row: Mapping[str, Any]
    prompt_ids: Sequence[int]
    samples: Sequence[Sample]
    dropped: bool = False
    lesson: ForcedCompletion | None = None

    def drop(self) -> None:
        """Leave the group out of the update."""
        self.dropped, self.lesson = True, None

    def teach(
        self,
        completion_ids: Sequence[int],
        advantage: float,
        loss_mask: Sequence[int] | None = None,
    ) -> None:
        """Drop the samples, and learn from this completion in their place."""
        self.dropped, self.lesson = (
            True,
            ForcedCompletion(list(completion_ids), advantage, loss_mask),
        )

    @property
    def reward_spread(self) -> float:
        """The sample standard deviation of the rewards."""
        rewards = [s.reward for s in self.samples if s.reward is not None and isfinite(s.reward)]
        return stdev(rewards) if len(rewards) > 1 else 0.0


@dataclass(frozen=True)
class Rollouts:
    """A scored batch of GRPO: whole, and the same in every process."""

    #: The step that will learn from them, counted from 1 as in `metrics.jsonl`.
    step: int
    groups: Sequence[Group]

    @property
    def kept(self) -> list[Group]:
        return [group for group in self.groups if not group.dropped]

    @property
    def samples(self) -> list[Sample]:
        return [sample for group in self.groups for sample in group.samples]


def _device_time() -> float:
    # An accelerator works through a queue: without the wait, the next segment would pay for it.
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


class SegmentClock:
    """Shares the time that passes among named segments, each second to one of them at most."""

    def __init__(self, now: Callable[[], float] = _device_time) -> None:
        self._now = now
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._current: str | None = None
        self._since = self._lap_start = self._start = now()
        self._totals: defaultdict[str, float] = defaultdict(float)

    def switch(self, segment: str | None) -> None:
        now = self._now()
        if self._current is not None:
            self._seconds[self._current] += now - self._since
            self._totals[self._current] += now - self._since
        self._current, self._since = segment, now

    @contextmanager
    def segment(self, name: str | None) -> Iterator[None]:
        """Count a block under `name`, if any, and not under the segment around it."""
        outer = self._current
        self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def total(self, without: Collection[str] = ()) -> float:
        """The seconds since the clock was made, but for those of some segments."""
        self.switch(self._current)
        return self._since - self._start - sum(self._totals[name] for name in without)

    def lap(self) -> dict[str, float]:
        """The seconds of each segment since the last lap, and the whole of it as `step`."""
        self.switch(self._current)
        seconds = {"step": self._since - self._lap_start, **self._seconds}
        self._seconds.clear()
        self._lap_start = self._since
        return seconds


class Run:
    """The stage that is training, as every hook finds it in `self.run`."""

    def __init__(
        self, trainer: Trainer, folder: RunFolder, stage: Training, client: Client | None
    ) -> None:
        self.trainer = trainer
        self.folder = folder
        self.stage = stage
        self.client = client
        self.clock = SegmentClock()
        self.warned_at: dict[str, int] = {}
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._counts: Counter[str] = Counter()

    @cached_property
    def generator(self) -> Generator:
        """Completions from the model in training. Every process must ask for the same prompts."""
        return TrainerGenerator(self.trainer, self.folder.recipe)

    @property
    def is_main_process(self) -> bool:
        return self.trainer.is_world_process_zero()

    def record(self, name: str, value: float) -> None:
        """Add a number to this step's metrics. Several under one name are averaged."""
        self._values[name].append(float(value))

    def count(self, name: str, number: int) -> None:
        """As `record`, but several under one name are added up."""
        self._counts[name] += number

    def take_recorded(self) -> dict[str, float]:
        means = {name: fmean(values) for name, values in self._values.items()}
        counts, self._counts = self._counts, Counter()
        self._values.clear()
        return {**means, **counts}

    def warn(self, kind: str, message: str, step: int | None = None) -> None:
        """Tell the user, unless a warning of this kind was given lately."""
        step = step or self.trainer.state.global_step
        quiet_steps = self.folder.recipe.hooks.warnings.repeat_steps
        if kind in self.warned_at and step < self.warned_at[kind] + quiet_steps:
            return
        self.warned_at[kind] = step
        self.log(f"warning at step {step}: {message}", logging.WARNING)

    def log(self, message: str, level: int = logging.INFO) -> None:
        """Write one line for all processes, after the stage's name."""
        if self.is_main_process:
            log.log(level, "%s: %s", self.stage, message)


class Hook(TrainerCallback):
    """A Transformers callback that also sees the rollouts, and whose state survives a resume.

    Every process calls every event. `run` is set before `on_train_begin`.
    """

    run: Run
    #: The attributes to save with each checkpoint. Their values must fit in JSON.
    remembered: ClassVar[tuple[str, ...]] = ()

    def on_rollouts(self, rollouts: Rollouts) -> None:
        """GRPO has scored a batch and not yet learned from it. Groups may be dropped here."""

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.remembered}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        for name, value in saved.items():
            setattr(self, name, value)
