"""What a set of judged episodes did on the way to its answers."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, TypedDict

from sqlverdict.episodes import Ending
from sqlverdict.evaluation.episodes import CUT_SHORT
from sqlverdict.verdict import Status

#: What an episode adds to its record.
EPISODE_FIELDS = ("turns", "probes", "errors", "ending", "transcript")


class EpisodeFigures(TypedDict):
    episodes: int
    #: Means for an episode. An error is a probe that the database refused or stopped.
    turns: float
    probes: float
    errors: float
    #: The rest count episodes. A recovery met an error, and still ended in a match.
    with_error: int
    recoveries: int
    out_of_turns: int
    #: Ended by the limit on a turn's tokens, or by the model's context.
    cut_off: int


def episode_figures(records: Iterable[Mapping[str, Any]]) -> EpisodeFigures | None:
    """None if no record is of an episode."""
    if not (played := list(filter(_is_episode, records))):
        return None
    erred = [record for record in played if int(record["errors"])]
    turns, probes, errors = (fmean(int(one[key]) for one in played) for key in EPISODE_FIELDS[:3])
    return EpisodeFigures(
        episodes=len(played),
        turns=turns,
        probes=probes,
        errors=errors,
        with_error=len(erred),
        recoveries=sum(record["status"] == Status.MATCH for record in erred),
        out_of_turns=sum(record["ending"] == Ending.OUT_OF_TURNS for record in played),
        cut_off=sum(record["ending"] in CUT_SHORT for record in played),
    )


def _is_episode(record: Mapping[str, Any]) -> bool:
    """Another program's file may have a column of such a name, and a table's cells are text."""
    has_counts = all(str(record.get(key)).isdecimal() for key in EPISODE_FIELDS[:3])
    return record.get("ending") in list(Ending) and has_counts


def describe_episodes(figures: EpisodeFigures) -> str:
    return (
        "{turns:.1f} turns and {probes:.1f} probes each; {with_error} of {episodes} met an error "
        "and {recoveries} recovered; {out_of_turns} ran out of turns; {cut_off} were cut off"
    ).format_map(figures)
