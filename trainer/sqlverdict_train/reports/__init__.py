"""Statistics and plots of a run. Nothing here imports torch."""

from sqlverdict_train.config import Stage
from sqlverdict_train.runs.folder import RunFolder


def describe_stage(folder: RunFolder, stage: Stage) -> str:
    return ""


def write_report(folder: RunFolder) -> None:
    pass
