"""What a hook is, and what it may ask of the run."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, ClassVar

from transformers import Trainer, TrainerCallback

from sqlverdict import Client
from sqlverdict_train.config import Stage
from sqlverdict_train.hooks.clock import SegmentClock
from sqlverdict_train.hooks.rollouts import Rollouts
from sqlverdict_train.run_folder.layout import RunFolder

log = logging.getLogger(__name__)


class Run:
    """The stage that is training, as every hook finds it in `self.run`."""

    def __init__(
        self, trainer: Trainer, folder: RunFolder, stage: Stage, client: Client | None
    ) -> None:
        self.trainer = trainer
        self.folder = folder
        self.stage = stage
        self.client = client
        self.clock = SegmentClock()
        self.warned_at: dict[str, int] = {}
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._counts: Counter[str] = Counter()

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
        if self.is_main_process:
            log.warning("%s: warning at step %d: %s", self.stage, step, message)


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
