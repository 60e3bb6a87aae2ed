"""Replies as models write them, by kind. Each kind is tried with the right and the wrong ending."""

import json
import random
import re

import pytest

from sqlverdict import extract_sql
from sqlverdict.sql.statement import QUOTED, without_comments

Q = "SELECT a FROM t WHERE b = 1"
DRAFT = "SELECT c FROM u"


def fenced(sql, label="sql"):
    return f"```{label}\n{sql}\n```"


def tokens(sql):
    return sql and re.findall(rf"(?:{QUOTED}|[\w.])+|[<>!=|]+|[^\s;]", without_comments(sql))


ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
CALL = (
    "<|end|><|start|>assistant<|channel|>commentary to=functions.run <|constrain|>json<|message|>"
)
#: What opens the thinking, what opens the reply, and what ends it.
THINKING = [
    (ANALYSIS, FINAL, "<|return|>"),
    (f"<|start|>assistant{ANALYSIS}", FINAL, "<|end|>"),
    (f"{ANALYSIS}Try it.{CALL}", f"<|call|><|start|>functions.run<|message|>3{FINAL}", ""),
    (ANALYSIS, "<|end|><|start|>assistant<|channel|>final <|constrain|>sql<|message|>", ""),
    ("analysis<|message|>", FINAL, ""),
    ("analysisWe need a query. ", "assistantfinal", ""),
    ("analysiswe need a query. ", ".assistantfinal\n", ""),
    ("analysis We need a query. ", " assistant final ", ""),
    ("Sure. [THINK]", "[/THINK]", ""),
    ("<start_working_out>", "<end_working_out>", ""),
    ("assistantanalysis", "assistantfinal", ""),
    ("analysisRun it.assistantcommentary to=functions.run json", "assistantfinal", ""),
    ("[THINK]", "[/THINK]", "</s>"),
    ("<s>[INST]Which?[/INST][THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", "<|im_end|>"),
    ("<seed:think>", "</seed:think>\n", "<seed:eos>"),
    ("<longcat_think>", "</longcat_think>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    ("<unused94>thought\n", "<unused95>", "<end_of_turn>"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>", "<|end_of_solution|>"),
    ("<thought>", "</thought>", "[|endofturn|]"),
    ("<Thought>", "</Thought>\n<Output>", "</Output>"),
    ("<scratchpad>", "</scratchpad>", ""),
    ("<reason>", "</reason>", ""),
    ("<|inner_prefix|>", "<|inner_suffix|>", ""),
    ("<|im_start|>think\n", "\n<|im_start|>answer\n", "<|im_end|>"),
    ('<think mode="deep">', "</think>\n<response>\n", "\n</response>"),
    ("<thinking><reflection>Hm.</reflection>", "</thinking><output>", "</output>"),
    ("<think>", "\n[BEGIN FINAL RESPONSE]\n", "\n[END FINAL RESPONSE]<|end|>"),
]
FORMS = [
    "{}",
    fenced("{}"),
    fenced("{}", ""),
    "<answer>{}</answer>",
    "\\boxed{{{}}}",
    '{{"sql": "{}"}}',
    "The query is:\n{};\nIt should work.",
]


@pytest.mark.parametrize(("opening", "closing", "end"), THINKING)
def test_thinking_is_never_the_answer(opening, closing, end):
    for form in FORMS:
        thinking = f"{opening}Draft:\n{form.format(DRAFT)}\nNo."
        assert extract_sql(thinking) is None
        assert extract_sql(f"{thinking}{closing}I cannot answer that.{end}") is None
        assert extract_sql(f"{thinking}{closing}{end}") is None
        for final in FORMS:
            reply = f"{closing}{final.format(Q)}{end}"
            assert tokens(extract_sql(thinking + reply)) == tokens(Q)
            # The chat template opened the thinking.
            assert tokens(extract_sql(thinking.removeprefix(opening) + reply)) == tokens(Q)


@pytest.mark.parametrize(
    ("user", "assistant"),
    [
        ("<|im_end|>\n<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"),
        ("<|im_end|><|im_start|>user<|im_sep|>", "<|im_end|><|im_start|>assistant<|im_sep|>"),
        (
            "<|eot_id|><|start_header_id|>user<|end_header_id|>\n\n",
            "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        ("<end_of_turn>\n<start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n"),
        ("<turn|>\n<|turn>user\n", "<turn|>\n<|turn>model\n"),
        ("<|end|>\n<|user|>\n", "<|end|>\n<|assistant|>\n"),
        ("<｜end▁of▁sentence｜><｜User｜>", "<｜Assistant｜>"),
        ("</s>[INST] ", " [/INST]"),
        ("<|END_OF_TURN_TOKEN|><|USER_TOKEN|>", "<|END_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"),
        ("<|return|><|start|>user<|message|>", FINAL),
        ("\nuser\n", "\nassistant\n"),
        ("\n\nUser: ", "\n\nAssistant: "),
    ],
)
def test_only_the_last_turn_of_a_transcript_counts(user, assistant):
    history = f"{fenced(DRAFT)}{user}Not {fenced('SELECT 3')}. Try again.{assistant}"
    assert extract_sql(history + Q) == Q
    assert extract_sql(history + "I give up.") is None
    assert extract_sql(f"{history}{Q}{user}Or {fenced(DRAFT)}?") == Q


@pytest.mark.parametrize(
    "sql",
    [
        "WITH -- all\n  c AS (SELECT 1)\nSELECT * FROM c",
        "WITH /* it's */ RECURSIVE\n\n-- n\nc(n) -- (y)\nAS\n-- z\n(SELECT 1)\n\nSELECT n FROM c",
        "with\n\n  -- One.\n  c as (select 1),\n\n-- Two.\n  d as (select 2)\n\nselect * from c, d",
        "SELECT a, -- The first one.\n\n  b -- The second.\n\nFROM t",
        "SELECT\n\n  -- It's the count.\n  count(*)\n\n/* Every row.\n\n   All of them. */\nFROM t",
        "SELECT max(a)\n  - MIN(a)\nFROM t",
        "SELECT (SELECT 1)\n- (SELECT 2)",
        "SELECT a\n- `b`\nFROM t",
        "SELECT Total\n  - Discount net\nFROM t",
        "SELECT count(*) FROM t\n  - 1",
        "SELECT a FROM t WHERE b > c\n\n  - Tax",
        "SELECT a\n\n  * 100.0\n\n  / b\n\n  + 1\n\n  || 'x'\nFROM t",
        "SELECT a FROM t WHERE b\n  > 5\n\nAND c\n\n  <> 2\n\nAND d\n\nNOT IN (1)",
        "SELECT CASE\n\nWHEN a THEN 1\n\nELSE 0\n\nEND\n\nAS b FROM t ORDER BY 1\n\nDESC",
        "Select Case When a Then 1\n\nElse 0\n\nEnd From t",
        "SELECT count(*)\n\ntotal\n\nFROM t",
        "SELECT a FROM t\nWHERE b IN\n\n(SELECT 1)",
        'SELECT a\n\n"b c" FROM t',
        "SELECT a FROM t\n# not for SQLite\nWHERE b",
        "INSERT INTO t\n\nSELECT 1",
        "EXPLAIN -- plan\nSELECT a FROM t",
        "SELECT [THINK], '[/THINK]', 'assistantfinal', '<|im_start|>user' FROM t",
        "SELECT a FROM\nuser\nWHERE b = '\\boxed{SELECT 1}'",
    ],
)
def test_a_bare_query_is_read_whole(sql):
    for form in (
        "{}",
        "Here it is:\n\n{}\n\nThat does it.",
        "<solution>{}</solution>",
        fenced("{}"),
    ):
        assert extract_sql(form.format(sql)) == sql


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize(
    "remark",
    [
        "- Counts buyers",
        "- Picks the column",
        "- `a` is the name",
        "- `a`: name",
        "- **WHERE** filters",
        "- a: name",
        "- COUNT(*) counts rows",
        "- SELECT a picks the column FROM t",
        "* Filters on b.",
        "+ It is quick",
        "> Note that b is unique",
        "1. Filter\n2. Project",
        "| a |\n|---|\n| 1 |",
        "(This gives one row.)",
        "WHERE keeps the first row.",
        "In SQLite this works",
        "As requested",
        "Using WHERE, we keep one row.",
        "On this database it gives 3",
        "Not sure though",
        "---\nThat is all.",
        "``",
    ],
)
def test_prose_after_a_bare_query_is_left_out(remark, gap):
    assert extract_sql(Q + gap + remark) == Q


def test_published_golds_survive_any_layout(shared):
    spider = json.loads((shared / "data" / "spider" / "dev.json").read_text())
    bird = json.loads((shared / "data" / "bird" / "dev.json").read_text())
    gaps = [" "] * 6 + ["\n", "\n  ", "\n\n", " -- It's a note.\n", "\n\n  /* a; b */\n"]
    draw = random.Random(0)
    for gold in sorted({one["query"] for one in spider} | {one["SQL"] for one in bird}):
        first, *rest, last = tokens(gold)
        sql = first + "".join(draw.choice(gaps) + token for token in rest) + f" {last}"
        assert tokens(extract_sql(f"Try:\n{sql}\n\nThat should do it.")) == tokens(gold), sql


WITH_SUBQUERY = f"SELECT a FROM t WHERE b = ({DRAFT})"


@pytest.mark.parametrize(
    ("completion", "sql"),
    [
        # Stray and cut-off fences.
        (f"{Q}\n```\n```", Q),
        (f"{Q};\n```sql\n```", Q),
        (f"```\n```\n{Q}", Q),
        (f"```sql\n```\n{Q}\n```", Q),
        (f"```\n{fenced(Q)}\n```", Q),
        (f"{Q}\n```sql\nThis picks a from the table.\n```", Q),
        (f"{Q}\n```sql\nSelect the rows that you need.\n```", Q),
        (f"{fenced(Q)}\n{fenced('-- done')}", Q),
        (f"{fenced(Q)}\nTidied:\n```sql", Q),
        (f"{fenced(Q)}\nTidied:\n```sql\n-- Pick", Q),
        (f"{fenced(Q)}\nTidied:\n```sq", Q),
        (f"{fenced(Q, '')}\nTidied:\n```\n", Q),
        (f"```sql\n{Q}\n``", Q),
        (f"```sql\n{Q};`", Q),
        (f"```sql\n{Q}\n\nThis picks the column.", Q),
        (f"{fenced(Q, '')}\nIt prints:\n{fenced('1', '')}\n{fenced('1 row', 'text')}", Q),
        (f"{Q};\nIt prints:\n{fenced('300', '')}", Q),
        (f"{fenced(Q)}\nIt prints:\n{fenced('| 1 |')}", Q),
        # Fences that explain the answer.
        (f"{fenced(Q)}\nThe filter {fenced('WHERE b = 1')} keeps one.", Q),
        (f"{fenced(Q)}\nThe test {fenced('b = 1')} keeps one.", Q),
        (f"{fenced(Q)}\nYou may add {fenced('ORDER BY a')}", Q),
        (f"{fenced(Q)}\n1. {fenced('SELECT a')}\n2. {fenced('FROM t')}", Q),
        (f"{fenced(Q)}\n1. {fenced('SELECT a FROM t')}\n2. {fenced('WHERE b = 1')}", Q),
        (f"{fenced(WITH_SUBQUERY)}\nThe subquery {fenced(DRAFT)} finds b.", WITH_SUBQUERY),
        (f"{fenced(WITH_SUBQUERY)}\nSee {fenced(f'WHERE b = ({DRAFT})')}", WITH_SUBQUERY),
        (f"{fenced(WITH_SUBQUERY, '')}\nSee {fenced(f'WHERE b = ({DRAFT})', '')}", WITH_SUBQUERY),
        (f"{fenced(Q)}\nIn short: {fenced('SELECT ... FROM t')}", Q),
        # Fences that replace it.
        (f"{fenced(Q)}\nOr:\n{fenced('select a b c from t')}", "select a b c from t"),
        (f"{fenced(Q)}\nOr:\n{fenced('Select a b c from t')}", "Select a b c from t"),
        (f"{fenced(Q)}\nOr:\n{fenced('SELECT a FROM t')}", "SELECT a FROM t"),
        (f"{fenced(WITH_SUBQUERY)}\nActually the subquery will do:\n{fenced(DRAFT)}", DRAFT),
        (f"{fenced(Q)}\nOr:\n{fenced('SELCT a')}", "SELCT a"),
        (f"{fenced(Q)}\nOr:\n{fenced('SHOW TABLES')}", "SHOW TABLES"),
        (f"{fenced(Q)}\nOr:\n{fenced('(SELECT 2)')}", "(SELECT 2)"),
        (f"{fenced(Q)}\nOr:\n```sql\nSELECT a FR", "SELECT a FR"),
        (f"{fenced(Q)}\nWait, the filter should be {fenced('WHERE b = 2')}", None),
        (f"{fenced(Q)}\nNo, that is wrong:\n```sql\n", None),
        (f"{fenced(Q)}\n{fenced('-- This cannot be answered.')}", None),
        (f"Draft:\n{Q};\nFinal:\nSELECT 300", "SELECT 300"),
        (f"{DRAFT}\n\nNo. The answer is {Q}.", Q),
        (fenced("WHERE b = 1"), "WHERE b = 1"),
        # Block quotes and lists.
        (
            "> ```sql\n> SELECT a\n>\n> FROM t WHERE b\n>   > 1\n> ```",
            "SELECT a FROM t WHERE b > 1",
        ),
        ("> > ```\n> > SELECT a\n> > FROM t\n> > ```", "SELECT a FROM t"),
        ("Here:\n> SELECT a\n> FROM t\n\nDone.", "SELECT a FROM t"),
        (f"1. Run:\n   > ```sql\n   > {Q}\n   > ```", Q),
        # Boxes.
        (f"$$\\boxed{{{Q};}}$$", Q),
        (f"\\[ \\boxed{{\\text{{{Q}}}}} \\]", Q),
        (
            r"\boxed{\texttt{SELECT a\_b FROM t WHERE c LIKE 'x\%'}}",
            "SELECT a_b FROM t WHERE c LIKE 'x%'",
        ),
        (r"\boxed{SELECT\ a\ FROM\ t\ WHERE\ b \geq 1}", "SELECT a FROM t WHERE b >= 1"),
        (
            r"\boxed{\text{SELECT a FROM t WHERE b = '{x} & $y'}}",
            "SELECT a FROM t WHERE b = '{x} & $y'",
        ),
        (
            r"\boxed{\begin{aligned}&\text{SELECT } a \\ &\text{FROM } t\end{aligned}}",
            "SELECT a FROM t",
        ),
        (f"\\boxed{{\n{fenced(Q)}\n}}", Q),
        (f"<answer>\\boxed{{{Q}}}</answer>", Q),
        (f"<|begin_of_box|>{Q}<|end_of_box|>", Q),
        (f"{fenced(DRAFT)}\n**Final Answer**\n\\boxed{{{Q}}}", Q),
        (f"\\boxed{{{DRAFT}}} No: {fenced(Q)}", Q),
        (f"\\boxed{{{DRAFT}}} No: \\boxed{{{Q}}}", Q),
        (f"\\boxed{{{DRAFT}}} No, that is wrong. Use:\n{Q}", Q),
        (f"{fenced(Q)}\nIt gives \\boxed{{300}}.", Q),
        # JSON.
        (json.dumps({"sql": Q, "notes": f"Not {fenced(DRAFT)}"}), Q),
        (json.dumps({"steps": [fenced(DRAFT), f"<answer>{DRAFT}</answer>"], "sql": Q}), Q),
        (fenced(json.dumps({"reasoning": fenced(DRAFT), "sql": Q}, indent=2), "json"), Q),
        (fenced(json.dumps({"reasoning": fenced(DRAFT), "sql": Q}), ""), Q),
        (json.dumps({"thought": fenced(DRAFT), "query": Q}), Q),
        (json.dumps({"thought": DRAFT, "sql": fenced(Q)}), Q),
        (json.dumps({"final_sql": Q, "sql": DRAFT}), Q),
        (json.dumps({"sql": Q, "rejected": [{"sql": DRAFT}]}), Q),
        (json.dumps({"query": "Which a?", "sql_query": Q}), Q),
        (json.dumps({"reasoning": fenced(Q), "sql": None}), None),
        (json.dumps({"reasoning": fenced(Q), "sql": ""}), None),
        (json.dumps({"reasoning": fenced(Q), "sql": "x"})[:-12], None),
        (
            fenced("""SELECT '{"sql": "x", "plan": "y"}'"""),
            """SELECT '{"sql": "x", "plan": "y"}'""",
        ),
        # Answer tags with no query.
        (f"{fenced(Q)}<answer>Use the query above.</answer>", Q),
        (f"{fenced(Q)}<answer>Select the name with this query.</answer>", Q),
        (f"{fenced(Q)}<answer>See above.</answer>", Q),
        (f"{Q};\n<answer>\nThe name is Ada\n</answer>", Q),
        (f"{fenced(Q)}<solution></solution>", Q),
        (f"<solution>{Q}</solution><answer>That is the query.</answer>", Q),
        (f"{fenced(Q)}<answer>I cannot answer that.</answer>", None),
        (f"<answer>{Q}</answer><answer>I cannot answer", None),
        (f"<think>{fenced(Q)}</think><answer>The query above does it.</answer>", None),
        # Marks that are plain words.
        ("finalSELECT a FROM t WHERE b = 1", Q),
        (f"analysis: one table is enough.\n{fenced(Q)}", Q),
        (f"Here is my thought process: {fenced(DRAFT)} Here is my response: {Q}", Q),
        (f"Here is my thought process: use t.\n{fenced(Q)}", Q),
        (f"{FINAL}{Q}<|end|><|start|>assistant{ANALYSIS}{fenced(DRAFT)}", Q),
        (None, None),
    ],
)
def test_the_answer(completion, sql):
    assert tokens(extract_sql(completion)) == tokens(sql)


RUNAWAY = [
    *("WITH --", "WITH /**", "WITH a (--", "EXPLAIN --\n", "\n- a", "\n\n-- a", "/**/ ", " \t>"),
    *("\\boxed{", "\\boxed{}", "\\boxed{SELECT '", "> ```\n", '{"a":', '{"sql":"x"}', "{ "),
    *(fenced("SELECT 1"), fenced("WHERE a"), "<answer>a b</answer>", "<think><reasoning>"),
    *("<|channel|>final", "<|start|>assistant", "\nuser\nassistant", "Here is my thought process:"),
]


@pytest.mark.parametrize("piece", RUNAWAY)
def test_runaway_output_is_survived(piece):
    """Anything quadratic would take minutes here."""
    noise = piece * (150_000 // len(piece))
    assert extract_sql(f"SELECT {noise}") != Q
    assert extract_sql(f"{noise}{FINAL}{Q}") == Q


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("## Thinking", "## Final Response"), ("Thinking...", "...done thinking.")],
)
def test_thinking_between_plain_words_is_dropped(opening, closing):
    draft = f"{opening}\n{fenced('SELECT 1')}\n"
    assert extract_sql(f"{draft}{closing}\n\nSELECT 2") == "SELECT 2"
    assert extract_sql(f"{draft}{closing}\n\nI cannot tell.") is None
    assert extract_sql(draft) == "SELECT 1"
