"""The index file: each distinct text of each column, found by its whole key or by its terms.

It is a SQLite file whatever engine it describes. Only our own SQL runs on it.
"""

import errno
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from sqlverdict.engines.shortages import shortage_of
from sqlverdict.values import words

#: Raise it with any change to the tables or to `words`, so that kept files are built again.
FORMAT = 3

# Postings without positions: a pair of neighbours is a term of its own, which makes a phrase of two
# common words one short look-up.
_POSTINGS = (
    """fts5(terms, content='', detail=none, columnsize=0, tokenize="ascii tokenchars '_'")"""
)
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, state);
    CREATE TABLE IF NOT EXISTS entry (id INTEGER PRIMARY KEY, column_number, text, shown);
    CREATE TABLE IF NOT EXISTS whole (hash INTEGER PRIMARY KEY, id);
    CREATE TABLE IF NOT EXISTS word (id INTEGER PRIMARY KEY, stem UNIQUE);
    CREATE VIRTUAL TABLE IF NOT EXISTS part USING {_POSTINGS};
    CREATE VIRTUAL TABLE IF NOT EXISTS spelling USING {_POSTINGS};
"""
# An id begins with the count of words, so that postings list the shortest values first.
_SERIAL_BITS, _MOST_WORDS_COUNTED = 32, 15
# A hash is the key's checksum and then that of the column and the exact text.
_EXACT_BITS = 31
_MOST_WHOLE_MATCHES = 400
_MOST_SPELLINGS = 40
_PAGES_A_MERGE = 1000
_WRITING_CACHE_KB, _READING_CACHE_KB = 32_000, 1000
_ENTRY = "entry.id, column_number, text, shown"
_STRAY = re.compile(r"[\ud800-\udfff]")


class Entry(NamedTuple):
    id: int
    column: int
    text: str
    #: In place of `text`, where that is only a guess at bytes that are not UTF-8.
    shown: str | None


class DamagedIndexError(Exception):
    """The file is not as it was written, and must be built again."""


@contextmanager
def explained() -> Iterator[None]:
    """SQLite's errors as the machine's, or as damage."""
    try:
        yield
    except apsw.NoMemError:
        raise MemoryError from None
    except apsw.FullError:
        raise shortage_of(errno.ENOSPC) from None
    except (apsw.CantOpenError, apsw.IOError, apsw.ReadOnlyError) as error:
        raise OSError(errno.EIO, str(error)) from None
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise DamagedIndexError(str(error)) from None


class _File:
    def __init__(self, path: Path, flags: int, cache_kb: int) -> None:
        # No locks of SQLite's own: a draft has one writer at a time, and a finished file has none.
        self._db = apsw.Connection(str(path), flags, "unix-none")
        self._db.execute(f"PRAGMA cache_size = -{cache_kb}; PRAGMA temp_store = MEMORY")

    def close(self) -> None:
        self._db.close(True)

    def state(self) -> Any:
        try:
            text = self._db.execute("SELECT state FROM progress").get
        except apsw.SQLError as error:  # an emptied file is a database with no tables
            raise DamagedIndexError(str(error)) from None
        return text and json.loads(text)


class Draft(_File):
    """One step of a build, which is kept whole by `commit` or not at all."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, apsw.SQLITE_OPEN_READWRITE, _WRITING_CACHE_KB)
        if not self._db.pragma("page_count"):
            self._db.pragma("auto_vacuum", "full")  # so that a merge gives back its room
        self._db.execute(f"PRAGMA synchronous = OFF; BEGIN; {_TABLES} SAVEPOINT step")

    def keep(self, state: object) -> None:
        self._db.execute("REPLACE INTO progress VALUES (1, ?)", (json.dumps(state),))

    def undo(self) -> None:
        self._db.execute("ROLLBACK TO step")

    def commit(self) -> None:
        self._db.execute("COMMIT")

    def size_bytes(self) -> int:
        """As it would be after `commit`."""
        self._db.execute("SAVEPOINT flush; RELEASE flush")  # postings wait in memory until then
        pages = self._db.pragma("page_count") - self._db.pragma("freelist_count")
        return int(pages * self._db.pragma("page_size"))

    def add(self, cells: Iterable[tuple[int, str]], count: int) -> Counter[int]:
        """Distinct cells, each with its column, after `count` others. Gives what each gained."""
        found: dict[Any, tuple[int, str, str | None, list[str]]] = {}
        for column, cell in cells:
            text, shown = _readable(cell)
            parts = words.words_of(text)
            if key := words.key_of(parts, text):
                exact = zlib.crc32(text.encode(), column) >> (32 - _EXACT_BITS)
                found[_hash(key) | exact] = column, text, shown, parts
        for (known,) in self._db.execute(
            "SELECT hash FROM json_each(?) CROSS JOIN whole ON hash = value",
            (json.dumps(list(found)),),
        ).fetchall():
            del found[known]
        new = sorted(
            (min(len(entry[3]), _MOST_WORDS_COUNTED) << _SERIAL_BITS | serial, hashed, *entry)
            for serial, (hashed, entry) in enumerate(found.items(), count)
        )
        insert = self._db.executemany
        insert("INSERT INTO whole VALUES (?, ?)", sorted((row[1], row[0]) for row in new))
        insert("INSERT INTO entry VALUES (?, ?, ?, ?)", ((row[0], *row[2:5]) for row in new))
        terms = [(row[0], words.terms_of(row[5]) + words.initials_terms(row[5])) for row in new]
        insert(
            "INSERT INTO part (rowid, terms) VALUES (?, ?)",
            ((number, " ".join(some)) for number, some in terms),
        )
        self._learn(sorted(filter(words.is_spelt, {term for _, some in terms for term in some})))
        return Counter(row[2] for row in new)

    def merge(self) -> bool:
        """Brings postings closer together, for quicker look-ups. False once they are as one."""
        for table in ("part", "spelling"):
            before = self._db.total_changes()
            self._db.execute(
                f"INSERT INTO {table} ({table}, rank) VALUES ('merge', -{_PAGES_A_MERGE})"
            )
            if self._db.total_changes() - before > 1:
                return True
        return False

    def _learn(self, stems: list[str]) -> None:
        new: list[Any] = self._db.execute(
            "INSERT OR IGNORE INTO word (stem) SELECT value FROM json_each(?) RETURNING id, stem",
            (json.dumps(stems),),
        ).fetchall()
        self._db.executemany(
            "INSERT INTO spelling (rowid, terms) VALUES (?, ?)",
            ((number, " ".join(words.shortenings(stem))) for number, stem in sorted(new)),
        )


class Index(_File):
    """A finished file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, apsw.SQLITE_OPEN_READONLY, _READING_CACHE_KB)
        # One long read, which spares each look-up a check that the file has not changed.
        self._db.execute("BEGIN")

    def with_keys(self, keys: Sequence[str]) -> list[Entry]:
        """The values that have one of these keys, and by a rare chance another."""
        query = f"""
            SELECT {_ENTRY} FROM json_each(?) CROSS JOIN whole CROSS JOIN entry
            WHERE hash BETWEEN value AND value + {(1 << _EXACT_BITS) - 1} AND entry.id = whole.id
            LIMIT {_MOST_WHOLE_MATCHES}
        """
        rows = self._db.execute(query, (json.dumps(list(map(_hash, keys))),))
        return list(map(Entry._make, rows))

    def with_terms(self, terms: Sequence[str], most: int) -> list[Entry]:
        """The shortest values that have all of these terms."""
        query = f"""
            SELECT {_ENTRY} FROM part CROSS JOIN entry
            WHERE part MATCH ? AND entry.id = part.rowid ORDER BY part.rowid LIMIT ?
        """
        return list(map(Entry._make, self._db.execute(query, (_joined(terms, "AND"), most))))

    def known(self, stems: Sequence[str]) -> set[str]:
        """Those that some value has, of stems that are spelt."""
        query = "SELECT stem FROM json_each(?) CROSS JOIN word ON stem = value"
        return {str(stem) for (stem,) in self._db.execute(query, (json.dumps(stems),))}

    def starting_with(self, stem: str) -> list[str]:
        query = "SELECT stem FROM word WHERE stem > ?1 AND stem < ?1 || char(1114111) LIMIT 3"
        return [str(longer) for (longer,) in self._db.execute(query, (stem,))]

    def spelt_like(self, stem: str) -> list[str]:
        query = f"""
            SELECT stem FROM spelling CROSS JOIN word
            WHERE spelling MATCH ? AND word.id = spelling.rowid LIMIT {_MOST_SPELLINGS}
        """
        rows = self._db.execute(query, (_joined(words.shortenings(stem), "OR"),))
        return [str(other) for (other,) in rows if words.is_one_slip(stem, str(other))]


def _hash(key: str) -> int:
    return zlib.crc32(key.encode(errors="replace")) << _EXACT_BITS


def _joined(terms: Sequence[str], operator: str) -> str:
    """A term is only letters, digits and `_`, and in quotes it cannot be taken for an operator."""
    return f" {operator} ".join(f'"{term}"' for term in terms)


def _readable(cell: str) -> tuple[str, str | None]:
    """Stray bytes are most often Western Windows text. That guess is searched but never shown."""
    if cell.isascii() or (shown := _STRAY.sub("\ufffd", cell)) == cell:
        return cell, None
    try:
        return cell.encode(errors="surrogateescape").decode("cp1252", "replace"), shown
    except UnicodeEncodeError:  # half a pair, from UTF-16
        return shown, None
