"""The `[hooks]` tables."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from sqlverdict_train.config.section import ONE_OR_MANY, Section, Stage

_Stages = Annotated[list[Stage], ONE_OR_MANY]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class LearningRateSettings(Section):
    enabled: bool = False
    stages: _Stages = Field(default=["sft", "grpo"])
    warmup_steps: _Finite = Field(0.1, ge=0)
    floor: float = Field(0.1, ge=0, le=1)


class EntropySettings(Section):
    milestones: dict[str, _Finite] = Field(default_factory=dict)
    interpolate: bool = False

    @field_validator("milestones")
    @classmethod
    def _keys_are_steps(cls, milestones: dict[str, float]) -> dict[str, float]:
        for step in milestones:
            if not re.fullmatch(r"0|[1-9][0-9]{0,11}", step):
                raise ValueError(f"{step!r} is not a step; write {{ 1 = 0.0, 100 = 0.01 }}")
        return milestones


class TimingSettings(Section):
    enabled: bool = True


class WarningSettings(Section):
    enabled: bool = True
    min_entropy: float = Field(0.15, ge=0)
    entropy_until_step: int = Field(100, ge=0)
    max_grad_norm: float = Field(3.0, gt=0)
    min_format_reward: float = Field(0.8, ge=0)
    format_after_step: int = Field(100, ge=0)
    repeat_steps: int = Field(100, gt=0)


class DeadRunSettings(Section):
    enabled: bool = True
    steps: int = Field(50, gt=0)


class ValidationSettings(Section):
    enabled: bool = False
    stages: _Stages = Field(default=["sft", "grpo"])
    every_steps: int = Field(50, gt=0)
    patience: int = Field(0, ge=0)
    min_delta: float = Field(0.0, ge=0, lt=1)
    keep_best: bool = True
    load_best: bool = False


class MutualInformationSettings(Section):
    enabled: bool = False
    every_steps: int = Field(5, gt=0)
    samples: int = Field(64, gt=0)
    min_above_chance: float = Field(0.1, ge=-1, le=1)


class FilterSettings(Section):
    enabled: bool = False
    top_p: _Finite = Field(0.9, gt=0)
    include_zero: bool = False
    selection_eps: _Finite = Field(0.01, ge=0)


class GoldFallbackSettings(Section):
    enabled: bool = False
    advantage: _Finite = Field(2.0, gt=0)


class SampleSettings(Section):
    per_step: int = Field(4, ge=0)
    limit: int = Field(1000, gt=0)


class CustomHook(Section):
    path: str
    options: dict[str, Any] = Field(default_factory=dict)
    stages: _Stages = Field(default=["sft", "grpo"])

    @field_validator("path")
    @classmethod
    def _names_a_class(cls, path: str) -> str:
        source, _, name = path.rpartition(":")
        if not source or not name.isidentifier():
            raise ValueError(f"expected module:Class or path/to/file.py:Class, not {path!r}")
        return path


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
    gold_fallback: GoldFallbackSettings = Field(default_factory=GoldFallbackSettings)
    samples: SampleSettings = Field(default_factory=SampleSettings)
    custom: Annotated[list[CustomHook], BeforeValidator(hook_tables)] = Field(default_factory=list)
