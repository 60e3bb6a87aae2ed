"""Trains on generated tasks alone, and tests on the questions that people wrote for Spider.

usage: python -m benchmarks.generated_spider FOLDER [KEY=VALUE...]. It can be resumed.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from benchmarks.report import check, print_table
from benchmarks.spider_data import spider_folder
from sqlverdict.evaluation.accuracy import measure
from sqlverdict.tasks.files import read_tasks, write_tasks
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl

DATABASES = ("concert_singer", "pets_1", "employee_hire_evaluation")
#: The control learns as much SQL and wording, but not the tested databases.
OTHER_DATABASES = ("museum_visit", "orchestra", "battle_death")
TASKS = 2400
RECIPE = {
    "stages": ["sft"],
    "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "prompt": {"schema_style": "names", "question_values": 5},
    "eval": {"compare": "spider", "max_new_tokens": 128, "batch_size": 48},
    "hooks": {"warnings": {"min_entropy": 0.0, "max_grad_norm": 30.0}},
    "sft": {
        "per_device_train_batch_size": 10,
        "learning_rate": 4e-4,
        "warmup_steps": 8,
        "save_steps": 40,
    },
}


def _sqlverdict(*arguments: object) -> None:
    command = [sys.executable, "-m", "sqlverdict", *map(str, arguments)]
    done = subprocess.run(command, stdout=sys.stderr, check=False)
    check(done.returncode == 0, f"sqlverdict {arguments[0]} failed")


def _train(folder: Path, db_ids: Sequence[str], settings: Sequence[str]) -> RunFolder:
    databases, train = (spider_folder() / "database").resolve(), folder / "train.jsonl"
    if not train.exists():
        chosen = [f"--db-id={name}" for name in db_ids]
        sizes = (f"--count={TASKS}", "--test-share=0")
        _sqlverdict("generate", "--db", databases, *chosen, *sizes, "--out", train)
    questions = [one for one in read_tasks(spider_folder() / "dev.json") if one.db_id in DATABASES]
    write_tasks(folder / "test.jsonl", questions)
    data = {"train": train.name, "test": "test.jsonl", "databases": [str(databases)]}
    (folder / "recipe.toml").write_text(tomli_w.dumps(RECIPE | {"data": data}))
    changes = (f"--set={setting}" for setting in settings)
    _sqlverdict("train", folder / "recipe.toml", "--out", folder / "run", *changes)
    return RunFolder(folder / "run")


def main(folder: Path, settings: Sequence[str]) -> None:
    own = _train(folder, DATABASES, settings)
    control = _train(folder / "control", OTHER_DATABASES, settings)
    files = {model: own.predictions(model, "test") for model in own.models()}
    files["control"] = control.predictions([*control.models()][-1], "test")
    rows = []
    for model, file in files.items():
        records = read_jsonl(file)
        parts = [[one for one in records if one["db_id"] == name] for name in DATABASES]
        shares = (f"{measure(part)['accuracy']:.1%} of {len(part)}" for part in (*parts, records))
        rows.append([model, *shares, json.dumps(measure(records)["interval"])])
    print_table(["Model", *DATABASES, "All", "95% interval"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
