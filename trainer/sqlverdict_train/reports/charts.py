"""Which charts a run gets, and the reason for each that is missing."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlverdict.evaluation.accuracy import describe_interval
from sqlverdict.evaluation.intervals import Interval, wilson
from sqlverdict.verdict import Status
from sqlverdict_train.config import Stage
from sqlverdict_train.reports.held_out import describe_left_out
from sqlverdict_train.reports.reading import History, Record, Series, number, table
from sqlverdict_train.reports.statistics import is_needed
from sqlverdict_train.run_folder.figures import left_out_of
from sqlverdict_train.run_folder.metrics import (
    UNCHECKED_COUNT,
    VALIDATION_ACCURACY,
    VALIDATION_ALL,
    VALIDATION_INTERVAL,
)

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666", "#b8a900")
STATUS_COLOURS = {
    Status.MATCH: "#009e73",
    Status.COINCIDENCE: "#f0e442",
    Status.MISMATCH: "#e69f00",
    Status.ERROR: "#b53f00",
    Status.NO_SQL: "#56b4e9",
    Status.REJECTED: "#cc79a7",
    Status.TIMEOUT: "#0072b2",
    Status.LIMIT: "#332288",
    Status.GOLD_ERROR: "#555555",
    Status.UNKNOWN_DB: "#aaaaaa",
}

_PART = re.compile(r"rewards/(.+)/mean", re.DOTALL)
_VALIDATION = VALIDATION_ACCURACY
_RETRIEVAL, _CHANCE = "mi/retrieval_accuracy", "mi/chance"
_KEPT, _WITH_SPREAD = "filter/kept", "sampling/with_spread"
_TITLES = {
    "reward": "Mean reward",
    "loss": "Loss",
    "entropy": "Entropy",
    "kl": "KL from the reference model",
    _VALIDATION: "Validation accuracy",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
    "frac_reward_zero_std": "Groups with equal rewards",
    _WITH_SPREAD: "Sampled groups with a spread",
    "completions/mean_length": "Completion length, in tokens",
    "mi/estimate": "Mutual information",
    _RETRIEVAL: "Prompt retrieval accuracy",
    _KEPT: "Groups kept by the filter",
}
_EPISODE_CHARTS = {
    "Turns, probes and errors in an episode": ("turns", "probes", "errors"),
    "Shares of episodes": ("with_error", "recoveries", "out_of_turns", "cut_off"),
}
_NAMES = {*_TITLES, _CHANCE, VALIDATION_ALL, *VALIDATION_INTERVAL}
_SHARES = {_VALIDATION, "frac_reward_zero_std", _RETRIEVAL, _KEPT, _WITH_SPREAD}
#: The charts whose absence is explained. The others appear when they have numbers.
_EXPECTED = {
    "sft": {"loss", _VALIDATION},
    "grpo": {"reward", "loss", "entropy", "kl", _VALIDATION},
}


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    values: Series
    #: By step, where the values are accuracies.
    intervals: dict[int, Interval] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    title: str
    #: Without any, `note` says why.
    curves: list[Curve] = field(default_factory=list)
    note: str = ""
    is_share: bool = False
    stacked: bool = False


def is_reported(name: str) -> bool:
    return (
        name in _NAMES
        or is_needed(name)
        or name.startswith(("sql/", "episodes/"))
        or bool(_PART.fullmatch(name))
    )


def stage_charts(
    stage: Stage, history: History, recipe: Record, validation_counts: Record | None = None
) -> Iterator[Chart]:
    for name, title in _TITLES.items():
        if name == _VALIDATION and history.numbers(name):
            yield _validation(history, validation_counts or {})
        elif values := history.numbers(name):
            is_share = name in _SHARES and all(0 <= value <= 1 for value in values.values())
            curves = [Curve("measured", COLOURS[0], values)]
            if name == _RETRIEVAL and (chance := history.numbers(_CHANCE)):
                curves.append(Curve("chance", "#999999", chance))
            yield Chart(title, curves, _remark(name, history, values, is_share), is_share)
        elif name in _EXPECTED[stage]:
            yield Chart(title, note=_why_missing(name, stage, history, recipe))
        if name == "reward" and stage == "grpo":
            yield _statuses(history)
            yield from _episodes(history)
            if any((counts := history.numbers(UNCHECKED_COUNT)).values()):
                yield _unchecked(counts)
            if len(parts := _reward_parts(history)) > 1:
                yield Chart("Each reward, before weighting", parts)
                # Their scales may differ too much for one pair of axes.
                yield from map(_reward_alone, parts)


def _validation(history: History, counts: Record) -> Chart:
    values, over_all = history.numbers(_VALIDATION), history.numbers(VALIDATION_ALL)
    lows, highs = map(history.numbers, VALIDATION_INTERVAL)
    intervals = {step: (lows[step], highs[step]) for step in lows.keys() & highs.keys()}
    # An earlier release logged the accuracy alone, of the tasks that it counts as used.
    if (used := number(counts.get("used"))) > 0:
        for step in values.keys() - intervals.keys():
            if 0 <= (right := values[step] * used) <= used and math.isclose(right, round(right)):
                intervals[step] = wilson(round(right), used)

    def at(step: int) -> str:
        figures = (
            [f"95% interval {describe_interval(intervals[step])}"] if step in intervals else []
        )
        if over_all.get(step, values[step]) != values[step]:
            figures.append(f"{over_all[step]:.1%} over all tasks")
        beside = f" ({'; '.join(figures)})" if figures else ""
        return f"{values[step]:.1%} at step {step}{beside}"

    note = f"Last: {at(max(values))}. Best: {at(max(values, key=values.__getitem__))}."
    if left_out := left_out_of(counts):
        note += f" {describe_left_out(left_out)}"
    curves = [Curve("accuracy", COLOURS[0], values, intervals)]
    if any(values.get(step) != share for step, share in over_all.items()):
        curves.append(Curve("over all tasks", COLOURS[1], over_all))
    is_share = all(0 <= value <= 1 for value in values.values())
    return Chart(_TITLES[_VALIDATION], curves, note, is_share)


def _reward_parts(history: History) -> list[Curve]:
    names = [found for name in history.columns if (found := _PART.fullmatch(name))]
    return [
        Curve(name[1], COLOURS[at % len(COLOURS)], values)
        for at, name in enumerate(names)
        if (values := history.numbers(name[0]))
    ]


def _reward_alone(part: Curve) -> Chart:
    first, last = min(part.values), max(part.values)
    note = (
        f"First: {part.values[first]:.4g} at step {first}. "
        f"Last: {part.values[last]:.4g} at step {last}."
    )
    return Chart(f"Reward: {part.name}", [part], note)


def _episodes(history: History) -> Iterator[Chart]:
    for title, names in _EPISODE_CHARTS.items():
        found = ((name, history.numbers(f"episodes/{name}")) for name in names)
        curves = [
            Curve(name.replace("_", " "), colour, values)
            for (name, values), colour in zip(found, COLOURS, strict=False)
            if values
        ]
        if curves:
            yield Chart(title, curves)


def _statuses(history: History) -> Chart:
    curves = [
        Curve(status.value, colour, shares)
        for status, colour in STATUS_COLOURS.items()
        if any((shares := history.numbers(f"sql/{status}")).values())
    ]
    note = "" if curves else "Not recorded: it is kept for SQL tasks only, and no step has any."
    return Chart("Mix of SQL statuses", curves, note, is_share=True, stacked=True)


def _unchecked(counts: Series) -> Chart:
    note = f"{sum(counts.values()):,.0f} in all. No variant could test them, so they may be luck."
    return Chart("Unchecked matches", [Curve("measured", COLOURS[1], counts)], note)


def _remark(name: str, history: History, values: Series, is_share: bool) -> str:
    def at(step: int) -> str:
        return f"{values[step]:{'.1%' if is_share else '.4g'}} at step {step}"

    remark = f"Last: {at(max(values))}."
    # A step that the filter emptied has no entropy or KL, and nothing is wrong with it.
    kept = history.numbers(_KEPT)
    nulls = (step for step, value in history.series(name).items() if math.isnan(value))
    if gaps := [step for step in nulls if kept.get(step) != 0]:
        remark += f" No finite value on {len(gaps):,} of the steps, first on step {gaps[0]}."
    return remark


def _why_missing(name: str, stage: Stage, history: History, recipe: Record) -> str:
    if history.series(name) and set(history.numbers(_KEPT).values()) == {0}:
        return "Not recorded: the filter emptied every step."
    if history.series(name):
        return "Not recorded: no step has a finite value."
    if name == _VALIDATION and recipe:
        validation = table(recipe, "hooks", "validation")
        if not validation.get("enabled"):
            return "Not recorded: hooks.validation.enabled is off."
        if isinstance(stages := validation.get("stages"), list) and stage not in stages:
            return f"Not recorded: hooks.validation.stages leaves out {stage}."
        return "Not recorded: the stage has not reached its first validation."
    # Left out of a recipe, beta is TRL's default, 0.
    if name == "kl" and recipe and number(table(recipe, "grpo").get("beta", 0)) == 0:
        return "Not recorded: grpo.beta is 0, so there is no reference model."
    if name == "kl" and not recipe:
        return "Not recorded: it is computed only when grpo.beta is above 0."
    return f"Not recorded: metrics.jsonl has no {name} for this stage."
