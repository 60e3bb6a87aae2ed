"""Episodes for TRL's `environment_factory`: the environment, its reward and a chat template."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from sqlverdict import Client
from sqlverdict.adapters.labelled import client_at
from sqlverdict.adapters.tool_calls import (
    NO_PROBES_LEFT,
    NOT_A_QUERY,
    FailedCall,
    final_answer,
    probe,
)
from sqlverdict.client.client import DEFAULT_URL
from sqlverdict.episodes import EpisodeSettings
from sqlverdict.episodes.turns import only_solutions
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.protocol import Database
from sqlverdict.protocol.problems import validated
from sqlverdict.tasks.columns import Columns
from sqlverdict.tasks.records import database_in
from sqlverdict_train.rewards.completions import Completion, LogExtra, LogMetric, text_of
from sqlverdict_train.rewards.sql import SqlReward

_COLUMNS = Columns(cure=lambda _: "rename the dataset's column")
_ASSISTANT = "<|im_start|>assistant\n"
# TRL accepts a template only if it shows the name and arguments of any tool, hence the JSON.
_CHAT_TEMPLATE = """\
{%- for message in messages -%}
  {{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' -}}
  {%- if message.role == 'tool' -%}
    {{- '<observation>\\n' + message.content + '\\n</observation>' -}}
  {%- else -%}
    {{- message.content or '' -}}
  {%- endif -%}
  {%- for call in message.tool_calls or [] -%}
    {%- if call.function.name == 'sql' -%}
      {{- '<sql>' + (call.function.arguments.query or '') + '</sql>' -}}
    {%- else -%}
      {{- call.function | tojson -}}
    {%- endif -%}
  {%- endfor -%}
  {{- eos_token + '\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\\n' -}}
{%- endif -%}
"""


class SqlEnvironment:
    """One rollout's `sql` tool. Pass the class, or a `partial` of it, as `environment_factory`.

    `client` is a `Client` or a server's URL, and `settings` are those of `EpisodeSettings`.
    TRL offers each public method to the model as a tool, so a subclass should add none by accident.
    """

    def __init__(self, client: Client | str = DEFAULT_URL, **settings: Any) -> None:
        self._settings = validated(EpisodeSettings, settings, "SqlEnvironment: bad setting ")
        # Rollouts share a batch of probes only if they share the client.
        self._client = client_at(client) if isinstance(client, str) else client
        self._db_id: Database = ""
        self._probes = 0
        self._failure: SqlVerdictError | None = None

    def reset(self, /, **row: Any) -> None:
        """Begin an episode on the row's database."""
        self._probes, self._failure = 0, None
        self._db_id = database_in("SqlEnvironment: a row", row, _COLUMNS) or self._only_database()

    async def sql(self, query: str) -> str:
        """Run a read-only SQL query and see its first rows. When you know the answer, reply
        with the final query between <solution> and </solution>.

        Args:
            query: One SQL query.
        """
        self._probes += 1
        if self._probes >= self._settings.max_turns:
            return NO_PROBES_LEFT
        if not isinstance(query, str):
            return NOT_A_QUERY
        try:
            return await probe(self._client, self._db_id, query, self._settings)
        except SqlVerdictError as error:
            self._failure = error
            return cast(str, FailedCall(error))

    def _only_database(self) -> str:
        if len(served := self._client.databases()) != 1:
            raise InputError(
                f"SqlEnvironment: a row has no db_id, and the server has {len(served)} databases; "
                "add that column to the dataset"
            )
        return served[0]


class EpisodeReward(SqlReward):
    """As `SqlReward`, but only a `<solution>` in an episode's last turn is judged.

    An episode that gives none, or takes more than its environment's `max_turns`, is `no_sql`.
    """

    def __init__(self, client: Client | str | None = None, **options: Any) -> None:
        super().__init__(client, **options | only_solutions(options.get("answer_in")))

    def __call__(
        self,
        completions: Sequence[Completion | None],
        prompts: Sequence[object] | None = None,
        log_metric: LogMetric | None = None,
        log_extra: LogExtra | None = None,
        environments: Sequence[object] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        answers = []
        for messages, environment in zip(
            completions, environments or [None] * len(completions), strict=True
        ):
            turns, cut_off = _turns_of(messages)
            is_late = False
            if isinstance(environment, SqlEnvironment):
                if environment._failure:
                    raise environment._failure
                is_late = len(turns) > environment._settings.max_turns
                if log_metric:
                    log_metric(f"{self.__name__}/turns", len(turns))
                    log_metric(f"{self.__name__}/probes", environment._probes)
                    log_metric(f"{self.__name__}/cut_off", float(cut_off))
            answers.append("" if is_late or not turns else final_answer(turns[-1]))
        return super().__call__(answers, prompts, log_metric, log_extra, **columns)


def _turns_of(completion: Completion | None) -> tuple[list[str], bool]:
    """The model's turns, and whether TRL ended the episode while a call or its reply was open."""
    if isinstance(completion, str):
        raise InputError(
            "EpisodeReward: a completion is plain text, in which turns cannot be told apart; "
            "write each `prompt` as a list of chat messages"
        )
    messages = cast("Sequence[Mapping[str, Any]]", completion or [])
    own = [one for one in messages if one.get("role", "assistant") == "assistant"]
    is_open = bool(messages) and bool(messages[-1].get("tool_calls") or messages[-1] not in own)
    return [text_of([one]) for one in own], is_open


def use_sql_tags(tokenizer: Any) -> None:
    """Give a tokenizer a ChatML template in which `<sql>` calls the tool.

    It is for a model whose own template has no tool calls, such as SmolLM2. Both templates are
    saved with the tokenizer.
    """
    if not tokenizer.eos_token:
        raise InputError("use_sql_tags: the tokenizer has no eos_token to end a turn with; set one")
    call = {"type": "function", "function": {"name": "sql", "arguments": {"query": "{content}"}}}
    tokenizer.chat_template = _CHAT_TEMPLATE
    tokenizer.response_template = {
        "start_anchor": _ASSISTANT,
        "defaults": {"role": "assistant"},
        "fields": {
            # A query that the model only thinks about is not run.
            "reasoning_content": {"open": "<think>", "close": "</think>"},
            "tool_calls": {"open": "<sql>", "close": "</sql>", "repeats": True, "transform": call},
            "content": {"close": tokenizer.eos_token},
        },
    }
