"""What each verdict earns, and the `scores` that would teach a policy the wrong order."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, Literal

from sqlverdict.verdict import DEFAULT_SCORES, Status

#: The key of `scores` for a match that no variant could check.
UNCHECKED: Final = "unchecked"
ScoreName = Status | Literal["unchecked"]

_FAILURES = (Status.NO_SQL, Status.REJECTED, Status.ERROR, Status.TIMEOUT, Status.LIMIT)
# 0.2 + 0.5 * 0.8 is a little over 0.6.
_ROUNDING = 1e-12
_DEFAULTS = {str(status): score for status, score in DEFAULT_SCORES.items()}


class RankingWarning(UserWarning):
    """`scores` pay a worse answer more than a better one. They are applied all the same."""


def is_unchecked(result: Mapping[str, Any]) -> bool:
    """A result has `variants_checked` only where variants were asked for."""
    return bool(result.get("variants_checked") == 0 and result["status"] == Status.MATCH)


class Scores:
    """A request's `scores` and `partial_credit`, over the defaults."""

    def __init__(self, named: Mapping[ScoreName, float], partial_credit: float) -> None:
        self._named = named
        self._of = {**_DEFAULTS, **{str(name): score for name, score in named.items()}}
        self.match, self.mismatch = self._of[Status.MATCH], self._of[Status.MISMATCH]
        self.unchecked = self._of.get(UNCHECKED, self.match)
        self._headroom = partial_credit * (self.match - self.mismatch)

    def reward(self, status: str, overlap: float) -> float | None:
        """A coincidence that is a near miss has an overlap too, unless `scores` sets its pay."""
        if overlap and (status == Status.MISMATCH or status not in self._named):
            return self.mismatch + self._headroom * overlap
        return self._of.get(status)

    def inversions(self, *, variants: bool) -> Iterator[str]:
        """A sentence for each way in which a further answer earns more than a nearer one."""
        wrong = [Status.MISMATCH, *[Status.COINCIDENCE] * variants, *_FAILURES]
        if rivals := [status for status in wrong if self._of[status] >= self.match]:
            yield (
                f"scores pay {self._list(rivals)} at least as much as a match ({self.match:g}), "
                "so a right answer is not preferred; pay a match the most"
            )
        if better := [status for status in _FAILURES if self._of[status] > self.mismatch]:
            example = "DROP TABLE" if Status.REJECTED in better else "an answer that fails"
            yield (
                f"scores pay {self._list(better)} more than a mismatch ({self.mismatch:g}), so "
                f"{example} earns more than an honest mistake; "
                f"set each to {self.mismatch:g} or less"
            )
        if variants:
            yield from self._inversions_on_variants()

    def _inversions_on_variants(self) -> Iterator[str]:
        best = self.mismatch + self._headroom
        least = best - _ROUNDING * max(abs(best), 1)
        rival = f"a mismatch ({'up to ' if self._headroom else ''}{best:g})"
        near_miss = self.reward(Status.COINCIDENCE, float(bool(self._headroom))) or 0.0
        if near_miss < least:
            cure = "leave coincidence out" if self._headroom else f"set coincidence to {best:g}"
            yield (
                f"scores pay a coincidence ({near_miss:g}) less than {rival}, so a query that is "
                f"right on the real database earns less than one that is wrong on it; {cure}"
            )
        if self.unchecked > self.match:
            yield (
                f"scores pay an unchecked match ({self.unchecked:g}) more than a checked one "
                f"({self.match:g}); set unchecked to {self.match:g} or less"
            )
        elif UNCHECKED in self._named and self.unchecked < least:
            yield (
                f"scores pay an unchecked match ({self.unchecked:g}) less than {rival}, so on such "
                f"a task a right answer earns less than a wrong one; set unchecked to {best:g} "
                "or more"
            )

    def _list(self, statuses: list[Status]) -> str:
        return ", ".join(f"{status} ({self._of[status]:g})" for status in statuses)
