"""The database of a task that names none."""

import logging
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from sqlverdict.errors import DatabaseError, InputError
from sqlverdict.protocol import Database, DatabaseSchema, Script
from sqlverdict.samples import SAMPLE_DATABASES
from sqlverdict.tasks.columns import Columns, how_to_map, list_names
from sqlverdict.tasks.own_schemas import inserts_rows, schema_columns, tables_of
from sqlverdict.tasks.records import Task

log = logging.getLogger(__name__)

FetchSchema = Callable[[Database], DatabaseSchema]

_USUAL = Columns()
_WORD = re.compile(r"\w+")
_NO_SCHEMA = "-- Other rows of its file have a schema, and this one has none."


def with_database(
    tasks: Iterable[Task], db_ids: Collection[str], fetch_schema: FetchSchema | None = None
) -> list[Task]:
    """The tasks, with the only database there is in those that name none.

    A schema in a prompt or a column may only describe that database. If it does not, the task is
    judged on it. `fetch_schema`, usually `Client.schema`, is how that is known. Without it, prompts
    are taken to show any database but the bundled one, and columns none.
    """
    tasks = list(tasks)
    is_users = len(db_ids) == 1 and SAMPLE_DATABASES.isdisjoint(db_ids)
    if len(db_ids) == 1 and fetch_schema:
        # Plain questions among the prompts can only be about the served database.
        is_meant = is_users or (
            any(not task.db_id and not task.shown_sql for task in tasks)
            and not any(task.db_sql for task in tasks)
        )
        tasks = _on_served(tasks, next(iter(db_ids)), fetch_schema, in_part=is_meant)
    if all(task.db_id for task in tasks):
        return tasks
    first = next((task for task in tasks if task.shown_sql and not task.db_id), None)
    if first and (fetch_schema or not is_users):
        log.warning(
            "%s and others like it are judged on the schemas in their prompts; to have a database "
            "instead, give it with --db and name it in a `db_id` column",
            first.source,
        )
        tasks = [t.with_script(t.shown_sql) if t.shown_sql and not t.db_id else t for t in tasks]
    if not is_users and any(task.db_sql for task in tasks):
        # One such row is a task at fault. It must neither stop the file nor land on the sample.
        return [task if task.db_id else task.with_script(_NO_SCHEMA) for task in tasks]
    lacking = next((task for task in tasks if not task.db_id), None)
    if lacking is None:
        return tasks
    if len(db_ids) != 1:
        served = (
            f"are {len(db_ids)} databases ({list_names(db_ids)})" if db_ids else "is no database"
        )
        raise InputError(
            f"{lacking.source}: the task has no `db_id`, and there {served}; give only its "
            f"database (--db, or data.databases in a recipe), add a db_id, or {how_to_map('db_id')}"
        )
    (db_id,) = db_ids
    return [task if task.db_id else replace(task, db_id=db_id) for task in tasks]


def brings_databases(tasks: Iterable[Task]) -> bool:
    """Whether they need none to be served."""
    tasks = list(tasks)
    has_own = [bool(task.db_sql or task.shown_sql) for task in tasks]
    return any(has_own) and all(own or not t.db_id for own, t in zip(has_own, tasks, strict=True))


def _on_served(
    tasks: list[Task], db_id: str, fetch_schema: FetchSchema, *, in_part: bool
) -> list[Task]:
    """Names `db_id` in the tasks whose schemas describe it, if most do. A few may by chance."""
    scripts = {at: script for at, task in enumerate(tasks) if (script := _undecided_script(task))}
    if not scripts:
        return tasks
    served = _columns(fetch_schema(db_id))
    created = cache(lambda script: set(tables_of(script)) - {"sqlite_sequence"})

    @cache
    def built(script: str) -> dict[str, set[str]] | None:
        with suppress(DatabaseError):
            return _columns(fetch_schema(Script(script)))
        return None

    def describes(script: str, task: Task) -> bool:
        words = set(_WORD.findall(" ".join(task.golds).lower()))

        def is_used(name: str) -> bool:
            return not task.golds or words.issuperset(_WORD.findall(name))

        # A prompt may also show an example's tables, or a column that is gone.
        wanted = set(filter(is_used, created(script))) if in_part else created(script)
        if not wanted and in_part and task.shown_sql and any(map(is_used, served)):
            return True
        if not (wanted := wanted or created(script)) or not wanted <= served.keys():
            return False
        if (tables := built(script)) is None:
            return in_part or "..." in script  # such as `orders (...)`
        # Many schemas have a `customers` with a `name`, so the sample's tables must be whole.
        return all(
            not any(map(is_used, own - served[name])) if in_part else own == served[name]
            for name, own in tables.items()
            if name in wanted
        )

    chosen = {at for at, script in scripts.items() if describes(script, tasks[at])}
    if 2 * len(chosen) <= len(scripts):
        return tasks
    if filled := {at for at in chosen if inserts_rows(tasks[at].db_sql or "")}:
        log.warning(
            "%s and others like it are judged on their own rows, though %s has those tables; to "
            "have that instead, name it in a `db_id` column",
            tasks[min(filled)].source,
            db_id,
        )
    chosen -= filled
    return [
        replace(t, db_id=db_id, db_sql=None) if at in chosen else t for at, t in enumerate(tasks)
    ]


def _undecided_script(task: Task) -> str | None:
    """A schema that was found in a row which names no database and has no `db_sql`."""
    if not task.db_sql:
        return None if task.db_id else task.shown_sql
    if task.db_id != str(task.database):
        return None
    found = schema_columns(task.record, _USUAL, in_prose=True)
    return task.db_sql if task.db_sql in found.values() else None


def _columns(schema: DatabaseSchema) -> dict[str, set[str]]:
    return {t.name.lower(): {column.name.lower() for column in t.columns} for t in schema.tables}
