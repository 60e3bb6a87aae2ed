"""The `[reward]` table: the server's options, and the rewards that the trainer adds to them."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from sqlverdict.episodes.turns import OBSERVATION, PROBE, SOLUTION
from sqlverdict.protocol import RewardOptions
from sqlverdict.protocol.scores import Scores
from sqlverdict.sql.extraction.thinking import TAG
from sqlverdict.tasks.prompts import PromptSettings, names_mark
from sqlverdict.verdict import TASK_FAULTS, Status
from sqlverdict_train.config.hooks import hook_tables
from sqlverdict_train.config.sections import LengthSettings, Section
from sqlverdict_train.config.user_code import check_path

THINK = "<think>"
#: Where the server looks for a query first, when `answer_in` names no place.
ANSWER_TAGS = ("<solution>", "<answer>", "<final_answer>")
#: What `soft_length` pays at best, less what it pays at worst.
LENGTH_SPAN = 0.9

# TRL adds rewards up in 32 bits, which can close a gap of this share of their size.
_ROUNDING = 1e-6
_ASKS = re.compile(
    r"First reason between <\S+> and </\S+>(?:, then give the query in a \S+ block)?\."
)
# The sentence of `asking_for`, which has to stay last.
_WHERE = " Put the query between "


class CustomReward(Section):
    path: str
    """An installed `module:name`, or `path/to/file.py:name`: a function, or a callable's class."""
    weight: float = Field(1.0, ge=-1e9, le=1e9)
    """Multiplies its rewards. With 0 it is only logged."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keywords of the function, or arguments of the class's constructor."""
    name: str = Field("", pattern=r"^[\w.-]{0,64}$")
    """Its name in metrics and charts; empty means the function's or class's own."""

    @field_validator("path")
    @classmethod
    def _names_a_function(cls, path: str) -> str:
        return check_path(path, "name")


class RewardSettings(RewardOptions):
    """`for_reward` gives the keys that the server knows."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    format_weight: float = Field(0.0, ge=0, le=1e9, strict=True)
    """The weight of `sql_format`, which pays for one block of reasoning and then one answer."""
    think_in: str = THINK
    """The tag round the reasoning that SFT teaches and `sql_format` pays for."""
    custom: Annotated[list[CustomReward], BeforeValidator(hook_tables)] = Field(
        default_factory=list
    )

    @model_validator(mode="after")
    def _tags_can_be_told_apart(self) -> Self:
        check_think_in(self.think_in, self.answer_in if self.is_thinking_set() else "")
        return self

    def is_thinking_set(self) -> bool:
        return self.format_weight > 0 or self.think_in != THINK


def check_think_in(think_in: object, answer_in: str | None) -> None:
    if not (isinstance(think_in, str) and think_in.isascii() and TAG.fullmatch(think_in)):
        raise ValueError(
            f"think_in is {think_in!r:.40}: write a tag such as <think> (in a shell, in quotes)"
        )
    if think_in.lower() in (ANSWER_TAGS if answer_in is None else (answer_in.lower(),)):
        raise ValueError(
            f"think_in is {think_in}, where the query is looked for: give think_in and answer_in "
            "a tag each, such as <think> and <answer>"
        )


def check_episode_tags(answer_in: str | None, think_in: str) -> None:
    if answer_in not in (None, SOLUTION):
        raise ValueError(
            f"an episode ends with {SOLUTION}, and reward.answer_in is {answer_in}: remove it, or "
            "set episodes.enabled=false"
        )
    if think_in.lower() in (PROBE, OBSERVATION, SOLUTION):
        raise ValueError(f"episodes use {think_in}: choose another reward.think_in")


def asking_to_think(prompt: PromptSettings, reward: RewardSettings) -> PromptSettings:
    """With a sentence that asks for the paid format, unless the prompt's own words name its tag."""
    if not reward.format_weight:
        return prompt
    sentence = f"First reason between {reward.think_in} and </{reward.think_in[1:]}"
    sentence += "." if reward.answer_in else ", then give the query in a ```sql block."
    # A saved recipe has the sentence already, perhaps for another tag.
    system, template = (_ASKS.sub(sentence, text) for text in (prompt.system, prompt.template))
    if not names_mark(f"{system}\n{template}", reward.think_in):
        if system:
            words, *where = system.partition(_WHERE)
            system = f"{words} {sentence}{''.join(where)}"
        else:  # Some chat templates have no system role.
            template = f"{sentence}\n{template}"
    return prompt.model_copy(update={"system": system, "template": template})


def check_ranking(reward: RewardSettings, length: LengthSettings, grpo: Mapping[str, Any]) -> None:
    """Raises `ValueError` if form could lift a wrong answer as high as a right one."""
    weights = grpo.get("reward_weights", [1.0])
    if not reward.format_weight or not _is_one_number(weights):
        return  # Other weights are refused with the rest of TRL's options.
    if grpo.get("multi_objective_aggregation") == "normalize_then_sum":
        raise ValueError(
            "reward.format_weight could lift a wrong answer over a right one, because "
            'grpo.multi_objective_aggregation = "normalize_then_sum" stretches each reward by its '
            'spread in the group: use "sum_then_normalize", or set reward.format_weight=0'
        )
    right, wrong = ({name: weights[0] * pay for name, pay in side.items()} for side in _pay(reward))
    worst, best = min(right, key=right.__getitem__), max(wrong, key=wrong.__getitem__)
    by_length = length.weight * LENGTH_SPAN if length.sql else 0.0
    size = max(abs(right[worst]), abs(wrong[best])) + length.weight + reward.format_weight
    room = right[worst] - wrong[best] - by_length
    if reward.format_weight < room - _ROUNDING * size:
        return
    keys = ["reward.scores", *["reward.partial_credit"] * bool(reward.partial_credit)]
    keys += ["grpo.reward_weights"] * ("reward_weights" in grpo)
    keys += ["length.weight"] * bool(by_length)
    lower = f"well under {room:g}" if math.isfinite(room) and room > 0 else "to 0"
    raise ValueError(
        f"reward.format_weight ({reward.format_weight:g}) could lift a wrong answer to or over a "
        f"right one, because {worst} may earn only {right[worst]:g} and {best} {wrong[best]:g}"
        f"{f', with {by_length:g} more for its length' if by_length else ''}: set it {lower}, or "
        f"widen the gap with {' or '.join(keys)}"
    )


def _is_one_number(weights: object) -> bool:
    return isinstance(weights, list) and len(weights) == 1 and isinstance(weights[0], int | float)


def _pay(reward: RewardSettings) -> tuple[dict[str, float], dict[str, float]]:
    """The extremes of what the server pays a right answer, and a wrong one."""
    scores = Scores(reward.scores, reward.partial_credit)
    right = {"a match": scores.match}
    if reward.variants:
        right["an unchecked match"] = scores.unchecked
    # A database's test suite gives coincidences even without variants.
    failures = (one for one in Status if one not in (*TASK_FAULTS, Status.MATCH))
    wrong = {f"the status {one}": scores.reward(one, 0.0) or 0.0 for one in failures}
    wrong["a near miss"] = scores.reward(Status.MISMATCH, 1.0) or 0.0
    return right, wrong
