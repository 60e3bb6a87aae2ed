"""The `[report]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from sqlverdict_train.config.section import Section


def _check_window(steps: list[int]) -> list[int]:
    if len(steps) != 2 or not 1 <= steps[0] <= steps[1]:
        raise ValueError("expected [FIRST, LAST] with 1 <= FIRST <= LAST, such as [6, 15]")
    return steps


#: The first and the last step, both included.
Window = Annotated[list[int], AfterValidator(_check_window)]


class ReportSettings(Section):
    sft_window: Window = Field(default=[51, 100])
    grpo_window: Window = Field(default=[6, 15])
