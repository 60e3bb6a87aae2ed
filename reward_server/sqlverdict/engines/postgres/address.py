"""How the parts find each other: the cluster's roles, and the files beside its socket."""

from pathlib import Path
from typing import NamedTuple

#: The superuser. It can log in only while dumps are restored, and never runs a dump's SQL.
ADMIN = "sqlverdict_admin"
#: Runs every query, and can only read.
READER = "sqlverdict_reader"
#: The reader becomes this role to see a variant.
VARIANT_READER = "sqlverdict_variant"

#: Objects from this number on are not PostgreSQL's own.
FIRST_USER_OID = 16384
VARIANT_COUNT = 16

#: It only names the socket, so it is given to overrule the environment's PGPORT.
PORT = 5432
#: A connection is a process of a few MB, so a worker keeps fewer than it would keep files open.
MOST_SESSIONS = 16


class Address(NamedTuple):
    """All that a worker is told. It is marshalled."""

    #: The private folder that holds the socket.
    folder: str
    #: The cluster's name for the database of each `db_id`.
    databases: dict[str, str]
    #: Why a dump could not be restored, by `db_id`.
    faults: dict[str, str]
    stall_limit_s: float


def log_file(folder: Path) -> Path:
    return folder / "log"


def connection_options(folder: Path, database: str, role: str) -> dict[str, str]:
    """libpq takes what is left out from the environment, which may name a user's own server."""
    return {
        "host": str(folder / "socket"),
        "hostaddr": "",
        "port": str(PORT),
        "dbname": database,
        "user": role,
        "options": "-c timezone=UTC",
        "client_encoding": "UTF8",
        "sslmode": "disable",
        "gssencmode": "disable",
        "channel_binding": "disable",
        "target_session_attrs": "any",
        "connect_timeout": "10",
    }
