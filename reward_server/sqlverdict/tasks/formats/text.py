"""Reads a user's file as text or JSON, however their editor saved it."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A bracket alone does not settle it: a model's answer may begin "[SQL]".
_JSON_START = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+(?:["{\[\]\d]|null))')
_OPENING_FENCE = re.compile(r"```\w*(?=\n)")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


def read_text(path: Path) -> str:
    """The file's text with `\\n` line ends."""
    return decode_text(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; check the path") from None
    try:
        return gzip.decompress(raw) if raw.startswith(_GZIP) else raw
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); copy it again") from None


def decode_text(path: Path, raw: bytes) -> str:
    if raw.startswith(_WORKBOOKS):
        raise InputError(
            f"{path} is a workbook or a zip file; save it as CSV in UTF-8, or unzip it"
        )
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise InputError(
            f"{path}, line {line}: the text is not {error.encoding.upper()}; save it as UTF-8"
        ) from None
    if "\0" in text[:1000]:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path} is not a text file (line {line} holds a NUL); check the order of the "
            "arguments, or remove that character"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def without_fence(text: str) -> str:
    """A file that was copied from a chat. Its lines keep their numbers."""
    opening, body = _OPENING_FENCE.match(text), text.rstrip()
    return text[opening.end() : len(body) - 3] if opening and body.endswith("\n```") else text


def looks_like_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or bool(_JSON_START.match(text))


def json_records(path: Path, text: str) -> list[tuple[str, Any]]:
    """The members of one JSON array, or a series of JSON values, each with where it stands."""
    values = list(_json_values(path, text))
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"{path}, item {at}", item) for at, item in enumerate(values[0][1], start=1)]
    return values


def check_distinct(source: object, columns: Iterable[str]) -> None:
    for name, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"{source}: two columns are named {name!r}; rename one")


def parsed_cell(value: object) -> object:
    """A table's cell holds a list or an object as JSON text. No query begins with a bracket."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return _DECODER.decode(value)
    return value


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}); "
                "expected a JSON array, or one JSON object a line"
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, from line {line}: {error}") from None
        yield f"{path}, line {line}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} stands twice in one object; keep one")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def fields_of(record: dict[str, Any]) -> dict[str, Any]:
    """The record's non-null fields by lower-case name. Of `sql` and `SQL`, the text wins."""
    fields: dict[str, Any] = {}
    for name, value in record.items():
        if value is not None and not isinstance(fields.get(name.strip().lower()), str):
            fields[name.strip().lower()] = value
    return fields


def as_json(value: object) -> str:
    """Parquet's dates, decimals and bytes, which JSON lacks, become text."""
    return json.dumps(value, ensure_ascii=False, default=_spelt_out)


def as_text(value: object) -> str:
    """A value as one cell of a table."""
    is_json = isinstance(value, list | tuple | dict | int | float)
    return as_json(value) if is_json else _spelt_out(value)


def _spelt_out(value: object) -> str:
    return f"x'{value.hex()}'" if isinstance(value, bytes) else str(value)
