import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_nulls_and_shares_hold_across_two_processes(tiny, sample_server, command, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    script = Path(__file__).with_name("mixed_process.py")
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, script, tiny / "model", sample_server, tmp_path],
            env=command.environment() | world | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    result = json.loads((tmp_path / "result.json").read_text())

    *nulls, wrong, right = result["advantages"][0][4:8]
    assert nulls == [0, 0]
    assert wrong < -0.5 < 0.5 < right
    # Two SQL rows in one process and six in the other; then none and four.
    shares = [(step["sql/gold_error"], step["sql/match"]) for step in result["steps"]]
    assert shares == [(2 / 8, 3 / 8), (0, 2 / 4)]
