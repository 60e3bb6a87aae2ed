"""db/shop.sql builds a sound database that has the awkward cases in it."""

import pytest


def test_keys_and_constraints_hold(shop_query):
    assert shop_query("PRAGMA integrity_check") == [("ok",)]
    assert shop_query("PRAGMA foreign_key_check") == []
    assert shop_query(
        'SELECT t.name, k."table" FROM sqlite_schema t, pragma_foreign_key_list(t.name) k '
        "ORDER BY 1, 2"
    ) == [("order_items", "orders"), ("order_items", "products"), ("orders", "customers")]


def test_schema_is_small_enough_for_a_short_prompt(shop_query):
    widths = dict(
        shop_query(
            "SELECT t.name, COUNT(*) FROM sqlite_schema t, pragma_table_info(t.name) "
            "WHERE t.type = 'table' GROUP BY t.name"
        )
    )
    assert set(widths) == {"customers", "products", "orders", "order_items"}
    assert max(widths.values()) <= 6


@pytest.mark.parametrize(
    "rows",
    [
        "customers WHERE email IS NULL",
        "customers WHERE name GLOB '[一-龥]*'",
        "customers WHERE id NOT IN (SELECT customer_id FROM orders)",
        "products WHERE rating IS NULL",
        "products WHERE name GLOB '[一-龥]*'",
        "products WHERE id NOT IN (SELECT product_id FROM order_items)",
        "orders WHERE coupon IS NULL",
        "orders WHERE shipped_on IS NULL",
        "order_items JOIN products ON id = product_id WHERE unit_price < price",
    ],
)
def test_has(shop_query, rows):
    assert shop_query(f"SELECT 1 FROM {rows} LIMIT 1")


@pytest.mark.parametrize(
    "rows",
    [
        "orders WHERE id NOT IN (SELECT order_id FROM order_items)",
        "orders JOIN customers ON customers.id = customer_id WHERE ordered_on < joined_on",
        "orders WHERE ordered_on IS NOT date(ordered_on) OR shipped_on IS NOT date(shipped_on)",
        "customers WHERE joined_on IS NOT date(joined_on)",
        "products WHERE typeof(price) != 'integer'",
        "order_items WHERE typeof(unit_price) != 'integer'",
    ],
)
def test_has_no(shop_query, rows):
    assert shop_query(f"SELECT * FROM {rows}") == []
