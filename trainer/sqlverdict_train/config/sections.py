"""The base of a recipe's tables, and those on the model, resources, data and results."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from sqlverdict.episodes import EpisodeSettings
from sqlverdict.protocol import MOST_VARIANTS
from sqlverdict.verdict import CompareMode

Stage = Literal["sft", "grpo"]
#: All that trains a model. The control is no stage of a recipe: `--control` adds it to a run.
Training = Literal["sft", "grpo", "control"]
Text = Annotated[str, Field(min_length=1)]

ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Precision = Literal["auto", "bf16", "fp16", "fp32"]

#: Starts the name of a bundled task file, as in `samples:train`.
SAMPLES = "samples:"
#: Stands for `data.folder` at the start of a path.
FOLDER = "{folder}"

_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    # TOML has `inf`, and cannot hold the null that it would otherwise be saved as.
    model_config = ConfigDict(
        extra="forbid", strict=True, ser_json_inf_nan="constants", use_attribute_docstrings=True
    )


class ModelSettings(Section):
    name: Text = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub name, a model folder or a finished run folder."""
    precision: Precision = "auto"
    """Autocast in `bf16`, `fp16` or `fp32`; `auto` picks by hardware. Trained weights are fp32."""


class LoraSettings(Section):
    enabled: bool = False
    """Train adapters on a frozen model."""
    merge: bool | Literal["auto"] = "auto"
    """`true` holds the frozen model in fp32, and merges the adapters after each stage. `false`
    holds it in `model.precision`, and saves only adapters. `auto` merges up to 3.5B parameters."""
    rank: int = Field(16, gt=0)
    """The adapters' rank."""
    alpha: int = Field(32, gt=0)
    """The adapters are scaled by alpha / rank."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the adapters' input."""
    target_modules: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    """Module names; empty means every linear layer but the output head."""


_Size = Annotated[float, Field(ge=0, le=1e9)]


class ResourceSettings(Section):
    check: bool = True
    """Stop a run that the estimate says cannot fit; `false` only warns."""
    require_gpu: Annotated[bool | list[Text], ONE_OR_MANY] = False
    """Stop if torch can use no GPU: `true`, `false`, or the model names for which to do so."""
    gpu_memory_gib: _Size = 0.0
    """Each GPU's usable memory; 0 measures it. Without a GPU, the estimate is for such a card."""
    memory_gib: _Size = 0.0
    """A node's memory; 0 measures it, within any container's limit."""
    disk_gib: _Size = 0.0
    """The free disk, for the run and the model's download together; 0 measures it."""

    def requires_gpu(self, model: str) -> bool:
        if isinstance(self.require_gpu, bool):
            return self.require_gpu
        return model.casefold() in map(str.casefold, self.require_gpu)  # As the hub compares them.


class EvalSettings(Section):
    compare: CompareMode = Field(CompareMode.FAIR, strict=False)
    """The comparison mode for accuracy."""
    max_tasks: int = Field(0, ge=0)
    """Use a seeded sample of each held-out and validation set; 0 means all."""
    max_new_tokens: int = Field(256, gt=0)
    """The longest answer, or the longest turn of an episode."""
    batch_size: int = Field(16, gt=0)
    """Prompts answered at once."""
    variants: int = Field(0, ge=0, le=MOST_VARIANTS)
    """Generated databases to check a held-out or validation match on."""
    keep_distinct: bool = False
    """In `spider` mode, keep DISTINCT."""


class EpisodeTable(EpisodeSettings):
    enabled: bool = False
    """Let the model query the database before it answers, in training and in evaluation."""
    lookup_share: float = Field(0.3, ge=0, le=1)
    """The share of SFT's transcripts that look values up even where the question has them right."""
    mistake_share: float = Field(0.2, ge=0, le=1)
    """The share of SFT's transcripts that make a mistake and mend it."""

    def tokens_after_prompt(self, turn_tokens: int) -> int:
        return self.longest(turn_tokens) if self.enabled else turn_tokens

    def mean_tokens_after_prompt(self, turn_tokens: int) -> int:
        """A cautious guess: a whole batch does not fill every turn and every observation."""
        return max(self.tokens_after_prompt(turn_tokens) // 2, turn_tokens)


class DataSettings(Section):
    folder: str = ""
    """Replaces `{folder}` at the start of a path under `[data]` or `[gsm8k]`."""
    train: str = f"{SAMPLES}train"
    """The SQL training tasks, or empty for none."""
    sft: str = ""
    """Tasks for SFT, in place of `data.train`."""
    validation: str = ""
    """Tasks for the validation hook."""
    test: str = f"{SAMPLES}test"
    """The held-out tasks that give `accuracy`."""
    extra_tests: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")], Text] = Field(
        default_factory=dict
    )
    """More held-out sets, as `{ name = "file" }`."""
    columns: dict[str, Text] = Field(default_factory=dict)
    """Other column names, as `{ question = "Frage" }`, in every file but the samples."""
    databases: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    """Files or folders for the run's own server; with no `postgres`, empty means the samples."""
    postgres: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    """PostgreSQL dumps, or folders of them, for the run's own server."""
    keep: Literal["usable", "runnable"] = "usable"
    """Train on tasks that the audit finds `usable`, or on all that are `runnable`."""

    @field_validator("extra_tests")
    @classmethod
    def _names_are_free(cls, tests: dict[str, str]) -> dict[str, str]:
        if taken := sorted({"train", "validation", "test"}.intersection(tests)):
            raise ValueError(f"the name {taken[0]!r} is reserved; choose another")
        return tests


class Gsm8kSettings(Section):
    train: str = ""
    """The training word problems, or empty for none."""
    validation: str = ""
    """Validation problems. If equal to `gsm8k.train`, a seeded sample is held back."""
    test: str = ""
    """The held-out problems."""
    share: float = Field(1.0, gt=0, le=1)
    """The fraction of the training problems to use, as a seeded sample."""
    validation_size: int = Field(200, gt=0)
    """The size of the sample held back for validation."""
    system: str = "Solve the problem step by step. End with a line of #### and the final number."
    """The system message for problems, or empty for none."""
    # A right answer in the worst form still outranks a wrong one in the best.
    accuracy_weight: _Weight = 1.0
    """The weight of `gsm8k_accuracy`."""
    format_weight: _Weight = 0.2
    """The weight of `gsm8k_format`."""


class LengthSettings(Section):
    weight: _Weight = 0.1
    """The weight of `soft_length`."""
    min_words: int = Field(10, ge=0)
    """The shortest completion that earns all of it."""
    max_words: int = Field(100, gt=0)
    """The longest completion that earns all of it."""
    sql: bool = False
    """Apply it to SQL too. Many queries are short, so lower `length.min_words` as well."""

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is over max_words; lower the one or raise the other")
        return self


def _check_window(steps: list[int]) -> list[int]:
    if len(steps) != 2 or not 1 <= steps[0] <= steps[1]:
        raise ValueError("expected [FIRST, LAST] with 1 <= FIRST <= LAST, such as [6, 15]")
    return steps


Window = Annotated[list[int], AfterValidator(_check_window)]


class ReportSettings(Section):
    sft_window: Window = Field(default=[51, 100])
    """The first and last step over which SFT's step time is averaged."""
    grpo_window: Window = Field(default=[6, 15])
    """The first and last step over which GRPO's step time is averaged."""
