"""BIRD's execution accuracy: equal sets of rows, exact values, columns in gold's order."""

from sqlverdict.answer import Answer
from sqlverdict.compare.rows import Expected, fits
from sqlverdict.compare.wording import other_count, other_values


def difference(gold: Answer, candidate: Answer, *, complete: bool) -> str | None:
    """None for a match. The candidate's rows are already distinct."""
    wanted = dict.fromkeys(gold.rows)
    if wanted.keys() == set(candidate.rows):
        return None
    if candidate.width != gold.width:
        return other_count(candidate.width, gold.width, "column")
    if len(candidate.rows) != len(wanted):
        return other_count(len(candidate.rows), len(wanted), "distinct row", at_least=not complete)
    if fits(Expected.of_rows(list(wanted)), candidate.rows, ordered=False, tolerant=False):
        return "same rows, other column order"
    return other_values(list(wanted), candidate.rows, tolerant=False)
