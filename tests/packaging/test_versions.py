"""`scripts/versions resolve`, with the real resolver on a folder of made-up releases."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

RELEASES = {
    "fastapi-1": [],
    "fastapi-2": [],
    "fastapi-3": [],
    "vllm-1": ["fastapi<3"],
    "vllm-2": ["fastapi<2"],
    "trl-1": ['vllm; extra == "vllm"'],
    "verl-1": ['vllm==1; extra == "vllm"'],
    "verl-2": ['vllm==2; extra == "vllm"'],
}


def resolve(folder, needed):
    if not (uv := Path(sys.executable).with_name("uv")).exists():
        pytest.skip("needs uv")
    for release, needs in RELEASES.items():
        name, version = release.split("-")
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += ["Provides-Extra: vllm", *(f"Requires-Dist: {need}" for need in needs)]
        with zipfile.ZipFile(folder / f"{release}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{release}.dist-info/METADATA", "\n".join(lines) + "\n")
    (folder / "uv.toml").write_text('no-index = true\nfind-links = ["."]\nno-cache = true\n')
    (folder / "constraints.txt").write_text("trl==1\n")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "ours"\nversion = "1"\ndependencies = ["fastapi=={needed}"]\n'
        'optional-dependencies = { train = ["trl"], vllm = ["trl[vllm]"] }\n'
    )
    (programs := folder / ".venv" / "bin").mkdir(parents=True)
    (programs / "uv").symlink_to(uv)
    (programs / "python").symlink_to(Path(sys.executable).resolve())
    (folder / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts" / "versions", folder / "scripts")
    env = {"PATH": os.environ["PATH"]}
    return subprocess.run([script, "resolve"], capture_output=True, text=True, env=env)


def test_bounds_that_admit_the_newest_releases_pass(tmp_path):
    done = resolve(tmp_path, needed=1)
    assert (done.returncode, done.stderr) == (0, "")
    assert "verl==2 vllm==2" in done.stdout


@pytest.mark.parametrize(
    ("needed", "outcomes"), [(2, ["vllm==1", "verl==1 vllm==1"]), (3, ["nothing", "nothing"])]
)
def test_a_bound_that_forces_old_releases_or_none_fails(tmp_path, needed, outcomes):
    done = resolve(tmp_path, needed)
    assert done.returncode == 1
    assert f"to vllm==2, but beside .[train,vllm] to {outcomes[0]};" in done.stderr
    assert f"to verl==2 vllm==2, but beside . to {outcomes[1]};" in done.stderr
