"""Variants as lists of pages, and a way to query them without opening each.

Opening a database costs ten times what a query on a variant does, because SQLite parses the schema
and prepares the query again. So one connection stays open for each schema, and the file beneath it
is swapped. To SQLite, that looks like another process's commit.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import apsw

from sqlverdict.engines.limits import Limits
from sqlverdict.engines.sqlite.connection import Clock, open_through
from sqlverdict.engines.sqlite.sandbox import Sandbox

PAGE_BYTES = 1024

_OPEN_SCHEMAS = 64
_CHANGE_COUNTER = slice(24, 28)


class Image(NamedTuple):
    #: The same for all that were filled from one empty database.
    schema: bytes
    pages: tuple[bytes, ...]

    def file(self) -> bytes:
        return b"".join(self.pages)


class _File:
    """The methods are those of an apsw VFSFile."""

    def __init__(self) -> None:
        self._pages: tuple[bytes, ...] = ()
        self._first = bytearray()
        self._changes = 0

    def replace(self, image: Image) -> None:
        self._pages = image.pages
        self._changes = (self._changes + 1) % 2**32
        self._first = bytearray(image.pages[0])
        self._first[_CHANGE_COUNTER] = self._changes.to_bytes(4)

    def xRead(self, amount: int, offset: int) -> bytes | bytearray:  # noqa: N802
        if offset < PAGE_BYTES:
            return self._first[offset : offset + amount]
        start = offset % PAGE_BYTES
        return self._pages[offset // PAGE_BYTES][start : start + amount]

    def xFileSize(self) -> int:  # noqa: N802
        return len(self._pages) * PAGE_BYTES

    def xSectorSize(self) -> int:  # noqa: N802
        return PAGE_BYTES

    def xDeviceCharacteristics(self) -> int:  # noqa: N802
        return 0

    def xFileControl(self, _operation: int, _pointer: int) -> bool:  # noqa: N802
        return False

    def xClose(self) -> None:  # noqa: N802
        pass


class _FileSystem(apsw.VFS):
    NAME = "sqlverdict-variants"

    def __init__(self) -> None:
        super().__init__(self.NAME, base=Clock.NAME)
        self.file = _File()

    def xOpen(self, _name: Any, flags: list[int]) -> Any:  # noqa: N802
        flags[1] = apsw.SQLITE_OPEN_READONLY
        return self.file

    def xAccess(self, _path: str, _flags: int) -> bool:  # noqa: N802
        return False  # there is never a journal


class Viewer:
    def __init__(self, sandbox: Sandbox, limits: Limits) -> None:
        self._sandbox = sandbox
        self._limits = limits
        self._files = _FileSystem()
        self._open: OrderedDict[bytes, apsw.Connection] = OrderedDict()

    def show(self, image: Image) -> apsw.Connection:
        """A connection that holds `image` until the next call."""
        self._files.file.replace(image)
        if image.schema in self._open:
            self._open.move_to_end(image.schema)
        else:
            if len(self._open) >= _OPEN_SCHEMAS:
                self._open.popitem(last=False)[1].close(True)
            connection = open_through(_FileSystem.NAME, self._limits)
            self._open[image.schema] = self._sandbox.guarded(connection)
        return self._open[image.schema]
