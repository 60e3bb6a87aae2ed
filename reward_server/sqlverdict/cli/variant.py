"""`sqlverdict variant`."""

from pathlib import Path
from typing import Annotated

import typer

from sqlverdict.cli.options import Compare, Databases, KeepDistinct, Server, open_scorer
from sqlverdict.cli.output import print_note
from sqlverdict.errors import InputError
from sqlverdict.verdict import CompareMode


def variant(
    db_id: Annotated[str, typer.Argument(metavar="DB_ID", help="The task's database.")],
    gold_sql: Annotated[str, typer.Argument(metavar="GOLD_SQL", help="Exactly as it was judged.")],
    number: Annotated[int, typer.Argument(metavar="NUMBER", help="A result's `counterexample`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The SQLite file to create.")],
    db: Databases = None,
    server: Server = None,
    compare: Compare = CompareMode.FAIR,
    keep_distinct: KeepDistinct = False,
) -> None:
    """Write out a counterexample as a SQLite file.

    That is the generated database on which a candidate turned out to be a coincidence.
    """
    with open_scorer(db, server) as scorer:
        image = scorer.variant(
            db_id, gold_sql, number, compare=compare, keep_distinct=keep_distinct
        )
    try:
        with out.open("xb") as file:  # never over a file, which may be a real database
            file.write(image)
    except OSError as error:
        raise InputError(f"{out} cannot be created: {error.strerror}; choose another") from None
    print_note(f"wrote variant {number} to {out}")
