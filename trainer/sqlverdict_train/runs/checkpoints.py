"""Which of a stage's `checkpoint-N` folders can be resumed from."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from sqlverdict_train.runs.storage import DamagedFileError, read_json


@dataclass(frozen=True, order=True)
class Checkpoint:
    step: int
    path: Path

    def is_complete(self) -> bool:
        # Transformers writes this file last. Its own search accepts any folder of the right name.
        try:
            return bool(read_json(self.path / "trainer_state.json")["global_step"] == self.step)
        except (OSError, DamagedFileError, KeyError):
            return False


def _checkpoints(stage_folder: Path) -> list[Checkpoint]:
    return [
        Checkpoint(int(match[1]), path)
        for path in stage_folder.glob("checkpoint-*")
        if (match := re.fullmatch(r"checkpoint-([0-9]+)", path.name)) and path.is_dir()
    ]


def last_checkpoint(stage_folder: Path) -> Checkpoint | None:
    return max(filter(Checkpoint.is_complete, _checkpoints(stage_folder)), default=None)


def remove_incomplete(stage_folder: Path) -> None:
    """Left in place, they would count toward `save_total_limit` and push good ones out."""
    for checkpoint in _checkpoints(stage_folder):
        if not checkpoint.is_complete():
            shutil.rmtree(checkpoint.path)
