"""An episode as tokens. Turns are joined, and what the model has seen is never rendered again.

A chat template may rewrite earlier turns, as Qwen3's does when it drops their thinking, and text
that is decoded and encoded again need not give the tokens that were sampled.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from sqlverdict.episodes import Episode, Vocabulary
from sqlverdict.errors import InputError
from sqlverdict.evaluation.generator import Conversations, Reply
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.modeling.models import encode
from sqlverdict_train.modeling.replies import STAND_IN, frame_of, rendered
from sqlverdict_train.progress import Progress

_OBSERVED = "Xq7result7qX"


def vocabulary_of(tokenizer: PreTrainedTokenizerBase) -> Vocabulary:
    return Vocabulary(
        lambda text: len(tokenizer.encode(text, add_special_tokens=False, verbose=False)),
        frozenset(token.content for token in tokenizer.added_tokens_decoder.values()),
    )


class TurnJoiner:
    """What the chat template puts between one turn of the model and its next.

    `ends` are the tokens at which generation stops.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, ends: Collection[int]
    ) -> None:
        self.tokenizer, self.ends = tokenizer, set(ends)
        asked = [{"role": "user", "content": "?"}]
        chat = [*asked, {"role": "assistant", "content": STAND_IN}]
        chat.append({"role": "user", "content": _OBSERVED})
        encode(tokenizer, chat, settings)
        self._frame = frame_of(tokenizer, asked, settings)
        _, has_turn, self._between = rendered(tokenizer, chat, settings).partition(STAND_IN)
        if not has_turn or self._between.count(_OBSERVED) != 1:
            raise InputError(
                "the model's chat template shows only one turn, so it cannot take part in "
                "episodes: choose another model, or do without episodes"
            )
        before = self._tokens(self._between.partition(_OBSERVED)[0])
        tail, marks = self._tokens(self._frame.tail), tokenizer.added_tokens_decoder
        # gpt-oss has one mark for a turn that ends generation, and another for it in a history.
        other = [token for token in before if token in marks and marks[token].content.strip()][:1]
        self._closed_at = len(_through(before, ends) or _through(before, other))
        #: What the model writes to end a turn. GLM stops at the mark that opens the user's.
        self.closing = _through(tail, ends) or _through(before, ends) or [tokenizer.eos_token_id]

    def observation(self, text: str) -> list[int]:
        """From the end of a turn to where the model writes again."""
        return self._tokens(self._between.replace(_OBSERVED, text))[self._closed_at :]

    def transcript(
        self, messages: Sequence[Mapping[str, Any]], think_in: str
    ) -> tuple[list[int], list[int]]:
        """The tokens after the prompt, and 1 for each that is taught."""
        tokens: list[int] = []
        mask: list[int] = []
        for message in messages:
            is_turn = message["role"] == "assistant"
            if is_turn:
                more = self._tokens(self._frame.as_written(message["content"], think_in))
                more += self.closing
            else:
                more = self.observation(message["content"])
            tokens += more
            mask += [int(is_turn and message.get("weight", 1))] * len(more)
        return tokens, mask

    def text(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _through(tokens: list[int], ends: Collection[int]) -> list[int]:
    """Up to the first of `ends` and with it, or nothing if there is none."""
    return tokens[: next((at + 1 for at, token in enumerate(tokens) if token in ends), 0)]


class Sampled(NamedTuple):
    tokens: list[int]
    #: Only from vLLM in training: each token's log-probability, and what it was drawn from.
    log_probs: list[float] | None = None
    support: list[list[int]] | None = None


@dataclass
class Trajectory:
    """All that follows a prompt. The lists are of one length."""

    tokens: list[int] = field(default_factory=list)
    #: 1 for a token that the model wrote.
    mask: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    support: list[list[int]] = field(default_factory=list)
    #: Where the model's last turn begins.
    last_turn: int = 0

    def add(self, sampled: Sampled, *, is_own: bool) -> None:
        """What was not sampled is certain, as in TRL's own loop."""
        self.tokens += sampled.tokens
        self.mask += [int(is_own)] * len(sampled.tokens)
        self.log_probs += sampled.log_probs or [0.0] * len(sampled.tokens)
        self.support += sampled.support or [[token] for token in sampled.tokens]

    def cut(self, length: int) -> None:
        for values in (self.tokens, self.mask, self.log_probs, self.support):
            del values[length:]


class TokenConversations(Conversations):
    """`sample` is called once a round, even with no rows. `room` is its longest input."""

    def __init__(
        self,
        joiner: TurnJoiner,
        prompts: Sequence[list[int]],
        sample: Callable[[list[list[int]]], Sequence[Sampled]],
        room: int,
        label: str = "",
    ) -> None:
        self.vocabulary = vocabulary_of(joiner.tokenizer)
        self.trajectories = [Trajectory() for _ in prompts]
        self._joiner, self._prompts, self._sample = joiner, prompts, sample
        self._room = room
        self._progress = Progress(label, len(prompts)) if label else None
        self._finished = 0

    def next_turns(self, episodes: Mapping[int, Episode]) -> list[Reply]:
        rows = [row for row, one in episodes.items() if not one.turns or self._show(row, one)]
        inputs = [self._prompts[row] + self.trajectories[row].tokens for row in rows]
        replies = {}
        for row, sampled in zip(rows, self._sample(inputs), strict=True):
            # A padded batch fills up the rows that end early.
            length = len(_through(sampled.tokens, self._joiner.ends)) or None
            trajectory = self.trajectories[row]
            trajectory.last_turn = len(trajectory.tokens)
            trajectory.add(sampled, is_own=True)
            trajectory.cut(trajectory.last_turn + (length or len(sampled.tokens)))
            replies[row] = Reply(self._joiner.text(sampled.tokens[:length]), length is None)
        no_room = Reply("", too_long="the context has no room for another turn")
        return [replies.get(row, no_room) for row in episodes]

    def finish(self, rows: Sequence[int]) -> None:
        self._finished += len(rows)
        # The first few to end say nothing of how long the rest will take.
        if self._progress and 2 * self._finished >= min(self.at_once, len(self._prompts)):
            self._progress.reach(self._finished)

    def _show(self, row: int, episode: Episode) -> bool:
        """Adds the episode's observation, if that leaves room for a turn."""
        joiner, trajectory = self._joiner, self.trajectories[row]
        turn, kept = trajectory.tokens[trajectory.last_turn :], episode.messages[-2]["content"]
        length, shown = len(turn), joiner.observation(episode.observation)
        if len(kept) < len(joiner.text(turn)):  # The rest was a result that the model made up.
            length = bisect_left(range(length), len(kept), key=lambda n: len(joiner.text(turn[:n])))
            shown = joiner.closing + shown
        if len(self._prompts[row]) + trajectory.last_turn + length + len(shown) > self._room:
            return False
        trajectory.cut(trajectory.last_turn + length)
        trajectory.add(Sampled(shown), is_own=False)
        return True
