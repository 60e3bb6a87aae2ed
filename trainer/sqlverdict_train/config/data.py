"""The tables that say what a run trains on, and what its local rewards pay."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sqlverdict_train.config.section import ONE_OR_MANY, Section, Text

#: Starts the name of a bundled task file, as in `samples:train`.
SAMPLES = "samples:"
#: Stands for `data.folder` at the start of a path.
FOLDER = "{folder}"

_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class DataSettings(Section):
    """The text-to-SQL tasks. An empty source means none."""

    folder: str = ""
    train: str = f"{SAMPLES}train"
    sft: str = ""
    validation: str = ""
    test: str = f"{SAMPLES}test"
    extra_tests: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")], Text] = Field(
        default_factory=dict
    )
    columns: dict[str, Text] = Field(default_factory=dict)
    databases: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    keep: Literal["usable", "runnable"] = "usable"

    @field_validator("extra_tests")
    @classmethod
    def _names_are_free(cls, tests: dict[str, str]) -> dict[str, str]:
        if taken := sorted({"train", "validation", "test"}.intersection(tests)):
            raise ValueError(f"the name {taken[0]!r} is reserved; choose another")
        return tests

    def held_out(self) -> dict[str, str]:
        """The SQL side only; `recipes.sources.held_out_sets` covers a whole recipe."""
        return {**({"test": self.test} if self.test else {}), **self.extra_tests}


class Gsm8kSettings(Section):
    """The word problems. An empty source means none."""

    train: str = ""
    validation: str = ""
    test: str = ""
    share: float = Field(1.0, gt=0, le=1)
    validation_size: int = Field(200, gt=0)
    system: str = "Solve the problem step by step. End with a line of #### and the final number."
    # A right answer in the worst form still outranks a wrong one in the best.
    accuracy_weight: _Weight = 1.0
    format_weight: _Weight = 0.2


class LengthSettings(Section):
    weight: _Weight = 0.1
    min_words: int = Field(10, ge=0)
    max_words: int = Field(100, gt=0)
    sql: bool = False

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is over max_words; lower the one or raise the other")
        return self
