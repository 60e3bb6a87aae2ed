import pytest

from sqlverdict import InputError
from sqlverdict.tasks.files import local_path, read_tasks, write_records


def numbered(count):
    return [{"question": f"Q{at}?", "sql": f"SELECT {at}"} for at in range(count)]


@pytest.fixture
def parts(tmp_path):
    def parts(records, splits=("train", "test")):
        write_records(tmp_path / "t.csv", records)
        return [{t.question for t in read_tasks(f"{tmp_path}/t.csv:{split}")} for split in splits]

    return parts


def test_a_fifth_is_held_out_and_none_is_lost(parts, caplog):
    train, test = parts(numbered(500))
    assert (len(train | test), train & test) == (500, set())
    assert 75 < len(test) < 125
    assert f"{len(train)} in train, {len(test)} in test" in caplog.text


def test_tasks_keep_their_side_as_the_file_grows_or_is_sorted(parts):
    before, after = parts(numbered(50)), parts(numbered(100)[::-1])
    assert before[0] < after[0]
    assert before[1] < after[1]


def test_tasks_that_share_a_gold_or_a_question_stay_together(parts, tmp_path):
    reworded = [{"question": f"R{at}?", "sql": f"select  {at};"} for at in range(60)]
    recoded = [{"question": f"r{at}", "sql": f"SELECT 0 + {at}"} for at in range(60)]
    _, test = parts(numbered(60) + reworded + recoded)
    held = {question[1:-1] for question in test if question.startswith("Q")}
    assert held
    assert test == {form.format(at) for at in held for form in ("Q{}?", "R{}?", "r{}")}


@pytest.mark.parametrize("start", range(12))
def test_two_tasks_are_enough(parts, start):
    assert list(map(len, parts(numbered(14)[start : start + 2]))) == [1, 1]


def test_a_split_column_decides(parts):
    records = [r | {"Split": s} for r, s in zip(numbered(3), ["TEST", "dev", "train"], strict=True)]
    records.append({"question": "Again?", "sql": "SELECT 1"})
    assert parts(records, ("test", "validation", "train")) == [{"Q0?"}, {"Q1?", "Again?"}, {"Q2?"}]


@pytest.mark.parametrize(
    ("records", "split", "words"),
    [
        (numbered(1), "validation", "holds no tasks .the file has 1 in"),
        (numbered(2), "tset", "splits are train, validation, test"),
        ([numbered(1)[0] | {"split": "trian"}], "train", "line 2: `split` is 'trian'"),
    ],
)
def test_errors(parts, records, split, words):
    with pytest.raises(InputError, match=words):
        parts(records, [split])


def test_a_file_may_have_a_colon_in_its_name(tmp_path):
    for name, count in (("t", 9), ("t:test", 7)):
        write_records(tmp_path / name, numbered(count))
    assert len(read_tasks(tmp_path / "t:test")) == 7
    assert local_path(tmp_path / "t:train") == tmp_path / "t"
