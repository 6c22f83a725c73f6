"""These tests run inside the guest, as the user `tester`, who has sudo. tests/guest/test_guest.py starts them."""

import json

import pytest

from tests.guest.inside.machine import crontab
from tests.support.cli import Running, job  # noqa: F401 (a fixture)
from tests.support.waiting import wait_for

# An emulated processor is some twenty times slower.
wait_for.__defaults__ = (400.0,)
Running.finish.__defaults__ = (None, 400)


@pytest.fixture(scope="session", autouse=True)
def start_cron_early(request):
    """Cron needs minutes of waiting, which pass while the other tests run."""
    if any("cron" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("cron")


cron = pytest.fixture(scope="session", name="cron")(crontab)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        with open("/out/reports.jsonl", "a") as file:
            row = {"id": report.nodeid, "passed": report.passed, "text": report.longreprtext}
            print(json.dumps(row), file=file)
