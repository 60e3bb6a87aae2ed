"""Which values a question is shown."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import Verifier
from sqlverdict.values import words
from tests.databases import build

REVIEW = "Fine. " * 60 + "The zeppelin landed on time. " + "Dull. " * 60
ORCHESTRA = "Berliner Philharmoniker & Herbert Von Karajan"
VALUES = {
    "country": ["Brazil", "Germany", "Canada", "Portugal", "France", "United States"],
    "city": [
        "São Paulo",
        "Łódź",
        "İzmir",
        "Los Angeles",
        "New York",
        "York",
        "北京市",
        "上海",
        "海上",
    ],
    "person": ["O'Brien", "Kim, Ann", "Spider-Man", "John F. Kennedy", "Alexander", "Straße"],
    "product": ["battery", "Boxes", "knife", "A+", "A-", "+", "C++", "cancelled", "Comp. Sci."],
    "code": ["IN", "OR", "A", "TX", "CS101", "2005-08-23", "1999", "3", "서울", "The", "Name"],
    "title": ["The Lord of the Rings: The Two Towers", "To Be or Not to Be", REVIEW],
    "artist": [ORCHESTRA],
    "sex": ["F", "M"],
    "is_retired": ["Y", "N"],
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    rows = [(column, value.replace("'", "''")) for column in VALUES for value in VALUES[column]]
    script = f"CREATE TABLE thing ({', '.join(VALUES)});" + "".join(
        f"INSERT INTO thing ({column}) VALUES ('{value}');" for column, value in rows
    )
    path = build(tmp_path_factory.mktemp("data") / "things.sqlite", f"BEGIN; {script} COMMIT")
    with Verifier(path, workers=1) as verifier:

        def shown(question, most=10):
            (result,) = verifier.values([{"db_id": "things", "question": question}], most).results
            return [found.value for found in result.values]

        yield shown


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How many customers live in Portugal?", ["Portugal"]),
        ("HOW MANY ARE THERE IN PORTUGAL OR THE REST?", ["Portugal"]),
        ("who lives in sao paulo, lodz or izmir", ["São Paulo", "Łódź", "İzmir"]),
        ("Who lives in Pórtúgal?", ["Portugal"]),
        ("Who lives in \uff30ortugal?", ["Portugal"]),
        ("what did obrien, spiderman and strasse buy", ["O'Brien", "Spider-Man", "Straße"]),
        ("What is Spider Man's age?", ["Spider-Man"]),
        ("Count the batteries, knives and each box.", ["battery", "knife", "Boxes"]),
        ("Who lives in Portgual, Germny or Brazill?", ["Portugal", "Germany", "Brazil"]),
        ("Who lives in Los Angelas?", ["Los Angeles"]),
        ("Who lives in New York?", ["New York"]),
        ("How old are Ann Kim and John Kennedy?", ["Kim, Ann", "John F. Kennedy"]),
        ("Who is called 'Alex'?", ["Alexander"]),
        ("Who wrote Two Towers?", ["The Lord of the Rings: The Two Towers"]),
        ("Which recordings feature Karajan?", [ORCHESTRA]),
        ("Which flights landed?", []),
        ('Who wrote "To be or not to be"?', ["To Be or Not to Be"]),
        ("Which are in IN or in TX?", ["IN", "TX"]),
        ("Who takes cs 101?", ["CS101"]),
        ("Which are marked '+'?", ["+"]),
        ("Which Canadian and French sites are in Texas?", ["Canada", "France", "TX"]),
        ("Who flew from LA to the USA?", ["Los Angeles", "United States"]),
        ("Who studies computer science?", ["Comp. Sci."]),
        ("Who wanted to cancel?", ["cancelled"]),
        ("What was sold on August 23rd, 2005 or in 1999?", ["2005-08-23", "1999"]),
        ("How many women are there?", ["F"]),
        ("Who has retired?", ["Y", "N"]),
        ("住在北京或上海的客户有多少", ["北京市", "上海"]),
        ("서울에 사는 고객", ["서울"]),
        ("Show the name of a thing in the top 3, or in any order.", []),
        ("", []),
    ],
)
def test_a_question_is_shown_what_it_mentions_and_nothing_else(shown, question, expected):
    assert sorted(shown(question)) == sorted(expected)


def test_the_value_that_is_written_as_in_the_question_comes_first(shown):
    assert shown("Who got 'A+'?")[0] == "A+"
    assert shown("Who got 'A-'?")[0] == "A-"


def test_each_mention_gets_its_best_value_before_any_gets_a_second(shown):
    assert set(shown("Who in Germany got 'A+'?", 2)) == {"A+", "Germany"}


def test_a_long_value_is_shown_around_its_match(shown):
    (part,) = shown("Which review mentions a zeppelin?")
    assert "zeppelin" in part
    assert part[0] == part[-1] == "…"
    assert part.strip("…") in REVIEW
    assert len(part) == 102


@settings(max_examples=60)
@given(st.text(st.characters() | st.sampled_from("\"'*^:()_- \ud83d\0"), max_size=40))
def test_no_text_in_a_question_hides_a_value_or_is_taken_as_syntax(shown, noise):
    assert "Portugal" in shown(f"Is it Portugal? {noise} NEAR( AND", 100)


def test_one_slip_is_what_an_edit_table_says():
    def slips(word):
        cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
        edited = {a + b[1:] for a, b in cuts} | {a + b[1::-1] + b[2:] for a, b in cuts}
        edited |= {a + new + b[skip:] for a, b in cuts for new in "abc" for skip in (0, 1)}
        return edited - {word}

    draw = random.Random(0)
    for _ in range(2000):
        one, other = ("".join(draw.choices("abc", k=draw.randint(2, 4))) for _ in range(2))
        assert words.is_one_slip(one, other) == (other in slips(one)), (one, other)
        if other in slips(one):
            assert set(words.shortenings(one)) & set(words.shortenings(other))
