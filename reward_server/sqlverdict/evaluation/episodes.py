"""The one episode loop, for training and evaluation, with a local or a hosted model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from sqlverdict.episodes import Ending, Episode, EpisodeSettings, Probe
from sqlverdict.evaluation.generator import (
    Answered,
    Conversations,
    Generator,
    Reply,
    check_sampling,
)
from sqlverdict.protocol import Database, ExecuteResponse
from sqlverdict.tasks.prompts import Messages

#: Runs a batch, as `run_probes` does. What it raises ends the loop, unseen by the model.
Execute = Callable[[Sequence[Probe]], Sequence[ExecuteResponse]]
CUT_SHORT = (Ending.CUT_OFF, Ending.OUT_OF_CONTEXT)


def play(
    conversations: Conversations,
    db_ids: Sequence[Database | None],
    settings: EpisodeSettings,
    execute: Execute,
    n: int = 1,
) -> Iterator[Answered]:
    """Each task's `n` replies, as soon as all its episodes have ended.

    Row `task * n + sample` of `conversations` is one episode. All that are under way take a turn
    together, and their probes go out as one batch. A task with no database gets a single turn.
    """
    waiting = iter(range(len(db_ids)))
    under_way: dict[int, range] = {}
    episodes: dict[int, Episode] = {}
    ended: dict[int, Reply] = {}
    while True:
        for task in islice(waiting, max(conversations.at_once // n, 1) - len(under_way)):
            under_way[task] = rows = range(task * n, task * n + n)
            for row in rows:
                episodes[row] = Episode(db_ids[task] or "", settings, conversations.vocabulary)
        if not conversations.goes_on(bool(episodes)):
            return
        replies = dict(zip(episodes, conversations.next_turns(episodes), strict=True))
        probes = {}
        for row, reply in replies.items():
            episode = episodes[row]
            if db_ids[row // n] is None or (reply.too_long and not episode.turns):
                ended[row] = reply
            elif reply.too_long:
                episode.run_out_of_context()
            elif (sql := episode.act(reply.text, reply.cut_off)) is not None:
                probes[row] = Probe(episode.db_id, sql)
        for row, result in zip(probes, execute(list(probes.values())), strict=True):
            episodes[row].observe(result)
        ended |= {row: _final(one, replies[row]) for row, one in episodes.items() if one.done}
        episodes = {row: one for row, one in episodes.items() if row not in ended}
        for task, rows in list(under_way.items()):
            if all(row in ended for row in rows):
                del under_way[task]
                conversations.finish(rows)
                yield task, [ended.pop(row) for row in rows]


def stream_episodes(
    generator: Generator,
    prompts: Sequence[Messages],
    db_ids: Sequence[Database | None],
    settings: EpisodeSettings,
    execute: Execute,
    n: int = 1,
    temperature: float = 0.0,
    label: str = "",
) -> Iterator[Answered]:
    """As `Generator.stream`. Each reply's text is its episode's solution, or empty."""
    check_sampling(n, temperature)
    # Neighbours share a schema, which a local model then reads once.
    order = sorted(range(len(prompts)), key=lambda at: str(db_ids[at] or ""))
    rows = [prompts[at] for at in order for _ in range(n)]
    if not rows:
        return
    with generator.conversations(rows, settings, temperature, label) as conversations:
        in_order = [db_ids[at] for at in order]
        for task, replies in play(conversations, in_order, settings, execute, n):
            yield order[task], replies


def _final(episode: Episode, last: Reply) -> Reply:
    return replace(
        last,
        text=episode.solution,
        cut_off=last.cut_off or episode.ending in CUT_SHORT,
        too_long=None,
        episode=episode.counts() | {"transcript": episode.messages},
    )
