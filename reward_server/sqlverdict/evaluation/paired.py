"""Two models on the same tasks: what the second fixed and broke, and whether chance explains it."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from sqlverdict.evaluation.intervals import Interval, difference_interval, paired_p_value
from sqlverdict.evaluation.records import Outcome

Pair = tuple[Outcome, Outcome]


@dataclass(frozen=True)
class Comparison:
    #: The tasks that count: those at fault on neither side.
    pairs: list[Pair]
    left_out: list[Pair]

    @property
    def fixed(self) -> list[Pair]:
        """With several samples, those where a greater share is right."""
        return [(a, b) for a, b in self.pairs if b.share > a.share]

    @property
    def broken(self) -> list[Pair]:
        return [(a, b) for a, b in self.pairs if b.share < a.share]

    @property
    def difference(self) -> float:
        """The second's accuracy less the first's. It needs at least one pair."""
        return float(sum(self._differences) / len(self.pairs))

    @property
    def interval(self) -> Interval:
        return difference_interval(self._differences)

    @property
    def p_value(self) -> float:
        return paired_p_value(self._differences)

    @property
    def _differences(self) -> list[Fraction]:
        return [b.share - a.share for a, b in self.pairs]

    def as_json(self) -> dict[str, Any]:
        return {
            "paired": len(self.pairs),
            "fixed": len(self.fixed),
            "broken": len(self.broken),
            "difference": self.difference,
            "interval": list(self.interval),
            "p_value": self.p_value,
        }

    def describe(self) -> str:
        low, high = (100 * end for end in self.interval)
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        return (
            f"fixed {len(self.fixed):,} and broke {len(self.broken):,} of {len(self.pairs):,} "
            f"tasks: {100 * self.difference:+z.1f} points "
            f"(95% interval {low:+z.1f} to {high:+z.1f}; {chance})"
        )


def compare_pairs(pairs: Iterable[Pair]) -> Comparison:
    """A prompt that was too long counts as wrong, or the shorter context would be favoured."""
    comparison = Comparison([], [])
    for a, b in pairs:
        at_fault = a.is_task_fault or b.is_task_fault
        (comparison.left_out if at_fault else comparison.pairs).append((a, b))
    return comparison
