"""Verdicts on a schema with no rows, beside those on the real database with 16 variants."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from benchmarks.spider_data import grouped_by_question, spider_folder
from sqlverdict import Verifier
from sqlverdict.protocol import Table

# The rules were chosen on every fourth gold query from the first. These are from the third.
_FIRST, _STRIDE = 2, 4


def as_declared(tables: list[Table], _gold: str) -> str:
    return ";\n".join(table.sql for table in tables)


def without_keys(tables: list[Table], gold: str) -> str:
    """As sql-create-context has them: VARCHAR, unless gold does arithmetic on the column."""

    def column(name: str) -> str:
        word = re.escape(name)
        number = rf"(sum|avg|min|max)\s*\((\w+\.)?{word}\)|{word}\s*[<>]"
        return f'"{name}" {"INTEGER" if re.search(number, gold, re.IGNORECASE) else "VARCHAR"}'

    return "; ".join(
        f"CREATE TABLE {table.name} ({', '.join(column(one.name) for one in table.columns)})"
        for table in tables
    )


def run(_scratch: Path) -> None:
    cases = {(i["db_id"], i["gold_sql"], i["sql"]) for i in grouped_by_question() if "sql" in i}
    golds = set(sorted({case[:2] for case in cases})[_FIRST::_STRIDE])
    chosen = sorted(case for case in cases if case[:2] in golds)
    print(f"{len(chosen):,} distinct published predictions for {len(golds)} Spider dev golds")
    with Verifier(spider_folder() / "database") as verifier:
        schema = cache(verifier.schema)
        real = [{"db_id": db_id, "gold_sql": gold, "sql": sql} for db_id, gold, sql in chosen]
        wanted = verifier.reward(real, variants=16).rewards
        for write in (as_declared, without_keys):
            items = [
                {"db_sql": write(schema(db_id).tables, gold), "gold_sql": gold, "sql": sql}
                for db_id, gold, sql in chosen
            ]
            got = Counter(zip(wanted, verifier.reward(items).rewards, strict=True))
            print(
                f"{write.__name__}: paid {got[0, 1]} of {wanted.count(0)} wrong, "
                f"refused {got[1, 0]} of {wanted.count(1)} right, "
                f"null for {got[0, None] + got[1, None]}"
            )
