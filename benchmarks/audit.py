"""How many of Spider's and BIRD's tasks each finding names, and a sample of them to read."""

from collections.abc import Iterable
from pathlib import Path
from random import Random

from benchmarks.report import print_table
from benchmarks.spider_data import grouped_by_question, spider_folder, test_data
from sqlverdict import Verifier
from sqlverdict.judging.audit.auditor import CHECKS
from sqlverdict.tasks.audit import AuditReport, audit_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import Finding

_SAMPLE, _SEED = 20, 0
_SAMPLED = (Finding.ONLY_ZERO, *CHECKS)


def run(_scratch: Path) -> None:
    spider, bird = spider_folder(), test_data() / "data" / "bird"
    superhero = [task for task in read_tasks(bird / "dev.json") if task.db_id == "superhero"]
    with Verifier([spider / "database", bird / "dev_databases"]) as verifier:
        golds = {
            "Spider train": audit_tasks(read_tasks(spider / "train_spider.json"), verifier),
            "Spider dev": audit_tasks(read_tasks(spider / "dev.json"), verifier),
            "BIRD `superhero`": audit_tasks(superhero, verifier),
        }
        predictions = audit_tasks(_predictions_as_tasks(), verifier)
    reports = golds | {"Predictions": predictions}
    counts = [report.counts() for report in reports.values()]
    print_table(
        ["", *reports],
        [
            ("Tasks", *(len(report.tasks) for report in reports.values())),
            ("Usable", *(len(report.usable()) for report in reports.values())),
            *((f"`{kind}`", *(count.get(kind, 0) for count in counts)) for kind in Finding),
        ],
    )
    _print_samples("golds", golds.values())
    _print_samples("predictions", [predictions])


def _predictions_as_tasks() -> list[Task]:
    """Models' queries that are no gold, which stand for the golds that a model would write."""
    asked = read_tasks(spider_folder() / "dev.json")
    questions = {(task.db_id, task.golds[0]): task.question for task in asked}
    tasks: dict[tuple[str, str], Task] = {}
    for item in grouped_by_question():
        db_id, sql = item["db_id"], item.get("sql")
        if sql and (db_id, sql) not in questions:
            # In `source`, since many answer one question and would be called duplicates.
            source = questions[db_id, item["gold_sql"]]
            tasks.setdefault((db_id, sql), Task(db_id, "", (sql,), source=source))
    return list(tasks.values())


def _print_samples(name: str, reports: Iterable[AuditReport]) -> None:
    reports = list(reports)
    for kind in _SAMPLED:
        named = {
            (task.db_id, task.golds[0]): (task, detail)
            for report in reports
            for task, detail in report.examples(kind)
        }
        sample = Random(_SEED).sample(list(named.values()), min(_SAMPLE, len(named)))
        print(f"\n### {kind}: {len(sample)} of {len(named)} distinct {name}\n")
        for task, detail in sample:
            print(f"- {task.db_id}: {task.question or task.source}")
            print(f"  {' '.join(task.golds[0].split())}\n  {detail}")
