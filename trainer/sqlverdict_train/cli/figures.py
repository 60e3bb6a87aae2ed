"""A run's held-out figures in a terminal, as `train` and `report` print them."""

import re
import textwrap
from collections.abc import Sequence

from sqlverdict.cli.output import print_result, print_table
from sqlverdict_train.reports.held_out import HeldOutSet
from sqlverdict_train.reports.run_report import RunReport

_WIDTH = 80


def print_held_out(title: str, sets: Sequence[HeldOutSet], *, with_failures: bool = False) -> None:
    for one in sets:
        if one is not sets[0]:
            print_result("")
        print_table(*one.accuracy_table(), title=f"{title} on {one.name}")
        for sentence in (*one.notes(), *one.describe_comparisons()):
            print_wrapped(sentence)
        headers, rows = one.failure_table()
        if with_failures and rows and not one.is_part:
            print_result("")
            print_table(headers, rows)


def print_remarks(run: RunReport) -> None:
    """What holds for the whole run: its shrunk prompts, and its control or how to get one."""
    for text in filter(None, (*run.describe_shrunk(), run.describe_control())):
        print_wrapped(text)


def print_wrapped(sentence: str) -> None:
    """A number stays on the line of its unit."""
    joined = re.sub(r"(?<=\d) (?=s\b)", "\N{NO-BREAK SPACE}", sentence)
    lines = textwrap.fill(joined, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    print_result(lines.replace("\N{NO-BREAK SPACE}", " "))
