import subprocess
import sys
from pathlib import Path

import httpx
import pytest


def test_the_examples_work(sample_server):
    document = httpx.get(f"{sample_server}/openapi.json").json()
    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    frameworks = {"/openrlhf", "/slime", "/verify", "/seed_session"}
    own = {"/reward", "/vote", "/audit", "/execute", "/diff", "/variant", "/variant/tables"}
    assert set(posts) == own | frameworks | {"/values", "/describe"}
    replies = {}
    for path, operation in posts.items():
        example = operation["requestBody"]["content"]["application/json"]["example"]
        replies[path] = httpx.post(sample_server + path, json=example)
    assert replies["/reward"].json()["rewards"] == [1.0, 0.0]
    assert replies["/vote"].json()["results"][0]["sql"] == "SELECT count(*) FROM customers"
    assert replies["/values"].json()["results"][0]["values"][0]["value"] == "Singapore"
    assert replies["/audit"].json() == {"findings": [{}]}
    assert replies["/execute"].json()["rows"] == [[300]]
    assert replies["/variant"].content.startswith(b"SQLite format 3")
    assert replies["/openrlhf"].json()["rewards"] == replies["/slime"].json() == 1.0
    assert replies["/verify"].json()["reward"] == 1.0
    assert replies["/seed_session"].json() == {"resources_session_id": "1"}
    assert "swagger" in httpx.get(f"{sample_server}/docs").text


@pytest.mark.slow
def test_schemathesis_finds_no_5xx_and_nothing_undocumented(sample_server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{sample_server}/openapi.json",
    ]
    command += [f"--checks={checks}", "--max-examples=50", "--seed=1", "--no-color"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
