"""What can be said of a candidate query or a task, and what it is worth."""

from enum import StrEnum


class Status(StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    COINCIDENCE = "coincidence"
    NO_SQL = "no_sql"
    REJECTED = "rejected"
    ERROR = "error"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    GOLD_ERROR = "gold_error"
    UNKNOWN_DB = "unknown_db"


class CompareMode(StrEnum):
    FAIR = "fair"
    LOOSE = "loose"
    BIRD = "bird"
    SPIDER = "spider"


class Finding(StrEnum):
    """Something that the audit found about a task."""

    UNKNOWN_DB = "unknown_db"
    EMPTY_DB = "empty_db"
    GOLD_ERROR = "gold_error"
    GOLD_TOO_SLOW = "gold_too_slow"
    EMPTY_RESULT = "empty_result"
    ONLY_NULL = "only_null"
    ALL_ROWS_TIE = "all_rows_tie"
    READS_CLOCK = "reads_clock"
    DUPLICATE = "duplicate"
    CONFLICTING_GOLD = "conflicting_gold"
    NEEDS_VARIANTS = "needs_variants"
    CUT_TIE = "cut_tie"
    BROKEN_ALTERNATIVE = "broken_alternative"
    ONLY_ZERO = "only_zero"
    MISTYPED_VALUE = "mistyped_value"
    MISTYPED_COLUMN = "mistyped_column"
    DATE_AS_NUMBER = "date_as_number"
    NUMBERS_AS_TEXT = "numbers_as_text"
    NULL_SORTS_FIRST = "null_sorts_first"
    BARE_COLUMN = "bare_column"
    INNER_TIE = "inner_tie"
    UNORDERED_LIST = "unordered_list"
    ABSENT_VALUE = "absent_value"
    UNCHECKED = "unchecked"


#: Findings that leave a task usable.
NOTES = frozenset(
    {
        Finding.CONFLICTING_GOLD,
        Finding.NEEDS_VARIANTS,
        Finding.CUT_TIE,
        Finding.BROKEN_ALTERNATIVE,
        Finding.ABSENT_VALUE,
        Finding.UNCHECKED,
    }
)

#: The task is at fault, so the candidate is neither paid nor punished: its reward is null.
TASK_FAULTS = frozenset({Status.GOLD_ERROR, Status.UNKNOWN_DB})

DEFAULT_SCORES = {
    status: float(status is Status.MATCH) for status in Status if status not in TASK_FAULTS
}


class Cause(StrEnum):
    """Why a candidate got its status, for programs. A result's `detail` says it in words."""

    COLUMN_COUNT = "column_count"
    ROW_COUNT = "row_count"
    VALUES = "values"
    ROW_ORDER = "row_order"
    COLUMN_ORDER = "column_order"
    NUMBER_TYPE = "number_type"
    GUESSES = "guesses"
    TEST_SUITE = "test_suite"
    VARIANT = "variant"
    CONSTANT = "constant"
    SYNTAX = "syntax"
    UNKNOWN_TABLE = "unknown_table"
    UNKNOWN_COLUMN = "unknown_column"
    UNKNOWN_FUNCTION = "unknown_function"
    BUDGET = "budget"
