"""The entry point of a stage's process: STAGE RUN_FOLDER SERVER_URL. Not a public command."""

import sys
from pathlib import Path

from sqlverdict import Client
from sqlverdict_train.runs.children import serve_parent
from sqlverdict_train.runs.folder import RunFolder


def _work() -> None:
    # Imported here, so that the child already follows its parent during these slow imports.
    from sqlverdict_train.stages import evaluate, grpo, prepare, sft

    stages = {"prepare": prepare.run, "sft": sft.run, "grpo": grpo.run, "evaluate": evaluate.run}
    stage, path, server = sys.argv[1:]
    with Client(server) as client:
        stages[stage](RunFolder(Path(path)), client)


if __name__ == "__main__":
    sys.exit(serve_parent(_work))
