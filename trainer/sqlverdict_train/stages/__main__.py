"""The entry point of a stage's process: STAGE RUN_FOLDER [SERVER_URL]. Not a public command."""

import gc
import sys
import warnings
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from sqlverdict import Client
from sqlverdict.protocol import RankingWarning
from sqlverdict_train.run_folder.full_disk import full_disk_explained
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.supervisor.children import serve_parent


def _work() -> None:
    name, path, *server = sys.argv[1:]
    warnings.simplefilter("ignore", RankingWarning)  # The run said it as it began.
    with full_disk_explained(Path(path)), Client(*server) if server else nullcontext() as client:
        # Imported here, so that the child already follows its parent during these slow imports.
        # Looking for garbage among their objects would take a third of the time.
        gc.disable()
        stage = import_module(f"sqlverdict_train.stages.{name}")
        from sqlverdict_train.modeling.devices import leave_process_group

        gc.freeze()
        gc.enable()
        stage.run(RunFolder(Path(path)), client)
        leave_process_group()


if __name__ == "__main__":
    sys.exit(serve_parent(_work))
