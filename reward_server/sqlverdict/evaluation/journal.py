"""The replies that an evaluation already has, so that the same command goes on where it stopped.

A reply goes to the cache as it arrives, before it is judged, and stays there until the evaluation
is whole. A JSON Lines `--out` is read back too. Verdicts are never reused: judging is cheap, and
its rules may have changed.
"""

import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.evaluation.episode_figures import EPISODE_FIELDS
from sqlverdict.evaluation.generator import Reply
from sqlverdict.evaluation.record_file import is_json_lines, is_stream
from sqlverdict.evaluation.records import LEFT_OUT
from sqlverdict.tasks.formats.rows import read_rows
from sqlverdict.tasks.formats.text import json_records, read_text
from sqlverdict.tasks.prompts import Messages

log = logging.getLogger(__name__)


class Journal:
    """`asking` is all that decides a reply but the prompt: the model, and how it is sampled.

    `place` tells apart two servers with a model of one name. A user who names the same `out` for
    both has said that they are one.
    """

    def __init__(
        self, asking: object, prompts: Sequence[Messages], n: int, out: Path | None, place: str = ""
    ) -> None:
        self.fingerprints = [_digest(asking, n, prompt) for prompt in prompts]
        self._n, self._out = n, out
        #: How many prompts' replies have been saved by this process.
        self.kept = 0
        name = _digest(self.fingerprints, place, out and str(out.absolute()))
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self._path: Path | None = None
        if not cache.startswith("~"):  # which stays where the user has no home
            self._path = Path(cache, "sqlverdict", "answers", f"{name}.jsonl")

    def earlier(self) -> dict[int, list[Reply]]:
        """By the prompt's position. An `out` that holds anything else is refused."""
        # The server may have been started again with a longer context.
        found = {at: replies for at, replies in self._in_cache() if not replies[0].too_long}
        # Not by `index`: tasks may have been added or moved since. Two may share a prompt, and
        # must not get the same samples.
        written = self._in_out()
        for at, replies in found.items():
            with suppress(ValueError):
                written[self.fingerprints[at]].remove(replies)
        for at, fingerprint in enumerate(self.fingerprints):
            if at not in found and written[fingerprint]:
                found[at] = written[fingerprint].pop(0)
        return found

    def keep(self, at: int, replies: Sequence[Reply]) -> None:
        if not self._path:
            return
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("a") as file:
                # The line break comes first, so that a line torn by a kill spoils no other.
                file.write("\n" + json.dumps([at, [asdict(reply) for reply in replies]]))
            self.kept += 1
        except OSError as error:
            log.warning(
                "Warning: %s cannot be written (%s), so an interrupted evaluation can go on only "
                "from an --out FILE.jsonl",
                *(self._path.parent, error.strerror),
            )
            self._path = None

    def clear(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _in_cache(self) -> Iterator[tuple[int, list[Reply]]]:
        lines = []
        with suppress(OSError):
            lines = self._path.read_bytes().splitlines() if self._path else []
        for line in lines:
            with suppress(ValueError, TypeError):
                at, replies = json.loads(line)
                if 0 <= at < len(self.fingerprints) and len(replies) == self._n:
                    yield at, [Reply(**reply) for reply in replies]

    def _in_out(self) -> defaultdict[str, list[list[Reply]]]:
        """By fingerprint, the replies of each task that has them all."""
        out = self._out
        whole: defaultdict[str, list[list[Reply]]] = defaultdict(list)
        if not out or not out.exists() or is_stream(out):
            return whole
        tasks: defaultdict[tuple[str, str], list[Reply]] = defaultdict(list)
        wanted = set(self.fingerprints)
        for record in _whole_records(out):
            record = record if isinstance(record, dict) else {}
            if str(record.get("status")) in LEFT_OUT and not record.get("completion"):
                continue
            if str(record.get("fingerprint")) not in wanted:
                raise InputError(
                    f"--out {out} holds answers of another model, or to other tasks or settings; "
                    "name another file, or add --fresh to write over it"
                )
            text, cut_off = str(record.get("completion") or ""), bool(record.get("cut_off"))
            episode = {key: record.get(key) for key in EPISODE_FIELDS if "ending" in record}
            reply = Reply(text, cut_off, record.get("reasoning"), episode=episode or None)
            tasks[record["fingerprint"], str(record.get("index"))].append(reply)
        for (fingerprint, _), replies in tasks.items():
            # A table's cells do not keep every text as it was.
            if len(replies) == self._n and is_json_lines(out):
                whole[fingerprint].append(replies)
        return whole


def _whole_records(path: Path) -> list[Any]:
    """Without a last line that a kill has torn, perhaps in the middle of a character."""
    try:
        if not is_json_lines(path):
            return _table_records(path)
        try:
            return [record for _, record in json_records(path, read_text(path))]
        except InputError:
            *lines, torn = path.read_bytes().split(b"\n")
            if not torn.startswith(b"{"):
                raise
            return [json.loads(line) for line in lines if line.strip()]
    except (InputError, OSError, ValueError):
        raise InputError(
            f"--out {path} exists, and is not a file that `eval` can go on from; name another "
            "file, or add --fresh to write over it"
        ) from None


def _table_records(path: Path) -> list[Any]:
    if not path.stat().st_size:
        return []
    content = read_rows(path, {"status", "fingerprint"}.__contains__)
    return content.split()[:1] if isinstance(content, str) else [row for _, row in content.records]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
