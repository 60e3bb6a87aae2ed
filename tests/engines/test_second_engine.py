"""Every worker operation on an engine that is not ours: Python's own sqlite3, with no variants."""

import marshal
import sqlite3
from typing import NamedTuple

import pytest

from sqlverdict import messages
from sqlverdict.answer import Answer, QueryError
from sqlverdict.engines.base import Contents, Engine
from sqlverdict.errors import UnknownDatabaseError
from sqlverdict.messages import AuditOptions, Case, ExecuteOptions, Fault, NoOptions, Rules, Task
from sqlverdict.settings import VerifierSettings
from sqlverdict.verdict import Status
from sqlverdict.workers.operations import Operations

TOP = ("SELECT name FROM t ORDER BY score DESC LIMIT 1",)


class Edition(NamedTuple):
    name: str
    changes: int


class Plain(Engine):
    dialect = "postgres"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        self.connection.executescript(
            "CREATE TABLE t (name, score); INSERT INTO t VALUES ('a', 2), ('b', 2), ('c', 1)"
        )

    def names(self):
        return ["d"]

    def versions(self, db_id, with_test_suite):
        if db_id != "d":
            raise UnknownDatabaseError(db_id)
        return (Edition(db_id, self.connection.total_changes),)

    def is_current(self, version):
        return version.changes == self.connection.total_changes

    def run(self, version, sql, budget, phase, keep=iter):
        try:
            cursor = self.connection.execute(sql)
        except sqlite3.Error as error:
            raise QueryError(Status.ERROR, str(error)) from None
        return Answer([column[0] for column in cursor.description], list(keep(cursor)))

    def schema(self, version):
        return [{"name": "t"}]

    def relations(self, version):
        return {}

    def contents(self, version):
        return Contents({}, is_large=False)

    def holds_rows(self, version):
        return True


class NoTimer:
    def relax(self): ...
    def begin_item(self, index): ...


@pytest.fixture
def engine():
    return Plain()


@pytest.fixture
def ask(engine):
    operations = Operations(engine, VerifierSettings().limits(), NoTimer())

    def wired(message):
        return marshal.loads(marshal.dumps(message))

    def ask(operation, options, item):
        request = messages.unpack_request(wired(operation.pack_request(options, [item])))
        replies = wired(messages.pack_replies(operations.perform(*request)))
        (reply,) = operation.unpack_replies(replies)
        return reply

    return ask


def verdict(ask, sql, db_id="d", mode="fair", variants=0):
    rules = Rules(mode, keep_distinct=False, partial_credit=True, variants=variants)
    return ask(messages.JUDGE, rules, Case(db_id, TOP, "", None, sql, is_completion=False))


def test_verdicts(ask):
    assert verdict(ask, "SELECT 'b'").status == "match"  # the other side of a tie
    assert verdict(ask, "SELECT 'c'").cause == "values"
    assert verdict(ask, "SELECT * FROM t WHERE name = 'a'", mode="loose").status == "match"
    assert verdict(ask, "SELECT nothing_").status == "error"
    assert verdict(ask, "SELECT 1", db_id="x") == Fault("unknown_db", "x")


def test_a_new_version_is_judged_afresh(ask, engine):
    assert verdict(ask, "SELECT 'c'").status == "mismatch"
    engine.connection.execute("UPDATE t SET score = 3 WHERE name = 'c'")
    assert verdict(ask, "SELECT 'c'").status == "match"


def test_without_variants_a_match_is_unchecked(ask):
    judged = verdict(ask, "SELECT 'b'", variants=16)
    assert (judged.status, judged.variants_checked) == ("match", 0)
    assert judged.detail == "not checked on variants: this engine has no variants"
    exported = ask(messages.VARIANT, Rules("fair", False, False, 1), Task("d", TOP))
    assert exported.detail == "there is no variant 1: this engine has no variants"


def test_the_other_operations(ask):
    audited = ask(messages.AUDIT, AuditOptions(slow_s=10, variants=1), Task("d", TOP))
    assert set(audited.findings) == {"cut_tie", "unchecked"}
    query = Case("d", (), "", None, "SELECT score FROM t", is_completion=False)
    executed = ask(messages.EXECUTE, ExecuteOptions(max_rows=1, max_mb=1), query)
    assert (executed.columns, executed.rows, executed.truncated) == (["score"], [[2]], True)
    assert ask(messages.SCHEMA, NoOptions(), Task("d")).tables == [{"name": "t"}]
    assert ask(messages.NAMES, NoOptions(), Task("")).databases == ["d"]
