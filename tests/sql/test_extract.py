import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict.sql.extraction.extract import extract_sql

Q = "SELECT a FROM t"
DRAFT = "SELECT b FROM t"
LINES = "SELECT a,\n  b\nFROM t\n\nWHERE a = 'x. y.'\n  -- a note.\nORDER BY a"
CTE = "WITH c AS (\n  SELECT 1\n)\n\nSELECT * FROM c"


@pytest.mark.parametrize(
    ("completion", "sql"),
    [
        (f"```SQL\r\n{Q}\r\n```", Q),
        (f"``` sql\n{Q}\n```", Q),
        (f"````sql\n{Q}\n````", Q),
        (f"~~~sql\n{Q}\n~~~", Q),
        (f"```postgresql\n{Q}\n```", Q),
        (f"```{Q}```", Q),
        ("```sql SELECT a FROM `t````", "SELECT a FROM `t`"),
        (f"```sql\n{DRAFT}\n```sql\n{Q}\n```", Q),
        (f"```sql\n{DRAFT}\n``` SQL again:\n```sql\n{Q}", Q),
        (f"```sql\n{Q}\n```\n```python\nprint(1)\n```", Q),
        (f"```\n{DRAFT}\n```\nor\n```\n{Q}\n```", Q),
        (f"```sql\n{Q}<|im_end|>", Q),
        (f"```sql\n-- plan\n{Q}\n```", f"-- plan\n{Q}"),
        ("```sql\nSELEC a\n```", "SELEC a"),
        (f"{Q}\n```\nThe prompt opened the fence.", Q),
        (f"<THINK>{DRAFT}</THINK>{Q}", Q),
        (f"<think>a</think>\n{Q}\n<think>or {DRAFT}</think>", Q),
        (f"```sql\n{Q}\n```<think>```sql\n{DRAFT}", Q),
        (f"<reasoning>```sql\n{DRAFT}\n```</reasoning>{Q}", Q),
        (f"<answer>{DRAFT}</answer><solution>{Q}</solution>", Q),
        (f"<answer>{Q}</answer>```sql\n{DRAFT}\n```", Q),
        (f"<answer>{Q}</answer> I put it in <answer> tags.", Q),
        (f"<solution>{Q}", Q),
        (f"<answer>It is:\n{Q};\nDone.</answer>", f"{Q};"),
        (f"<answer>{Q}; DROP TABLE t</answer>", f"{Q}; DROP TABLE t"),
        (f"<answer>{Q};\nThis picks a.</answer>", f"{Q};"),
        (f"<answer>{Q};\nDROP TABLE t.</answer>", f"{Q};\nDROP TABLE t."),
        (f"<sql>{Q}</sql>", Q),
        (f'```json\n{{"why": "{DRAFT}", "sql": "{Q}"}}\n```', Q),
        ('{"SQL": "SELECT \\"a\\"\\nFROM t"}', 'SELECT "a"\nFROM t'),
        (f'{{"sql": "{DRAFT}"}} {{"sql": "{Q}"}}', Q),
        ("""SELECT '{"sql": "x"}'""", """SELECT '{"sql": "x"}'"""),
        (LINES, LINES),
        (CTE, CTE),
        (f"{Q}\n\nUNION\n\n{DRAFT}", f"{Q}\n\nUNION\n\n{DRAFT}"),
        (f"With this schema, we write:\n{LINES}\nThis sorts by a.", LINES),
        (f"Select the player's name:\n{Q}", Q),
        (f"I'll use a SELECT statement:\n{Q}", Q),
        (f"The query is {Q}.", Q),
        (f"SQL: {Q.lower()}", Q.lower()),
        (f"Run `{Q}` to see.", Q),
        (f"{Q}\n\nExplanation: it's simple", Q),
        (f"{Q}\nAnd that is all.", Q),
        (f"{Q};\n- The SELECT clause takes a FROM the table.", f"{Q};"),
        (f"查询如下：\n{Q}\n这会返回结果。", Q),
        (f"Draft:\n{DRAFT};\nBetter:\n{Q}", Q),
        (f"{Q}; DROP TABLE t;", f"{Q}; DROP TABLE t;"),
        (f"{Q} WHERE a < b</s>", f"{Q} WHERE a < b"),
        ("SELECT '</s>', '<|im_end|>'", "SELECT '</s>', '<|im_end|>'"),
        ("values (1)", "values (1)"),
        ("UPDATE t SET a = 1", "UPDATE t SET a = 1"),
        ("Select a player from the list.", None),
        ("I cannot write a SELECT statement for this.", None),
        ("With no schema I cannot update or delete anything", None),
        (f"```sql\n{Q}\n```<answer>42</answer>", None),
        ("```sql\n-- no idea\n```", None),
        ("```\n42\n```", None),
        ('{"sql": ""}', None),
        (f"<think>{Q}", None),
        # Comments are not answers, and do not part two statements.
        (f"-- {Q}", None),
        (f"/* {Q} */", None),
        (f"-- SELECT the a FROM the table\n{Q}", Q),
        (f"{Q};\n-- Or: {DRAFT}", f"{Q};"),
        (f"{Q}; -- or: {DRAFT}", f"{Q};"),
        (f"{Q}; -- then\nDROP TABLE t", f"{Q}; -- then\nDROP TABLE t"),
        (f"Easy -- use this: {Q}", Q),
        # Where a bare statement ends.
        (f"{Q} WHERE b;\n- `{Q}` picks the column", f"{Q} WHERE b;"),
        (f"{Q} WHERE b;\nNo, it is `{Q}`.", Q),
        (f"{Q}\nHope this helps", Q),
        ("Select a\nFrom t\nWhere a is not null", "Select a\nFrom t\nWhere a is not null"),
        (f"The query is {Q}. It returns a.", Q),
        (f"We {DRAFT} and filter.\n{Q}", Q),
        (f"**{Q}**", Q),
        (f"[SQL]{Q}[/SQL]", Q),
        (f'Answer: "{Q}"', Q),
        ('{"query": "SELECT \\"a\\" FROM t"}', 'SELECT "a" FROM t'),
        (f'{{"sql": "```sql\\n{Q}\\n```"}}', Q),
        # Marks and keywords that are only named.
        (f"```sql\n{Q}\n```\nI used a ```sql fence.", Q),
        (f"<answer>{Q}</answer> It is between `<answer>` and `</answer>`.", Q),
        ("```sql\nSELECT '<think>', '```'\n```", "SELECT '<think>', '```'"),
        ("I cannot write a `SELECT` for this.", None),
        ("<solution>SELEC a FROM t</solution>", "SELEC a FROM t"),
        ("```\nSELEC a\nFROM t\n```", "SELEC a\nFROM t"),
    ],
)
def test_extraction(completion, sql):
    assert extract_sql(completion) == sql


HOSTILE = [
    *(
        "`",
        "```",
        "```sql",
        "``` ",
        "~~~\n",
        "<think>",
        "</think>",
        "<answer>",
        "<answer></answer>",
    ),
    *('"sql":', '"sql": "', '"sql":"\\"', '"sql":"x"', "{", "(", "'", "[", "/*", "--", ";", "<|"),
    *("SELECT ", "select: ", "SELECT 1;", "SELECT (", "SELECT 1\n\n", "x SELECT ", "`SELECT "),
    *("WITH ", "WITH a (", "UPDATE ", "EXPLAIN ", " ", "\n", " \n", "Select.\n", "a"),
    *('"SELECT a FROM t" x', '\\"SELECT FROM ', "`SELECT a` x ", "\n/*", "; ", ". ", "\nA b"),
]


@pytest.mark.slow
@pytest.mark.parametrize("piece", HOSTILE)
def test_a_megabyte_of_hostile_text_is_survived(piece):
    """Anything quadratic would take hours here. benchmarks/ has the times."""
    noise = piece * (1_000_000 // len(piece))
    assert extract_sql(f"{noise}</think><solution>{Q}</solution>") == Q
    found = extract_sql(f"SELECT {noise}")
    assert found is None or found in f"SELECT {noise}"


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*HOSTILE, Q, "\ud800", "\0"])).map("".join))
def test_any_text_gives_clean_text_or_nothing(text):
    found = extract_sql(text)
    assert found is None or (found and found == found.strip())


def test_only_the_last_assistant_message_counts(verifier):
    def completion(*messages):
        chat = [{"role": role, "content": content} for role, content in messages]
        return {"db_id": "library", "gold_sql": "SELECT 1", "completion": chat}

    parts = [{"type": "thinking", "text": "SELECT 2"}, {"type": "text", "text": "SELECT 1"}]
    results = verifier.reward(
        [
            completion(("assistant", "SELECT 2"), ("tool", "2"), ("assistant", parts)),
            completion(("assistant", "SELECT 1"), ("assistant", None)),
            completion(("user", "SELECT 1")),
        ]
    ).results
    assert [(r.status, r.sql) for r in results] == [("match", "SELECT 1"), *[("no_sql", None)] * 2]
