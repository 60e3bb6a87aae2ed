"""What evaluation needs of a model: prompts in, texts out. It imports no torch."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlverdict.episodes import Episode, EpisodeSettings, Vocabulary
from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages

#: A few answers that never end are usual. Over this share, the limit decides the accuracy.
MANY_CUT_OFF = 0.2


@dataclass(frozen=True)
class Reply:
    """One completion, and how it ended."""

    text: str
    #: It stopped at the limit on new tokens, and not by itself.
    cut_off: bool = False
    #: Thinking that a server gave apart from the answer. It is kept, and never judged.
    reasoning: str | None = None
    #: A server's words, where it refused the prompt as longer than the model's context.
    too_long: str | None = None
    #: Only for the end of an episode: its counts, and its `transcript`.
    episode: dict[str, Any] | None = None


#: A prompt's position, and all of its replies.
Answered = tuple[int, list[Reply]]


class Conversations(ABC):
    """A model's side of many episodes, each known by its row."""

    vocabulary = Vocabulary()
    #: The most that are under way together. An interruption loses those.
    at_once = 256

    @abstractmethod
    def next_turns(self, episodes: Mapping[int, Episode]) -> list[Reply]:
        """A turn for each, in their order. One that has no room for it gets `too_long`."""

    def goes_on(self, has_episodes: bool) -> bool:
        """Processes that generate together must all take a turn while any of them has one."""
        return has_episodes

    def finish(self, rows: Sequence[int]) -> None:  # noqa: B027
        """These have ended."""


class Generator(ABC):
    """A model that completes chat prompts. A subclass implements `complete`."""

    #: The longest prompt that the model takes, as `count_tokens` measures it.
    token_limit: int = sys.maxsize

    def count_tokens(self, prompt: Messages) -> int:
        """A generator that has no tokenizer counts none, and so is offered every prompt."""
        return 0

    def generate(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> list[list[str]]:
        """`n` completions of each prompt, in the prompts' order. Temperature 0 is greedy.

        With a `label`, progress is reported under it.
        """
        check_sampling(n, temperature)
        return self.complete(prompts, n, temperature, label)

    def answer(self, prompts: Sequence[Messages], label: str = "") -> list[str]:
        """The greedy completion of each prompt."""
        return [text for (text,) in self.generate(prompts, label=label)]

    @abstractmethod
    def complete(
        self, prompts: Sequence[Messages], n: int, temperature: float, label: str
    ) -> list[list[str]]:
        """The work of `generate`, whose arguments have been checked."""

    def stream(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> Iterator[Answered]:
        """Each prompt's `n` replies as soon as they are ready, in any order.

        A generator overrides this if it can hand some over early, or knows how each one ended.
        """
        for at, texts in enumerate(self.generate(prompts, n, temperature, label)):
            yield at, list(map(Reply, texts))

    def replies(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> list[list[Reply]]:
        """All that `stream` gives, in the prompts' order."""
        found = dict(self.stream(prompts, n, temperature, label))
        return [found[at] for at in range(len(prompts))]

    @contextmanager
    def conversations(
        self,
        prompts: Sequence[Messages],
        settings: EpisodeSettings,
        temperature: float = 0.0,
        label: str = "",
    ) -> Iterator[Conversations]:
        """A row for each prompt. A generator that has tokens overrides this, and joins those."""
        yield ChatConversations(self, prompts, temperature)


class ChatConversations(Conversations):
    """Each turn is asked for with all the messages so far."""

    def __init__(
        self, generator: Generator, prompts: Sequence[Messages], temperature: float
    ) -> None:
        self._generator, self._prompts, self._temperature = generator, prompts, temperature

    def next_turns(self, episodes: Mapping[int, Episode]) -> list[Reply]:
        chats = [
            [*self._prompts[row], *map(_filled, one.messages)] for row, one in episodes.items()
        ]
        return [reply for (reply,) in self._generator.replies(chats, 1, self._temperature)]


class StreamingGenerator(Generator):
    """A subclass implements `stream`, which calls `check_sampling`."""

    def complete(
        self, prompts: Sequence[Messages], n: int, temperature: float, label: str
    ) -> list[list[str]]:
        return [[one.text for one in some] for some in self.replies(prompts, n, temperature, label)]

    @abstractmethod
    def stream(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> Iterator[Answered]: ...


def _filled(message: dict[str, str]) -> dict[str, str]:
    """Some servers refuse a request that has an empty turn."""
    return message if message["content"].strip() else message | {"content": "(no reply)"}


def check_sampling(n: int, temperature: float) -> None:
    if n < 1:
        raise InputError(f"n is {n}: ask for 1 completion or more")
    if not 0 <= temperature < math.inf:
        raise InputError(f"temperature is {temperature}: give 0 for greedy decoding, or more")
