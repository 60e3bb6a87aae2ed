import json

import numpy as np
import pytest

from sqlverdict.errors import InputError, InvalidRequestError
from sqlverdict.settings import FrameworkOptions, ServerSettings
from sqlverdict.tasks.labels import as_item, read_label

GOLD = "SELECT 1"
TASK = {"db_id": "a", "gold_sql": GOLD}


@pytest.mark.parametrize(
    ("label", "task"),
    [
        (TASK | {"question": "?"}, TASK),
        (json.dumps(TASK), TASK),
        (json.dumps(json.dumps(TASK)), TASK),
        ({"DB_ID": "a", "SQL": GOLD}, TASK),
        ({"db_id": "a", "gt_sql": GOLD, "query": "How many?"}, TASK),
        ({"db_id": "a", "sql": {"select": []}, "query": GOLD}, TASK),
        ({"db_id": "a", "gold_sql": None, "sql": GOLD, "gold_rows": "", "ordered": None}, TASK),
        ({"db_id": "a", "solution": GOLD}, TASK),
        ({"db_id": "b", "verifier_metadata": TASK}, TASK),
        ({"ground_truth": json.dumps(TASK)}, TASK),
        (TASK | {"db_id": 7, "ordered": "FALSE"}, TASK | {"db_id": "7", "ordered": False}),
        *(({name: "a", "sql": GOLD}, TASK) for name in ("db", "Database", "db_name")),
        (TASK | {"database": "CREATE TABLE t (x)"}, TASK),
        (TASK | {"ordered": np.nan, "gold_rows": np.nan}, TASK),
        (TASK | {"db_id": np.int64(7), "ordered": 0.0}, TASK | {"db_id": "7", "ordered": False}),
        (TASK | {"gold_rows": [[1]]}, TASK),
        (GOLD, {"gold_sql": GOLD}),
        ([GOLD, GOLD], {"gold_sql": [GOLD, GOLD]}),
        (json.dumps([GOLD]), {"gold_sql": [GOLD]}),
        (json.dumps([GOLD, GOLD]), {"gold_sql": [GOLD, GOLD]}),
        ({"gold_sql": np.array([GOLD, GOLD])}, {"gold_sql": [GOLD, GOLD]}),
        ({"gold_rows": []}, {"gold_rows": []}),
        ({"gold_rows": '[[1, "x"]]', "query": "Which?"}, {"gold_rows": [[1, "x"]]}),
        ({"gold_rows": np.array([[1, 2]])}, {"gold_rows": [[1, 2]]}),
    ],
)
def test_labels_as_people_write_them(label, task):
    assert read_label(label, "label") == task


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("", "is the label's column set"),
        (None, "is the label's column set"),
        ({"db_id": "a", "answer": GOLD}, "it has db_id, answer"),
        (str(TASK), "write it with json.dumps"),
        (3, "expected a query"),
        (TASK | {"ordered": "maybe"}, "ordered"),
    ],
)
def test_a_label_that_cannot_be_read(label, words):
    with pytest.raises(InvalidRequestError, match=f"^here.*{words}"):
        as_item({"db_id": "a"} | read_label(label, "here"), "", "here")


@pytest.mark.parametrize("ordered", [np.True_, np.int64(1), 1.0, " Yes"])
def test_the_order_as_a_table_holds_it(ordered):
    assert as_item(read_label(TASK | {"ordered": ordered}, "here"), "", "here").ordered is True


def test_options_in_a_query_string():
    text = 'compare=fair&scores={"error":-1}&compare=spider&keep_distinct=True&scores.mismatch=.1'
    assert FrameworkOptions.parse(f"&{text}&variants=4&task_fault_reward=0") == FrameworkOptions(
        compare="spider",
        keep_distinct=True,
        variants=4,
        scores={"error": -1, "mismatch": 0.1},
        task_fault_reward=0,
    )


@pytest.mark.parametrize(
    "text",
    [
        "comapre=bird",
        "variants=",
        "scores.gold_error=0",
        "scores=1&scores.match=2",
        "task_fault_reward=1e999",
        "task_fault_reward=nan",
        "scores.match=nan",
        "partial_credit=nan",
    ],
)
def test_bad_options_keep_the_server_from_starting(text):
    with pytest.raises(InputError, match=r"the options are compare.*--framework-options"):
        ServerSettings.load(framework_options=text)
