"""The bounds of an episode."""

from pydantic import BaseModel, ConfigDict, Field

MOST_TURNS = 64
#: An allowance for an observation's tags and notes, and the chat template's marks round it.
_FRAME_TOKENS = 64


class EpisodeSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )

    max_turns: int = Field(5, ge=1, le=MOST_TURNS)
    """The model's turns, with the one that answers."""
    max_rows: int = Field(5, ge=1, le=1000)
    """The rows that an observation shows."""
    max_cell_chars: int = Field(80, ge=8, le=10_000)
    """The characters of a cell that it shows."""
    max_observation_tokens: int = Field(256, ge=64, le=100_000)
    """Its longest text. Where there is no tokenizer, three bytes count as a token."""

    def longest(self, turn_tokens: int) -> int:
        """The tokens that can follow the prompt, if each turn has at most `turn_tokens`."""
        between = self.max_observation_tokens + _FRAME_TOKENS
        return self.max_turns * turn_tokens + (self.max_turns - 1) * between
