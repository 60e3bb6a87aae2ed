"""Which charts a run gets, the reason for each that is missing, and where the time went."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlverdict.verdict import Status
from sqlverdict_train.config import Stage
from sqlverdict_train.reports.reading import History, Record, Series, number, table
from sqlverdict_train.reports.statistics import NEEDED, WHOLE_STEP, steps_covered
from sqlverdict_train.run_folder.metrics import UNCHECKED_COUNT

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
_VALIDATION = "validation/accuracy"
_RETRIEVAL, _CHANCE = "mi/retrieval_accuracy", "mi/chance"
_KEPT = "filter/kept"
_TITLES = {
    "reward": "Mean reward",
    "loss": "Loss",
    "entropy": "Entropy",
    "kl": "KL from the reference model",
    _VALIDATION: "Validation accuracy",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
    "frac_reward_zero_std": "Groups with equal rewards",
    "completions/mean_length": "Completion length, in tokens",
    "mi/estimate": "Mutual information",
    _RETRIEVAL: "Prompt retrieval accuracy",
    _KEPT: "Groups kept by the filter",
}
_NAMES = {*_TITLES, *NEEDED, _CHANCE}
_SHARES = {_VALIDATION, "frac_reward_zero_std", _RETRIEVAL, _KEPT}
#: The charts whose absence is explained. The others appear when they have numbers.
_EXPECTED = {
    "sft": {"loss", _VALIDATION},
    "grpo": {"reward", "loss", "entropy", "kl", _VALIDATION},
}

_PREFIX = "time/"
_OTHER = "other"
#: In this order, so that a segment has one colour in every stage.
_SEGMENTS = ("update", "rollout", "reward", "evaluation", "checkpoint", "mutual_information")


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    values: Series


@dataclass(frozen=True)
class Chart:
    title: str
    #: Without any, `note` says why.
    curves: list[Curve] = field(default_factory=list)
    note: str = ""
    is_share: bool = False
    stacked: bool = False


def is_reported(name: str) -> bool:
    return name in _NAMES or name.startswith(("sql/", _PREFIX)) or bool(_PART.fullmatch(name))


def stage_charts(stage: Stage, history: History, recipe: Record) -> Iterator[Chart]:
    for name, title in _TITLES.items():
        if values := history.numbers(name):
            is_share = name in _SHARES and all(0 <= value <= 1 for value in values.values())
            curves = [Curve("measured", COLOURS[0], values)]
            if name == _RETRIEVAL and (chance := history.numbers(_CHANCE)):
                curves.append(Curve("chance", "#999999", chance))
            yield Chart(title, curves, _remark(name, history, values, is_share), is_share)
        elif name in _EXPECTED[stage]:
            yield Chart(title, note=_why_missing(name, stage, history, recipe))
        if name == "reward" and stage == "grpo":
            yield _statuses(history)
            if any((counts := history.numbers(UNCHECKED_COUNT)).values()):
                yield _unchecked(counts)
            if len(parts := _reward_parts(history)) > 1:
                yield Chart("Each reward, before weighting", parts)


def _reward_parts(history: History) -> list[Curve]:
    names = [found for name in history.columns if (found := _PART.fullmatch(name))]
    return [
        Curve(name[1], COLOURS[at % len(COLOURS)], values)
        for at, name in enumerate(names)
        if (values := history.numbers(name[0]))
    ]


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
    if name == _VALIDATION:
        return f"{remark} Best: {at(max(values, key=values.__getitem__))}."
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


@dataclass(frozen=True)
class Segment:
    name: str
    seconds: float
    share: float
    colour: str


def time_use(history: History) -> list[Segment]:
    """The longest first. What no segment accounts for is `other`."""
    covered = steps_covered(history)

    def total(name: str) -> float:
        return sum(mean * covered.get(step, 1) for step, mean in history.numbers(name).items())

    timed = (name for name in history.columns if name.startswith(_PREFIX) and name != WHOLE_STEP)
    totals = {name.removeprefix(_PREFIX): total(name) for name in timed}
    if not totals:
        return []
    rest = total(WHOLE_STEP) - sum(totals.values())
    totals[_OTHER] = totals.get(_OTHER, 0.0) + max(rest, 0.0)
    spent = {name: seconds for name, seconds in totals.items() if seconds > 0}
    order = list(dict.fromkeys([*_SEGMENTS, *spent]))
    return [
        Segment(
            name.replace("_", " "),
            seconds,
            seconds / sum(spent.values()),
            "#cccccc" if name == _OTHER else COLOURS[order.index(name) % len(COLOURS)],
        )
        for name, seconds in sorted(spent.items(), key=lambda pair: -pair[1])
    ]
