"""The answers in one value of a prediction file: a query, a reply, a chat, or a list of them."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlverdict.client.chat_replies import RefusedError, read_choices, read_error
from sqlverdict.errors import InputError
from sqlverdict.protocol.items import AUTHORS
from sqlverdict.protocol.options import as_truth, is_gap
from sqlverdict.sql.extraction.bare_sql import starts_as_sql
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.statement import COMMENT, QUOTED
from sqlverdict.tasks.columns import plain_name
from sqlverdict.tasks.formats.text import as_text, fields_of

_BIRD_MARK = "----- bird -----"
_MARKUP = re.compile(r'```|</?(?:think|answer|final_answer|solution)>|\A\s*\{\s*"', re.IGNORECASE)
_FENCE_AFTER_QUERY = re.compile(rf"(```)|{QUOTED}|{COMMENT}")
_ENDINGS = ("finishreason", "finishreasons", "stopreason", "donereason")
_CUT_OFF = (
    *("length", "model_length", "max_tokens", "max_output_tokens"),
    "model_context_window_exceeded",
)
# What Anthropic's `content` and the Responses API's `output` list. Together they are one reply.
_PARTS = ("text", "output_text", "message", "thinking", "redacted_thinking", "reasoning")
# Where an object keeps its answer, as batch files and the APIs in them nest it.
_HOLDERS = ("body", "message", "completion", "sql", "response", "content", "text", "generated_text")
_STATUS_ALONE = {"status_code", "request_id", "error"}
_ERROR_ALONE = {"error", "id", "question_id", "request_id", "type"}
_DEEPEST = 8


class Prediction(NamedTuple):
    """One sample."""

    #: `{"sql": ...}` or `{"completion": ...}`.
    candidate: dict[str, str]
    #: None where the file does not say how the answer ended.
    cut_off: bool | None = None
    #: The server's words, if the prompt did not fit the model.
    too_long: str | None = None
    db_id: str | None = None

    @property
    def text(self) -> str:
        return next(iter(self.candidate.values()))

    def query(self) -> str:
        return (self.text if "sql" in self.candidate else extract_sql(self.text)) or ""


class FailedRequestError(InputError):
    """The model was never heard, so this is no wrong answer."""


def from_text(text: str, databases: Collection[str], *, is_sql: bool = True) -> Prediction:
    """BIRD's and Spider's files give the database's name after the query."""
    sql, mark, db_id = text.rpartition(_BIRD_MARK)
    if not mark or "'" in db_id:
        if not is_sql:
            return Prediction({"completion": text})
        # A tab may also be part of the query, so only a database's name is taken off the end.
        sql, tab, db_id = text.rstrip().rpartition("\t")
        if not tab or db_id.strip() not in databases or sql.rstrip().lower().endswith("from"):
            sql, db_id = text, ""
    kind = "completion" if _is_marked_up(sql) else "sql"
    return Prediction({kind: sql.strip()}, db_id=db_id.strip() or None)


def _is_marked_up(text: str) -> bool:
    """A reply that stands where a query should."""
    if not _MARKUP.search(text):
        return False
    return not starts_as_sql(text) or any(found[1] for found in _FENCE_AFTER_QUERY.finditer(text))


def is_response(value: object) -> bool:
    """What an API answered, or a line of its batch output."""
    if not isinstance(value, dict):
        return False
    choices = value.get("choices")
    return (
        (bool(choices) and isinstance(choices, list) and isinstance(choices[0], dict))
        or value.get("object") in ("response", "error")
        or ("status_code" in value and ("body" in value or value.keys() <= _STATUS_ALONE))
        or (value.get("type") == "message" and "content" in value)
        or ("done" in value and "message" in value)
        or (bool(value.get("error")) and value.keys() <= _ERROR_ALONE)
        or ("custom_id" in value and _is_batch_line(value))
    )


def _is_batch_line(line: Mapping[str, Any]) -> bool:
    result, response = line.get("result"), line.get("response")
    has_type = isinstance(result, dict) and "type" in result
    return has_type or is_response(response) or (not response and bool(line.get("error")))


def how_it_ended(fields: Mapping[str, Any], count: int) -> list[bool | None]:
    """For each of a row's samples, whether the row says that it was cut off."""
    fields = {plain_name(name): value for name, value in fields.items()}
    if isinstance(stated := as_truth(fields.get("cutoff")), bool):
        return [stated] * count
    ending = next((fields[name] for name in _ENDINGS if name in fields), None)
    endings = ending if isinstance(ending, list) and len(ending) == count else [ending] * count
    return [one.lower() in _CUT_OFF if isinstance(one, str) else None for one in endings]


class AnswerReader:
    """`is_sql` says that plain text is a query, and `is_list` that a list holds samples."""

    def __init__(
        self, place: str, databases: Collection[str], *, is_sql: bool, is_list: bool = False
    ) -> None:
        self._place, self._databases = place, databases
        self._is_sql, self._is_list = is_sql, is_list

    def read(self, value: object, depth: int = 0) -> list[Prediction]:
        """At least one: a null is an empty answer."""
        if isinstance(value, str):
            return [from_text(value, self._databases, is_sql=self._is_sql)]
        if is_gap(value) or value == []:
            return self.read("")
        if isinstance(value, list) and depth < _DEEPEST:
            return self._from_list(value, depth + 1)
        if isinstance(value, dict) and depth < _DEEPEST:
            return self._from_object(value, depth + 1)
        raise self._no_answer(value)

    def _no_answer(self, value: object) -> InputError:
        return InputError(
            f"{self._place} is {as_text(value):.60}; expected text, chat messages or a list of them"
        )

    def _from_list(self, values: list[Any], depth: int) -> list[Prediction]:
        roles = list(map(_role, values))
        if all(roles) and not (self._is_list and set(roles) <= set(AUTHORS)):
            replies = [one for one, role in zip(values, roles, strict=True) if role in AUTHORS]
            return self.read(replies[-1] if replies else "", depth)
        if not all(roles) and all(isinstance(v, dict) and v.get("type") in _PARTS for v in values):
            return [Prediction({"completion": _last_reply(values) or _text_of(values)})]
        if len(values) == 2 and isinstance(second := values[1], str):
            # Pairs, and not two samples: [question, BIRD's line] and [query, database].
            if _BIRD_MARK in second and _BIRD_MARK not in str(values[0]):
                return self.read(second)
            if second in self._databases:
                return [one._replace(db_id=second) for one in self.read(values[0], depth)]
        return [one for value in values for one in self.read(value, depth)]

    def _from_object(self, value: dict[str, Any], depth: int) -> list[Prediction]:
        fields = fields_of(value)
        if is_response(value) and (answers := self._from_response(value, depth)):
            return answers
        if _role(value):
            text = _text_of(fields.get("content", fields.get("value", fields.get("parts"))))
            answers = [Prediction({"completion": text})]
        elif name := next((name for name in _HOLDERS if name in fields), None):
            reader = AnswerReader(self._place, self._databases, is_sql=name == "sql")
            answers = reader.read(fields[name], depth)
        elif not fields.keys() >= value.keys() & set(_HOLDERS):  # it is there, and null
            answers = self.read("")
        else:
            raise self._no_answer(value)
        return with_endings(answers, fields)

    def _from_response(self, value: dict[str, Any], depth: int) -> list[Prediction] | None:
        status = value.get("status_code") or 200
        inner = value.get("body") or value.get("result") or value.get("response")
        if value.get("error") or value.get("object") == "error" or status not in (200, "200"):
            return [_failure(value if value.get("error") else inner or value, status)]
        if "choices" in value:
            return _from_choices(value["choices"])
        if value.get("object") == "response":
            return [_from_output(value)]
        if isinstance(inner, dict) and "custom_id" in value and not is_response(inner):
            if inner.get("type") != "succeeded":  # Anthropic's batches
                return [_failure(inner.get("error") or {"message": inner.get("type")}, status)]
            return self.read(inner.get("message"), depth)
        if "status_code" in value and not inner:
            raise FailedRequestError("a response with no body")
        return self.read(inner, depth) if inner else None


def with_endings(answers: list[Prediction], fields: Mapping[str, Any]) -> list[Prediction]:
    return [
        one if ended is None else one._replace(cut_off=ended)
        for one, ended in zip(answers, how_it_ended(fields, len(answers)), strict=True)
    ]


def is_unanswered_chat(value: object) -> bool:
    """A prompt, whose earlier replies are only examples."""
    last = _role(value[-1]) if isinstance(value, list) and value else ""
    return bool(last) and last not in AUTHORS


def _role(message: object) -> str:
    if not isinstance(message, dict):
        return ""
    role = message.get("role") or message.get("from")  # Spider's parse trees have a `from` too
    return role.lower() if isinstance(role, str) else ""


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict):
        is_text = str(content.get("type") or "text") in ("text", "output_text")
        return _text_of(content.get("text")) if is_text else ""
    return content if isinstance(content, str) else ""


def _from_choices(choices: object) -> list[Prediction]:
    # The older completions API has `text` in place of a message.
    chats = [
        one | {"message": {"content": one["text"]}}
        if isinstance(one, dict) and not one.get("message") and "text" in one
        else one
        for one in (choices if isinstance(choices, list) else ())
    ]
    try:
        read = read_choices({"choices": chats})
    except ValueError as error:
        raise FailedRequestError(str(error)) from None
    return [
        Prediction({"completion": one.text}, one.cut_off if given.get("finish_reason") else None)
        for one, given in zip(read, chats, strict=True)
    ]


def _from_output(response: dict[str, Any]) -> Prediction:
    """OpenAI's Responses API."""
    if (status := response.get("status")) not in (None, "completed", "incomplete"):
        raise FailedRequestError(f"its status is {status}")
    if not isinstance(output := response.get("output"), list):
        raise FailedRequestError("a response with no list in `output`")
    details = response.get("incomplete_details")
    reason = details.get("reason") if isinstance(details, dict) else None
    return Prediction({"completion": _last_reply(output)}, reason in _CUT_OFF)


def _last_reply(output: list[Any]) -> str:
    messages = [one for one in output if _role(one) in AUTHORS]
    return _text_of(messages[-1].get("content")) if messages else ""


def _failure(body: object, status: object) -> Prediction:
    """A prompt that is too long is the model's failure. Any other is the service's."""
    message, code, _ = read_error(body)
    if RefusedError(status if isinstance(status, int) else 0, message, code).over_context:
        return Prediction({"completion": ""}, too_long=message or code)
    raise FailedRequestError(message or code or f"HTTP {status}")
