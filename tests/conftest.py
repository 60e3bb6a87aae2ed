import functools
import gc
import json
import os
import shutil
import ssl
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from sqlverdict import Verifier
from tests.databases import LIBRARY, build, item
from tests.servers import running_server

pytest_plugins = ["tests.time_limits"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("SQLVERDICT_TEST_DATA") or ROOT.parent / "shared").resolve()

# A developer's own settings must not decide what the tests see.
for name in [name for name in os.environ if name.startswith("SQLVERDICT_")]:
    if name != "SQLVERDICT_TEST_DATA":  # Each of pytest-xdist's workers reads it again.
        del os.environ[name]

# The tests start hundreds of Python processes, and each would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Each `httpx.get` would read every root certificate again, which takes 90 ms.
ssl.create_default_context = functools.cache(ssl.create_default_context)

# Each holds torch, and with more the longest file alone decides when the suite ends.
MAX_PROCESSES = 16
SLOW_LIMIT_S = 900


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="train on the first GPU, not on the CPU")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers(config):
    cores = yield
    if hasattr(os, "sched_getaffinity"):  # pytest-xdist counts cores that we may not use.
        cores = min(cores, len(os.sched_getaffinity(0)))
    return 0 if config.getoption("--gpu") else min(cores, MAX_PROCESSES)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"  # Threads that wait for a core are slow.
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return
    # TRL refuses several GPUs in one process.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    if not torch.cuda.is_available():
        raise pytest.UsageError("--gpu: torch sees no GPU")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Looking for garbage would take a third of the time that importing torch does."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.set_threshold(10_000)  # Fewer looks, since a full one walks all of torch.
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for test in items:
        # `-m "not slow"` replaces the default selection, which leaves out the tests of vLLM.
        if "trained" in test.fixturenames or test.get_closest_marker("vllm"):
            test.add_marker("slow")
        if test.get_closest_marker("slow") and not test.get_closest_marker("timeout"):
            test.add_marker(pytest.mark.timeout(SLOW_LIMIT_S))
    yield
    # Files with the highest limits start first, so that no long test runs alone at the end.
    limits = dict.fromkeys((test.path for test in items), 0)
    for test in items:
        if mark := test.get_closest_marker("timeout"):
            limits[test.path] = max(limits[test.path], mark.args[0])
    items.sort(key=lambda test: -limits[test.path])


def pytest_runtest_setup(item):
    if item.config.getoption("--gpu") and (mark := item.get_closest_marker("cpu_only")):
        pytest.skip(*mark.args)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # A lone surrogate in a test's output would end the whole run, as pytest-xdist cannot send it.
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    if report.skipped and os.environ.get("CI") and not item.config.getoption("--gpu"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def built_once(request, tmp_path_factory):
    """A folder that `fill` fills in the first test process to ask, and that the others share."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if hasattr(request.config, "workerinput") else base

    def folder_of(name, fill):
        folder, done = base / name, base / f"{name}.done"
        with FileLock(base / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # Another process failed to fill it.
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "cases").is_dir():
        pytest.skip(f"no test data in {SHARED}; set SQLVERDICT_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def sample_server():
    with running_server() as server:
        yield server.url


@pytest.fixture(scope="session")
def shared_cases(shared):
    def read(name):
        lines = (shared / "cases" / f"{name}.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    return read


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A folder with `library.sqlite`. Tests must not change it."""
    return build(tmp_path_factory.mktemp("databases") / "library.sqlite", LIBRARY).parent


@pytest.fixture(scope="session")
def verifier(library):
    with Verifier(library, workers=2) as verifier:
        yield verifier


@pytest.fixture(scope="session")
def judge(verifier):
    """One candidate's result on the library."""

    def judge(gold, sql, ordered=None, **options):
        return verifier.reward([item(gold, sql, ordered=ordered)], **options).results[0]

    return judge


@pytest.fixture(scope="session")
def library_server(library):
    with running_server("--db", library) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. While Playwright is open, `asyncio.run` fails in this thread."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
