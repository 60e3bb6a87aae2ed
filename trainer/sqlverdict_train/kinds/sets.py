"""A run's sets of tasks, of all kinds: read, made into examples, and given their SFT targets."""

import logging
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import STEPS, Messages, TokenLimit, shrunk_steps
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds import KINDS, kind_of
from sqlverdict_train.kinds.base import SFT_SET, Example, Keep, PromptContext, TaskCounts, TaskKind
from sqlverdict_train.progress import advanced, working_on

log = logging.getLogger(__name__)


def needs_server(recipe: Recipe) -> bool:
    return any(kind.needs_server and kind.sources(recipe) for kind in KINDS.values())


def has_validation(recipe: Recipe) -> bool:
    """Whether the run has `tasks/validation.jsonl`."""
    return "validation" in set_names(recipe)


def held_out_sets(recipe: Recipe) -> list[str]:
    """The sets that the last stage evaluates on: `test`, then `data.extra_tests`."""
    return ["test", *recipe.data.extra_tests]


def set_names(recipe: Recipe) -> list[str]:
    """Every set that `prepare` writes, each as `tasks/NAME.jsonl`."""
    return list(dict.fromkeys(name for kind in KINDS.values() for name in kind.sources(recipe)))


def sft_set(recipe: Recipe) -> str:
    return SFT_SET if SFT_SET in set_names(recipe) else "train"


def kinds_in(recipe: Recipe, *sets: str) -> list[TaskKind[Any, Any]]:
    """The kinds that any of these sets has."""
    return [kind for kind in KINDS.values() if kind.sources(recipe).keys() & sets]


def keys_for(set_name: str) -> str:
    """The recipe keys that could name a set, for a message."""
    return " or ".join(kind.key(set_name) for kind in KINDS.values())


def kind_settings(recipe: Recipe) -> dict[str, str]:
    """The `saved_settings` of every kind."""
    return {k: v for kind in KINDS.values() for k, v in kind.saved_settings(recipe).items()}


def read_sets(recipe: Recipe) -> dict[str, dict[str, list[Any]]]:
    """The recipe's tasks by set, then by kind. It needs neither a server nor torch."""
    sets: dict[str, dict[str, list[Any]]] = {name: {} for name in set_names(recipe)}
    for name in ("train", "test"):
        if name not in sets:
            raise InputError(f"bad recipe: no {name} set: set {keys_for(name)}")
    for kind in KINDS.values():
        own = kind.read_sets(recipe)
        own.setdefault(SFT_SET, own.get("train", []))
        for name, by_kind in sets.items():
            if own.get(name):
                by_kind[kind.name] = own[name]
    return sets


def add_counts(parts: Sequence[TaskCounts]) -> TaskCounts:
    counts = TaskCounts(
        read=sum(part["read"] for part in parts),
        findings=dict(sum((Counter(part["findings"]) for part in parts), Counter())),
        dropped=sum(part["dropped"] for part in parts),
        too_long=sum(part["too_long"] for part in parts),
        used=sum(part["used"] for part in parts),
    )
    steps = sum((Counter(part.get("shrunk_by", {})) for part in parts), Counter[str]())
    return _with_shrunk(counts, sum(part.get("shrunk", 0) for part in parts), steps)


def count_shrunk(counts: TaskCounts, prompts: Iterable[Messages]) -> TaskCounts:
    """`counts`, with what was done to make these prompts fit."""
    taken = list(filter(None, map(shrunk_steps, prompts)))
    return _with_shrunk(counts, len(taken), Counter(step for steps in taken for step in steps))


def _with_shrunk(counts: TaskCounts, prompts: int, steps: Counter[str]) -> TaskCounts:
    counts = counts.copy()
    counts.pop("shrunk", None)
    counts.pop("shrunk_by", None)
    if prompts:
        counts["shrunk"] = prompts
        counts["shrunk_by"] = {step: steps[step] for step in STEPS if steps[step]}
    return counts


def describe_shrunk(counts: Mapping[str, Any]) -> str:
    """Of a set's `TaskCounts`. Empty if no prompt was shrunk."""
    steps = ", ".join(f"{step} {count}" for step, count in counts.get("shrunk_by", {}).items())
    return f"{counts['shrunk']} shrunk to fit (losing {steps})" if counts.get("shrunk") else ""


def shorter_prompt_cure(shrink: bool) -> str:
    return "shorten the question or prompt.template" if shrink else "set prompt.shrink=true"


@dataclass(frozen=True)
class ExampleMaker:
    """Audits tasks and writes their prompts. One over `token_limit` is shrunk, or else left out."""

    context: PromptContext
    count_tokens: Callable[[Messages], int]
    token_limit: int

    @cached_property
    def _count(self) -> Callable[[Messages], int]:
        """Remembers the last few, since the builder has just measured the prompt that it gives."""
        counted = lru_cache(32)(lambda messages: self.count_tokens(list(map(dict, messages))))
        return lambda prompt: counted(tuple(tuple(message.items()) for message in prompt))

    @cached_property
    def _context(self) -> PromptContext:
        if self.token_limit == sys.maxsize:
            return self.context
        return replace(self.context, limit=TokenLimit(self._count, self.token_limit))

    def make(
        self,
        name: str,
        tasks: Sequence[Any],
        keep: Keep,
        *,
        kind: TaskKind[Any, Any],
        max_tasks: int = 0,
        seed: int = 0,
        variants: int = 0,
    ) -> tuple[list[Example], TaskCounts]:
        kept, findings = kind.audit(name, tasks, self.context.client, keep, variants)
        if not kept:
            raise InputError(_nothing_left(name, keep, findings))
        examples = [one for one, size in self.sized(name, kind, kept) if size <= self.token_limit]
        dropped, too_long = len(tasks) - len(kept), len(kept) - len(examples)
        if 0 < max_tasks < len(examples):
            # Task files are often sorted by database, so a prefix would be a biased sample.
            examples = random.Random(seed).sample(examples, max_tasks)
        counts = TaskCounts(
            read=len(tasks),
            findings=findings,
            dropped=dropped,
            too_long=too_long,
            used=len(examples),
        )
        counts = count_shrunk(counts, (one["prompt"] for one in examples))
        self.announce(name, kind, keep, counts)
        return examples, counts

    def announce(self, name: str, kind: TaskKind[Any, Any], keep: Keep, counts: TaskCounts) -> None:
        reasons = [f"{counts['dropped']} not {keep}"] if kind.needs_server else []
        if self.token_limit < sys.maxsize:  # A model on a server has no tokenizer here.
            reasons.append(f"{counts['too_long']} with a prompt over {self.token_limit} tokens")
        reasons += filter(None, [describe_shrunk(counts)])
        log.info(
            "%s: using %d of %d %s%s%s",
            *(name, counts["used"], counts["read"], kind.noun),
            *(f"; {', '.join(reasons)}" if reasons else "", _list_findings(counts["findings"])),
        )

    def sized(
        self, name: str, kind: TaskKind[Any, Any], tasks: Sequence[Any]
    ) -> list[tuple[Example, int]]:
        """Each task's example, and the tokens of its prompt. At least one fits."""
        # A dataset takes its columns from its first row, so every row has those of every kind.
        blank = {column: value for one in KINDS.values() for column, value in one.blank.items()}
        with working_on(f"Measuring the {len(tasks)} prompts of {name}"):
            kind.prefetch(tasks, self._context)
            rows, sizes = [], []
            for task in tasks:
                rows.append(blank | kind.example(task, self._context) | {"kind": kind.name})
                sizes.append(self._count(rows[-1]["prompt"]))
                advanced()
        if min(sizes) > self.token_limit:
            raise InputError(
                f"every prompt of {name} is over the limit of {self.token_limit} tokens (the "
                f"shortest has {min(sizes)}): raise prompt.max_tokens, "
                f"{shorter_prompt_cure(self.context.settings.shrink)}, or use a model with a "
                "longer context"
            )
        return list(zip(rows, sizes, strict=True))


def sft_target(example: Example, answer_in: str | None = None) -> Messages | None:
    """None for a task that has only its result, such as the expected rows."""
    return KINDS[kind_of(example)].sft_target(example, answer_in)


def taught(
    examples: Sequence[Example], answer_in: str | None = None
) -> list[tuple[Messages, Messages]]:
    """The prompt and the target of each example that has one."""
    pairs = [(one["prompt"], target) for one in examples if (target := sft_target(one, answer_in))]
    if not pairs:
        raise InputError(
            "SFT has nothing to teach, because no training task has gold SQL or a worked solution: "
            "add --set stages=grpo, or name tasks that have gold SQL in data.sft"
        )
    return pairs


def _list_findings(findings: dict[str, int]) -> str:
    listed = ", ".join(f"{finding} {count}" for finding, count in findings.items())
    return f" (audit: {listed})" if listed else ""


def _nothing_left(name: str, keep: str, findings: dict[str, int]) -> str:
    if keep == "usable":
        cure = "see `sqlverdict audit`; data.keep=runnable keeps every task whose gold runs"
    else:
        cure = "see `sqlverdict audit`"
    return f"no task of {name} is {keep}{_list_findings(findings)}: {cure}"
