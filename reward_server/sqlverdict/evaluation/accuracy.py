"""The figures of a set of records, as `score`, `eval` and a run's summary give them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sqlverdict.evaluation.episode_figures import episode_figures
from sqlverdict.evaluation.intervals import mean_interval, pass_at_k, wilson
from sqlverdict.evaluation.records import LEFT_OUT, Outcome, group_of, outcomes
from sqlverdict.protocol import is_unchecked

#: docs/figures.md lists its keys. One that an earlier release saved has only the first few.
Score = dict[str, Any]
Records = Sequence[Mapping[str, Any]]

_EASIEST_FIRST = ("easy", "simple", "medium", "moderate", "hard", "challenging", "extra")


def measure(records: Records) -> Score:
    tasks = outcomes(records)
    scored = [task for task in tasks if not task.left_out]
    samples = max((len(task.samples) for task in tasks), default=1)
    matches = sum(task.share for task in scored)
    asked = [is_unchecked(one) for one in records if one.get("variants_checked") is not None]
    score = {
        "total": len(tasks),
        "scored": len(scored),
        "matches": int(matches) if matches == int(matches) else float(matches),
        **_rates(scored, samples, tasks),
        **{f"{key}_all": value for key, value in _rates(tasks, samples, tasks).items()},
        "left_out": dict(Counter(task.left_out for task in tasks if task.left_out).most_common()),
        "statuses": dict(Counter(str(one["status"]) for one in records).most_common()),
    }
    if samples > 1:
        score["samples"] = samples
    if any(one.get("cut_off") is not None for one in records):
        score["cut_off"] = sum(bool(one.get("cut_off")) for one in records)
    if played := episode_figures(records):
        score["episodes"] = played
    return score | ({"unchecked": sum(asked)} if asked else {})


def _rates(tasks: Sequence[Outcome], samples: int, whole: Sequence[Outcome]) -> Score:
    shares = [float(task.share) for task in tasks]
    rates: Score = {
        "accuracy": float(sum(task.share for task in tasks) / len(tasks)) if tasks else None,
        "interval": list(mean_interval(shares, samples)) if tasks else None,
    }
    if samples == 1:
        return rates
    # pass@k is defined only where every task has k samples.
    most = min((len(task.samples) for task in tasks if not task.left_out), default=samples)
    counts = Counter((max(len(task.samples), most), task.right) for task in tasks)
    chances = {
        str(k): [p for (n, c), times in counts.items() for p in [pass_at_k(n, c, k)] * times]
        for k in (range(1, most + 1) if tasks else ())
    }
    rates["pass_at_k"] = {k: fmean(some) for k, some in chances.items()}
    rates["pass_at_k_intervals"] = {
        k: list(mean_interval(chances[k], most // int(k))) for k in shown_ks(chances)
    }
    if any("voted" in one for task in whole for one in task.samples):
        won = sum(task.vote_is_right for task in tasks)
        rates["vote_accuracy"] = won / len(tasks) if tasks else None
        rates["vote_interval"] = list(wilson(won, len(tasks))) if tasks else None
    return rates


def shown_ks(by_k: Mapping[str, object]) -> list[str]:
    """The powers of two, and the greatest."""
    return [k for k in by_k if int(k).bit_count() == 1 or int(k) == len(by_k)]


def measure_by(field: str, records: Records) -> dict[str, Score]:
    """By `db_id` or by `difficulty`. Empty if no record has a value there."""
    groups: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for record in records:
        groups[group_of(record, field)].append(record)
    if not any(groups):
        return {}
    known = _EASIEST_FIRST if field == "difficulty" else ()
    names = [name for name in known if name in groups] + sorted(groups.keys() - known - {""})
    return {name or "(none)": measure(groups[name]) for name in [*names, ""] if name in groups}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def describe_interval(interval: Sequence[float] | None) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "-"


def describe_accuracy(score: Score) -> str:
    """Such as `75.0% (3/4), 95% interval 30.1% to 95.4%`, and then what was left out, if any."""
    if score["accuracy"] is None:
        text = "nothing scored"
    else:
        unchecked = f", {score['unchecked']} unchecked" if score.get("unchecked") else ""
        matches = round(score["matches"], 1)
        text = f"{score['accuracy']:.1%} ({matches}/{score['scored']}{unchecked})"
        if score.get("interval"):
            text += f", 95% interval {describe_interval(score['interval'])}"
    return f"{text}; {describe_all(score)}" if score.get("left_out") else text


def describe_all(score: Score) -> str:
    """The accuracy as papers give it, and why it differs from `accuracy`."""
    reasons = ", ".join(f"{n:,} with {LEFT_OUT[why]}" for why, n in score["left_out"].items())
    return (
        f"over all {score['total']:,} tasks {percent(score['accuracy_all'])} "
        f"({describe_interval(score['interval_all'])}), "
        + (f"counting as wrong {reasons}" if reasons else "with none left out")
    )
