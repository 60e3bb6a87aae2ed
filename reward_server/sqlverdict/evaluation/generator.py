"""What evaluation needs of a model: prompts in, texts out. It imports no torch."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages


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
        if n < 1:
            raise InputError(f"n is {n}: ask for 1 completion or more")
        if not 0 <= temperature < math.inf:
            raise InputError(f"temperature is {temperature}: give 0 for greedy decoding, or more")
        return self.complete(prompts, n, temperature, label)

    def answer(self, prompts: Sequence[Messages], label: str = "") -> list[str]:
        """The greedy completion of each prompt."""
        return [text for (text,) in self.generate(prompts, label=label)]

    @abstractmethod
    def complete(
        self, prompts: Sequence[Messages], n: int, temperature: float, label: str
    ) -> list[list[str]]:
        """The work of `generate`, whose arguments have been checked."""
