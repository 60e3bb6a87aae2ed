"""What pytest-timeout leaves to do: end a hung test's processes, and limit its clean-up too.

Its alarm raises an exception in the test. The `with` blocks on the way out then wait for
processes and threads, and an event loop may swallow the exception, so one alarm is not enough.
"""

import signal
from contextlib import suppress

import psutil
import pytest

REPEAT_S = 10
SETTINGS = pytest.StashKey()

#: The processes of module and session fixtures, which later tests need.
_spared = set()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    if fixturedef.scope == "function":
        return (yield)
    before = psutil.Process().children()
    value = yield
    _spared.update(set(psutil.Process().children()).difference(before))
    return value


def kill_the_tests_processes():
    for child in set(psutil.Process().children()) - _spared:
        with suppress(psutil.NoSuchProcess):
            for process in [child, *child.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[SETTINGS] = settings
    is_set = yield
    fail = signal.getsignal(signal.SIGALRM)

    def expire(number, frame):
        __tracebackhide__ = True
        try:
            fail(number, frame)  # It returns under a debugger.
        except pytest.fail.Exception:
            kill_the_tests_processes()
            signal.setitimer(signal.ITIMER_REAL, min(REPEAT_S, settings.timeout))
            raise

    signal.signal(signal.SIGALRM, expire)
    return is_set


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """pytest-timeout stops its timer at any failure, in case a debugger opens."""
    if SETTINGS in item.stash:
        item.ihook.pytest_timeout_set_timer(item=item, settings=item.stash[SETTINGS])
