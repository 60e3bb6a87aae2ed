"""Tells honest extra columns from a list of guesses.

An extra column is a rival of an answering column if it holds other values of the same type: had
gold returned those, it would have answered instead. Stored columns, as from `SELECT *`, are no
guesses, unless the same one comes again and again.
"""

from collections.abc import Sequence

from sqlverdict.answer import Row
from sqlverdict.compare.columns import columns_of
from sqlverdict.compare.numbers import to_two_places
from sqlverdict.sql.projections import Kind, Projection

# A year and a label, say.
_MOST_CONSTANTS = 2
# Of any type, and besides one for each of gold's columns.
_MOST_COMPUTED = 6
# A hero has an eye colour, a hair colour and a skin colour.
_MOST_REPEATS = 2
# A price has its tax, its discount and its total.
_MOST_FORMS_OF_A_STORED_COLUMN = 3
# A summary has a count, a sum, an average, the least and the most.
_MOST_IN_A_SUMMARY = 5


def guesses_in(
    rows: Sequence[Row],
    answering: Sequence[int],
    projections: Sequence[Projection] | None,
    *,
    gold_has_constants: bool,
) -> str | None:
    """What makes the other columns guesses, if anything does."""
    columns = columns_of(to_two_places(rows))
    if projections is None:
        projections = [
            Projection(Kind.COMPUTED, frozenset({str(at)}), str(at)) for at in range(len(columns))
        ]
    answers = {columns[at] for at in answering}
    extras = [at for at, column in enumerate(columns) if column not in answers]
    constants = sum(projections[at].kind is Kind.CONSTANT for at in extras)
    if constants > _MOST_CONSTANTS:
        return f"{constants:,} extra constants"
    computed = sum(projections[at].kind is Kind.COMPUTED for at in extras)
    is_stored = all(projections[at].kind is Kind.STORED for at in answering)
    if not is_stored and computed > _MOST_COMPUTED + len(answering):
        return f"{computed:,} extra computed values"
    types = list(map(_types, columns))
    for at in answering:
        rivals = [projections[other] for other in extras if types[other] & types[at]]
        if len(set(columns[at])) > 1:  # A label is no guess at a list.
            rivals = [rival for rival in rivals if rival.kind is not Kind.CONSTANT]
        # The same values may stand in several columns, and the most honest of them answers.
        twins = [projections[other] for other, one in enumerate(columns) if one == columns[at]]
        reasons = [_reason(twin, rivals, len(answering), gold_has_constants) for twin in twins]
        if all(reasons):
            return reasons[0]
    return None


def _reason(
    answer: Projection, rivals: Sequence[Projection], gold_width: int, gold_has_constants: bool
) -> str | None:
    made = [rival for rival in rivals if rival.kind is not Kind.STORED]
    constants = sum(rival.kind is Kind.CONSTANT for rival in rivals)
    if answer.kind is Kind.CONSTANT:
        if not gold_has_constants and (made or (rivals and gold_width == 1)):
            return "a constant answers, beside other values of its type"
    elif constants > 1:
        return f"{constants} constants beside the answer"
    else:
        alike = [rival for rival in rivals if rival.parts == answer.parts]
        repeats = sum(rival == answer for rival in alike) if answer.kind is Kind.STORED else 0
        if repeats > _MOST_REPEATS:
            return f"one stored column {repeats + 1:,} times"
        # The two counts beside their difference show the working.
        forms = [one for one in alike if one.kind is Kind.COMPUTED and one.stem not in answer.terms]
        offsets = sum(form.stem == answer.stem for form in forms)
        is_stored = answer.kind is Kind.STORED
        if len(forms) > (_MOST_FORMS_OF_A_STORED_COLUMN if is_stored else 1):
            return f"one expression in {len(forms) + 1:,} forms"
        if offsets > int(is_stored):
            return "the answer, and the answer plus or minus a constant"
    if answer.kind is not Kind.STORED and len(made) + 1 >= _MOST_IN_A_SUMMARY + gold_width:
        return f"{len(made) + 1:,} computed values side by side"
    return None


def _types(column: Row) -> set[type]:
    return {float if type(cell) is int else type(cell) for cell in column if cell is not None}
