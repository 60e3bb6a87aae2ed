"""What can be checked of the images without a Docker engine."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.databases import item
from tests.servers import free_port, program, run_cli, wait_for

ROOT = Path(__file__).parents[2]
DOCKERFILES = [ROOT / "reward_server" / "Dockerfile", ROOT / "trainer" / "Dockerfile"]


def services(*profiles, **variables):
    command = [program("docker-compose"), "--env-file", os.devnull]
    command += [f"--profile={profile}" for profile in profiles] + ["config", "--format=json"]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables)
    return json.loads(output)["services"]


def instructions(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
    return [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]


def copies(dockerfile):
    for kind, arguments in instructions(dockerfile):
        if kind == "COPY" and not arguments.startswith("--from"):
            *sources, target = arguments.split()
            for source in sources:
                yield source, target + source if target.endswith("/") else target


def test_up_starts_only_a_confined_server():
    ((name, server),) = services().items()
    assert name == "reward"
    assert server["command"] == ["sqlverdict", "serve"]
    assert (server["read_only"], server["cap_drop"]) == (True, ["ALL"])
    assert int(server["mem_limit"]) > 0
    assert server["pids_limit"] > 0


def test_the_user_chooses_the_folder(tmp_path):
    server = services(SQLVERDICT_DB_DIR=str(tmp_path))["reward"]
    (mount,) = server["volumes"]
    assert (mount["source"], mount["read_only"]) == (str(tmp_path), True)
    assert server["command"][-2:] == ["--db", mount["target"]]


def test_the_hub_token_reaches_only_the_trainer(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / ".env").write_text("HF_TOKEN=made-up\nSQLVERDICT_MAX_ROWS=7\n")
    command = [program("docker-compose"), "--profile=train", "config", "--format=json"]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]})
    found = {name: one["environment"] for name, one in json.loads(output)["services"].items()}
    assert (found["trainer"]["HF_TOKEN"], found["reward"]["HF_TOKEN"]) == ("made-up", "")
    assert found["reward"]["SQLVERDICT_MAX_ROWS"] == "7"


def test_every_profile():
    everything = services("train", "scale")
    published = [port for service in everything.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in published] == ["127.0.0.1"] * 2
    for service in everything.values():
        binds = [m["source"] for m in service["volumes"] if m["type"] == "bind"]
        assert all(Path(source).exists() for source in binds)
        assert "image" in service or ROOT / service["build"]["dockerfile"] in DOCKERFILES
    trainer = everything["trainer"]
    assert trainer["depends_on"]["reward"]["condition"] == "service_healthy"
    assert trainer["command"][-2:] == ["--server", "http://reward:8000"]
    assert run_cli(*trainer["command"][1:], "--help").returncode == 0


@pytest.mark.parametrize("dockerfile", DOCKERFILES, ids=lambda path: path.parent.name)
def test_images_copy_what_exists_and_drop_root(dockerfile):
    let_through = (ROOT / ".dockerignore").read_text().split()
    assert list(copies(dockerfile)) == list(copies(DOCKERFILES[0])) != []
    for source, _ in copies(dockerfile):
        assert (ROOT / source).exists()
        assert f"!{source}" in let_through
    assert dict(instructions(dockerfile))["USER"].split(":")[0] not in ("root", "0")


@pytest.mark.slow
def test_the_server_image_works_natively(tmp_path):
    """Its own steps, on only the files that it copies, with /opt moved under a scratch folder."""
    source, prefix = tmp_path / "src", tmp_path / "opt"
    source.mkdir()
    for origin, target in copies(DOCKERFILES[0]):
        (shutil.copytree if (ROOT / origin).is_dir() else shutil.copy)(
            ROOT / origin, source / target
        )
    env = os.environ | {"PATH": f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"}
    env.pop("PYTHONPATH", None)
    env["PIP_COMPILE"] = "no"  # Most of what is installed is never imported.
    steps = {}
    for kind, arguments in instructions(DOCKERFILES[0]):
        steps[kind] = arguments = arguments.replace("/opt/sqlverdict", str(prefix))
        if kind == "RUN":
            subprocess.run(arguments, shell=True, check=True, env=env, cwd=source)
        elif kind == "ENV":
            env |= dict(
                pair.split("=", 1) for pair in shlex.split(arguments.replace("$PATH", env["PATH"]))
            )
        elif kind == "COPY" and arguments.startswith("--from"):
            shutil.rmtree(source)  # the second stage has none of it
            source.mkdir()
    assert not list(prefix.glob("lib/*/site-packages/torch"))

    port = free_port()
    env |= {"SQLVERDICT_HOST": "127.0.0.1", "SQLVERDICT_PORT": str(port)}
    health_check = json.loads(steps["HEALTHCHECK"].partition("CMD")[2])

    def is_healthy():
        return subprocess.run(health_check, env=env, capture_output=True).returncode == 0

    def files():
        return {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts}

    assert not is_healthy()
    before = files()
    with subprocess.Popen(json.loads(steps["CMD"]), env=env, cwd=source) as server:
        try:
            wait_for(is_healthy)
            body = {"items": [item("SELECT count(*) FROM customers", "SELECT 300", "shop")]}
            assert httpx.post(f"http://127.0.0.1:{port}/reward", json=body).json()["rewards"] == [1]
        finally:
            server.terminate()
    assert files() == before
