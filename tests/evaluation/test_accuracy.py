"""The figures that a set of records gives."""

import json

import pytest

from sqlverdict.cli.figures import print_figures
from sqlverdict.evaluation.accuracy import describe_accuracy, measure, measure_by
from sqlverdict.evaluation.failures import cause_of, failures
from sqlverdict.evaluation.intervals import wilson
from sqlverdict.evaluation.paired import compare_pairs
from sqlverdict.evaluation.record_file import RecordFile
from sqlverdict.evaluation.records import outcomes, verdict_fields
from sqlverdict.tasks.formats.text import read_text


def records(*statuses):
    return [{"index": at, "status": status} for at, status in enumerate(statuses)]


def sampled(*tasks):
    """A letter for each sample: right or wrong, and a capital for the one that won the vote."""
    return [
        {"index": at, "status": "match" if letter in "rR" else "error", "voted": letter.isupper()}
        for at, letters in enumerate(tasks)
        for letter in letters
    ]


def test_every_task_counts_in_the_accuracy_over_all():
    score = measure(records("match", "match", "match", "error", "too_long", "gold_error"))
    assert (score["total"], score["scored"], score["matches"]) == (6, 4, 3)
    assert (score["accuracy"], score["accuracy_all"]) == (0.75, 0.5)
    assert score["interval"] == pytest.approx(wilson(3, 4))
    assert score["interval_all"] == pytest.approx(wilson(3, 6))
    assert describe_accuracy(score) == (
        "75.0% (3/4), 95% interval 30.1% to 95.4%; over all 6 tasks 50.0% (18.8% to 81.2%), "
        "counting as wrong 1 with a prompt too long for the model, 1 with a gold that cannot run"
    )


def test_nothing_scored_is_no_figure():
    for score in (measure([]), measure(records("unknown_db"))):
        assert (score["accuracy"], score["interval"]) == (None, None)
        json.dumps(score, allow_nan=False)


def test_samples_give_their_mean_pass_at_k_and_the_vote():
    too_long = {"index": 4, "status": "too_long"}
    score = measure([*sampled("Rrrr", "Rrww", "Wwwr", "wwww"), too_long])
    assert (score["total"], score["scored"], score["samples"]) == (5, 4, 4)
    assert (score["matches"], score["accuracy"], score["accuracy_all"]) == (1.75, 7 / 16, 7 / 20)
    chances = {"1": 7 / 16, "2": (1 + 5 / 6 + 1 / 2) / 4, "3": (1 + 1 + 3 / 4) / 4, "4": 3 / 4}
    assert score["pass_at_k"] == pytest.approx(chances)
    assert score["pass_at_k_all"]["4"] == 3 / 5
    assert score["pass_at_k_intervals"]["4"] == pytest.approx(wilson(3, 4))
    assert (score["vote_accuracy"], score["vote_accuracy_all"]) == (2 / 4, 2 / 5)


def test_a_task_weighs_the_same_however_many_samples_it_has():
    score = measure(sampled("Rr", "Wwwwww"))
    assert (score["accuracy"], list(score["pass_at_k"])) == (0.5, ["1", "2"])


def test_difficulties_go_from_easy_to_hard():
    levels = ["hard", None, "odd", "easy"]
    found = measure_by("difficulty", [{"status": "match", "difficulty": one} for one in levels])
    assert list(found) == ["easy", "hard", "odd", "(none)"]
    assert measure_by("difficulty", records("match")) == {}


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT nope FROM author", "unknown_column"),
        ("SELECT name FROM writer", "unknown_table"),
        ("SELECT name FROM author WHERE", "syntax"),
        ("SELECT id, name FROM author ORDER BY id", "columns"),
        ("SELECT name FROM author WHERE id > 1 ORDER BY id", "row_count"),
        ("SELECT land FROM author ORDER BY id", "values"),
        ("SELECT name FROM author ORDER BY id DESC", "row_order"),
        ("DROP TABLE author", "rejected"),
    ],
)
def test_a_real_verdict_has_its_cause(judge, sql, cause):
    record = verdict_fields(judge("SELECT name FROM author ORDER BY id", sql, explain=True))
    assert cause_of(record) == cause
    assert cause_of(record | {"cut_off": True}) == "cut_off"


def test_failures_are_the_models_alone():
    some = records("error", "too_long", "gold_error", "error", "match")
    some[-1]["cut_off"] = True
    assert [(one.cause, len(one.records)) for one in failures(some)] == [
        ("error", 2),
        ("too_long", 1),
    ]


def test_a_comparison_leaves_out_broken_tasks_but_not_long_prompts():
    first = records("too_long", "match", "error", "gold_error", "match")
    second = records("match", "error", "match", "match", "match")
    found = compare_pairs(zip(outcomes(first), outcomes(second), strict=True))
    assert (len(found.pairs), len(found.fixed), len(found.broken)) == (4, 2, 1)
    assert found.difference == 0.25


@pytest.mark.parametrize("name", ["items.jsonl", "items.json", "items.csv"])
def test_a_file_has_the_first_records_at_once_and_all_after_an_interruption(tmp_path, name):
    (path := tmp_path / name).write_text("earlier")
    with RecordFile(path):
        pass
    assert path.read_text() == "earlier"

    def work():
        with RecordFile(path) as file:
            file.add([{"index": 1, "status": "second"}])
            assert "second" in read_text(path)
            file.add([{"index": 0, "status": "first"}])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert read_text(path).index("first") < read_text(path).index("second")


def test_a_task_that_was_never_asked_has_a_whole_tasks_share(capsys):
    unknown = {"index": 1, "status": "unknown_db", "detail": "absent"}
    print_figures("Accuracy", [*sampled("Rrrw"), unknown])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["unknown_db", "1", "50.0%"] in rows
    assert ["match", "3", "37.5%"] in rows
