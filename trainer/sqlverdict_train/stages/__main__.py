"""The entry point of a stage's process: STAGE RUN_FOLDER [SERVER_URL]. Not a public command."""

import sys
from contextlib import nullcontext
from pathlib import Path

from sqlverdict import Client
from sqlverdict_train.runs.children import serve_parent
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.full_disk import full_disk_explained


def _work() -> None:
    stage, path, *server = sys.argv[1:]
    with full_disk_explained(Path(path)), Client(*server) if server else nullcontext() as client:
        # Imported here, so that the child already follows its parent during these slow imports.
        from sqlverdict_train.stages import evaluate, grpo, prepare, sft
        from sqlverdict_train.stages.devices import leave_process_group

        runs = {"prepare": prepare.run, "sft": sft.run, "grpo": grpo.run, "evaluate": evaluate.run}
        runs[stage](RunFolder(Path(path)), client)
        leave_process_group()


if __name__ == "__main__":
    sys.exit(serve_parent(_work))
