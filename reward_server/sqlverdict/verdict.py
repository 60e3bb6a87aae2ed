"""What can be said of a candidate query or a task, and what it is worth."""

from enum import StrEnum
from typing import Self


class _Described(StrEnum):
    """Each member has one `description`, in Markdown, from which the manual's tables are made."""

    description: str

    def __new__(cls, value: str, description: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.description = description
        return member


class Status(_Described):
    """The verdict on a candidate."""

    MATCH = "match", "The result equals the gold query's."
    MISMATCH = "mismatch", "The result differs; `detail` says how."
    COINCIDENCE = "coincidence", "It matched on the real database and differed on a variant."
    NO_SQL = "no_sql", "The completion holds no query."
    REJECTED = "rejected", "It is not exactly one read-only query, or it uses randomness."
    ERROR = "error", "The database refused it; `detail` has the message."
    TIMEOUT = "timeout", "It exceeded its budget of steps or CPU time."
    LIMIT = "limit", "It exceeded a limit on length, rows or memory."
    GOLD_ERROR = (
        "gold_error",
        "No gold query runs, `gold_rows` is not a table, the database is unreadable, or `db_sql` "
        "cannot be built or cannot judge the task.",
    )
    UNKNOWN_DB = "unknown_db", "No database has this name; `detail` suggests close ones."


class CompareMode(StrEnum):
    FAIR = "fair"
    LOOSE = "loose"
    BIRD = "bird"
    SPIDER = "spider"


class Finding(_Described):
    """Something that the audit found about a task."""

    UNKNOWN_DB = "unknown_db", "The database is missing."
    EMPTY_DB = "empty_db", "No table has a row."
    GOLD_ERROR = "gold_error", "The gold query cannot run."
    GOLD_TOO_SLOW = "gold_too_slow", "It takes more than `--slow-s` seconds of CPU."
    EMPTY_RESULT = "empty_result", "It returns no rows."
    ONLY_NULL = "only_null", "It returns only NULL."
    ALL_ROWS_TIE = "all_rows_tie", "LIMIT chooses among rows that all tie."
    READS_CLOCK = "reads_clock", "The result depends on the date."
    DUPLICATE = "duplicate", "It repeats a question on one database. The first usable task stays."
    CONFLICTING_GOLD = "conflicting_gold", "A duplicate has a different answer."
    NEEDS_VARIANTS = "needs_variants", "Only variants tell right answers from wrong ones."
    CUT_TIE = "cut_tie", "LIMIT or OFFSET cuts through a tie, which `fair` allows for."
    BROKEN_ALTERNATIVE = "broken_alternative", "One of several gold queries fails."
    ONLY_ZERO = "only_zero", "It returns only 0, or 0 and NULL, so `SELECT 0` would match."
    MISTYPED_VALUE = (
        "mistyped_value",
        "A stored value differs from a literal only by case, spaces or a letter: `tier = 'go1d'`.",
    )
    MISTYPED_COLUMN = "mistyped_column", "SQLite reads a column name as text: `ORDER BY 'price'`."
    DATE_AS_NUMBER = (
        "date_as_number",
        "A date is used as a number, which gives its year: `shipped_on - ordered_on`.",
    )
    NUMBERS_AS_TEXT = (
        "numbers_as_text",
        "Numbers are compared or sorted as text, so `'90'` exceeds `'150'`.",
    )
    NULL_SORTS_FIRST = (
        "null_sorts_first",
        "`ORDER BY rating LIMIT 1` picks a NULL. Write `NULLS FIRST` if that is meant.",
    )
    BARE_COLUMN = "bare_column", "An ungrouped column comes from an arbitrary row of its group."
    INNER_TIE = "inner_tie", "A subquery or window function chooses arbitrarily among rows."
    UNORDERED_LIST = "unordered_list", "A list such as `group_concat` has no defined order."
    ABSENT_VALUE = "absent_value", "It tests for text that resembles nothing stored."
    UNCHECKED = "unchecked", "Variants cannot check this task's matches."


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

#: The task is at fault, so the candidate is neither rewarded nor penalised: its reward is null.
TASK_FAULTS = frozenset({Status.GOLD_ERROR, Status.UNKNOWN_DB})

DEFAULT_SCORES = {
    status: float(status is Status.MATCH) for status in Status if status not in TASK_FAULTS
}


class Cause(_Described):
    """Why a candidate got its status, for programs. A result's `detail` says it in words."""

    COLUMN_COUNT = "column_count", "The number of columns differs."
    ROW_COUNT = "row_count", "The number of rows differs."
    VALUES = "values", "Some values differ."
    ROW_ORDER = "row_order", "Only the order of the rows differs."
    COLUMN_ORDER = "column_order", "Only the order of the columns differs."
    NUMBER_TYPE = "number_type", "An integer stands for a float, or the reverse."
    GUESSES = "guesses", "The extra columns are a list of guesses."
    TEST_SUITE = "test_suite", "The results differ on a test suite's database."
    VARIANT = "variant", "The candidate differs or fails on a variant."
    CONSTANT = "constant", "The answer does not depend on the data."
    SYNTAX = "syntax", "The query does not parse."
    UNKNOWN_TABLE = "unknown_table", "A table does not exist."
    UNKNOWN_COLUMN = "unknown_column", "A column does not exist."
    UNKNOWN_FUNCTION = "unknown_function", "A function does not exist."
    BUDGET = "budget", "The query ran out of steps or CPU time."
