"""Where the time of a step went, as `time/...` metrics."""

from sqlverdict_train.hooks.base import Run

_SEGMENTS = {
    "sft": ("update", "evaluation", "checkpoint"),
    "grpo": (
        "rollout",
        "reward",
        "update",
        "evaluation",
        "checkpoint",
        "mutual_information",
        "filter",
    ),
}


class Timing:
    """Reads the run's clock. A line that stands for several steps has their mean."""

    CHANGED_BY_A_SAVE = ("time/step", "time/checkpoint")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._enabled = run.folder.recipe.hooks.timing.enabled
        self._step = 0
        self._steps = 1
        self._latest: dict[str, float] = {}

    def start(self) -> None:
        self._run.clock.lap()
        self._step = self._run.trainer.state.global_step

    def of_steps(self) -> dict[str, float]:
        """The times of the steps since the last call."""
        step = self._run.trainer.state.global_step
        self._steps, self._step = max(step - self._step, 1), step
        seconds = dict.fromkeys(_SEGMENTS[self._run.stage], 0.0) | self._run.clock.lap()
        self._latest = {f"time/{name}": value / self._steps for name, value in seconds.items()}
        return self._latest if self._enabled else {}

    def with_save(self) -> dict[str, float]:
        """The times that the checkpoint, written after the step's line, has changed."""
        if self._step != self._run.trainer.state.global_step:
            return self.of_steps()
        for name, value in self._run.clock.lap().items():
            key = f"time/{name}"
            self._latest[key] = self._latest.get(key, 0.0) + value / self._steps
        changed = {name: self._latest[name] for name in self.CHANGED_BY_A_SAVE}
        return changed if self._enabled else {}
