"""The one callback that a trainer is given. It calls the hooks and settles what they decide."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from accelerate.utils import gather_object
from torch.utils.hooks import RemovableHandle
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from sqlverdict.errors import InputError
from sqlverdict.verdict import TASK_FAULTS
from sqlverdict_train.hooks.base import Hook, Rollouts, Run
from sqlverdict_train.hooks.builtin.validation import validate
from sqlverdict_train.hooks.runtime.recording import (
    CHANGED_BY_A_SAVE,
    Recording,
    count_unchecked,
    record_episodes,
)
from sqlverdict_train.kinds.grading import check_scorable
from sqlverdict_train.progress import advanced
from sqlverdict_train.run_folder.metrics import flush_steps
from sqlverdict_train.run_folder.saved_models import save_settings

#: Where in `trainer_state.json` the hooks' state lies. Transformers' own way to restore a callback
#: is off by default, and builds a new object, which would lose the recipe's options.
_STATE_KEY = "sqlverdict_hooks"


def _passed_on(event: str) -> Any:
    def method(self: "HookRunner", *arguments: Any, **kwargs: Any) -> None:
        self._call(event, kwargs)

    return method


def _count_pass(*_: object) -> None:
    advanced()


class HookRunner(TrainerCallback):
    def __init__(self, run: Run, hooks: Sequence[TrainerCallback]) -> None:
        self.run = run
        self.hooks: list[TrainerCallback] = []
        self._validated_step = self._logged_step = -1
        self._stop_asked = False
        # A checkpoint of the step at which a hook ended the stage has nothing left to train. The
        # library's loop takes a step before it looks, so that step is kept from having any effect.
        self._idle = False
        self._pass_counter: RemovableHandle | None = None
        self.add(hooks)

    def add(self, hooks: Sequence[TrainerCallback]) -> None:
        for hook in hooks:
            self.hooks.append(hook)
            if isinstance(hook, Hook):
                hook.run = self.run

    def on_train_begin(self, *arguments: Any, **kwargs: Any) -> None:
        if saved := self._callback_states.get(_STATE_KEY):
            restore_hooks(self.hooks, saved["hooks"])
            self.run.warned_at = saved["warned_at"]
            self._stop_asked = saved["stop_asked"]
        already_ended = self._stop_asked
        self._call("on_train_begin", kwargs)
        self._recording = Recording(self.run)
        self.run.trainer.add_callback(self._recording)
        self._idle = already_ended
        # Each pass of the model is progress, in a long rollout or validation too. In a compiled
        # model the call would split the graph.
        if not self.run.trainer.args.torch_compile:
            embeddings = kwargs["model"].get_input_embeddings()
            self._pass_counter = embeddings.register_forward_pre_hook(_count_pass)

    on_epoch_begin = _passed_on("on_epoch_begin")
    on_substep_end = _passed_on("on_substep_end")
    on_optimizer_step = _passed_on("on_optimizer_step")

    def on_step_begin(self, *arguments: Any, **kwargs: Any) -> None:
        self.run.clock.switch(None)
        self._call("on_step_begin", kwargs)
        self.run.clock.switch("update")

    def on_rollouts(self, rollouts: Rollouts) -> None:
        if self._idle:
            return
        with self.run.clock.segment(None):
            self._check_tasks(rollouts)
            count_unchecked(self.run, rollouts)
            record_episodes(self.run, rollouts)
            for hook in self.hooks:
                if isinstance(hook, Hook):
                    self._holding_back_a_stop(hook.on_rollouts, rollouts)

    def _check_tasks(self, rollouts: Rollouts) -> None:
        """A batch of faulty tasks may be chance, so the whole set decides."""
        statuses = {sample.status for sample in rollouts.samples if sample.status}
        if statuses and statuses <= TASK_FAULTS:
            check_scorable("train", self.run.folder.examples("train"), self.run.client)

    def on_pre_optimizer_step(self, *arguments: Any, **kwargs: Any) -> None:
        self._call("on_pre_optimizer_step", kwargs)
        if self._idle:
            kwargs["model"].zero_grad(set_to_none=True)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.run.clock.switch(None)
        if self._idle:
            state.global_step -= 1
            control.should_log = control.should_save = False
            control.should_training_stop = True
            return
        self._call("on_step_end", kwargs)
        self._settle(kwargs)
        self._ready_for_a_checkpoint()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        if "train_runtime" in logs:  # The closing totals are not a step.
            return
        self.run.clock.switch(None)
        self._logged_step = state.global_step
        logs.update(self.run.take_recorded())
        try:
            self._call("on_log", kwargs)
            self._settle({name: value for name, value in kwargs.items() if name != "logs"})
        finally:  # The step at which a hook gives up is the one that the user will look for.
            self._recording.write_step(logs)
        # Trackers complain of a None at every step, and get the final times once the save is over.
        for name, value in list(logs.items()):
            if value is None or (control.should_save and name in CHANGED_BY_A_SAVE):
                del logs[name]
        self._ready_for_a_checkpoint()

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.run.is_main_process:
            checkpoint = self.run.folder.stage(self.run.stage) / f"checkpoint-{state.global_step}"
            save_settings(checkpoint, self.run.folder.recipe)
        if self._logged_step != state.global_step:  # A later callback asked for this save.
            self._recording.add_to_step({"epoch": state.epoch}, kwargs)
        with self.run.clock.segment(None):
            self._call("on_save", kwargs)
        self._flush_steps()
        self._agree()
        control.should_save = control.should_evaluate = False

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.run.clock.switch(None)
        if self._idle:
            control.should_log = control.should_save = False
            return
        self._call("on_epoch_end", kwargs)
        self._settle(kwargs)
        if self._logged_step == state.global_step:
            self._recording.add_to_step(self.run.take_recorded(), kwargs)
        self._ready_for_a_checkpoint()

    def on_train_end(self, *arguments: Any, **kwargs: Any) -> None:
        self._idle = False
        self._call("on_train_end", kwargs)
        self._flush_steps()
        if self._pass_counter:
            self._pass_counter.remove()

    def _flush_steps(self) -> None:
        if self.run.is_main_process:
            flush_steps(self.run.folder)

    @property
    def _callback_states(self) -> Any:
        return self.run.trainer.state.stateful_callbacks

    def _call(self, event: str, kwargs: dict[str, Any]) -> None:
        trainer = self.run.trainer
        advanced()
        for hook in [] if self._idle else self.hooks:
            self._holding_back_a_stop(
                getattr(hook, event), trainer.args, trainer.state, trainer.control, **kwargs
            )

    def _holding_back_a_stop(self, event: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Obeyed at once, a stop would cut a step in half, or leave the other processes waiting."""
        control = self.run.trainer.control
        stopping = control.should_training_stop
        returned = event(*args, **kwargs)
        if isinstance(returned, TrainerControl):
            vars(control).update(vars(returned))
        self._stop_asked |= control.should_training_stop and not stopping
        control.should_training_stop = stopping

    def _agree(self) -> None:
        """What a hook asks for in one process is done in all."""
        control = self.run.trainer.control
        control.should_training_stop |= self._stop_asked
        wishes = gather_object([vars(control) | {"stop_asked": self._stop_asked}])
        for name in vars(control):
            setattr(control, name, any(wish[name] for wish in wishes))
        self._stop_asked = any(wish["stop_asked"] for wish in wishes)

    def _settle(self, kwargs: dict[str, Any]) -> None:
        control, step = self.run.trainer.control, self.run.trainer.state.global_step
        self._agree()
        # The library's own evaluation has no dataset: ours takes its place.
        wanted, control.should_evaluate = control.should_evaluate, False
        if wanted and step != self._validated_step:
            self._validated_step = step
            with self.run.clock.segment("evaluation"):
                metrics = validate(self.run)
            if metrics is not None:
                for name, value in metrics.items():
                    self.run.record(name, value)
                self._call("on_evaluate", kwargs | {"metrics": metrics})
                self._agree()
                control.should_evaluate = False
        # The line is written before the checkpoint, whatever `logging_steps` says.
        noteworthy = wanted or control.should_save or control.should_training_stop
        control.should_log |= noteworthy and step != self._logged_step

    def _ready_for_a_checkpoint(self) -> None:
        self._callback_states[_STATE_KEY] = {
            "hooks": snapshot_hooks(self.hooks),
            "warned_at": dict(self.run.warned_at),
            "stop_asked": self._stop_asked,
        }
        if self.run.trainer.control.should_save:
            self.run.clock.switch("checkpoint")


def snapshot_hooks(hooks: Sequence[TrainerCallback]) -> dict[str, Any]:
    return {key: _copy_of_state(hook) for key, hook in _by_key(hooks).items()}


def restore_hooks(hooks: Sequence[TrainerCallback], saved: dict[str, Any]) -> None:
    for key, hook in _by_key(hooks).items():
        if key not in saved:
            continue
        if isinstance(hook, Hook):
            hook.load_state_dict(saved[key])
        else:
            vars(hook).update(saved[key])


def _by_key(hooks: Sequence[TrainerCallback]) -> dict[str, TrainerCallback]:
    """Not by position, which shifts when a newer version brings another built-in hook."""
    names = [type(hook).__name__ for hook in hooks]
    return {f"{name}.{names[:i].count(name)}": hooks[i] for i, name in enumerate(names)}


def _copy_of_state(hook: TrainerCallback) -> Any:
    try:
        state = {}
        if isinstance(hook, Hook):
            state = hook.state_dict()
        elif isinstance(hook, ExportableState):
            state = hook.state().get("attributes", {})
        return json.loads(json.dumps(state))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"cannot save the state of the hook {type(hook).__name__}: {error}. Set what it "
            "remembers in __init__, and keep to numbers, text, lists and dictionaries"
        ) from None
