"""Generating tasks, beside auditing as many: the least that any source of tasks must pay."""

import time
from pathlib import Path

from benchmarks.report import check, print_table
from benchmarks.spider_data import spider_folder, test_data
from sqlverdict import Verifier
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.records import Task

TASKS = 1000


def run(scratch: Path) -> None:
    data, rows = test_data() / "data", []
    databases = {
        "chinook": data / "chinook",
        "superhero": data / "bird" / "dev_databases",
        "world_1": spider_folder() / "database",
    }
    for db_id, path in databases.items():
        started = time.perf_counter()
        with Verifier(path) as verifier:
            made = generate_tasks(verifier, [db_id], TASKS).tasks
        generating = time.perf_counter() - started
        tasks = [Task(db_id, one.question, (one.gold_sql,)) for one in made]
        with Verifier(path) as verifier:  # New workers, which remember no gold.
            usable = audit_tasks(tasks, verifier).usable()
        auditing = time.perf_counter() - started - generating
        check(len(usable) == TASKS, f"{db_id} gave {len(usable)} usable tasks")
        joins, shapes = sum(one.has_join for one in made), len({one.shape for one in made})
        speed = (f"{60 * TASKS / generating:,.0f}", f"{generating / auditing:.1f}")
        rows.append([db_id, shapes, f"{joins / TASKS:.0%}", *speed])
    print_table(["Database", "Shapes", "Joins", "Tasks a minute", "Times an audit"], rows)
