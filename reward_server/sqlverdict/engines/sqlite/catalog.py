"""Which file a `db_id` names. The disk is asked afresh, so databases can come and go."""

import difflib
import heapq
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from pathlib import Path

from cachetools.func import ttl_cache

from sqlverdict.engines.shortages import raise_if_shortage
from sqlverdict.engines.sqlite.scripts import Builds, NoCacheError, creates_tables, is_script
from sqlverdict.errors import DatabaseError, InputError, ServiceError, UnknownDatabaseError

log = logging.getLogger(__name__)

SUFFIXES = (".sqlite", ".db", ".sqlite3")

_LONGEST_NAME = 255
_LEADS_OUT = (
    "is a link that leads out of the served folders; serve with --follow-symlinks to allow that"
)

_MOST_NAMES_COMPARED = 1000
_SUGGESTIONS_LAST_S = 2.0


class Catalog:
    def __init__(
        self,
        roots: Sequence[Path],
        *,
        follow_symlinks: bool = False,
        builds: Builds | None = None,
        other_names: Sequence[str] = (),
    ) -> None:
        """`other_names` are another engine's databases, which are listed and suggested too."""
        self._other_names = set(other_names)
        roots = list(dict.fromkeys(root.absolute() for root in roots))
        # Not resolved: a link to a folder may be pointed at a newer one while we serve.
        self._folders = [root for root in roots if root.is_dir()]
        self._files = [root for root in roots if not root.is_dir()]
        self._follow_symlinks = follow_symlinks
        # A batch may name one unknown database thousands of times.
        self._recent_names = ttl_cache(1, _SUGGESTIONS_LAST_S)(self.names)
        self._recent_advice = ttl_cache(1024, _SUGGESTIONS_LAST_S)(self._advice)
        self._builds = builds or Builds()

    def check(self) -> int:
        """Refuse a configuration that cannot be what was meant, and build the scripts.

        Returns how many databases there are.
        """
        for file in self._files:
            if not file.is_file():
                raise InputError(
                    f"--db {file} does not exist; give a SQLite file, a .sql script or a folder"
                )
        for folder in self._folders:
            if not os.access(folder, os.R_OK | os.X_OK):
                raise InputError(f"--db {folder} cannot be read; check its permissions")
        seen: dict[str, Path] = {}
        for name, path in self._entries():
            first = seen.setdefault(name, path)
            if first != path and not first.samefile(path):
                raise InputError(_name_clash(first, path))
        scripts = sorted(self._script_names() - seen.keys())
        if clashes := self._other_names.intersection([*seen, *scripts]):
            name = min(clashes)
            raise InputError(f"--db and --postgres both have a database named {name!r}; rename one")
        failures = []
        with self._builds.in_one_process():
            for file in self._files:
                self.sqlite_file(file)
            for name in scripts:
                try:
                    self.sqlite_file(self.find(name))
                except NoCacheError:
                    raise
                except DatabaseError as error:
                    failures.append(error)
        # Like a corrupt file, a stray script in a folder must not take the others with it.
        if failures and len(failures) == len(seen) + len(scripts):
            raise failures[0]
        for failure in failures:
            log.warning("%s (its tasks will get gold_error)", failure)
        return len(seen) + len(scripts)

    def names(self) -> list[str]:
        self._require_roots()
        return sorted(
            {name for name, _ in self._entries()} | self._script_names() | self._other_names
        )

    def find(self, db_id: str) -> Path:
        """The database's file or script. Raises UnknownDatabaseError, naming close ones."""
        for file in self._files:
            if file.stem == db_id and _is_file(file):
                return file
        if _is_plain_name(db_id):
            for folder in self._folders:
                for path in _flat(folder, db_id) + _flat(folder / db_id, db_id):
                    if not _is_file(path):
                        continue
                    if self._is_inside(path):
                        return path
                    raise UnknownDatabaseError(f"database {db_id!r} {_LEADS_OUT}")
            if script := self._find_script(db_id):
                return script
        self._require_roots()
        name = db_id[:_LONGEST_NAME]
        raise UnknownDatabaseError(f"no database is named {name!r}; {self._recent_advice(name)}")

    def sqlite_file(self, found: Path) -> Path:
        """The file itself, or the one that is built from a script. Raises DatabaseError."""
        return self._builds.database(found) if is_script(found) else found

    def suite(self, path: Path) -> list[Path]:
        """The further databases beside a nested `x/x.sqlite`."""
        if path.parent.name != path.stem or path.parent.parent not in self._folders:
            return []
        return [
            other
            for other in sorted(_children(path.parent))
            if other != path and self._is_database(other)
        ]

    def _require_roots(self) -> None:
        """With one gone, as when a disk is unmounted, nobody can say which names are unknown."""
        gone = [file for file in self._files if not _is_file(file)]
        gone += [folder for folder in self._folders if not os.access(folder, os.R_OK | os.X_OK)]
        if gone:
            # A worker that started while a folder was away has taken it for a file.
            self._folders += [root for root in self._files if root.is_dir()]
            self._files = [root for root in self._files if root not in self._folders]
            raise ServiceError(f"--db {gone[0]} has gone or cannot be read; put it back")

    def _entries(self) -> Iterator[tuple[str, Path]]:
        """All but the folders' scripts, which give way to these."""
        yield from ((file.stem, file) for file in self._files if _is_file(file))
        for folder in self._folders:
            for child in _children(folder):
                paths = [child] if self._is_database(child) else _flat(child, child.name)
                yield from ((path.stem, path) for path in paths if self._is_database(path))

    def _script_names(self) -> set[str]:
        return {
            path.stem
            for folder in self._folders
            for child in _children(folder)
            for path in (child, child / f"{child.name}.sql")
            if path.suffix == ".sql"
            and _is_plain_name(path.stem)
            and _is_file(path)
            and not self._objection(path)
        }

    def _find_script(self, db_id: str) -> Path | None:
        places = [place for folder in self._folders for place in (folder, folder / db_id)]
        present = [path for place in places if _is_file(path := place / f"{db_id}.sql")]
        scripts = [path for path in present if not self._objection(path)]
        if present and not scripts:
            why = f"{present[0].name} {self._objection(present[0])}"
            raise UnknownDatabaseError(f"no database is named {db_id!r}: {why}")
        for other in scripts[1:]:
            if not other.samefile(scripts[0]):
                raise DatabaseError(_name_clash(scripts[0], other))
        return scripts[0] if scripts else None

    def _objection(self, script: Path) -> str | None:
        """Why a `.sql` file in a served folder is not one of its databases."""
        if not self._is_inside(script):
            return _LEADS_OUT
        folder = script.parent
        # As in Spider, where x/x.sqlite comes with the scripts that made it.
        beside = _children(folder) if script.stem == "schema" else _flat(folder, folder.name)
        if made := next(filter(self._is_database, beside), None):
            return f"is taken for the source of {made.name}; give it a --db of its own"
        if is_script(script) and not creates_tables(script):
            return "has no CREATE TABLE"
        return None

    def _is_database(self, path: Path) -> bool:
        return (
            path.suffix in SUFFIXES
            and _is_plain_name(path.stem)
            and _is_file(path)
            and self._is_inside(path)
        )

    def _is_inside(self, path: Path) -> bool:
        # A link in a folder's own path is the operator's choice; only what lies below it counts.
        is_linked = path.is_symlink() or (
            path.parent.is_symlink() and path.parent not in self._folders
        )
        if self._follow_symlinks or not is_linked:
            return True
        target = path.resolve()
        return any(target.is_relative_to(folder.resolve()) for folder in self._folders)

    def _advice(self, unknown: str) -> str:
        by_folded = {name.casefold(): name for name in self._recent_names()}
        unknown = unknown.casefold()

        def shared_ends(name: str) -> int:
            ends = ([unknown, name], [unknown[::-1], name[::-1]])
            return sum(map(len, map(commonprefix, ends)))

        # difflib is too slow for more. One typo leaves the start and the end of a name intact.
        nearby = heapq.nlargest(_MOST_NAMES_COMPARED, by_folded, key=shared_ends)
        close = [by_folded[name] for name in difflib.get_close_matches(unknown, nearby)]
        return f"close names: {', '.join(close)}" if close else "none is close; check --db"


def _name_clash(one: Path, other: Path) -> str:
    return f"two databases are named {one.stem!r}: {one} and {other}; rename one"


def _is_plain_name(name: str) -> bool:
    """Whether joining it to a folder stays in the folder. macOS litters folders with `._x`."""
    return (
        name not in ("", ".", "..")
        and len(name) <= _LONGEST_NAME
        and not name.startswith("._")
        and not any(char in "/\0" or "\ud800" <= char <= "\udfff" for char in name)
    )


def _flat(folder: Path, name: str) -> list[Path]:
    return [folder / f"{name}{suffix}" for suffix in SUFFIXES]


def _is_file(path: Path) -> bool:
    """Path.is_file raises on a name that is too long and on a folder that is closed to us."""
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except OSError as error:
        raise_if_shortage(error)
        return False


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError as error:
        raise_if_shortage(error)
        return []
