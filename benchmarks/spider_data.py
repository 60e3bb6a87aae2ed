"""Spider's dev questions and the published predictions for them."""

import logging
import os
import shutil
from pathlib import Path
from typing import Any

from benchmarks.report import check
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.predictions import read_predictions

Item = dict[str, Any]


def test_data() -> Path:
    folder = Path(os.environ.get("SQLVERDICT_TEST_DATA", "../shared"))
    check(
        folder.joinpath("data", "spider").is_dir(), f"no data in {folder}; set SQLVERDICT_TEST_DATA"
    )
    return folder


def spider_folder() -> Path:
    return test_data() / "data" / "spider"


def copy_databases(scratch: Path) -> Path:
    """A copy, because SkyRL's scorer opens databases for writing."""
    source = spider_folder() / "database"
    return Path(shutil.copytree(source, scratch / "database", copy_function=shutil.copyfile))


def by_system(*, cut_at_tab: bool = True) -> dict[str, list[Item]]:
    """An item for each dev question, those of absent databases included."""
    logging.getLogger("sqlverdict.tasks.predictions").setLevel(logging.ERROR)
    tasks = read_tasks(spider_folder() / "dev.json")
    return {
        path.stem: [
            {"db_id": task.db_id, "gold_sql": task.golds[0], **candidate}
            for task, candidate in zip(
                tasks, read_predictions(path, tasks, cut_at_tab=cut_at_tab), strict=True
            )
        ]
        for path in sorted((spider_folder() / "predictions").glob("*.txt"))
    }


def grouped_by_question() -> list[Item]:
    present = {path.name for path in (spider_folder() / "database").iterdir()}
    groups = zip(*by_system().values(), strict=True)
    return [item for group in groups for item in group if item["db_id"] in present]
