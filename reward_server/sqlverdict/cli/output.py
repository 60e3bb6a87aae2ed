"""Results to standard output, progress to standard error. Users' text stays text."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"-?[\d,]*\.?\d+%?|-|")
_LOG_PROGRESS_EVERY_S = 10.0
# Into a pipe, a table is never wrapped.
_PIPE_WIDTH = 10_000


def print_result(text: str) -> None:
    print(_escaped(text), flush=True)


def print_note(text: str) -> None:
    print(_escaped(text), file=sys.stderr, flush=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    cells = [[_escaped(str(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, header in enumerate(headers):
        numeric = all(_NUMBER.fullmatch(row[at]) for row in cells)
        table.add_column(
            Text(_escaped(header)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in cells:
        table.add_row(*map(Text, row))
    if title:
        print_result(title)
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done: a bar on a terminal, lines in a log."""
    if sys.stderr.isatty():
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda count: bar.advance(task, count)
        return
    done, logged_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, logged_at
        done += count
        if time.monotonic() - logged_at >= _LOG_PROGRESS_EVERY_S:
            logged_at = time.monotonic()
            print_note(f"{label}: {done:,} of {total:,}")

    yield advance


def _escaped(text: str) -> str:
    """Control characters spelt out, so that data cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
