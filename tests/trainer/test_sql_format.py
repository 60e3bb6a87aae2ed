"""The format reward: what it pays, and that it never outweighs being right."""

import itertools
import random

import numpy as np
import pytest

from sqlverdict.errors import InputError
from sqlverdict.protocol import RewardOptions
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds.grading import check_rewards, weighted_rewards
from sqlverdict_train.rewards import soft_length, sql_format
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder

SQL = "SELECT id FROM customers WHERE id < 5"
THINK, ANSWER, FENCE = "<think>Filter.</think>", f"<answer>{SQL}</answer>", f"```sql\n{SQL}\n```"


def paid(text, prompt="Question?", **options):
    return sql_format([text], [prompt], **options)[0]


@pytest.mark.parametrize(
    "text",
    [
        THINK + ANSWER,
        f"\n<think>\n筛选\n</think>\n\n<answer>\n{SQL};\n</answer>\n",
        f"{THINK}<answer>It filters on id.\n{FENCE}\n</answer>",
        f"<think>A draft:\n```sql\nSELECT 1\n```\nNo.</think>{ANSWER}",
        f"{THINK}<answer>SELECT '<think>', '</answer>'</answer>",
    ],
)
def test_reasoning_and_then_one_answer_is_paid(text):
    assert paid(text, answer_in="<answer>") == paid(text) == 1


@pytest.mark.parametrize(
    "text",
    [
        None,
        ANSWER,
        THINK,
        ANSWER + THINK,
        f"Filter.</think>{ANSWER}",
        f"<think>Filter.{ANSWER}",
        f"<think>Filter.{ANSWER}</think>",
        f"<THINK>Filter.</THINK>{ANSWER}",
        *(f"<think>{empty}</think>{ANSWER}" for empty in ("", " \n", "...", "\u200b", "<b></b>")),
        *(f"<think>{copy}</think>{ANSWER}" for copy in (SQL, SQL.lower() * 2, FENCE)),
        *(f"{THINK}<answer>{body}</answer>" for body in ("", "No idea.", "-- SELECT 1")),
        THINK + THINK + ANSWER,
        f"<think>{THINK}</think>{ANSWER}",
        f"<think>Filter. {ANSWER}</think>{ANSWER}",
        THINK + ANSWER + ANSWER,
        THINK + ANSWER + "</answer>",
        f"{THINK}<answer>{FENCE}\n{FENCE}</answer>",
        f"{THINK}{FENCE}\n{FENCE}",
        f"{THINK}{FENCE}\n{ANSWER}",
        f"Sure! {THINK}{ANSWER}",
        f"{THINK} So: {ANSWER}",
        f"{THINK}{ANSWER} Done.",
        f"{THINK}{FENCE} Done.",
        f"{THINK}<answer>{SQL}",
        f"{THINK}```sql\n{SQL}",
        THINK + SQL,
    ],
)
def test_nothing_else_is(text):
    assert [paid(text, answer_in=place) for place in (None, "<answer>", "```sql")] == [0] * 3


def test_the_tags_are_the_users_choice():
    own = f"<plan>Filter.</plan><final>{SQL}</final>"
    assert paid(own, think_in="<plan>", answer_in="<final>") == 1
    assert paid(own) == paid(THINK + ANSWER, think_in="<plan>") == 0
    assert [paid(THINK + FENCE, answer_in=at) for at in (None, "```sql", "<answer>")] == [1, 1, 0]
    for options in ({"think_in": "plan"}, {"think_in": "<answer>"}, {"answer_in": "answer"}):
        with pytest.raises(InputError, match="tag"):
            paid(own, **options)


def test_a_prompt_may_open_the_reasoning():
    opened, rest = "Question?\n<think>\n", f"Filter.</think>{ANSWER}"
    assert (paid(rest, opened), paid(THINK + ANSWER, opened)) == (1, 0)
    assert paid(f"</think>{ANSWER}", opened) == 0
    chat = [{"role": "user", "content": "Question?"}]
    parsed = [{"role": "assistant", "reasoning_content": "Filter.", "content": ANSWER}]
    assert paid(rest, chat) == paid(parsed, chat) == 1


def test_the_server_gets_none_of_the_trainers_keys():
    recipe = load_recipe("reasoning")
    assert recipe.reward.for_reward().keys() == RewardOptions.model_fields.keys()
    assert RewardOptions.model_fields.keys().isdisjoint({"format_weight", "think_in", "custom"})
    assert Recipe(reward=RewardOptions(variants=3)).reward.variants == 3


@pytest.mark.parametrize("system", ["Write SQL.", "''"])
def test_the_prompt_asks_once_for_the_paid_format(tmp_path, system):
    overrides = ["reward.format_weight=0.2", "reward.answer_in=<final>", f"prompt.system={system}"]
    with claim_folder(folder := RunFolder(tmp_path), recipe := load_recipe("smoke", overrides)):
        assert load_recipe(str(folder.config)) == recipe
    tags = ["reward.think_in=<plan>", "reward.answer_in=<sql>"]
    prompt = load_recipe(str(folder.config), tags).prompt
    counts = map((prompt.system + prompt.template).count, ("<plan>", "<sql>", "<think>", "<final>"))
    assert list(counts) == [1, 1, 0, 0]
    own = load_recipe("smoke", ["reward.format_weight=0.2", "prompt.system=Use <think> tags."])
    assert own.prompt.system == "Use <think> tags."


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reward.format_weight=1.0", "a match may earn only 1 and .*set it well under 0.81"),
        ("reward.format_weight=-0.1", "greater than or equal to 0"),
        ("reward.format_weight=nan", "format_weight"),
        ("reward.partial_credit=0.6", "a near miss 0.64.*reward.partial_credit"),
        ("reward.scores.unchecked=0.5", "an unchecked match may earn only 0.5"),
        ("reward.scores.timeout=0.6", "the status timeout 0.6"),
        ("grpo.reward_weights=[0.5]", "grpo.reward_weights"),
        ("grpo.reward_weights=[-1.0]", "set it to 0"),
        ("length.weight=0.5", "0.45 more for its length"),
        ("grpo.multi_objective_aggregation=normalize_then_sum", 'use "sum_then_normalize"'),
        ("reward.think_in=<answer>", "a tag each"),
        ("reward.think_in=think", "write a tag such as <think>"),
    ],
)
def test_a_recipe_that_could_invert_the_ranking_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("reasoning", [override])


def test_a_weight_that_would_do_nothing_is_refused():
    with pytest.raises(InputError, match=r"this run has none: set .*gsm8k\.format_weight"):
        check_rewards(load_recipe("gsm8k", ["reward.format_weight=0.2"]))


def random_tables(draw):
    statuses = ["match", "unchecked", "mismatch", "coincidence", "error", "no_sql", "rejected"]
    named = draw.sample(statuses, draw.randrange(4))
    reward = {
        "scores": {name: draw.choice([-1.0, 0.0, 0.1, 0.5, 0.9, 2.0, 1e8]) for name in named},
        "partial_credit": draw.choice([0.0, 0.0, 0.5, 0.9]),
        "variants": draw.choice([0, 2]),
        "format_weight": draw.choice([0.05, 0.2, 0.5, 0.9, 1.0, 2.0]),
    }
    length = {"sql": draw.random() < 0.5, "weight": draw.choice([0.1, 0.5, 1.0]), "min_words": 15}
    weights = {"reward_weights": [draw.choice([-1.0, 0.5, 1.0, 1.0, 3.0])]}
    return {"reward": reward, "length": length, "grpo": weights}


@pytest.mark.filterwarnings("ignore::sqlverdict.protocol.RankingWarning")
def test_no_accepted_recipe_ranks_a_wrong_answer_as_high_as_a_right_one(client):
    """With the server's own pay, added up in 32 bits as TRL does."""
    wrong = [f"{SQL} OR id = 5", "SELECT 0", "SELECT nothing", f"{SQL}; SELECT 1"]
    texts = [SQL, "No.", *(f"<think>{'so ' * 20}</think><answer>{q}</answer>" for q in wrong)]
    assert (sql_format(texts), soft_length(texts, min_words=15)[0]) == ([0, 0, 1, 1, 1, 1], 0.1)
    rows = client.execute("shop", SQL).rows  # A match with these cannot be checked on variants.
    golds = [{"gold_sql": [SQL], "gold_rows": None}, {"gold_sql": [], "gold_rows": rows}]
    draw, accepted = random.Random(0), 0
    for _, gold in itertools.product(range(120), golds):
        try:
            recipe = Recipe.model_validate(random_tables(draw))
        except ValueError:
            continue
        accepted += 1
        batch = {name: [value] * len(texts) for name, value in (gold | {"db_id": "shop"}).items()}
        right, *others = sum(
            np.float32(reward(completions=texts, **batch)) * np.float32(weight)
            for reward, weight in weighted_rewards(recipe, client)
        )
        assert right > max(others), recipe.reward
    assert accepted > 30
