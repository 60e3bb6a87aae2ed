"""Writes shop tasks with rows in place of queries: python -m benchmarks.rows_only_tasks FOLDER"""

import sys
from pathlib import Path

from sqlverdict import Verifier
from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import read_tasks, write_records

# A few short shapes with no ORDER BY, so that minutes of GRPO see each of them many times.
SHAPES = ("product_price", "customer_contact", "orders_per_status", "order_total", "count_sales")
SOURCES = {"train": ["train"], "test": ["validation", "test"]}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with Verifier() as verifier:
        for name, splits in SOURCES.items():
            tasks = [task for split in splits for task in read_tasks(sample_tasks(split))]
            records = [
                {
                    "question": task.question,
                    "gold_rows": verifier.execute("shop", task.golds[0], max_rows=1000).rows,
                }
                for task in tasks
                if task.record["shape"] in SHAPES
            ]
            write_records(folder / f"{name}.jsonl", records)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
