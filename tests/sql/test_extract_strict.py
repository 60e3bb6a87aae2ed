"""The strict setting, and `extract_sql` as a public function."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sqlverdict import InputError, extract_sql
from tests.sql.test_extract_kinds import DRAFT, Q, fenced


@pytest.mark.parametrize(
    ("answer_in", "completion", "sql"),
    [
        ("<answer>", f"<answer>{DRAFT}</answer><ANSWER>\n{Q}\n</ANSWER>{fenced(DRAFT)}", Q),
        ("<answer>", f"<answer>It is:\n{fenced(Q)}\nDone.</answer>", Q),
        ("<answer>", f"<answer>{Q}; DROP TABLE t</answer>", f"{Q}; DROP TABLE t"),
        ("<answer>", f"<answer>{DRAFT}</answer><answer>\n{Q}<|im_end|>", Q),
        ("<answer>", f"<answer>\n{fenced(Q)}", Q),
        ("<answer>", f"<answer>{Q}</answer> It is in <answer> tags.", Q),
        ("<answer>", f"I will use <answer> tags: {fenced(Q)}", None),
        ("<answer>", f"<answer>{Q}</answer><answer>See above.</answer>", None),
        ("<answer>", f"<answer>{Q}</answer><answer>I cannot", None),
        ("<answer>", f"{fenced(Q)}<answer></answer>", None),
        ("<answer>", f"<think><answer>{Q}</answer></think>{fenced(Q)}", None),
        ("<answer>", f"<solution>{Q}</solution>", None),
        ("<answer>", f"{Q}</answer>", None),
        ("<answer>", f"Still thinking: maybe {fenced(Q)} or", None),
        ("<final-sql_2>", f"<final-sql_2>{Q}</final-sql_2><answer>{DRAFT}</answer>", Q),
        ("<analysis>", f"<analysis>{Q}</analysis>", Q),
        ("```sql", f"{fenced(DRAFT)}\n{fenced(Q, 'SQL')}<answer>{DRAFT}</answer>", Q),
        ("```sql", f"<answer>```sql\n{Q}</answer>", Q),
        ("```sql", f"{fenced(Q)}\nI used a ```sql fence.", Q),
        ("```sql", f"{fenced(Q)}\nTidied:\n```sql\n", Q),
        ("```sql", f"{fenced(Q)}\nSee {fenced('WHERE b = 1')}", "WHERE b = 1"),
        ("```sql", f"{fenced(Q)}\n{fenced('')}", None),
        ("```sql", f"[THINK]{fenced(Q)}[/THINK]{Q}", None),
        ("```sql", f"{fenced(Q, '')}\n{fenced(Q, 'sqlite')}\n~~~sql\n{Q}\n~~~", None),
        ("```final", f"{fenced(Q, 'final')}\n{fenced(DRAFT)}", Q),
        ("```json", fenced(json.dumps({"reasoning": fenced(DRAFT), "sql": Q}), "json"), Q),
    ],
)
def test_the_strict_setting(answer_in, completion, sql):
    assert extract_sql(completion, answer_in) == sql


@pytest.mark.parametrize("answer_in", ["", "answer", "</answer>", "<a b>", "```", "``sql"])
def test_a_bad_strict_setting_is_explained(answer_in):
    with pytest.raises(InputError, match="write a tag such as <answer>"):
        extract_sql(Q, answer_in)


def test_messages_in_place_of_text_are_explained():
    with pytest.raises(InputError, match="not a list: pass its content"):
        extract_sql([{"role": "assistant", "content": Q}])


def test_the_public_function_loads_no_database_client_or_pool():
    script = "import sys, sqlverdict; print(sqlverdict.extract_sql('`SELECT 1`'), *sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert words[:2] == ["SELECT", "1"]
    assert not {"apsw", "sqlglot", "pydantic", "httpx", "sqlverdict.workers.pool"} & set(words)


def test_the_manuals_example():
    page = (Path(__file__).parents[2] / "docs" / "verdicts.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert example.count("assert") == 2
    exec(example, {})


@pytest.mark.parametrize("answer_in", [5, b"<answer>", ["<answer>"]])
def test_a_setting_that_is_not_text_is_refused(answer_in):
    with pytest.raises(InputError, match="write a tag such as <answer>"):
        extract_sql("SELECT 1", answer_in)
