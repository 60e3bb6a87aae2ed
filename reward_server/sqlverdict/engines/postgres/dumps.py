"""Finds dumps, and gives each as the bytes of a script."""

import contextlib
import gzip
import hashlib
import io
import json
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from sqlverdict.engines.postgres.programs import Programs
from sqlverdict.errors import DatabaseError, InputError

SUFFIXES = (".sql", ".sql.gz", ".dump", ".pgdump", ".backup", ".pgsql", ".tar")

_FIRST_BYTES = 1 << 12
_LEADS_OUT = "is a link that leads out of the folder; serve with --follow-symlinks to allow that"


class DumpError(DatabaseError):
    """The fault is in the dump."""


def find_dumps(roots: Sequence[Path], *, follow_symlinks: bool) -> dict[str, Path]:
    """By `db_id`. Raises InputError."""
    found: dict[str, Path] = {}
    for given in roots:
        root = given.expanduser().absolute()
        if not root.is_dir() and not root.is_file():
            raise InputError(
                f"--postgres {_without_secrets(given)} does not exist; give a file that pg_dump "
                "wrote, or a folder of them. No query is ever run on a server of yours"
            )
        if (root / "toc.dat").exists():
            raise InputError(
                f"--postgres {root} is a dump in the directory format; turn it into one file with "
                f"`pg_restore --file {root.name}.sql {root}`"
            )
        paths = _in_folder(root) if root.is_dir() else [root]
        if not paths:
            raise InputError(f"--postgres {root} holds no dump: no {', '.join(SUFFIXES)} file")
        for path in paths:
            is_inside = path.resolve().is_relative_to(root.resolve())
            if not is_inside and not follow_symlinks:
                raise InputError(f"{path} {_LEADS_OUT}")
            first = found.setdefault(_name_of(path), path)
            if not first.samefile(path):
                raise InputError(
                    f"two databases are named {_name_of(path)!r}: {first} and {path}; rename one"
                )
    return found


def _without_secrets(root: Path) -> str:
    """People try a connection URL here."""
    return "URL" if "@" in str(root) and ":/" in str(root) else str(root)


def _in_folder(folder: Path) -> list[Path]:
    paths = [*folder.iterdir()]
    paths += [child / f"{child.name}{suffix}" for child in paths for suffix in SUFFIXES]
    return sorted(
        path
        for path in paths
        if path.name.lower().endswith(SUFFIXES)
        and not path.name.startswith(".")
        and os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a closed folder)
    )


def _name_of(dump: Path) -> str:
    return Path(dump.name.removesuffix(".gz")).stem


def digest_of(dump: Path) -> str:
    try:
        with dump.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        raise DumpError(f"{dump} cannot be read; check its permissions") from None


@contextlib.contextmanager
def script_of(dump: Path, programs: Programs, scratch: Path) -> Iterator[mmap.mmap]:
    """Mapped, since a dump can be larger than memory. Raises DumpError."""
    with contextlib.ExitStack() as stack:

        def spool() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir=scratch))

        file: IO[bytes] = stack.enter_context(dump.open("rb"))
        try:
            if _start_of(file).startswith(b"\x1f\x8b"):
                shutil.copyfileobj(gzip.GzipFile(fileobj=file), file := spool())
            start = _start_of(file)
            encoding = json.detect_encoding(start)  # knows the marks, and UTF-16 without one
            if start.startswith(b"SQLite format 3"):
                raise DumpError(f"{dump} is a SQLite file; serve it with --db")
            if start.startswith((b"PGDMP", b"toc.dat\0")):
                file = _unpacked(dump, programs, file, start, spool())
            elif encoding != "utf-8" or b"\r" in start.partition(b"\n")[0]:
                text = io.TextIOWrapper(file, encoding, "surrogateescape")
                file = spool()
                file.writelines(line.encode(errors="surrogateescape") for line in text)
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise DumpError(f"{dump} cannot be read ({error}); is the file cut short?") from None
        if not _start_of(file):
            raise DumpError(f"{dump} is empty")
        yield stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _start_of(file: IO[bytes]) -> bytes:
    """It also rewinds the descriptor, which a child may read next."""
    file.flush()
    file.seek(0)
    return os.pread(file.fileno(), _FIRST_BYTES, 0)


def _unpacked(
    dump: Path, programs: Programs, archive: IO[bytes], start: bytes, script: IO[bytes]
) -> IO[bytes]:
    """pg_restore only writes the script out. It is given no database, and opens no file."""
    form = "custom" if start.startswith(b"PGDMP") else "tar"
    options = (f"--format={form}", "--file=-", "--no-owner", "--no-acl", "--no-tablespaces")
    if said := programs.run("pg_restore", *options, stdin=archive, stdout=script):
        cure = "is the file cut short?"
        if "unsupported version" in said:
            cure = (
                f"it is too new for PostgreSQL {programs.major}, so dump it with --format=plain, "
                "or name a newer PostgreSQL with SQLVERDICT_POSTGRES_BIN"
            )
        raise DumpError(f"{dump} cannot be read ({said}); {cure}")
    return script
