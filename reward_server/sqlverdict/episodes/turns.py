"""What a model's turn asks for: a query to be run, or that its answer be judged."""

from bisect import bisect
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.sql.extraction.extract import extract_sql, holds_query
from sqlverdict.sql.extraction.thinking import Block, blocks, split_thinking

PROBE, OBSERVATION, SOLUTION = "<sql>", "<observation>", "<solution>"


class Turn(NamedTuple):
    #: Without an observation that the model made up, and all that it built on that.
    text: str
    is_answer: bool = False
    #: The query to run. Of several, the last.
    probe: str | None = None


def episode_instruction(max_turns: int) -> str:
    answer = "give the final query between <solution> and </solution>"
    if max_turns == 1:
        return f"You have one turn: {answer}."
    return (
        "To see the data first, send a query between <sql> and </sql> and wait for its result. "
        f"Within {max_turns} turns, {answer}."
    )


def only_solutions(answer_in: str | None) -> dict[str, Any]:
    """The reward option for an episode. Without it, the extractor would fall back to a probe."""
    if answer_in not in (None, SOLUTION):
        raise InputError(
            f"an episode ends with {SOLUTION}, and answer_in is {answer_in}: remove it"
        )
    return {"answer_in": SOLUTION}


def in_tag(tag: str, text: str) -> str:
    return f"{tag}\n{text.strip()}\n</{tag[1:]}"


def read_turn(text: str) -> Turn:
    """A tag in the model's thinking, or inside a probe, asks for nothing."""
    text = _up_to_invented_result(text)
    reply = split_thinking(text).reply
    probes = _sent(reply, "sql")
    starts = [probe.start for probe in probes]
    solutions = []
    for solution in _sent(reply, "solution"):
        before = bisect(starts, solution.start) - 1
        if before < 0 or not (probes[before].closed and solution.start < probes[before].end):
            solutions.append(solution)
    # Prose names the tags too, as our own instruction does. Beside a query, that is passed over.
    queries = list(filter(holds_query, probes))
    if solutions and (not queries or any(map(holds_query, solutions))):
        return Turn(text, is_answer=True)
    if not probes:
        return Turn(text)
    # One that is no query is the database's to refuse, in its own words.
    body = (queries or probes)[-1].body
    return Turn(text, probe=extract_sql(in_tag(PROBE, body), PROBE) or body.strip() or None)


def _sent(reply: str, name: str) -> list[Block]:
    """A stop sequence may have taken the closing tag, but prose may also just name the other."""
    return [one for one in blocks(reply, name) if one.closed or holds_query(one)]


def _up_to_invented_result(text: str) -> str:
    """Large models often write the database's reply themselves, and go on from it."""
    reply = split_thinking(text).reply
    probe = next((one for one in blocks(reply, "sql") if one.closed), None)
    invented = probe and next(blocks(reply[probe.end :], "observation"), None)
    if not (probe and invented and invented.closed):
        return text
    made_up = reply[probe.end + invented.start : probe.end + invented.end]
    after_probe = max(text.rfind(reply[probe.start : probe.end] + reply[probe.end :][:200]), 0)
    at = text.find(made_up, after_probe)
    return text[:at].rstrip() if at >= 0 else reply[: probe.end]
