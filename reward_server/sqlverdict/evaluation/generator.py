"""What evaluation needs of a model: prompts in, texts out. It imports no torch."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


#: A prompt's position, and all of its replies.
Answered = tuple[int, list[Reply]]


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


def check_sampling(n: int, temperature: float) -> None:
    if n < 1:
        raise InputError(f"n is {n}: ask for 1 completion or more")
    if not 0 <= temperature < math.inf:
        raise InputError(f"temperature is {temperature}: give 0 for greedy decoding, or more")
