"""Generated queries match themselves on variants, and so do rewrites that must mean the same."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import Verifier
from tests.databases import build, item

MUSIC = """
CREATE TABLE band (band_id INTEGER PRIMARY KEY, band TEXT, land TEXT);
CREATE TABLE album (
  album_id INTEGER PRIMARY KEY, band_id INTEGER REFERENCES band, title TEXT, year INTEGER
);
CREATE TABLE song (song_id INTEGER PRIMARY KEY, album_id INTEGER, seconds INTEGER, mood TEXT);
CREATE TABLE prize (band_id INTEGER, weight INTEGER);
CREATE VIEW record AS SELECT * FROM album JOIN band USING (band_id);
CREATE VIEW honoured AS SELECT band.* FROM band NATURAL JOIN prize;
INSERT INTO band VALUES (1, 'Ash', 'NO'), (2, 'Bay', 'NO'), (3, 'Cove', 'PE'), (4, 'Dune', NULL);
INSERT INTO album VALUES
  (1, 1, 'One', 1999), (2, 1, 'Two', 2004), (3, 2, 'One', 2004), (4, NULL, 'Six', 2011);
INSERT INTO song VALUES
  (1, 1, 200, 'sad'), (2, 1, 200, 'glad'), (3, 2, 95, 'sad'), (4, 3, NULL, 'sad'),
  (5, 4, 310, NULL);
INSERT INTO prize VALUES (1, 3), (1, 3), (3, 8);
"""
# Spellings of one table of rows, and the number and text columns that it has.
SOURCES = [
    (
        [
            "album JOIN band USING (band_id)",
            "album NATURAL JOIN band",
            "band b JOIN album a ON a.band_id = b.band_id",
            "record",
            "(SELECT * FROM record)",
        ],
        ["year", "album_id"],
        ["band", "land", "title"],
    ),
    (
        ["band JOIN prize USING (band_id)", "prize NATURAL JOIN band", "honoured"],
        ["band_id"],
        ["band", "land"],
    ),
    (
        [
            "band LEFT JOIN album USING (band_id)",
            "band NATURAL LEFT JOIN album",
            "album a RIGHT JOIN band b ON b.band_id = a.band_id",
        ],
        ["year"],
        ["band", "land"],
    ),
    (
        [
            "song JOIN album USING (album_id) JOIN band USING (band_id)",
            "song NATURAL JOIN record",
            "band NATURAL JOIN album NATURAL JOIN song",
        ],
        ["seconds", "year"],
        ["mood", "band"],
    ),
]
NUMBER_TESTS = [
    ["{n} > {k}", "{k} < {n}", "NOT {n} <= {k}"],
    ["{n} BETWEEN 2 AND {k}", "{n} >= 2 AND {n} <= {k}"],
    ["{n} IS NOT NULL", "{n} = {n}"],
]
TEXT_TESTS = [
    ["{t} = '{w}'", "{t} IN ('{w}')", "'{w}' = {t}"],
    ["{t} <> '{w}'", "NOT {t} = '{w}'", "{t} NOT IN ('{w}')"],
    ["{t} IN ('{w}', 'Bay')", "({t} = '{w}' OR {t} = 'Bay')"],
]
ROWS = "WITH r AS (SELECT {n} AS n, {t} AS t, {test} AS ok FROM {source})"
SHAPES = [
    [
        "SELECT count(*) FROM {source} WHERE {test}",
        "SELECT count(*) FILTER (WHERE {test}) FROM {source}",
        f"{ROWS} SELECT count(*) FROM r WHERE ok",
    ],
    [
        "SELECT {t}, sum({n}) FROM {source} WHERE {test} GROUP BY 1",
        "SELECT DISTINCT {t}, sum({n}) OVER (PARTITION BY {t}) FROM {source} WHERE {test}",
        f"{ROWS} SELECT DISTINCT t, (SELECT sum(n) FROM r x WHERE ok AND x.t IS r.t) "
        "FROM r WHERE ok",
    ],
    [
        "SELECT {t} FROM {source} EXCEPT SELECT {t} FROM {source} WHERE {test}",
        f"{ROWS} SELECT DISTINCT t FROM r WHERE NOT EXISTS "
        "(SELECT 1 FROM r x WHERE ok AND t IS r.t)",
        "SELECT {t} FROM {source} GROUP BY 1 HAVING total({test}) = 0",
    ],
    [
        "SELECT {t} FROM {source} WHERE {test} INTERSECT SELECT {t} FROM {source} WHERE {n} > 3",
        "SELECT {t} FROM {source} GROUP BY 1 HAVING max({test}) AND max({n} > 3)",
    ],
    [
        "SELECT {t} FROM {source} WHERE {test} UNION SELECT {t} FROM {source} WHERE {n} < 3",
        "SELECT DISTINCT {t} FROM {source} WHERE ({test}) OR {n} < 3",
    ],
    [
        "SELECT {t}, rank() OVER (ORDER BY {n}) FROM {source} WHERE {test} AND {n} NOTNULL",
        f"{ROWS} SELECT t, 1 + (SELECT count(*) FROM r x WHERE ok AND x.n < r.n) FROM r "
        "WHERE ok AND n NOTNULL",
    ],
    [
        "SELECT {t} FROM {source} WHERE {test} GROUP BY 1 HAVING count(*) > 1 ORDER BY 1",
        f"{ROWS} SELECT t FROM (SELECT t, count(*) c FROM r WHERE ok GROUP BY t) WHERE c >= 2 "
        "ORDER BY t",
    ],
    [
        "SELECT {n} FROM {source} WHERE {test} ORDER BY {n} DESC LIMIT 2",
        f"{ROWS} SELECT n FROM r WHERE ok ORDER BY 1 DESC LIMIT 2",
    ],
]


@st.composite
def equivalent_queries(draw):
    def pick(choices):
        return draw(st.sampled_from(choices))

    spellings, numbers, texts = pick(SOURCES)
    shape, tests = pick(SHAPES), pick(NUMBER_TESTS + TEXT_TESTS)
    names = {"n": pick(numbers), "t": pick(texts)}
    values = {"k": pick([2, 199, 2004]), "w": pick(["Ash", "NO", "One", "sad", "absent"])}
    return [
        pick(shape).format(
            source=pick(spellings), test=f"({pick(tests).format(**names, **values)})", **names
        )
        for _ in range(3)
    ]


@pytest.fixture(scope="module")
def music(tmp_path_factory):
    with Verifier(build(tmp_path_factory.mktemp("music") / "m.db", MUSIC), workers=1) as verifier:
        yield verifier


@settings(max_examples=200)
@given(equivalent_queries(), st.sampled_from(["fair", "loose", "bird"]))
def test_gold_and_its_rewrites_match(music, queries, compare):
    gold = queries[0]
    # The semicolon makes it a candidate like any other, which has to run on each variant.
    items = [item(gold, sql, "m") for sql in (f"{gold};", *queries)]
    results = music.reward(items, variants=16, compare=compare).results
    assert [(r.status, r.detail) for r in results if r.status != "match"] == []
    assert not any("could not be rebuilt" in (result.detail or "") for result in results)


@pytest.mark.parametrize(
    "source", ["band JOIN prize USING (band_id)", "band NATURAL JOIN prize", "honoured"]
)
def test_a_table_that_is_only_joined_still_counts(music, source):
    gold = f"SELECT count(*) FROM {source} WHERE band = 'Cove'"
    unjoined = "SELECT count(*) FROM band WHERE band = 'Cove'"
    own, lucky = music.reward(
        [item(gold, f"{gold};", "m"), item(gold, unjoined, "m")], variants=16
    ).results
    assert (own.status, own.variants_checked, lucky.status) == ("match", 16, "coincidence")
