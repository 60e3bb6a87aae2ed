"""The suite's own time limits, tried on tests that hang."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.servers import is_gone

HANGING = """
import asyncio, subprocess, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import pytest

hangs = pytest.mark.timeout(0.5)

@pytest.fixture(scope="module")
def server():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()

@pytest.fixture
def endless_teardown():
    yield
    time.sleep(600)

def test_before(server):
    assert server.poll() is None

@pytest.mark.timeout(2)
def test_waits_for_a_grandchild(server):
    script = "sleep 600 & echo $! > pid; wait"
    with subprocess.Popen(["sh", "-c", script]) as child, ThreadPoolExecutor() as threads:
        threads.submit(child.wait).result()

@hangs
def test_swallowed_by_a_loop():
    loop = asyncio.new_event_loop()
    loop.call_soon(time.sleep, 600)
    loop.run_forever()

@hangs
def test_hangs_twice(endless_teardown):
    time.sleep(600)

def test_after(server):
    assert server.poll() is None
"""


def test_every_test_has_a_limit(request):
    assert float(request.config.getini("timeout")) > 0


@pytest.mark.slow
def test_a_hung_test_fails_and_ends_only_its_own_processes(tmp_path):
    (tmp_path / "test_hanging.py").write_text(HANGING)
    plugins = ["--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "tests.time_limits"]
    root = f"--override-ini=pythonpath={Path(__file__).parents[1]}"
    command = [sys.executable, "-m", "pytest", root, *plugins]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 failed, 2 passed, 1 error" in done.stdout, done.stdout + done.stderr
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))
