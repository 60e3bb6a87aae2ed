"""The database of a task that names none."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from sqlverdict.errors import DatabaseError, InputError
from sqlverdict.protocol import Database, DatabaseSchema, Script
from sqlverdict.samples import SAMPLE_DATABASES
from sqlverdict.tasks.columns import how_to_map, list_names
from sqlverdict.tasks.own_schemas import tables_of
from sqlverdict.tasks.records import Task

log = logging.getLogger(__name__)

FetchSchema = Callable[[Database], DatabaseSchema]

_NO_SCHEMA = "-- Other rows of its file have a schema, and this one has none."


def with_database(
    tasks: Iterable[Task], db_ids: Collection[str], fetch_schema: FetchSchema | None = None
) -> list[Task]:
    """The tasks, with the only database there is in those that name none.

    Prompts that create other tables than that database has are judged on their own schemas.
    `fetch_schema`, usually `Client.schema`, is how that is known. Without it, prompts are taken to
    show any database but the bundled one.
    """
    tasks = list(tasks)
    if all(task.db_id for task in tasks):
        return tasks
    is_users = len(db_ids) == 1 and SAMPLE_DATABASES.isdisjoint(db_ids)
    shown = dict.fromkeys(task.shown_sql for task in tasks if task.shown_sql and not task.db_id)
    is_served = is_users
    if shown and fetch_schema and len(db_ids) == 1:
        tables = _columns(fetch_schema(*db_ids))
        is_served = all(_shows(one, tables, fetch_schema, in_part=is_users) for one in shown)
    if shown and not is_served:
        first = next(task for task in tasks if task.shown_sql)
        log.warning(
            "%s and others like it are judged on the schemas in their prompts", first.source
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


def _shows(
    script: str, served: dict[str, set[str]], fetch_schema: FetchSchema, *, in_part: bool
) -> bool:
    """Many schemas have a `customers` with a `name`, so the sample's tables must be whole."""
    with suppress(DatabaseError):
        return all(
            table in served and (columns <= served[table] if in_part else columns == served[table])
            for table, columns in _columns(fetch_schema(Script(script))).items()
        )
    return in_part and served.keys() >= set(tables_of(script))  # such as `orders (...)`


def _columns(schema: DatabaseSchema) -> dict[str, set[str]]:
    return {t.name.lower(): {column.name.lower() for column in t.columns} for t in schema.tables}
