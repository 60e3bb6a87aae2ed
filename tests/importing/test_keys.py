"""Keys that are proposed, refused and overruled."""

import csv
import sqlite3

import pytest

from sqlverdict import Verifier
from sqlverdict.errors import InputError

FIRM = {
    "categories.csv": "Code,Label\nAA,x\nBB,y\nCC,z\n",
    "customers.csv": "id,name,manager_id\n1,Al,\n2,Bo,1\n3,Cy,1\n",
    "profiles.csv": "customer_id,kind\n1,AA\n2,BB\n3,CC\n",
    "orders.csv": "Order No,Billing Customer ID,quantity,rep_id\n10,1,1,2\n11,1,2,3\n",
    "lines.csv": "order_no,category_code,paid\n10,AA,1\n10,BB,2\n11,AA,3\n",
}


def test_keys_come_from_names_and_values(imported):
    result = imported(FIRM)
    assert result.keys() == (
        {
            "categories": ["Code"],
            "customers": ["id"],
            "profiles": [],
            "orders": ["Order No"],
            "lines": ["order_no", "category_code"],
        },
        {
            "customers.manager_id": "customers.id",
            "profiles.customer_id": "customers.id",
            "profiles.kind": "categories.Code",
            "orders.Billing Customer ID": "customers.id",
            "lines.order_no": "orders.Order No",
            "lines.category_code": "categories.Code",
        },
    )
    assert result.query("PRAGMA foreign_key_check") == []
    assert "orders.rep_id looks like a foreign key" in result.notes


def test_a_key_that_the_rows_contradict_is_left_out_with_the_reason(imported):
    result = imported(
        {
            "towns.csv": "id,name\n1,a\n1,b\n",
            "people.csv": "id,name\n7,a\n8,b\n",
            "pets.csv": "name,person_id\nRex,7\nTom,9\n",
            "cars.csv": "name,person_id\nVan,007\n",
        }
    )
    assert result.keys() == ({"towns": [], "people": ["id"], "pets": [], "cars": []}, {})
    assert "towns has no primary key: id has 1 more than once" in result.notes
    assert "people.id lacks 1 of the 2 values of pets.person_id, such as 9" in result.notes


def test_small_numbers_do_not_make_a_key_of_a_misleading_name(imported):
    _, foreign = imported(
        {
            "customers.csv": "id,customer_no,orders,manager_level\n1,2,1,1\n2,1,2,1\n",
            "orders.csv": "id,customer_no,id_employee\n1,1,1\n2,2,1\n",
            "employees.csv": "id_employee,name\n1,Al\n2,Bo\n",
            "departments.csv": "id,manager_id\n1,2\n2,1\n",
        }
    ).keys()
    assert foreign == {
        "orders.customer_no": "customers.customer_no",
        "orders.id_employee": "employees.id_employee",
        "departments.manager_id": "employees.id_employee",
    }


def test_a_role_points_to_the_staff_unless_it_has_a_table(imported):
    two = "id,name\n1,Al\n2,Bo\n"
    files = {"sales.csv": "id,cashier_no,SalesPersonID,rep_id,reps\n1,2,1,1,1\n", "staff.csv": two}
    roles = {"sales.cashier_no": "staff.id", "sales.SalesPersonID": "staff.id"}
    assert imported(files).keys()[1] == roles | {"sales.rep_id": "staff.id"}
    assert imported(files | {"field_reps.csv": two}).keys()[1] == roles
    assert imported(files | {"employees.csv": two}).keys()[1] == {}


def test_each_key_can_be_overruled(imported):
    result = imported(
        FIRM,
        primary_keys=["profiles=customer_id", "lines=none"],
        foreign_keys=[
            "orders.rep_id=customers",
            "profiles.kind=none",
            "lines.paid=profiles.customer_id",
        ],
    )
    primary, foreign = result.keys()
    assert (primary["profiles"], primary["lines"]) == (["customer_id"], [])
    assert (foreign["orders.rep_id"], foreign["lines.paid"]) == (
        "customers.id",
        "profiles.customer_id",
    )
    assert "profiles.kind" not in foreign


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"primary_keys": ["lines=order_no"]}, "order_no has 10 more than once"),
        ({"primary_keys": ["customers=manager_id"]}, "manager_id is empty in some rows"),
        ({"primary_keys": ["order=id"]}, "did you mean orders"),
        ({"foreign_keys": ["orders.rep_id=lines"]}, "no primary key of one column"),
        ({"foreign_keys": ["orders.rep_id=lines.order_no"]}, "name a column that is unique"),
        ({"foreign_keys": ["rep_id=customers"]}, "write TABLE.COLUMN"),
        ({"foreign_keys": ["orders.rep_id"]}, "write it as in"),
    ],
)
def test_a_key_that_cannot_hold_is_refused(imported, options, words):
    with pytest.raises(InputError, match=words):
        imported(FIRM, **options)


def test_chinook_comes_back_from_its_csv_exports(imported, shared, tmp_path):
    db = sqlite3.connect(f"file:{shared / 'data/chinook/chinook.sqlite'}?mode=ro", uri=True)
    names = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    for name in names:
        rows = db.execute(f"SELECT * FROM {name}")
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([[column[0] for column in rows.description], *rows])
    result = imported(*tmp_path.glob("*.csv"))
    original = type(result)(
        shared / "data/chinook/chinook.sqlite", {"notes": [], "tables": result.tables.values()}
    )
    assert result.keys() == original.keys()
    assert "'Edinburgh '" in str(result.tables["Customer"])  # So the original spells it.
    for name in names:
        wanted = {
            tuple(c.removesuffix(" 00:00:00").strip() if isinstance(c, str) else c for c in row)
            for row in db.execute(f"SELECT * FROM {name}")
        }
        assert set(result.query(f"SELECT * FROM {name}")) == wanted
    with Verifier(result.path, workers=1) as verifier:
        item = {
            "db_id": result.path.stem,
            "gold_sql": "SELECT count(*) FROM Album",
            "sql": "SELECT 347",
        }
        assert verifier.reward([item], variants=4).results[0].status == "coincidence"
