"""A tool for verl's `ToolAgentLoop`: `class_name: sqlverdict.adapters.verl_tool.SqlTool`."""

import asyncio
import uuid
from collections.abc import Mapping
from typing import Any

from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse

from sqlverdict.adapters.labelled import client_at, default_database
from sqlverdict.adapters.tool_calls import NO_PROBES_LEFT, NOT_A_QUERY, FailedCall, probe
from sqlverdict.client.client import DEFAULT_URL
from sqlverdict.episodes import EpisodeSettings
from sqlverdict.episodes.turns import OBSERVATION, in_tag
from sqlverdict.errors import InputError, InvalidRequestError, SqlVerdictError
from sqlverdict.protocol import Database, Script
from sqlverdict.protocol.problems import validated

_SCHEMA = {
    "type": "function",
    "function": {
        "name": "sql",
        "description": "Run a read-only SQL query and see its first rows. When you know the "
        "answer, reply with the final query between <solution> and </solution>.",
        "parameters": {
            "type": "object",
            "properties": {"query": {"type": "string", "description": "One SQL query."}},
            "required": ["query"],
        },
    },
}


class SqlTool(BaseTool):  # type: ignore[misc]
    """Runs a model's query on a sqlverdict server. `compute_episode_score` is its reward.

    `config` may have `url` and the fields of `EpisodeSettings`. A row names its database in
    `extra_info.tools_kwargs.sql.create_kwargs.db_id`, or gives `db_sql` there.
    """

    def __init__(self, config: Mapping[str, Any], tool_schema: Any = None) -> None:
        given = {name: config[name] for name in config if name not in ("type", "url")}
        self._settings = validated(EpisodeSettings, given, "SqlTool: bad config ")
        self._url = config.get("url", DEFAULT_URL)
        self._client = client_at(self._url)
        self._databases: dict[str, object] = {}
        super().__init__(config, tool_schema or OpenAIFunctionToolSchema.model_validate(_SCHEMA))

    async def create(
        self,
        instance_id: str | None = None,
        create_kwargs: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> tuple[str, Any]:
        instance_id = instance_id or uuid.uuid4().hex
        given = create_kwargs or {}
        script = given.get("db_sql")
        self._databases[instance_id] = Script(str(script)) if script else given.get("db_id")
        return instance_id, ToolResponse()

    async def execute(
        self, instance_id: str, parameters: object, agent_data: Any = None, **_: Any
    ) -> tuple[Any, float, dict[str, Any]]:
        query = parameters.get("query") if isinstance(parameters, dict) else None
        if agent_data is not None and agent_data.assistant_turns >= self._settings.max_turns:
            text = NO_PROBES_LEFT
        elif not isinstance(query, str):
            text = NOT_A_QUERY
        else:
            try:
                text = await probe(self._client, await self._db(instance_id), query, self._settings)
            except SqlVerdictError as error:
                return FailedCall(error), 0.0, {}
        return ToolResponse(text=in_tag(OBSERVATION, text)), 0.0, {}

    async def release(self, instance_id: str, **_: Any) -> None:
        self._databases.pop(instance_id, None)

    async def _db(self, instance_id: str) -> Database:
        if db_id := self._databases[instance_id]:
            return db_id if isinstance(db_id, Script) else str(db_id)
        try:
            return await asyncio.to_thread(default_database, self._url)
        except InvalidRequestError:
            raise InputError(
                "SqlTool: a row names no database, and the server has more than one; set its "
                f"extra_info.tools_kwargs.{self.name}.create_kwargs.db_id"
            ) from None
