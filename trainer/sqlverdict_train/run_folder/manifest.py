"""The list of files that we wrote in a checkpoint or a model, which is the last thing written."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from sqlverdict_train.run_folder.storage import write_json

SEAL = "sqlverdict-files.json"
_SIZES = TypeAdapter(dict[str, int])


def snapshot(folder: Path) -> dict[Path, int]:
    """The files below `folder`, each with the time at which it was written."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def seal(folder: Path, earlier: Mapping[Path, int]) -> None:
    """List the files in `folder`, but for those of an `earlier` snapshot, which are not ours."""
    ours = sorted(path for path, time in snapshot(folder).items() if earlier.get(path) != time)
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in ours}
    sizes.pop(SEAL, None)
    write_json(folder / SEAL, sizes)


def sealed_files(folder: Path) -> dict[Path, int] | None:
    """Each listed file with its size. None without a seal, or with a damaged one."""
    try:
        sizes = _SIZES.validate_json((folder / SEAL).read_bytes())
    except (OSError, ValueError):
        return None
    names = map(PurePosixPath, sizes)
    if not sizes or any(name.is_absolute() or ".." in name.parts for name in names):
        return None
    return {folder / name: size for name, size in sizes.items()}
