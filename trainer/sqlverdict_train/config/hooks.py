"""The `[hooks]` tables."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sqlverdict_train.config.sections import ONE_OR_MANY, Section, Stage, Training
from sqlverdict_train.config.user_code import check_path

_Stages = Annotated[list[Stage], ONE_OR_MANY]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class LearningRateSettings(Section):
    enabled: bool = False
    """Warm up linearly, then decay on a cosine."""
    stages: _Stages = Field(default=["sft", "grpo"])
    """The stages that get the schedule."""
    warmup_steps: _Finite = Field(0.1, ge=0)
    """Steps, or below 1 a fraction of the stage. The stage's own `warmup_steps` wins."""
    floor: float = Field(0.1, ge=0, le=1)
    """The final rate, as a fraction of the peak."""


class EntropySettings(Section):
    milestones: dict[str, _Finite] = Field(default_factory=dict)
    """The entropy coefficient from each step on, as `{ 1 = 0.0, 100 = 0.01 }`."""
    interpolate: bool = False
    """Interpolate linearly between milestones."""

    @field_validator("milestones")
    @classmethod
    def _keys_are_steps(cls, milestones: dict[str, float]) -> dict[str, float]:
        for step in milestones:
            if not re.fullmatch(r"0|[1-9][0-9]{0,11}", step):
                raise ValueError(f"{step!r} is not a step; write {{ 1 = 0.0, 100 = 0.01 }}")
        return milestones


class TimingSettings(Section):
    enabled: bool = True
    """Log the time of each step and its parts."""


class WarningSettings(Section):
    enabled: bool = True
    """Warn when a metric crosses one of these limits."""
    min_entropy: float = Field(0.15, ge=0)
    """The lowest GRPO entropy. Healthy SQL runs can be far below the default."""
    entropy_until_step: int = Field(100, ge=0)
    """The last step at which entropy is checked."""
    max_grad_norm: float = Field(3.0, gt=0)
    """The highest gradient norm, before clipping."""
    min_format_reward: float = Field(0.8, ge=0)
    """The lowest mean of the format reward."""
    format_after_step: int = Field(100, ge=0)
    """The format reward is checked only after this step."""
    repeat_steps: int = Field(100, gt=0)
    """Steps between two warnings of one kind, from any hook."""


class DeadRunSettings(Section):
    enabled: bool = True
    """Stop GRPO when no group's rewards differ."""
    steps: int = Field(50, gt=0)
    """Such steps in a row before it stops."""


class ValidationSettings(Section):
    enabled: bool = False
    """Measure validation accuracy during training."""
    stages: _Stages = Field(default=["sft", "grpo"])
    """The stages to validate."""
    every_steps: int = Field(50, gt=0)
    """Steps between validations."""
    patience: int = Field(0, ge=0)
    """End the stage after this many validations in a row without a gain; 0 never does."""
    min_delta: float = Field(0.0, ge=0, lt=1)
    """A gain must exceed this; 0.01 is one point."""
    keep_best: bool = True
    """Save a checkpoint at each new best."""
    load_best: bool = False
    """Make the best step the stage's model. Implies `keep_best`."""


class MutualInformationSettings(Section):
    enabled: bool = False
    """Measure how much completions depend on their prompts."""
    every_steps: int = Field(5, gt=0)
    """Steps between measurements."""
    samples: int = Field(64, gt=0)
    """The most completions to score."""
    min_above_chance: float = Field(0.1, ge=-1, le=1)
    """Warn when retrieval accuracy is below chance plus this; -1 never warns."""


class FilterSettings(Section):
    enabled: bool = False
    """Train only on the groups whose rewards vary most."""
    top_p: _Finite = Field(0.9, gt=0)
    """The fraction of the total spread to keep; 1 keeps every group that has any."""
    include_zero: bool = False
    """With a `top_p` of 1 or more, keep groups with no spread too."""
    selection_eps: _Finite = Field(0.01, ge=0)
    """Subtracted from the spread to keep."""


class DynamicSamplingSettings(Section):
    enabled: bool = False
    """Replace groups whose rewards are all equal with groups of other tasks."""
    max_rounds: int = Field(3, gt=0)
    """The most rounds of sampling for one batch; 1 never refills."""
    max_skipped_epochs: int = Field(7, ge=0, le=1000)
    """A task without a spread sits out 1, 3, 7 and more epochs, up to this many."""
    spread_in: Literal["reward", "accuracy"] = "reward"
    """What must differ in a group: the total `reward`, or whether answers are right."""


class GoldFallbackSettings(Section):
    enabled: bool = False
    """Train on the reference answer when a whole group is wrong."""
    advantage: _Finite = Field(2.0, gt=0)
    """Its advantage. With `grpo.scale_rewards = "none"`, a sample's is below 1."""


class SampleSettings(Section):
    per_step: int = Field(4, ge=0)
    """Completions in `samples.jsonl` for each sampled step; 0 writes none."""
    limit: int = Field(1000, gt=0)
    """The most completions in that file."""


class CustomHook(Section):
    path: str
    """An installed `module:Class`, or `path/to/file.py:Class`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of its constructor."""
    stages: Annotated[list[Training], ONE_OR_MANY] = Field(default=["sft", "grpo"])
    """The stages that it runs in."""

    @field_validator("path")
    @classmethod
    def _names_a_class(cls, path: str) -> str:
        return check_path(path, "Class")


def hook_tables(value: object) -> list[object]:
    """One hook or several, each a table or only its path."""
    hooks = value if isinstance(value, list) else [value]
    return [{"path": hook} if isinstance(hook, str) else hook for hook in hooks]


class HookSettings(Section):
    learning_rate: LearningRateSettings = Field(default_factory=LearningRateSettings)
    entropy: EntropySettings = Field(default_factory=EntropySettings)
    timing: TimingSettings = Field(default_factory=TimingSettings)
    warnings: WarningSettings = Field(default_factory=WarningSettings)
    dead_run: DeadRunSettings = Field(default_factory=DeadRunSettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    mutual_information: MutualInformationSettings = Field(default_factory=MutualInformationSettings)
    filter: FilterSettings = Field(default_factory=FilterSettings)
    dynamic_sampling: DynamicSamplingSettings = Field(default_factory=DynamicSamplingSettings)
    gold_fallback: GoldFallbackSettings = Field(default_factory=GoldFallbackSettings)
    samples: SampleSettings = Field(default_factory=SampleSettings)
    custom: Annotated[list[CustomHook], BeforeValidator(hook_tables)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _failed_groups_have_one_fate(self) -> Self:
        if self.dynamic_sampling.enabled and self.gold_fallback.enabled:
            raise ValueError(
                "dynamic_sampling replaces the groups that gold_fallback would teach: turn one off"
            )
        return self
