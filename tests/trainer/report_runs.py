"""Run folders written by hand, so that every number in a report is known."""

import json

import tomli_w

from sqlverdict_train.config import Recipe
from sqlverdict_train.run_folder.integrity import summarise
from sqlverdict_train.run_folder.layout import FORMAT, RunFolder
from sqlverdict_train.run_folder.storage import write_json

TIME = "2026-01-02 03:04:05,678"


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def make_run(path, rows=(), **recipe):
    folder = RunFolder(path)
    write_json(folder.marker, {"format": FORMAT})
    folder.config.write_text(tomli_w.dumps(Recipe.model_validate(recipe).model_dump(mode="json")))
    write_lines(folder.metrics, rows)
    return folder


def steps(stage, count, more=lambda step: {}):
    """Step N takes N seconds, and has the loss 1/N and the reward N/100."""
    return [
        {"stage": stage, "step": step, "loss": 1 / step, "time/step": float(step)}
        | ({"reward": step / 100} if stage == "grpo" else {})
        | more(step)
        for step in range(1, count + 1)
    ]


def finish(folder):
    scores = {
        model: {"accuracy": right / 8, "matches": right, "scored": 8}
        for model, right in {"base": 0, "sft": 4, "grpo": 6}.items()
    }
    accuracy = {model: score["accuracy"] for model, score in scores.items()}
    write_json(
        folder.summary, {"accuracy": accuracy, "compare": "fair", "scores": {"test": scores}}
    )


def answers(*verdicts):
    """A held-out record for each verdict, which is a status or some of the record's fields."""
    return [
        {"kind": "sql", "index": at, "id": f"q{at}", "db_id": "shop", "question": f"Question {at}?"}
        | {"completion": f"SELECT {at}", "cut_off": False, "cause": None, "detail": None}
        | ({"status": verdict} if isinstance(verdict, str) else verdict)
        for at, verdict in enumerate(verdicts)
    ]


def evaluated(folder, counts=None, **by_model):
    """As the last stage and the supervisor leave the run."""
    for model, records in by_model.items():
        write_lines(folder.predictions(model, "test"), records)
    write_json(folder.task_counts, {"test": counts or {}})
    write_json(folder.summary, summarise(folder))
    return folder
