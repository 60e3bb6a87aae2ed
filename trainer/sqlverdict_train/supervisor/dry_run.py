"""What `--dry-run` prints: the resolved recipe, with the commands after it as comments."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from sqlverdict_train.config import FOLDER, Recipe
from sqlverdict_train.kinds.sources import needs_server
from sqlverdict_train.run_folder.claim import check_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.supervisor.checks import check_launch
from sqlverdict_train.supervisor.commands import stage_command, vllm_command


def describe_run(
    recipe: Recipe, out: Path, server: str | None = None, *, fresh: bool = False
) -> str:
    """Starts nothing and writes nothing. The text is itself a recipe."""
    folder = RunFolder(out.resolve())
    check_launch(recipe, server)
    check_folder(folder, recipe, fresh=fresh)
    lines = "\n".join(_commands(recipe, folder, server)).splitlines()
    comments = "\n".join(f"# {line}".rstrip() for line in lines)
    return f"{tomli_w.dumps(recipe.model_dump(mode='json'))}\n{comments}"


def _commands(recipe: Recipe, folder: RunFolder, server: str | None) -> Iterator[str]:
    launch = recipe.launch
    is_main = launch.node_rank == 0
    yield "The commands, in order. A finished stage is skipped, and port 0 stands for a free one."
    if not needs_server(recipe):
        server = None
    elif server is None:
        server = "http://127.0.0.1:0"
        root = recipe.data.folder or FOLDER
        databases = [f"--db={path.replace(FOLDER, root, 1)}" for path in recipe.data.databases]
        yield "\nreward server:"
        yield shlex.join(["sqlverdict", "serve", "--host=127.0.0.1", "--port=0", *databases])
    for stage in ["prepare", *recipe.stages, "evaluate"] if is_main else recipe.stages:
        if stage == "grpo" and is_main and launch.rollout.vllm == "server":
            model = folder.stage("sft") / "model" if "sft" in recipe.stages else recipe.model.name
            yield f"\nvLLM server, during grpo:\n{vllm_command(launch, str(model))}"
        yield f"\n{stage}:\n{stage_command(launch, stage, folder.path, server)}"
