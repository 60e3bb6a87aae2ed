"""Keeps the indexes in the cache folder, one for each version of each database."""

import fcntl
import hashlib
import os
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlverdict.engines.base import Engine, Version
from sqlverdict.engines.cache_folders import cache_folders
from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.engines.shortages import CURED_BY_RESTART, describe
from sqlverdict.errors import ServiceError
from sqlverdict.files import sync
from sqlverdict.messages import Indexed, Mentioned
from sqlverdict.values.building import Builder
from sqlverdict.values.index import FORMAT, DamagedIndexError, explained
from sqlverdict.values.search import Searcher

_MOST_OPEN = 4
# The folder holds this many of the largest index that is allowed, and at least 4 GB.
_INDEXES_KEPT, _LEAST_KEPT_MB = 8, 4096
_UNUSED_FOR_S = 30 * 24 * 3600


class ValueStore:
    def __init__(self, engine: Engine[Any], limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._builder = Builder(engine, limits)
        self._open: OrderedDict[Path, Searcher] = OrderedDict()

    def build(self, version: Version, skip: bool) -> Indexed:
        """Takes one step towards the index, unless it is there."""
        with self._reporting(version):
            if (path := self._path(version)) is None:
                return Indexed("", is_waiting=True)
            if path in self._open or path.exists():
                return Indexed(path.name, is_finished=True)
            draft = path.with_suffix(".draft")
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # if it was cleared away
            with open(draft, "ab", opener=_privately) as held:
                try:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:  # another server is at it
                    return Indexed(path.name, is_waiting=True)
                try:
                    return Indexed(path.name, self._step(version, draft, path, skip))
                except DamagedIndexError:
                    _remove(draft)
                    return Indexed("")

    def search(self, version: Version, question: str, most: int) -> Mentioned:
        """With no values at all if the index has yet to be built."""
        with self._reporting(version):
            path = self._path(version)
            if path is None or not (path in self._open or path.exists()):
                return Mentioned(None)
            try:
                with explained():
                    return self._searcher(path).search(question, most)
            except DamagedIndexError:
                if searcher := self._open.pop(path, None):
                    searcher.close()
                _remove(path)
                return Mentioned(None)

    def _step(self, version: Version, draft: Path, path: Path, skip: bool) -> bool:
        if path.exists():  # finished since we looked
            _remove(draft)
            return True
        with explained():
            is_finished = self._builder.step(version, draft, skip)
        if not self._engine.is_current(version):
            _remove(draft)
            return False
        if is_finished:
            sync(draft)
            draft.replace(path)
            self._tidy(path)
        return is_finished

    def _searcher(self, path: Path) -> Searcher:
        if path not in self._open:
            if len(self._open) >= _MOST_OPEN:
                self._open.popitem(last=False)[1].close()
            self._open[path] = Searcher(path)
            with suppress(OSError):
                os.utime(path)  # for `_tidy`
        self._open.move_to_end(path)
        return self._open[path]

    def _path(self, version: Version) -> Path | None:
        if (identity := self._engine.identity(version)) is None:
            return None
        limits = self._limits
        recipe = FORMAT, limits.max_index_mb, limits.max_index_s, limits.now_unix_s
        return self._folder / f"{'-'.join(map(_digest, (*identity, recipe)))}.index"

    @cached_property
    def _folder(self) -> Path:
        failure = None
        for cache in cache_folders():
            try:
                # An index is a copy of the data, so only its owner may read it.
                (cache / "values").mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                failure = error
            else:
                if os.access(cache / "values", os.W_OK):
                    return cache / "values"
        raise failure or PermissionError("no cache folder can be written")

    def _tidy(self, newest: Path) -> None:
        """Drops its database's older versions, and whatever has long gone unused."""
        place, state, _ = newest.name.split("-")
        room = max(_INDEXES_KEPT * self._limits.max_index_mb, _LEAST_KEPT_MB) * MEGABYTE
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files.append((path.stat(), path))
        for found, path in sorted(files, key=lambda file: -file[0].st_mtime):
            room -= found.st_size
            is_stale = path.name.startswith(place) and state not in path.name
            is_unused = room < 0 or time.time() - found.st_mtime > _UNUSED_FOR_S
            if path != newest and (is_stale or is_unused):
                _remove(path)

    @contextmanager
    def _reporting(self, version: Version) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in CURED_BY_RESTART:
                raise
            raise ServiceError(
                f"the index of the values in {version.name} cannot be kept ({describe(error)}); "
                "set XDG_CACHE_HOME to a writable folder with room, or lower --max-index-mb"
            ) from None


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _digest(part: object) -> str:
    return hashlib.sha256(ascii(part).encode()).hexdigest()[:16]


def _remove(path: Path) -> None:
    for file in (path, path.with_name(f"{path.name}-journal")):
        file.unlink(missing_ok=True)
