"""A recipe. The docstring under each key is its row in the manual's table of keys."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from sqlverdict.episodes import SOLUTION
from sqlverdict.protocol import RewardOptions
from sqlverdict.tasks.prompts import PromptSettings, asking_for
from sqlverdict_train.config.hooks import HookSettings
from sqlverdict_train.config.launch import LaunchSettings, RetrySettings
from sqlverdict_train.config.rewards import (
    RewardSettings,
    asking_to_think,
    check_episode_tags,
    check_ranking,
)
from sqlverdict_train.config.sections import (
    FOLDER,
    ONE_OR_MANY,
    SAMPLES,
    DataSettings,
    EpisodeTable,
    EvalSettings,
    Gsm8kSettings,
    LengthSettings,
    LoraSettings,
    ModelSettings,
    Precision,
    ReportSettings,
    ResourceSettings,
    Section,
    Stage,
)

__all__ = [
    "FOLDER",
    "SAMPLES",
    "DataSettings",
    "EpisodeTable",
    "EvalSettings",
    "LoraSettings",
    "ModelSettings",
    "Precision",
    "Recipe",
    "Stage",
]


class Recipe(Section):
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds training and the sampling of tasks."""
    stages: Annotated[list[Stage], ONE_OR_MANY] = Field(default=["sft", "grpo"])
    """The training stages: both, or one alone."""
    share_prompts: bool = True
    """Compute a batch's shared prefixes once; `false` is stock TRL."""
    model: ModelSettings = Field(default_factory=ModelSettings)
    lora: LoraSettings = Field(default_factory=LoraSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    prompt: PromptSettings = Field(default_factory=PromptSettings)
    reward: RewardSettings = Field(default_factory=RewardSettings)
    episodes: EpisodeTable = Field(default_factory=EpisodeTable)
    gsm8k: Gsm8kSettings = Field(default_factory=Gsm8kSettings)
    length: LengthSettings = Field(default_factory=LengthSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    hooks: HookSettings = Field(default_factory=HookSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)
    retry: RetrySettings = Field(default_factory=RetrySettings)
    launch: LaunchSettings = Field(default_factory=LaunchSettings)
    resources: ResourceSettings = Field(default_factory=ResourceSettings)
    # Checking TRL's options takes torch, so a stage does it.
    sft: dict[str, Any] = Field(default_factory=dict)
    """Options of TRL's `SFTConfig`."""
    grpo: dict[str, Any] = Field(default_factory=dict)
    """Options of TRL's `GRPOConfig`."""
    control: dict[str, Any] = Field(default_factory=dict)
    """Options of `SFTConfig` in which the control differs from `[sft]`."""

    @field_validator("reward", mode="before")
    @classmethod
    def _takes_the_servers_options(cls, reward: object) -> object:
        """As released, the table was a `RewardOptions`."""
        is_plain = isinstance(reward, RewardOptions) and not isinstance(reward, RewardSettings)
        return dict(reward) if is_plain else reward  # type: ignore[call-overload]

    @model_validator(mode="after")
    def _stages_are_in_order(self) -> Self:
        if self.stages not in (["sft", "grpo"], ["sft"], ["grpo"]):
            raise ValueError('stages: expected ["sft", "grpo"], ["sft"] or ["grpo"]')
        return self

    @model_validator(mode="after")
    def _episodes_end_in_a_solution(self) -> Self:
        if self.episodes.enabled:
            check_episode_tags(self.reward.answer_in, self.reward.think_in)
            self.reward = self.reward.model_copy(update={"answer_in": SOLUTION})
        return self

    @model_validator(mode="after")
    def _prompt_names_the_answer_format(self) -> Self:
        self.prompt = asking_to_think(self.prompt, self.reward)
        if not self.episodes.enabled:  # Their instruction names it, and is added to each prompt.
            self.prompt = asking_for(self.prompt, self.reward.answer_in)
        return self

    @model_validator(mode="after")
    def _form_never_outweighs_being_right(self) -> Self:
        if "grpo" in self.stages and self.data.train:
            check_ranking(self.reward, self.length, self.grpo)
        return self

    def uses_vllm(self) -> bool:
        asked = self.launch.rollout.vllm != "off" or self.grpo.get("use_vllm") is True
        return asked and "grpo" in self.stages

    def warnings(self) -> list[str]:
        """What is allowed, and likely to spoil the run."""
        applies = self.data.train and "grpo" in self.stages
        return [f"reward.{warning}" for warning in self.reward.warnings()] if applies else []
