"""Spider's easy, medium, hard and extra, from the parse tree that its task files carry."""

from typing import Any

_LIKE = 9


def spider_hardness(tree: object) -> str | None:
    if not isinstance(tree, dict):
        return None
    try:
        clauses, nested, breadth = _clauses(tree), _nested(tree), _breadth(tree)
    except (KeyError, IndexError, TypeError):
        return None
    simple = clauses <= 1 and breadth == 0
    if nested:
        return "hard" if simple and nested == 1 else "extra"
    if simple:
        return "easy"
    if (clauses <= 1 and breadth <= 2) or (clauses == 2 and breadth <= 1):
        return "medium"
    if (clauses <= 2 and breadth > 2) or (clauses == 3 and breadth <= 2):
        return "hard"
    return "extra"


def _conditions(tree: dict[str, Any]) -> list[Any]:
    """Comparisons, and the words "and" and "or" between them."""
    return [*tree["from"]["conds"], *tree["where"], *tree["having"]]


def _clauses(tree: dict[str, Any]) -> int:
    present = sum(bool(tree[name]) for name in ("where", "groupBy", "orderBy"))
    joins = max(0, len(tree["from"]["table_units"]) - 1)
    loose = sum(part == "or" or part[1] == _LIKE for part in _conditions(tree))
    return int(present + (tree["limit"] is not None) + joins + loose)


def _nested(tree: dict[str, Any]) -> int:
    operands = [operand for part in _conditions(tree) for operand in part[3:5]]
    operands += [tree[name] for name in ("intersect", "except", "union")]
    return sum(isinstance(operand, dict) for operand in operands)


def _breadth(tree: dict[str, Any]) -> int:
    selected = tree["select"][1]
    sort_keys = tree["orderBy"][1] if tree["orderBy"] else []
    # As in the published levels, a NOT and a connective in HAVING count as aggregates.
    parts = [*selected, *tree["where"][::2], *tree["groupBy"], *tree["having"]]
    parts += [column for key in sort_keys for column in key[1:] if column]
    aggregates = sum(bool(part[0]) for part in parts)
    counts = (aggregates, len(selected), len(tree["where"]), len(tree["groupBy"]))
    return sum(count > 1 for count in counts)
