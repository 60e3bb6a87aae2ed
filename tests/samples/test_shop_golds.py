"""Every gold teaches: it has one right result, and a near miss gets another."""

import re
from collections import Counter

import pytest
import sqlglot

SALE = "status IN ('paid', 'shipped')"


def bag(rows):
    return Counter(
        tuple(round(cell, 6) if isinstance(cell, float) else cell for cell in row) for row in rows
    )


def test_golds_are_single_short_lines_that_ignore_the_clock(shop_golds):
    for gold in shop_golds:
        assert re.fullmatch(r"SELECT [^\n;]{1,220}", gold)
        assert not re.search(r"'now'|current_|random|\w(?<!count)\(\)", gold, re.IGNORECASE)


def test_results_are_more_than_nulls_and_zeros(shop_query, shop_golds):
    for gold in shop_golds:
        assert {cell for row in shop_query(gold) for cell in row} - {None, 0}, gold


def test_rankings_have_no_ties_and_leave_something_out(shop_query, shop_golds):
    rankings = [gold for gold in shop_golds if "ORDER BY" in gold or "LIMIT" in gold]
    assert rankings
    for gold in rankings:
        query = sqlglot.parse_one(gold, "sqlite")
        limit = int(query.args["limit"].expression.name)
        (key,) = query.args["order"].expressions
        keys = shop_query(query.select(key.this, append=False).limit(limit + 1).sql("sqlite"))
        assert len(set(keys) - {(None,)}) == limit + 1, gold


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (SALE, "TRUE"),
        (SALE, "status IN ('paid')"),
        (SALE, "status IN ('shipped')"),
        (SALE, "status NOT IN ('cancelled')"),
        (" / 100.0", ""),
        ("SELECT price / 100.0", "SELECT price / 100"),
        ("unit_price) / 100.0", "unit_price) / 100"),
        ("unit_price", "(SELECT p.price FROM products p WHERE p.id = product_id)"),
        ("quantity * unit_price", "unit_price"),
        ("SUM(quantity)", "COUNT(quantity)"),
        ("WHERE price ", "WHERE price / 100.0 "),
        (" < ", " <= "),
        (" <= ", " < "),
        (" > ", " >= "),
        (" >= ", " > "),
        (" BETWEEN ", " BETWEEN 1 + "),
        ("00 AND ", "00 AND -1 + "),
        (" IS NULL", " = NULL"),
        ("rating IS NOT NULL", "TRUE"),
        ("coupon IS NOT NULL", "TRUE"),
        ("DISTINCT", ""),
        (" DESC", " ASC"),
    ],
)
def test_a_mistake_changes_the_result(shop_query, shop_golds, right, wrong):
    golds = [gold for gold in shop_golds if right in gold]
    if right == "WHERE price ":
        # Against another price, dividing one side is not a slip of units that anyone makes.
        golds = [gold for gold in golds if "(SELECT price" not in gold]
    assert golds
    for gold in golds:
        assert bag(shop_query(gold.replace(right, wrong))) != bag(shop_query(gold)), gold


def test_the_sales_rule_applies_exactly_where_a_question_speaks_of_sales(shop_tasks):
    sales = re.compile(
        r"sale|sold|revenue|bought|buyer|purchase|spent|成交|销售|销量|营收|消费|购买|卖出|售出"
    )
    for task in shop_tasks:
        assert bool(sales.search(task["question"])) == (SALE in task["gold_sql"]), task


def test_money_is_asked_for_and_given_in_dollars(shop_tasks):
    for task in shop_tasks:
        question, gold = task["question"], task["gold_sql"]
        amounts = [int(a or b) for a, b in re.findall(r"\$(\d+)|(\d+)美元", question)]
        assert all(re.search(rf" {100 * amount}\b", gold) for amount in amounts), task
        asks_for_dollars = bool(re.search(r"dollar|(?<!\d)美元", question))
        assert asks_for_dollars == ("/ 100.0" in gold), task


def test_order_counts_only_where_the_question_gives_one(shop_tasks):
    order = re.compile(
        r"first\b(?! order| placed)|most to least|名次|[升降]序|排[序列在]|从低到高|从晚到早|依次"
    )
    for task in shop_tasks:
        assert bool(order.search(task["question"])) == ("ORDER BY" in task["gold_sql"]), task
