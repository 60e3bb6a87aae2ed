"""Teaching a task's reasoning: its form, the chat templates, the warnings and the recipe."""

import random
import runpy
from pathlib import Path

import pytest

from sqlverdict.errors import InputError
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds import SQL
from sqlverdict_train.kinds.base import PromptContext
from sqlverdict_train.kinds.grading import weighted_rewards
from sqlverdict_train.kinds.reasoning import thinking_block
from sqlverdict_train.kinds.sets import sft_target
from sqlverdict_train.rewards import sql_format
from tests.trainer.conftest import GOOD_TASKS
from tests.trainer.hooks.training import Training, custom, probe
from tests.trainer.report_runs import write_lines

GOLD = "SELECT count(*) FROM orders"
FENCE = f"```sql\n{GOLD}\n```"
PROMPT = [{"role": "user", "content": "How many?"}]
REPLY = f"<think>\nCount them.\n</think>\n{FENCE}"


@pytest.mark.parametrize(
    "reasoning",
    [
        "Count them.",
        "<think>Count them.</think>",
        "<Thinking>\nCount them.\n</Thinking>",
        "Count them.</think>",
        f"Count them.\n\n{FENCE}\n",
        f"Count them. {GOLD};",
        f"Count them. `{GOLD}`.",
        "Count them.\n```\nselect COUNT(*) -- all\n  from orders;\n```",
        REPLY,
        f"<think>Count them.\n{GOLD}</think><answer>{FENCE}</answer>",
        f"<think>Count them.\n{FENCE}</think>\n{FENCE}",
        "<reasoning>Count them.</reasoning><answer>SELECT count(id) FROM orders</answer>",
    ],
)
def test_tags_and_the_query_are_not_doubled(reasoning):
    assert thinking_block(reasoning, [GOLD], "<plan>", None) == "<plan>\nCount them.\n</plan>"


def test_drafts_and_remarks_stay():
    draft = "Start from:\n```sql\nSELECT * FROM orders\n```\nThen count."
    block = thinking_block(f"{draft}\n{FENCE}\nThat is all.", [GOLD], "<think>", None)
    assert block == f"<think>\n{draft}\nThat is all.\n</think>"
    for nothing in ("", GOLD, FENCE, f"<think></think><answer>{GOLD}</answer>"):
        assert thinking_block(nothing, [GOLD], "<think>", None) is None


@pytest.fixture
def templated(tiny):
    """The tiny tokenizer with a real model's chat template, from TRL's collection."""
    import trl

    from sqlverdict_train.modeling.models import load_tokenizer

    def make(name):
        tokenizer = load_tokenizer(str(tiny / "model"))
        path = Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja"
        tokenizer.chat_template = path.read_text(encoding="utf-8")
        tokenizer.bos_token = "<s>"
        return tokenizer

    return make


@pytest.mark.parametrize(
    ("name", "end", "is_opened"),
    [
        ("smollm2", "<|im_end|>", False),
        ("qwen3", "<|im_end|>", False),
        ("qwen3_thinking_2507", "<|im_end|>", True),
        ("deepseek_r1_distill", "<｜end▁of▁sentence｜>", True),
    ],
)
def test_what_is_taught_through_a_template_is_what_is_paid(templated, name, end, is_opened):
    from sqlverdict_train.modeling.models import encode
    from sqlverdict_train.modeling.replies import exchange

    tokenizer, settings = templated(name), PromptSettings()
    tokenizer.add_special_tokens({"eos_token": end})
    # TRL's text would lack these.
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    reply = [{"role": "assistant", "content": REPLY}]
    tokens, start = exchange(tokenizer, PROMPT, reply, settings, "<think>")
    assert tokens[:start] == encode(tokenizer, PROMPT, settings)
    taught = tokens[start : tokens.index(tokenizer.eos_token_id, start) + 1]
    assert tokenizer.decode(taught) == REPLY.removeprefix("<think>\n" * is_opened) + end
    other = tokenizer.encode(REPLY.removeprefix("<think>\n" * (not is_opened)))
    rewards = sql_format([""] * 2, [PROMPT] * 2, [taught, other], tokenizer=tokenizer)
    assert rewards == [1, 0]


@pytest.fixture
def with_reasoning(tmp_path):
    """The first task has none."""
    tasks = [GOOD_TASKS[0], *(task | {"cot": "Count them."} for task in GOOD_TASKS[1:])]
    write_lines(path := tmp_path / "cot.jsonl", tasks)
    return f"data.train={path}", f"data.test={path}", "eval.max_new_tokens=60"


@pytest.fixture
def model_with(templated, tiny, tmp_path):
    def override(template):
        templated(template).save_pretrained(folder := tmp_path / template)
        for name in ("config.json", "model.safetensors"):
            (folder / name).symlink_to(tiny / "model" / name)
        return f"model.name={folder}"

    return override


def test_sft_and_the_fallback_teach_it_past_a_template_that_cuts_it_out(
    prepared, with_reasoning, model_with, client
):
    folder = prepared(*with_reasoning, model_with("deepseek_r1_distill"), "prompt.max_tokens=400")
    trainer = Training(folder, "sft", client).build()
    decode = trainer.processing_class.decode
    taught = [decode([t for t in row["labels"] if t >= 0]) for row in trainer.train_dataset]
    assert taught[2].startswith(f"Count them.\n</think>\n{FENCE}")
    assert "Count" not in folder.tasks("test").read_text() + str(
        folder.examples("train")[2]["prompt"]
    )

    fallback = ("stages=grpo", "hooks.gold_fallback.enabled=true", custom(probe("Watch")))
    small = ("grpo.max_steps=1", "grpo.num_generations=2", "reward.think_in=<plan>")
    run = Training(prepared(*with_reasoning, *fallback, *small, name="grpo"), "grpo", client)

    def always_wrong(trainer):
        trainer._generate_single_turn = lambda prompts, *_: ([[7]] * len(prompts), None, None)

    groups = run.fit(change=always_wrong).hook("Watch").rollouts[0].groups
    lessons = [run.trainer.processing_class.decode(one.lesson.completion_ids) for one in groups]
    assert f"<plan>\nCount them.\n</plan>\n{FENCE}<end>" in lessons
    assert sum("<plan>" in lesson for lesson in lessons) == 3


@pytest.mark.parametrize(
    ("override", "is_asked"),
    [
        ("prompt.system=Write SQL.", False),
        ("prompt.system=Write SQL without any reasoning.", False),
        ("prompt.system=Think step by step.", True),
        ("prompt.template={question} Use <reasoning> tags.", True),
        ("reward.format_weight=0.2", True),
    ],
)
def test_bare_sql_for_a_prompt_that_asks_for_thinking_is_pointed_out(
    prepared, with_reasoning, caplog, override, is_asked
):
    prepared(*with_reasoning, override)
    found = [one for one in caplog.messages if "asks for thinking" in one]
    assert ["SFT teaches bare SQL for 1 of 4 tasks" in one for one in found] == [True] * is_asked
    assert not any("are over" in one for one in caplog.messages)


def test_answers_that_generation_would_cut_off_are_pointed_out(prepared, with_reasoning, caplog):
    prepared(*with_reasoning, "grpo.max_completion_length=20")
    (found,) = [one for one in caplog.messages if "are over" in one]
    assert "3 of the 4 answers that SFT teaches are over grpo.max_completion_length (20)" in found


@pytest.mark.parametrize(
    ("template", "override", "message"),
    [
        ("qwen3", "prompt.chat_template_kwargs.enable_thinking=false", "switch thinking on"),
        ("deepseek_r1_distill", "reward.think_in=<plan>", "reward.think_in=<think>"),
        ("qwen3", "reward.answer_in=<end>", "special token"),
    ],
)
def test_a_format_that_the_model_could_never_meet_is_refused(
    prepared, model_with, template, override, message
):
    with pytest.raises(InputError, match=message):
        prepared(
            model_with(template), "reward.format_weight=0.2", "prompt.max_tokens=400", override
        )


def test_the_bundled_tasks_are_what_their_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "reasoning_tasks.py"))
    for name, text in script["task_files"]().items():
        assert (script["RECIPES"] / name).read_text() == text


def test_the_bundled_recipe_pays_in_full_for_what_it_teaches(client):
    recipe = load_recipe("reasoning")
    tasks, test = SQL.read_sets(recipe).values()
    assert {task.golds for task in tasks}.isdisjoint(task.golds for task in test)
    assert SQL.audit("all", tasks + test, client, "usable", 0)[0] == tasks + test
    context = PromptContext(client, recipe.prompt, (), {})
    examples = [SQL.example(task, context) for task in tasks[::3]]
    batch = {name: [one[name] for one in examples] for name in examples[0]}
    batch |= {"prompts": batch.pop("prompt")}
    batch |= {"completions": [sft_target(one, "<answer>") for one in examples]}
    rewards = weighted_rewards(recipe, client, examples=examples)
    paid = {reward.__name__: set(reward(**batch)) for reward, _ in rewards}
    assert paid == {name: {1} for name in ("sql", "sql_format", "soft_length", "table_overlap")}
    # Its custom reward lies between 0 and 1, so the guarantee holds for the whole recipe.
    whole = recipe.reward.format_weight + recipe.reward.custom[0].weight
    load_recipe("reasoning", [f"reward.format_weight={whole}"])


def test_a_run_pays_no_reply_that_leaves_out_the_opening_tag(prepared, client):
    def with_and_without(trainer):
        encode = trainer.processing_class.encode
        replies = [encode(REPLY), encode(REPLY.removeprefix("<think>"))]
        trainer._generate_single_turn = lambda prompts, *_: (replies * 4, None, None)

    small = ("stages=grpo", "grpo.max_steps=1", "grpo.num_generations=2", "eval.max_new_tokens=60")
    run = Training(prepared("reward.format_weight=0.2", *small), "grpo", client)
    assert run.fit(change=with_and_without).column("rewards/sql_format/mean") == {1: 0.5}


def test_whatever_reasoning_is_taught_earns_the_format_reward():
    pieces = [
        "Count.",
        "数一数：",
        GOLD,
        FENCE,
        "```",
        "```sql\nSELECT 1\n```",
        "'",
        "`",
        "\n",
        "-- so",
    ]
    pieces += [f"<{end}{name}>" for name in ("think", "answer", "plan") for end in ("", "/")]
    draw, taught = random.Random(0), 0
    for _ in range(1500):
        reasoning = " ".join(draw.choices(pieces, k=draw.randint(1, 6)))
        think_in, answer_in = draw.choice(["<think>", "<plan>"]), draw.choice([None, "<answer>"])
        if block := thinking_block(reasoning, [GOLD], think_in, answer_in):
            taught += 1
            reply = sft_target({"gold_sql": [GOLD], "thinking": block}, answer_in)[0]["content"]
            assert extract_sql(reply, answer_in) == GOLD, reasoning
            assert sql_format([reply], ["?"], think_in=think_in, answer_in=answer_in) == [1], reply
    assert taught > 500
