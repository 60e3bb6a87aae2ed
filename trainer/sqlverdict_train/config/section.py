"""What every table of a recipe is built from."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Stage = Literal["sft", "grpo"]
Text = Annotated[str, Field(min_length=1)]

ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Section(BaseModel):
    # TOML has `inf`, and cannot hold the null that it would otherwise be saved as.
    model_config = ConfigDict(extra="forbid", strict=True, ser_json_inf_nan="constants")
