"""The package as users get it: from a wheel or a git URL, away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from sqlverdict import Client
from tests.servers import running_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

NOT_PYTHON = (
    "reward_server/sqlverdict/server/playground/static/*",
    "trainer/sqlverdict_train/reports/page.html",
    "trainer/sqlverdict_train/reports/page.css",
    "trainer/sqlverdict_train/cli/init_recipe.toml",
)

TINY_MODEL = """
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained("tiny")
tokenizer.save_pretrained("tiny")
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    # Built by way of the source archive, which checks that too.
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, cwd=folder)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_serves_and_trains(source, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env" / "bin"
    constraints = ROOT / "constraints.txt"
    run(programs / "pip", "install", "--constraint", constraints, source(tmp_path), cwd=tmp_path)
    command = programs / "sqlverdict"

    assert "train" in run(command, "--help", cwd=tmp_path)
    for arguments in (["train", "--out", "run"], ["eval", "model"], ["ask", "model", "Why?"]):
        done = subprocess.run([command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "[train]" in done.stderr) == (2, True), done.stderr

    # This environment's torch stands in for the extra, which would take minutes to install.
    (packages,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    for pattern in NOT_PYTHON:
        files = list(ROOT.glob(pattern))
        assert files, pattern
        for file in files:
            assert packages.joinpath(*file.relative_to(ROOT).parts[1:]).is_file(), file
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with running_server(command=[command], cwd=tmp_path, env=cache) as server:
        with Client(server.url) as client:
            assert client.execute("shop", "SELECT count(*) FROM customers").rows == [[300]]
        assert "playground/main.js" in httpx.get(server.url).text
        (packages / "extra.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
        where = run(
            programs / "python", "-c", "import sqlverdict_train as t; print(t)", cwd=tmp_path
        )
        assert str(packages) in where
        run(sys.executable, "-c", TINY_MODEL, cwd=tmp_path)
        options = ["--out=run", f"--server={server.url}", "--set=model.name=tiny"]
        run(command, "train", "smoke", *options, cwd=tmp_path)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert set(summary["accuracy"]) == {"base", "sft", "grpo"}
