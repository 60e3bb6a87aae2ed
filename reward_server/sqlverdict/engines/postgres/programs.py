"""Finds PostgreSQL's programs, and runs them as an account without root's rights."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError

# Variants need views that are checked as their reader.
OLDEST = 15
_HOW_TO_GET = (
    "install it with `apt install postgresql` or `conda install -c conda-forge postgresql`, "
    "or name its bin folder with SQLVERDICT_POSTGRES_BIN"
)
# Debian, Red Hat and Homebrew keep the server off the PATH.
_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
_NEEDED = ("postgres", "initdb", "pg_restore")


def account() -> pwd.struct_passwd | None:
    """Whom root runs PostgreSQL as. Not `postgres`, who owns the machine's real databases."""
    if os.geteuid():
        return None
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise InputError(
            "PostgreSQL does not run as root, and there is no user `nobody`; add one, or start "
            "sqlverdict as another user"
        ) from None


def hand_over(path: Path) -> None:
    if user := account():
        os.chown(path, user.pw_uid, user.pw_gid)


def path_through(descriptor: int, folder: Path) -> str:
    """How a child that inherits the folder's descriptor names it.

    Root's cache lies in a home that `nobody` cannot enter, and should stay so.
    """
    return f"/proc/self/fd/{descriptor}" if account() else str(folder)


def unprivileged() -> dict[str, Any]:
    """Arguments of `subprocess.Popen`. No secret, and no PG variable, is handed down."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("LD_", "DYLD_"))}
    options: dict[str, Any] = {"cwd": "/", "env": kept | {"LC_ALL": "C", "PATH": os.defpath}}
    if user := account():
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    return options


@dataclass(frozen=True)
class Programs:
    folder: Path
    major: int

    def run(self, name: str, *arguments: str, **options: Any) -> str | None:
        """What the program said, if it failed."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
        done = subprocess.run(
            [self.folder / name, *arguments], stderr=subprocess.PIPE, **unprivileged(), **options
        )
        said = " ".join(done.stderr.decode(errors="replace").split())[-500:]
        return (said or f"status {done.returncode}") if done.returncode else None


def find_programs(given: Path | None = None) -> Programs:
    """Those in the given folder, or else the first that will do. Raises InputError."""
    objections = []
    for folder in [given.expanduser().absolute()] if given else dict.fromkeys(_places()):
        if missing := [name for name in _NEEDED if not os.access(folder / name, os.X_OK)]:
            objections += [f"{folder} has no program {missing[0]}"] * bool(given)
            continue
        try:
            command = [str(folder / "postgres"), "--version"]
            said = subprocess.run(command, capture_output=True, text=True, **unprivileged())
        except OSError as error:
            who = " as `nobody`, as it must be for root" if account() else ""
            objections.append(f"the one in {folder} cannot be run{who} ({error.strerror})")
            continue
        version = re.search(r"\) (\d+)", said.stdout)
        if version and int(version[1]) >= OLDEST:
            return Programs(folder, int(version[1]))
        objections.append(
            f"the one in {folder} says {(said.stdout or said.stderr).strip()[:200]!r}"
        )
    found = "; ".join(objections) or "none was found"
    raise InputError(f"--postgres needs PostgreSQL {OLDEST} or later: {found}; {_HOW_TO_GET}")


def _places() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    yield Path(sys.prefix, "bin")
    for pattern in _USUAL_PLACES:
        found = Path("/").glob(pattern)
        yield from sorted(found, key=lambda path: float(_number_in(path)), reverse=True)


def _number_in(path: Path) -> str:
    found = re.search(r"\d+", str(path))
    return found[0] if found else "0"
