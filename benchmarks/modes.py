"""What each comparison mode gives the 16 published Spider systems, and what it pays wrongly."""

from pathlib import Path

import sqlglot
from sqlglot import exp

from benchmarks import ranking
from benchmarks.report import print_table
from benchmarks.spider_data import by_system, grouped_by_question, spider_folder
from sqlverdict import Verifier
from sqlverdict.evaluation.metrics import tally
from sqlverdict.verdict import CompareMode

_GUESSES = {
    "0 to 999": f"SELECT {', '.join(map(str, range(1000)))}",
    "`count(*)`, plus and minus 1": "SELECT count(*), count(*) + 1, count(*) - 1 FROM {table}",
    "`count(*) * 0 + n`, to 99": (
        f"SELECT {', '.join(f'count(*) * 0 + {n}' for n in range(100))} FROM {{table}}"
    ),
    "Five aggregates of every column": "SELECT {aggregates} FROM {table}",
}


def run(_scratch: Path) -> None:
    accuracy: dict[str, list[str]] = {}
    with Verifier(spider_folder() / "database") as verifier:
        for mode in CompareMode:
            published = mode in (CompareMode.BIRD, CompareMode.SPIDER)
            for system, items in by_system(cut_at_tab=published).items():
                counts = tally(verifier.reward(items, compare=mode).results)
                accuracy.setdefault(system, []).append(
                    f"{100 * counts.matches / counts.scored:.1f}"
                )
        print_table(
            ["System", *(f"`{mode}`" for mode in CompareMode)],
            [(system, *figures) for system, figures in accuracy.items()],
        )
        golds = sorted({(item["db_id"], item["gold_sql"]) for item in grouped_by_question()})
        print_table(["Guesses", f"Paid by `loose`, of {len(golds)}"], guesses_paid(verifier, golds))
        for variants in (0, 16):
            print_table(
                [f"Near mutant, {variants} variants", "Pairs", "Earns more", "Earns less"],
                ranking.tally(ranking.ranked_pairs(verifier, golds, variants)),
            )


def guesses_paid(verifier: Verifier, golds: list[tuple[str, str]]) -> list[tuple[str, int]]:
    """The guesses are made about the first table that gold names."""
    paid = dict.fromkeys(_GUESSES, 0)
    for db_id, gold in golds:
        name = next(sqlglot.parse_one(gold, dialect="sqlite").find_all(exp.Table)).name.lower()
        (table,) = (one for one in verifier.schema(db_id).tables if one.name.lower() == name)
        aggregates = ", ".join(
            f'{function}("{column.name}")'
            for column in table.columns
            for function in ("count", "min", "max", "sum", "avg")
        )
        for kind, template in _GUESSES.items():
            sql = template.format(table=name, aggregates=aggregates)
            item = {"db_id": db_id, "gold_sql": gold, "sql": sql}
            paid[kind] += verifier.reward([item], compare="loose").rewards == [1]
    return list(paid.items())
