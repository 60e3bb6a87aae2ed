"""The keys of a recipe, with their types and defaults. docs/training.md describes each."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from sqlverdict.protocol import RewardOptions
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict.verdict import CompareMode

Stage = Literal["sft", "grpo"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]

#: Starts the name of a bundled task file, as in `samples:train`.
SAMPLES = "samples:"
#: Stands for `data.folder` at the start of a path.
FOLDER = "{folder}"

_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Text = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    # TOML has `inf`, and cannot hold the null that it would otherwise be saved as.
    model_config = ConfigDict(extra="forbid", strict=True, ser_json_inf_nan="constants")


class ModelSettings(_Section):
    name: _Text = "HuggingFaceTB/SmolLM2-135M-Instruct"
    precision: Precision = "auto"


class LoraSettings(_Section):
    enabled: bool = False
    rank: int = Field(16, gt=0)
    alpha: int = Field(32, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)
    target_modules: Annotated[list[_Text], _ONE_OR_MANY] = Field(default_factory=list)


class DataSettings(_Section):
    folder: str = ""
    train: _Text = f"{SAMPLES}train"
    test: _Text = f"{SAMPLES}test"
    extra_tests: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")], _Text] = Field(
        default_factory=dict
    )
    databases: Annotated[list[_Text], _ONE_OR_MANY] = Field(default_factory=list)
    keep: Literal["usable", "runnable"] = "usable"

    @field_validator("extra_tests")
    @classmethod
    def _names_are_free(cls, tests: dict[str, str]) -> dict[str, str]:
        if taken := sorted({"train", "validation", "test"}.intersection(tests)):
            raise ValueError(f"the name {taken[0]!r} is reserved; choose another")
        return tests

    def held_out(self) -> dict[str, str]:
        return {"test": self.test, **self.extra_tests}


class EvalSettings(_Section):
    compare: CompareMode = Field(CompareMode.FAIR, strict=False)
    max_tasks: int = Field(0, ge=0)
    max_new_tokens: int = Field(256, gt=0)
    batch_size: int = Field(16, gt=0)


class Recipe(_Section):
    seed: int = Field(0, ge=0, lt=2**32)
    stages: Annotated[list[Stage], _ONE_OR_MANY] = Field(default=["sft", "grpo"])
    model: ModelSettings = Field(default_factory=ModelSettings)
    lora: LoraSettings = Field(default_factory=LoraSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    prompt: PromptSettings = Field(default_factory=PromptSettings)
    reward: RewardOptions = Field(default_factory=RewardOptions)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    # TRL's own options. Checking them takes torch, so `stages.options` does it.
    sft: dict[str, Any] = Field(default_factory=dict)
    grpo: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _stages_are_in_order(self) -> Self:
        if self.stages not in (["sft", "grpo"], ["sft"], ["grpo"]):
            raise ValueError('stages: expected ["sft", "grpo"], ["sft"] or ["grpo"]')
        return self
