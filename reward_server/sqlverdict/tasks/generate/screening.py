"""Decides whether a gold can teach: it passes the audit, and no near miss would be paid."""

from collections.abc import Sequence

from sqlverdict.client.scorer import Scorer
from sqlverdict.tasks.generate.near_misses import near_misses
from sqlverdict.verdict import Status

_SLOW_S = 2.0


def faults_of(
    scorer: Scorer,
    db_id: str,
    golds: Sequence[str],
    most_rows: int | None = None,
    variants: int = 0,
) -> list[str | None]:
    """Why each gold is unfit, as a phrase that many can share, or None. Cheap checks go first."""
    faults: list[str | None] = [None] * len(golds)
    if not golds:
        return faults
    items = [{"db_id": db_id, "sql": gold} for gold in golds]
    for at, result in enumerate(scorer.execute_batch(items, most_rows or 1, max_cell_chars=1)):
        if result.status != "ok":
            faults[at] = "cannot run"
        elif not result.rows:
            faults[at] = "return no rows"
        elif result.truncated and most_rows:
            faults[at] = f"return over {most_rows} rows"

    def left() -> list[int]:
        return [at for at, fault in enumerate(faults) if fault is None]

    misses = [(at, *miss) for at in left() for miss in near_misses(golds[at]).items()]
    items = [{"db_id": db_id, "gold_sql": golds[at], "sql": miss} for at, miss, _ in misses]
    verdicts = scorer.reward(items, variants=variants).results
    for (at, _, slip), verdict in zip(misses, verdicts, strict=True):
        if verdict.status is Status.MATCH:
            faults[at] = f"give the same result as a near miss ({slip})"
    audited = left()
    items = [{"db_id": db_id, "gold_sql": golds[at]} for at in audited]
    for at, findings in zip(audited, scorer.audit(items, slow_s=_SLOW_S), strict=True):
        if findings:
            faults[at] = f"fail the audit ({next(iter(findings))})"
    return faults
