"""The tables that say what a run trains on, and what its local rewards pay."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from sqlverdict_train.config.section import ONE_OR_MANY, Section, Text

#: Starts the name of a bundled task file, as in `samples:train`.
SAMPLES = "samples:"
#: Stands for `data.folder` at the start of a path.
FOLDER = "{folder}"


class DataSettings(Section):
    folder: str = ""
    train: Text = f"{SAMPLES}train"
    test: Text = f"{SAMPLES}test"
    extra_tests: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")], Text] = Field(
        default_factory=dict
    )
    databases: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    keep: Literal["usable", "runnable"] = "usable"

    @field_validator("extra_tests")
    @classmethod
    def _names_are_free(cls, tests: dict[str, str]) -> dict[str, str]:
        if taken := sorted({"train", "validation", "test"}.intersection(tests)):
            raise ValueError(f"the name {taken[0]!r} is reserved; choose another")
        return tests

    def held_out(self) -> dict[str, str]:
        return {"test": self.test, **self.extra_tests}


class Gsm8kSettings(Section):
    pass


class LengthSettings(Section):
    pass
