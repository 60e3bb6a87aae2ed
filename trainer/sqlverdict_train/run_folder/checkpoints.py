"""Which of a stage's `checkpoint-N` folders can be resumed from, and which may go."""

import re
from dataclasses import dataclass
from pathlib import Path

from sqlverdict_train.run_folder.manifest import sealed_files
from sqlverdict_train.run_folder.ownership import remove_weights
from sqlverdict_train.run_folder.storage import DamagedFileError, read_json

#: A key that we add to `trainer_state.json`, to say that a seal is to follow it.
SEAL_FOLLOWS = "sqlverdict_seal_follows"


@dataclass(frozen=True, order=True)
class Checkpoint:
    step: int
    path: Path

    def is_complete(self) -> bool:
        """Transformers' own search accepts any folder of the right name."""
        try:
            state = read_json(self.path / "trainer_state.json", dict)
            if state["global_step"] != self.step:
                return False
            if sealed := sealed_files(self.path):
                return all(path.stat().st_size == size for path, size in _needed(sealed))
            # An earlier release used one process, which wrote the state last.
            return SEAL_FOLLOWS not in state.get("stateful_callbacks", {})
        except (FileNotFoundError, DamagedFileError, KeyError, TypeError):
            return False


def _needed(files: dict[Path, int]) -> list[tuple[Path, int]]:
    """People edit the model card and the prompt settings, and resuming reads neither."""
    return [item for item in files.items() if item[0].name not in ("README.md", "sqlverdict.json")]


def _checkpoints(stage_folder: Path) -> list[Checkpoint]:
    return [
        Checkpoint(int(match[1]), path)
        for path in stage_folder.glob("checkpoint-*")
        if (match := re.fullmatch(r"checkpoint-([0-9]+)", path.name)) and path.is_dir()
    ]


def last_checkpoint(stage_folder: Path) -> Checkpoint | None:
    return next(filter(Checkpoint.is_complete, sorted(_checkpoints(stage_folder))[::-1]), None)


def remove_incomplete(stage_folder: Path) -> None:
    for checkpoint in _checkpoints(stage_folder):
        if not checkpoint.is_complete():
            remove_weights(checkpoint.path)


def prune(stage_folder: Path, keep: int, best_step: int | None = None) -> None:
    """Leave `keep` complete checkpoints, among them always the newest and the best."""
    complete = sorted(filter(Checkpoint.is_complete, _checkpoints(stage_folder)))
    spare = [checkpoint for checkpoint in complete[:-1] if checkpoint.step != best_step]
    for checkpoint in spare[: max(len(complete) - keep, 0)]:
        remove_weights(checkpoint.path)
