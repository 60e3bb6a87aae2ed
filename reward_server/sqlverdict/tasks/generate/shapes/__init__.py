"""Every shape of query, with its share of the tasks."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from sqlverdict.tasks.generate import selections
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.selections import Select, Selection
from sqlverdict.tasks.generate.shapes import analytic, joins, rows, totals
from sqlverdict.tasks.generate.shapes.parts import Query

Form = Callable[[Random, Selection], Query]


class Shape(NamedTuple):
    name: str
    weight: float
    #: Raises UnfitError.
    draw: Callable[[Random, Database], Query]
    always_joins: bool = False


#: The ways to choose rows, by the ending that each gives a shape's name.
_SELECTIONS: dict[str, Select] = {
    "": selections.everything,
    "_where": selections.filtered,
    "_join": selections.by_parent,
    "_semi_join": selections.with_relatives,
    "_anti_join": selections.without_relatives,
    "_subquery": selections.beside_others,
}
#: What is asked of those rows, with a weight for each of the ways above.
_FORMS: dict[str, tuple[Form, tuple[float, ...]]] = {
    "list": (rows.listing, (4, 7, 5, 4, 3, 2)),
    "distinct": (rows.distinct, (1, 2, 1)),
    "sort": (rows.ordered, (4, 1, 1)),
    "top": (rows.top, (5, 1, 1.5)),
    "count": (totals.count, (2, 5, 4, 2, 1, 1)),
    "count_distinct": (totals.count_distinct, (1, 1, 0.5)),
    "aggregate": (totals.summary, (3, 3, 2, 1, 1)),
    "group_count": (totals.group_count, (2, 2, 1)),
    "group_aggregate": (totals.group_summary, (3, 1)),
    "most_common": (totals.most_common, (2, 0.5, 0.5)),
    "best_group": (totals.best_group, (1,)),
    "by_period": (analytic.by_period, (1, 1, 1)),
    "days_between": (analytic.days_between, (0.3, 0.5)),
    "percentage": (analytic.percentage, (1, 0.3, 0.5)),
    "ratio": (analytic.ratio, (0.2, 0.3)),
    "revenue": (analytic.revenue, (0.3, 0.3, 1)),
    "rank": (analytic.rank, (0.3, 0.4)),
    "top_of_each": (analytic.top_of_each, (0.5, 0.3)),
    "running_total": (analytic.running_total, (0.3, 0.4)),
}


def _ask(form: Form, select: Select, rng: Random, db: Database) -> Query:
    return form(rng, select(rng, db))


def _lookup(rng: Random, db: Database) -> Query:
    return rows.lookup(rng, selections.named(rng, selections.subject(rng, db)))


SHAPES = (
    *(
        Shape(f"{name}{ending}", weight, partial(_ask, form, select), ending == "_join")
        for name, (form, weights) in _FORMS.items()
        for (ending, select), weight in zip(_SELECTIONS.items(), weights, strict=False)
    ),
    Shape("lookup", 2, _lookup),
    Shape("having_count", 2, totals.having_count),
    Shape("having_aggregate", 1, totals.having_summary),
    Shape("set_of_values", 2, analytic.set_of_values),
    Shape("set_of_rows", 2, analytic.set_of_rows, True),
    Shape("pairs", 4, joins.pairs, True),
    Shape("owner_of_top", 1.5, joins.owner_of_top, True),
    Shape("children_count", 4, joins.children_count, True),
    Shape("children_count_with_zero", 0.7, joins.children_count_with_zero, True),
    Shape("most_children", 3, joins.most_children, True),
    Shape("having_children", 3, joins.enough_children, True),
    Shape("children_aggregate", 2, joins.children_summary, True),
    Shape("best_by_children", 1.5, joins.best_by_children, True),
    Shape("group_by_parent", 2, joins.by_parent_category, True),
)
