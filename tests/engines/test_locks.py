"""A database that another program holds locked."""

import time
from types import SimpleNamespace

import apsw
import pytest

from sqlverdict.engines.sqlite import connection
from sqlverdict.engines.sqlite.connection import take_snapshot
from sqlverdict.errors import DatabaseError
from sqlverdict.settings import VerifierSettings
from tests.databases import holding


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_lock_is_waited_for_once_and_named(tmp_path, monkeypatch, journal):
    naps = []
    monkeypatch.setattr(
        connection,
        "time",
        SimpleNamespace(time_ns=time.time_ns, monotonic_ns=time.monotonic_ns, sleep=naps.append),
    )
    monkeypatch.setattr(connection, "_stayed_locked", {})
    limits = VerifierSettings().limits()
    clock = connection.Clock(0)
    path = holding(tmp_path / "d.sqlite", 1)

    def read():
        return connection.open_read_only(take_snapshot(path), limits).execute("SELECT x FROM t").get

    for value in (2, 3):
        writer = apsw.Connection(str(path))
        writer.execute(
            f"PRAGMA locking_mode = exclusive; PRAGMA journal_mode = {journal}; "
            f"UPDATE t SET x = 0; BEGIN EXCLUSIVE; UPDATE t SET x = {value}"
        ).fetchall()
        naps.clear()
        for _ in range(5):
            with pytest.raises(DatabaseError, match=r"is locked\); let the program that is writ"):
                read()
        assert sum(naps) == pytest.approx(5)
        writer.execute("COMMIT")
        writer.close()
        assert read() == value
    clock.unregister()
