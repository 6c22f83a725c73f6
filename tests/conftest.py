"""Which kinds of test run. The slow kinds run when asked for with `-m`; CI allows no skip in them.

`--quick` needs no marks: it tries every test, and skips each one at the moment when it would start a process.
"""

import os
import signal
import sys

import pytest

from loopguard.contain import Helpers
from loopguard.project.git import Git
from tests.support.cli import job  # noqa: F401 (a fixture for all tests)
from tests.support.mock_agents import lab  # noqa: F401 (a fixture for all tests)

SLOW_KINDS = {
    "agents": "needs root and the real agents: make test-agents",
    "guest": "needs the systemd guest: make test-guest",
    "tools": "needs programs beyond Python and git: make test-tools",
}
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}  # Python's audit events


class SkipProcesses:
    """The plugin behind `--quick`. Collection and teardown may still start a process."""

    def __init__(self):
        self.in_a_test = self.has_tried = False
        sys.addaudithook(self.audit)

    def audit(self, event, _arguments):
        if event in PROCESS_EVENTS and self.in_a_test:
            self.has_tried = True
            self.skip()

    def skip(self):
        pytest.skip("starts a process: make test")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        self.in_a_test, self.has_tried = True, False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        finally:
            if self.has_tried:  # in another thread, the skip ended only that thread
                self.skip()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        self.in_a_test = False


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that starts a process")


@pytest.fixture
def git():
    with Helpers() as helpers:
        yield Git(helpers.run)


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(SkipProcesses())
        config.addinivalue_line("filterwarnings", "ignore::pytest.PytestUnhandledThreadExceptionWarning")
    config.addinivalue_line("markers", "linux(what): needs this, which only Linux has; skipped elsewhere")
    # Children inherit what `nohup` or a script's `&` ignores. They inherit no handler, so an idle one takes its place.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    for item in items:
        for kind, reason in SLOW_KINDS.items():
            if item.get_closest_marker(kind) and kind not in config.option.markexpr:
                item.add_marker(pytest.mark.skip(reason=reason))
        if need := linux_is_lacking_for(item):
            item.add_marker(pytest.mark.skip(reason=f"needs Linux, for {need}"))


def linux_is_lacking_for(item):
    marker = item.get_closest_marker("linux")
    return marker.args[0] if marker and sys.platform != "linux" else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    left_to_its_own_run = not item.config.option.markexpr and any(map(item.get_closest_marker, SLOW_KINDS))
    may_skip = left_to_its_own_run or linux_is_lacking_for(item)
    if report.skipped and os.environ.get("LOOPGUARD_TESTS_NO_SKIP") and not may_skip:
        report.outcome = "failed"
        report.longrepr = f"skipped where nothing may be: {report.longrepr}"
    return report
