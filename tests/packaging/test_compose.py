"""What can be checked of the images without building them, which scripts/images does."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from sqlverdict.settings import ENV_PREFIX, ServerSettings
from tests.databases import item
from tests.servers import free_port, program, run_cli, wait_for

ROOT = Path(__file__).parents[2]
DOCKERFILES = [ROOT / "reward_server" / "Dockerfile", ROOT / "trainer" / "Dockerfile"]
WITH_GPUS = [f"--file={ROOT / name}" for name in ("docker-compose.yml", "docker-compose.gpu.yml")]


def services(*profiles, files=(), **variables):
    command = [program("docker-compose"), "--env-file", os.devnull, *files]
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


def test_the_postgres_profile_is_as_confined_and_keeps_what_it_restores(tmp_path):
    server = services("postgres", SQLVERDICT_DUMP_DIR=str(tmp_path))["postgres"]
    mounts = {mount["target"]: mount for mount in server["volumes"]}
    assert server["command"] == ["sqlverdict", "serve", "--postgres", "/dumps"]
    assert (mounts["/dumps"]["source"], mounts["/dumps"]["read_only"]) == (str(tmp_path), True)
    assert mounts[server["environment"]["XDG_CACHE_HOME"]]["type"] == "volume"
    assert (server["read_only"], server["cap_drop"]) == (True, ["ALL"])
    assert server["build"]["args"]["POSTGRES"]


def environments(folder, in_file, in_shell):
    """What each container gets. Compose shows a variable that it leaves unset as null."""
    (folder / ".env").write_text("".join(f"{name}={text}\n" for name, text in in_file.items()))
    command = [program("docker-compose"), f"--project-directory={folder}", "--profile=*"]
    command += [*WITH_GPUS, "config", "--format=json"]
    output = subprocess.check_output(command, env={"PATH": os.environ["PATH"]} | in_shell)
    return {
        service: {name: text for name, text in one["environment"].items() if text is not None}
        for service, one in json.loads(output)["services"].items()
    }


@pytest.mark.parametrize("place", ["file", "shell"])
def test_each_service_gets_its_own_variables_and_no_others(tmp_path, place):
    settings = {ENV_PREFIX + name.upper(): name for name in ServerSettings.model_fields}
    own = ["HF_TOKEN", "HF_ENDPOINT", "WANDB_API_KEY", "NCCL_DEBUG", "SQLVERDICT_DEADLINE_S"]
    trainers = {name: name.lower() for name in own}
    given = settings | trainers | {"AWS_SECRET_ACCESS_KEY": "made-up", "SQLVERDICT_RUN": "one"}
    found = environments(tmp_path, *((given, {}) if place == "file" else ({}, given)))

    # The published port and the other services count on this address.
    served = settings | {"SQLVERDICT_HOST": "0.0.0.0", "SQLVERDICT_PORT": "8000"}
    for server in ("reward", "replica-1", "replica-2"):
        assert found.pop(server) == served
    assert found.pop("postgres") == served | {"XDG_CACHE_HOME": "/cache"}
    assert found.pop("trainer") == trainers | {"SQLVERDICT_API_KEY": "api_key"}
    assert found.pop("proxy").keys() == {"PROXY_BIND", "REPLICA_1", "REPLICA_2"}
    assert found == {}


@pytest.mark.parametrize("blank", [False, True])
def test_unset_and_blank_settings_keep_their_defaults(tmp_path, monkeypatch, blank):
    names = [ENV_PREFIX + name.upper() for name in ServerSettings.model_fields if blank]
    found = environments(tmp_path, dict.fromkeys(names, ""), {})
    expected = ServerSettings(host="0.0.0.0", workers=2)
    for name, text in found["reward"].items():
        monkeypatch.setenv(name, text)
    assert ServerSettings.load() == expected
    assert found["trainer"] == ({"SQLVERDICT_API_KEY": ""} if blank else {})


def test_blank_variables_do_not_break_downloads():
    code = (
        "from sqlverdict_train.libraries import set_library_environment as settle; settle()\n"
        "import huggingface_hub.constants as hub; print(hub.ENDPOINT, hub.HF_HOME)"
    )
    others = {name: text for name, text in os.environ.items() if not name.startswith("HF_")}

    def hub_with(**variables):
        return subprocess.check_output([sys.executable, "-c", code], env=others | variables)

    assert hub_with(HF_ENDPOINT="", HF_HOME="") == hub_with()
    assert hub_with(HF_ENDPOINT="http://mirror.example").startswith(b"http://mirror.example ")


def test_the_override_gives_gpus_to_the_trainer_alone():
    plain, with_gpus = services("*"), services("*", files=WITH_GPUS)
    trainer = with_gpus.pop("trainer")
    (devices,) = trainer["deploy"]["resources"]["reservations"]["devices"]
    assert devices == {"driver": "nvidia", "count": -1, "capabilities": ["gpu"]}
    assert int(trainer["shm_size"]) > int(plain["trainer"]["shm_size"])
    assert "deploy" not in plain.pop("trainer")
    assert with_gpus == plain


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "train --constraints constraints.txt"),
        ({"TORCH_BUILD": "cpu"}, "train --constraints constraints.txt --torch-backend cpu"),
        ({"EXTRA": "vllm", "TORCH_BUILD": "cu130"}, "vllm --torch-backend cu130"),
        ({"PACKAGES": "wandb mlflow>=3"}, "train wandb mlflow>=3 --constraints constraints.txt"),
    ],
)
def test_build_arguments_reach_the_installer_before_the_source_is_copied(variables, expected):
    chosen = {ENV_PREFIX + name: text for name, text in variables.items()}
    given = services("train", **chosen)["trainer"]["build"]["args"]
    steps = instructions(DOCKERFILES[1])
    at = next(at for at, (_, text) in enumerate(steps) if text.startswith("uv pip install"))
    assert [text for kind, text in steps[:at] if kind == "COPY"] == [
        "pyproject.toml constraints.txt ./"
    ]
    declared = [text.partition("=")[0] for kind, text in steps[:at] if kind == "ARG"]
    env = {name: text for name, text in given.items() if name in declared}
    command = subprocess.check_output(f"echo {steps[at][1]}", shell=True, env=env, text=True)
    assert command.strip().partition("--extra ")[2] == expected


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
    (programs := tmp_path / "bin").mkdir()  # A system's Python may go only by python3.
    (programs / "python").symlink_to(Path(sys.executable).resolve())
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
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
