"""Whether the prompt, the chat template, SFT's answers and the rewards agree on reasoning."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase, TrainerState
from trl import GRPOConfig

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages, names_mark
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds import SQL, kind_of
from sqlverdict_train.kinds.base import Example
from sqlverdict_train.kinds.grading import try_custom_rewards
from sqlverdict_train.kinds.reasoning import THINKING_TAGS
from sqlverdict_train.kinds.sets import sft_set, sft_target
from sqlverdict_train.modeling.replies import last_tag, thinks_first
from sqlverdict_train.progress import advanced
from sqlverdict_train.rewards.sql_format import closing_tag, is_well_formed

log = logging.getLogger(__name__)

_STEPS = r"step[ -]by[ -]step|chain[ -]of[ -]thought|逐步|一步一步"
_THINKING = re.compile(
    rf"\b(?:think(?:ing)?|reason(?:ing)?|thought process)\b|{_STEPS}|思考|推理", re.I
)
_DENIAL = re.compile(r"\b(?:no|not|never|without|omit|skip)\b|n['’]t\b|不要|无需", re.IGNORECASE)
_CLAUSE = re.compile(r"[.,;:!?\n。，]")

_Taught = Sequence[tuple[Example, Messages]]


def check_reasoning(
    recipe: Recipe, tokenizer: PreTrainedTokenizerBase, made: Mapping[str, Sequence[Example]]
) -> None:
    """`made` has each set's examples. It also tries the user's reward functions on one of them."""
    runs_grpo, teachers = "grpo" in recipe.stages, {}
    if "sft" in recipe.stages:
        teachers["SFT"] = _taught(recipe, made[sft_set(recipe)])
    if runs_grpo and recipe.hooks.gold_fallback.enabled:
        teachers["the gold fallback"] = _taught(recipe, made["train"])
    think_in = recipe.reward.think_in
    reasons = any(thinks_first(reply, think_in) for some in teachers.values() for _, reply in some)
    ending = last_tag(tokenizer, made["train"][0]["prompt"], recipe.prompt)
    if (is_paid := runs_grpo and recipe.reward.format_weight > 0) or reasons:
        _check_template(recipe, ending, is_paid=is_paid)
    if is_paid:
        _check_answer_tag(recipe, tokenizer)
        _check_asked(recipe, made["train"], ending)
    for teacher, taught in teachers.items():
        sql = [pair for pair in taught if kind_of(pair[0]) == SQL.name]
        _check_form(recipe, teacher, sql, ending)
        _check_lengths(recipe, teacher, taught, tokenizer)
    if runs_grpo and recipe.reward.custom:
        try_custom_rewards(recipe, made["train"], _trial_batch(recipe, tokenizer, made["train"][0]))


def _trial_batch(
    recipe: Recipe, tokenizer: PreTrainedTokenizerBase, example: Example
) -> dict[str, Any]:
    """One group, each of whose samples is the answer that SFT would teach."""
    reply = sft_target(example, recipe.reward.answer_in) or [{"role": "assistant", "content": "?"}]
    tokens = tokenizer.encode(reply[-1]["content"], add_special_tokens=False, verbose=False)
    row: dict[str, Any] = {**example, "completions": reply[-1:], "completion_ids": tokens}
    if recipe.episodes.enabled:
        row["transcript"] = reply
    row["prompts"] = row.pop("prompt")
    size = recipe.grpo.get("num_generations", GRPOConfig.num_generations) or 1
    return {name: [value] * size for name, value in row.items()} | {
        "trainer_state": TrainerState(max_steps=1),
        "log_metric": lambda *_, **__: None,
        "log_extra": lambda *_, **__: None,
    }


def _taught(recipe: Recipe, examples: Sequence[Example]) -> _Taught:
    return [(one, reply) for one in examples if (reply := sft_target(one, recipe.reward.answer_in))]


def _check_template(recipe: Recipe, ending: str, *, is_paid: bool) -> None:
    think_in, model = recipe.reward.think_in, recipe.model.name
    if ending in THINKING_TAGS and ending != think_in:
        raise InputError(
            f"the chat template of {model} opens the reasoning with {ending}, and reward.think_in "
            f"is {think_in}: add --set 'reward.think_in={ending}'"
        )
    if ending == closing_tag(think_in):
        problem = (
            f"the chat template of {model} closes {think_in} before the model writes, so its "
            "reasoning would be a second block: switch thinking on in prompt.chat_template_kwargs "
            "(such as enable_thinking = true), or choose another reward.think_in"
        )
        if is_paid:
            raise InputError(problem)
        log.warning("Warning: %s", problem)


def _check_answer_tag(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> None:
    answer_in = recipe.reward.answer_in or ""
    tokens = tokenizer.encode(answer_in, add_special_tokens=False)
    if answer_in and not str(tokenizer.decode(tokens, skip_special_tokens=True)).strip():
        raise InputError(
            f"{answer_in} is a special token of {recipe.model.name}, which is removed before a "
            "reply is judged: choose another reward.answer_in"
        )


def _check_asked(recipe: Recipe, examples: Sequence[Example], ending: str) -> None:
    """A task's own system message or whole prompt replaces the recipe's words."""
    think_in = recipe.reward.think_in
    prompts = (one["prompt"] for one in examples if kind_of(one) == SQL.name)
    silent = sum(not any(names_mark(m["content"], think_in) for m in one) for one in prompts)
    if silent and ending != think_in:
        log.warning(
            "Warning: reward.format_weight pays for reasoning in %s, and %d training prompts do "
            "not ask for it: name it in those tasks' own system message or prompt",
            *(think_in, silent),
        )


def _check_form(recipe: Recipe, teacher: str, taught: _Taught, ending: str) -> None:
    reward, bare, unpaid = recipe.reward, 0, []
    always = reward.format_weight > 0 or ending in (reward.think_in, *THINKING_TAGS)
    always |= recipe.prompt.chat_template_kwargs.get("enable_thinking") is True
    for example, reply in taught:
        if not thinks_first(reply, reward.think_in):
            bare += always or _asks_to_think(example["prompt"], recipe)
        elif reward.format_weight and not is_well_formed(
            reply[-1]["content"], reward.think_in, reward.answer_in
        ):
            unpaid.append(example["question"])
    if bare:
        log.warning(
            "Warning: the prompt asks for thinking, and %s teaches bare SQL for %d of %d tasks, "
            "which trains the model to skip it: give those tasks a `reasoning` column, or %s",
            *(teacher, bare, len(taught)),
            "add --set stages=grpo" if teacher == "SFT" else "switch hooks.gold_fallback off",
        )
    if unpaid:
        log.warning(
            "Warning: the format reward would not pay %d of the answers that %s teaches, such as "
            "that to %.80r: check their `reasoning` for stray tags",
            *(len(unpaid), teacher, unpaid[0]),
        )


def _asks_to_think(prompt: Messages, recipe: Recipe) -> bool:
    """A question may well be about "the reason", so single words count only in instructions."""
    whole = "\n".join(message["content"] for message in prompt)
    if any(names_mark(whole, tag) for tag in (recipe.reward.think_in, *THINKING_TAGS)):
        return True
    system = [message["content"] for message in prompt if message["role"] == "system"]
    clauses = _CLAUSE.split("\n".join([*system, recipe.prompt.template]))
    if re.search(_STEPS, whole, re.IGNORECASE):
        clauses += [one for one in _CLAUSE.split(whole) if re.search(_STEPS, one, re.IGNORECASE)]
    requests = filter(None, map(_THINKING.search, clauses))
    return any(not _DENIAL.search(found.string[: found.start()]) for found in requests)


def _check_lengths(
    recipe: Recipe, teacher: str, taught: _Taught, tokenizer: PreTrainedTokenizerBase
) -> None:
    limits = {"eval.max_new_tokens": recipe.eval.max_new_tokens} if teacher == "SFT" else {}
    if "grpo" in recipe.stages:
        if own := recipe.grpo.get("max_completion_length"):
            limits["grpo.max_completion_length"] = own
        else:
            limits["eval.max_new_tokens"] = recipe.eval.max_new_tokens
    sizes = []
    for _, reply in taught:
        advanced()
        turns = [turn["content"] for turn in reply[::2]]
        encoded = tokenizer(turns, add_special_tokens=False, verbose=False)["input_ids"]
        sizes.append(max(map(len, encoded)) + 1)  # With the end token.
    outcome = "the model will be cut off in them" if teacher == "SFT" else "it leaves them out"
    for key, limit in limits.items():
        if over := sum(size > limit for size in sizes):
            log.warning(
                "Warning: %d of the %d answers that %s teaches are over %s (%d), so %s: raise it "
                "to %d, or shorten them",
                *(over, len(sizes), teacher, key, limit, outcome, max(sizes)),
            )
