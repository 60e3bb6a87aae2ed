"""Making a prompt fit. Its parts are ranked, and it keeps the longest run of them that fits."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from sqlverdict.protocol.values import Value
from sqlverdict.tasks.prompts.joins import Joins
from sqlverdict.tasks.prompts.relevance import Relevance, Scores
from sqlverdict.tasks.prompts.schema_text import Place, SchemaText
from sqlverdict.tasks.prompts.settings import Messages

#: What a prompt can lose. `ddl` is the stored statements' defaults, checks and comments.
STEPS = ("descriptions", "sample_values", "question_values", "ddl", "columns", "tables")

# A text with more characters than this for each token of the limit is not worth tokenizing.
_HOPELESS = 16
# Only a first guess, which the tokenizer corrects.
_CHARACTERS_A_TOKEN = 3

Write = Callable[[str, Sequence[Value]], Messages]


@dataclass(frozen=True)
class TokenLimit:
    """The most `tokens` that a prompt may have, as `count` measures them."""

    count: Callable[[Messages], int]
    tokens: int

    def admits(self, prompt: Messages) -> bool:
        return _length(prompt) <= _HOPELESS * self.tokens and self.count(prompt) <= self.tokens


class _Shrunk(list[dict[str, str]]):
    steps: tuple[str, ...] = ()


def shrunk_steps(prompt: Messages) -> tuple[str, ...]:
    """Of `STEPS`, those that a `PromptBuilder` took to make this prompt fit."""
    return prompt.steps if isinstance(prompt, _Shrunk) else ()


def _shrunk(prompt: Messages, **lost: object) -> Messages:
    marked = _Shrunk(prompt)
    marked.steps = tuple(step for step in STEPS if lost.get(step))
    return marked


class Shrinker:
    """For the prompts on one database."""

    def __init__(self, text: SchemaText) -> None:
        self._text, self._joins = text, Joins(text.tables)
        self._relevance = Relevance(text.tables, text.descriptions, self._joins)

    def fit(
        self, question: str, values: Sequence[Value], write: Write, limit: TokenLimit
    ) -> Messages | None:
        """None if not even the most related table fits."""
        if not limit.admits(write("", ())):  # A huge question would also take long to match.
            return None
        places = [self._joins.place(one.table, one.column) for one in values]
        scores = self._relevance.scores(question, filter(None, places))
        if limit.admits(write(self._text.bare, ())):
            return self._with_every_table(scores, values, write, limit)
        # No part is shorter than a token, so the rest of a huge schema need not be ranked.
        parts = list(islice(self._parts(scores, places), limit.tokens))
        return self._with_some_tables(parts, values, write, limit) if parts else None

    def _with_every_table(
        self, scores: Scores, values: Sequence[Value], write: Write, limit: TokenLimit
    ) -> Messages | None:
        text = self._text
        sampled, described = map(scores.best_first, (text.samples, text.descriptions))

        def keeping(count: int) -> Messages:
            samples = max(count - len(values), 0)
            descriptions = max(samples - len(sampled), 0)
            schema = text.with_comments(described[:descriptions], sampled[:samples])
            return _shrunk(
                write(schema, values[:count]),
                descriptions=descriptions < len(described),
                sample_values=samples < len(sampled),
                question_values=count < len(values),
            )

        return _fullest(keeping, len(values) + len(sampled) + len(described), limit)

    def _with_some_tables(
        self,
        parts: Sequence[list[Place] | int],
        values: Sequence[Value],
        write: Write,
        limit: TokenLimit,
    ) -> Messages | None:
        text = self._text

        def keeping(count: int) -> Messages:
            kept: defaultdict[int, set[int]] = defaultdict(set)
            shown = []
            for part in parts[: count + 1]:
                if isinstance(part, int):
                    shown.append(part)
                    continue
                for table, column in part:
                    kept[table].add(column)
            return _shrunk(
                write(text.part(kept), [values[at] for at in sorted(shown)]),
                descriptions=text.descriptions,
                sample_values=text.samples,
                question_values=len(shown) < len(values),
                ddl=text.style == "ddl",
                columns=any(len(kept[at]) < len(text.tables[at].columns) for at in kept),
                tables=len(kept) < len(text.tables),
            )

        return _fullest(keeping, len(parts) - 1, limit)

    def _parts(self, scores: Scores, values: Sequence[Place | None]) -> Iterator[list[Place] | int]:
        """Best first: columns that go together, or the position of a value in one of them."""
        waiting = {at: place for at, place in enumerate(values) if place}
        for columns in self._joins.in_order(scores.ranked_columns(), scores.tables):
            yield columns
            for at in [at for at, place in waiting.items() if place in columns]:
                del waiting[at]
                yield at


def _fullest(keeping: Callable[[int], Messages], most: int, limit: TokenLimit) -> Messages | None:
    """The prompt that fits where the next does not. Lengths, being cheap, guide the search."""
    prompt = cache(keeping)
    tokens = cache(lambda count: limit.count(prompt(count)))

    def near(characters: float) -> int:
        found = bisect_right(range(most + 1), characters, key=lambda count: _length(prompt(count)))
        return max(found - 1, 0)

    first = near(_CHARACTERS_A_TOKEN * limit.tokens)
    probe = near(_length(prompt(first)) * limit.tokens / max(tokens(first), 1))
    fits, too_long, stride = -1, most + 1, 1
    while too_long - fits > 1:
        if tokens(probe) <= limit.tokens:
            fits, probe = probe, probe + stride
        else:
            too_long, probe = probe, probe - stride
        stride *= 2
        if not fits < probe < too_long:
            probe = (fits + too_long) // 2
    return prompt(fits) if fits >= 0 else None


def _length(prompt: Iterable[dict[str, str]]) -> int:
    return sum(len(message["content"]) for message in prompt)
