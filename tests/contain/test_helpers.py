"""The programs that loopguard runs for itself."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard.contain import Helpers
from tests.contain.programs import LIFE, escapers, survivors
from tests.support.waiting import is_gone, wait_for


@pytest.fixture
def helpers():
    with Helpers() as helpers:
        yield helpers


def test_a_program_gets_exactly_what_it_is_given(helpers, tmp_path):
    script = 'pwd -P; echo "${EMPTY-unset},${HOME-unset}"; cat >&2; exit 7'
    finished = helpers.run(["sh", "-c", script], env={"EMPTY": ""}, cwd=str(tmp_path), stdin=b"\xff\0")
    assert finished == (7, f"{tmp_path.resolve()}\n,unset\n".encode(), b"\xff\0", None)


def test_more_than_a_pipe_holds_goes_in_and_comes_out(helpers):
    data = os.urandom(3 << 20)
    assert helpers.run(["cat"], stdin=data).stdout == data
    assert helpers.run(["true"], stdin=data).code == 0


def test_a_program_that_cannot_start_says_why(helpers):
    finished = helpers.run(["no-such-program"])
    assert finished.code == 127 and "command not found" in finished.fault
    assert "cannot enter" in helpers.run(["true"], cwd="/no/such/folder").fault


def test_a_program_that_exits_0_at_its_time_limit_has_not_succeeded(helpers):
    finished = helpers.run(["sh", "-c", f"trap 'exit 0' TERM; sleep {LIFE} & wait"], timeout=0.2)
    assert finished.code == 124 and "took more than" in finished.fault


def test_the_users_program_may_finish_in_the_background(helpers):
    finished = helpers.run(["sh", "-c", "(sleep 0.3; echo sent) &"], timeout=60, is_users=True)
    assert finished == (0, b"", b"sent\n", None)


def test_one_keeper_serves_in_turn_and_is_replaced_when_it_dies(helpers):
    [keeper] = {int(helpers.run(["sh", "-c", "echo $PPID"]).stdout) for _ in range(3)}
    os.kill(keeper, signal.SIGTERM)
    wait_for(lambda: is_gone(keeper))
    assert helpers.run(["true"]).code == 0


def test_programs_run_side_by_side(helpers, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(helpers.run, ["cat", "pipe"], cwd=str(tmp_path), timeout=60)
        helpers.run(["sh", "-c", "echo met > pipe"], cwd=str(tmp_path), timeout=60)
    assert reading.result().stdout == b"met\n"


def test_nothing_outlives_a_caller_that_is_killed(job):
    code = "import sys; from loopguard.contain import Helpers; Helpers().run(sys.argv[1:], cwd='.')"
    caller = job.popen([sys.executable, "-c", code, *escapers()])
    assert survivors(job)
    caller.kill()
    wait_for(lambda: not survivors(job))
