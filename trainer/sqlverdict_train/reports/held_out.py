"""A held-out set's figures and answers, for the terminal, the page and the model card."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import BaseModel, Field, ValidationError

from sqlverdict.evaluation.accuracy import Score, describe_interval, measure_by, percent
from sqlverdict.evaluation.episode_figures import describe_episodes, episode_figures
from sqlverdict.evaluation.failures import Failures, failures
from sqlverdict.evaluation.paired import Comparison
from sqlverdict.evaluation.records import LEFT_OUT, TOO_LONG, group_of, outcomes
from sqlverdict_train.kinds import kind_of
from sqlverdict_train.reports.control import describe_outcome
from sqlverdict_train.reports.reading import Reader, Record, number, table
from sqlverdict_train.run_folder.figures import (
    compare_models,
    compared_models,
    set_scores,
    with_cause,
    with_counts,
)
from sqlverdict_train.run_folder.layout import RunFolder

MODELS = ("base", "sft", "control", "grpo")
_HEADERS = ["model", "accuracy", "95% interval", "all tasks", "95% interval"]
_GROUPS = {"database": "db_id", "difficulty": "difficulty"}

Table = tuple[list[str], list[list[str]]]


class _SavedScore(BaseModel, strict=True):
    """What is shown of a score in `summary.json`, which may be older, or edited."""

    accuracy: float | None = Field(ge=0, le=1)
    matches: int = Field(ge=0, lt=2**53)
    scored: int = Field(ge=0, lt=2**53)
    total: int = Field(0, ge=0)
    unchecked: int = 0
    cut_off: int = 0
    accuracy_all: float | None = None
    interval: list[float] | None = Field(None, min_length=2, max_length=2)
    interval_all: list[float] | None = Field(None, min_length=2, max_length=2)
    left_out: dict[str, int] | None = None
    statuses: dict[str, int] = {}


@dataclass(frozen=True)
class HeldOutSet:
    #: `SET/KIND` for one kind's part of a set.
    name: str
    scores: dict[str, Score]
    #: By model. Empty if `eval/` has gone.
    records: dict[str, list[Record]] = field(default_factory=dict)

    @property
    def is_part(self) -> bool:
        return "/" in self.name

    def accuracy_table(self) -> Table:
        return _HEADERS, [[model, *_accuracy_cells(one)] for model, one in self.scores.items()]

    def notes(self) -> list[str]:
        """What a reader must know beside the table. Models that are alike share a sentence."""
        by_sentence: dict[str, list[str]] = {}
        for model, score in self.scores.items():
            by_sentence.setdefault(describe_left_out(score.get("left_out")), []).append(model)
        notes = [
            text if len(by_sentence) == 1 else f"{', '.join(models)}: {text}"
            for text, models in by_sentence.items()
        ]
        unknown = ", ".join(model for model, one in self.scores.items() if "cut_off" not in one)
        cut_off = [self._counts("cut_off"), unknown and f"not recorded for {unknown}"]
        if counts := "; ".join(filter(None, cut_off)):
            notes.append(f"Answers cut off at eval.max_new_tokens: {counts}.")
        for model, records in self.records.items():
            if played := episode_figures(records):
                notes.append(f"Episodes of {model}: {describe_episodes(played)}.")
        if counts := self._counts("unchecked"):
            notes.append(f"Matches left unchecked on variants, which may be luck: {counts}.")
        return notes

    def _counts(self, key: str) -> str:
        return ", ".join(f"{m} {one[key]:,}" for m, one in self.scores.items() if one.get(key))

    @cached_property
    def comparisons(self) -> dict[tuple[str, str], Comparison]:
        """By the model before a stage and that after it. Last comes GRPO after any control."""
        return {
            (before, after): found
            for before, after in compared_models(self.records)
            if (found := compare_models(self.records[before], self.records[after]))
        }

    def describe_comparisons(self) -> list[str]:
        lines = [
            f"Against {before}, {after} {found.describe()}."
            for (before, after), found in self.comparisons.items()
        ]
        if lines and any(task.get("status") == TOO_LONG for task in self.left_out()):
            # Or the number of tasks here would fit neither accuracy.
            lines.append("In a comparison, a prompt that is too long is wrong for both models.")
        return [*lines, *filter(None, [self.describe_outcome()])]

    @property
    def against_control(self) -> Comparison | None:
        return self.comparisons.get(("control", "grpo"))

    def describe_outcome(self) -> str:
        """Whether GRPO or the control did better, if there is one."""
        return describe_outcome(found) if (found := self.against_control) else ""

    @cached_property
    def failures(self) -> dict[str, list[Failures]]:
        return {model: failures(records) for model, records in self.records.items()}

    def failure_table(self) -> Table:
        """The commonest cause of the latest model comes first."""
        counts = {
            model: Counter({group.title: len(group.records) for group in groups})
            for model, groups in self.failures.items()
        }
        titles = dict.fromkeys(title for some in reversed(counts.values()) for title in some)
        rows = [[title, *(f"{some[title]:,}" for some in counts.values())] for title in titles]
        return ["failure", *counts], rows

    def group_tables(self) -> Iterator[tuple[str, Table]]:
        """By database and by difficulty, where there are several."""
        for title, key in _GROUPS.items():
            parts = {model: measure_by(key, records) for model, records in self.records.items()}
            names = dict.fromkeys(name for scores in parts.values() for name in scores)
            rows = [
                [name, model, *_accuracy_cells(scores[name]), self._causes(model, key, name)]
                for name in names
                for model, scores in parts.items()
                if name in scores
            ]
            if len(names) > 1 and self.has_every_task:
                yield title, ([title, *_HEADERS, "failures"], rows)
            elif len(names) > 1:
                yield title, ([title, *_HEADERS[:3], "failures"], [r[:4] + r[6:] for r in rows])

    def _causes(self, model: str, key: str, name: str) -> str:
        own = [one for one in self.records[model] if (group_of(one, key) or "(none)") == name]
        return ", ".join(f"{group.title} {len(group.records):,}" for group in failures(own))

    @property
    def has_every_task(self) -> bool:
        """An earlier release only counted those that it left out."""
        return all(
            len(self.records[m]) == self.scores.get(m, {}).get("total") for m in self.records
        )

    def cut_off(self, model: str) -> list[Record] | None:
        """None where the run did not record it."""
        records = self.records[model]
        known = any("cut_off" in record for record in records)
        return [record for record in records if record.get("cut_off")] if known else None

    def left_out(self) -> list[Mapping[str, object]]:
        latest = [*self.records.values()][-1] if self.records else []
        return [task.samples[0] for task in outcomes(latest) if task.left_out]


def read_held_out(
    reader: Reader, folder: RunFolder, summary: Record, counts: Record
) -> list[HeldOutSet]:
    """`test` first. The summary's figures stand; the records give what it lacks, or precedes it."""
    saved = _saved(summary)
    by_set: dict[str, dict[str, list[Record]]] = {}
    for model in MODELS:
        if model == "control" and saved and model not in table(summary, "accuracy"):
            continue  # It is being added, and has answered only some of the sets.
        for path in sorted(folder.predictions(model, "any").parent.glob("*.jsonl")):
            lines = list(reader.records(path))
            records = list(filter(_is_judged, lines))
            reader.left_out(path, len(lines) - len(records), "not a judged answer")
            if records:
                by_set.setdefault(path.stem, {})[model] = list(map(with_cause, records))
    measured = {
        name: scores
        for split, by_model in by_set.items()
        for name, scores in set_scores(split, by_model, table(counts, split)).items()
    }
    sets = []
    for name in saved or sorted(measured, key=lambda name: name.partition("/")[0] != "test"):
        split, _, kind = name.partition("/")
        scores = measured.get(name, {})
        if saved:
            scores = {
                model: scores.get(model, {}) | _completed(score, table(counts, split), bool(kind))
                for model, score in saved[name].items()
            }
        own = {
            model: [one for one in records if kind in ("", kind_of(one))]
            for model, records in by_set.get(split, {}).items()
        }
        sets.append(HeldOutSet(name, scores, own))
    return sets


def _saved(summary: Record) -> dict[str, dict[str, Record]]:
    scores = table(summary, "scores") or {
        "test": {model: {"accuracy": share} for model, share in table(summary, "accuracy").items()}
    }
    return {
        name: {model: table(scores, name, model) for model in table(scores, name)}
        for name in scores
        if table(scores, name)
    }


def _completed(saved: Record, counts: Record, is_part: bool) -> Score:
    try:
        _SavedScore.model_validate(saved)
    except ValidationError:
        share = saved.get("accuracy")
        return {"accuracy": share if number(share) >= 0 else None}
    return saved if "interval" in saved else with_counts(saved, counts, is_part=is_part)


def _is_judged(record: Record) -> bool:
    texts = (record.get("status"), record.get("kind") or "", record.get("cause") or "")
    return all(type(text) is str for text in texts) and type(record.get("index", 0)) is int


def _accuracy_cells(score: Score) -> Sequence[str]:
    def share(key: str, count: str) -> str:
        if score.get(key) is None or not score.get(count):
            return percent(score.get(key))
        return f"{percent(score[key])} ({score['matches']}/{score[count]})"

    return (
        "nothing scored" if score["accuracy"] is None else share("accuracy", "scored"),
        describe_interval(score.get("interval")),
        share("accuracy_all", "total"),
        describe_interval(score.get("interval_all")),
    )


def describe_left_out(left_out: Mapping[str, int] | None) -> str:
    if left_out is None:
        return "The run did not record which of these tasks it left out."
    if not left_out:
        return "No task was left out."
    reasons = ", ".join(f"{n:,} with {LEFT_OUT.get(why, why)}" for why, n in left_out.items())
    return f"Left out of accuracy, and counted as wrong under all tasks: {reasons}."
