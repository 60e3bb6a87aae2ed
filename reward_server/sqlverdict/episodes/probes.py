"""The queries of many episodes, sent as one batch. An outage is raised, and is never a result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlverdict.answer import printable
from sqlverdict.client.scorer import Scorer
from sqlverdict.episodes.settings import EpisodeSettings
from sqlverdict.protocol import Database, ExecuteResponse, database_field


class Probe(NamedTuple):
    db_id: Database
    sql: str


def run_probes(
    scorer: Scorer, probes: Sequence[tuple[Database, str]], settings: EpisodeSettings
) -> list[ExecuteResponse]:
    return scorer.execute_batch(**probe_request(probes, settings)) if probes else []


async def arun_probes(
    scorer: Scorer, probes: Sequence[tuple[Database, str]], settings: EpisodeSettings
) -> list[ExecuteResponse]:
    return await scorer.aexecute_batch(**probe_request(probes, settings)) if probes else []


def probe_request(
    probes: Sequence[tuple[Database, str]], settings: EpisodeSettings
) -> dict[str, Any]:
    """The body for `POST /execute`. One character more than is shown tells that a cell is cut."""
    return {
        "items": [database_field(on) | {"sql": printable(sql)} for on, sql in probes],
        "max_rows": settings.max_rows,
        "max_cell_chars": settings.max_cell_chars + 1,
    }
