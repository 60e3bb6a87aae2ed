"""The task files are well formed, balanced, and leak nothing from one split to another."""

import re
from collections import Counter, defaultdict
from itertools import combinations

import pytest

SIZES = {"train": 1200, "validation": 150, "test": 240, "test_unseen": 120}


def squeezed(text):
    return "".join(text.casefold().split())


def shapes_of(tasks):
    return {task["shape"] for task in tasks}


def text_literals(gold):
    return [text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", gold)]


def test_sizes(shop_splits):
    assert {split: len(tasks) for split, tasks in shop_splits.items()} == SIZES


def test_fields(shop_tasks):
    for task in shop_tasks:
        assert list(task) == ["id", "db_id", "question", "gold_sql", "language", "shape"]
        assert task["db_id"] == "shop"
        assert task["language"] == ("zh" if task["question"][-1] in "。？" else "en")


@pytest.mark.parametrize("field", ["id", "question"])
def test_nothing_appears_twice(shop_tasks, field):
    counts = Counter(squeezed(task[field]) for task in shop_tasks)
    assert [text for text, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("pair", list(combinations(SIZES, 2)), ids="-".join)
def test_no_gold_is_on_two_sides(shop_splits, pair):
    one, other = ({squeezed(task["gold_sql"]) for task in shop_splits[split]} for split in pair)
    assert one & other == set()


def test_seen_shapes_are_in_three_splits_and_unseen_ones_in_none_of_them(shop_splits):
    seen, unseen = shapes_of(shop_splits["train"]), shapes_of(shop_splits["test_unseen"])
    assert seen == shapes_of(shop_splits["validation"]) == shapes_of(shop_splits["test"])
    assert (len(seen), len(unseen), seen & unseen) == (30, 6, set())


def test_unseen_shapes_are_new_queries_made_of_taught_words(shop_splits):
    taught, unseen = (
        {re.sub(r"'(?:[^']|'')*'|\d+", "?", task["gold_sql"]) for task in shop_splits[split]}
        for split in ("train", "test_unseen")
    )
    assert taught & unseen == set()
    assert set(re.findall(r"\w+", " ".join(unseen))) <= set(re.findall(r"\w+", " ".join(taught)))


@pytest.mark.parametrize("split", SIZES)
def test_shapes_and_languages_are_balanced(shop_splits, split):
    tasks = shop_splits[split]
    assert len(set(Counter(task["shape"] for task in tasks).values())) == 1
    assert 2 * sum(task["language"] == "zh" for task in tasks) == len(tasks)


@pytest.mark.parametrize("split", SIZES)
def test_a_prefix_is_a_fair_sample(shop_splits, split):
    prefix = shop_splits[split][:60]
    assert len(shapes_of(prefix)) >= 0.7 * len(shapes_of(shop_splits[split]))
    assert 20 <= sum(task["language"] == "zh" for task in prefix) <= 40


def test_each_shape_is_asked_in_at_least_three_ways_per_language(shop_splits):
    # Slot values vary, so look at how questions open once names, numbers and quotes are gone.
    openings = defaultdict(set)
    for task in shop_splits["train"] + shop_splits["test_unseen"]:
        question = task["question"]
        for literal in text_literals(task["gold_sql"]):
            question = question.replace(literal.rstrip("%"), "")
        openings[task["shape"], task["language"]].add(re.sub(r"[\d\W]", "", question)[:16])
    assert len(openings) == 2 * 36
    assert min(map(len, openings.values())) >= 3


def test_a_value_is_in_the_question_or_train_teaches_its_translation(shop_splits, shop_tasks):
    def implied(tasks):
        return {
            (task["language"], literal)
            for task in tasks
            for literal in text_literals(task["gold_sql"])
            if not literal[0].isdigit() and literal.rstrip("%") not in task["question"]
        }

    assert implied(shop_tasks) == implied(shop_splits["train"])
    assert {word for language, word in implied(shop_tasks) if language == "en"} == {
        "paid",
        "shipped",
    }


def test_english_numbers_and_articles_agree(shop_tasks):
    slip = re.compile(r"\b1 [a-z]+s\b|\ba [aeio]|\ban [^aeiou]|  |[{}]")
    english = [task["question"] for task in shop_tasks if task["language"] == "en"]
    assert [question for question in english if slip.search(question)] == []


def test_the_english_splits_have_the_same_shapes_and_no_chinese(english_splits):
    sizes = {"en_sft": 16, "en_train": 618, "en_validation": 160, "en_test": 240}
    assert {split: len(tasks) for split, tasks in english_splits.items()} == sizes
    for tasks in english_splits.values():
        assert shapes_of(tasks) == shapes_of(english_splits["en_test"])
        assert all((task["question"] + task["gold_sql"]).isascii() for task in tasks)


@pytest.mark.parametrize("field", ["question", "gold_sql"])
def test_the_english_splits_repeat_nothing(english_splits, field):
    texts = [squeezed(task[field]) for tasks in english_splits.values() for task in tasks]
    assert len(set(texts)) == len(texts)


def test_english_training_has_no_gold_that_any_split_holds_out(english_splits, shop_splits):
    trained = {task["gold_sql"] for task in english_splits["en_sft"] + english_splits["en_train"]}
    for split in ("validation", "test", "test_unseen"):
        assert trained.isdisjoint(task["gold_sql"] for task in shop_splits[split])
