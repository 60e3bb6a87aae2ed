"""The package as users get it: from a wheel or a git URL, away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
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


@pytest.fixture(autouse=True)
def _away_from_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder, *options):
    """Into a new environment, whose programs and packages are returned."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python=env", "install", "--no-compile"]
    run(*pip, "--constraint", ROOT / "constraints.txt", *options, source, cwd=folder)
    (packages,) = (folder / "env" / "lib").glob("*/site-packages")
    return folder / "env" / "bin", packages


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # Built by way of the source archive, which checks that too.
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def save_tiny_model(folder):
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def test_a_git_url_installs_the_wheels_files_byte_for_byte(wheel, tmp_path):
    """So what holds for the wheel holds here too. The files include the list of dependencies."""
    git = ["git", f"--git-dir={tmp_path / 'source.git'}", "-c", "commit.gpgsign=false"]
    run(*git, "init", "--bare", cwd=tmp_path)
    # The working tree is committed elsewhere, so that changes are tested before they are committed.
    git += [f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--message=test", cwd=ROOT)
    url = f"git+{(tmp_path / 'source.git').as_uri()}"
    programs, packages = install(url, tmp_path, "--no-deps")

    about_the_install = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json"}
    installed = {
        str(path.relative_to(packages)): path.read_bytes()
        for path in packages.rglob("*")
        if path.is_file() and path.name not in about_the_install
    }
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if Path(name).name not in about_the_install]
        assert sorted(installed) == sorted(names)
        assert [name for name in names if installed[name] != archive.read(name)] == []
    assert (programs / "sqlverdict").is_file()


@pytest.mark.timeout(1200)
def test_it_serves_and_trains(wheel, tmp_path):
    programs, packages = install(wheel, tmp_path)
    command = programs / "sqlverdict"

    assert "train" in run(command, "--help", cwd=tmp_path)
    for arguments in (["train", "--out", "run"], ["eval", "model"], ["ask", "model", "Why?"]):
        done = subprocess.run([command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "[train]" in done.stderr) == (2, True), done.stderr

    # This environment's torch stands in for the extra, which would take minutes to install.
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
        save_tiny_model(tmp_path / "tiny")
        options = ["--out=run", f"--server={server.url}", "--set=model.name=tiny"]
        run(command, "train", "smoke", *options, cwd=tmp_path)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert set(summary["accuracy"]) == {"base", "sft", "grpo"}
