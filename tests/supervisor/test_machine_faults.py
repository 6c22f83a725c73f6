"""A machine that fails under the run."""

import os
import pty
import resource
import subprocess
import time

import pytest

from loopguard.supervisor import recorder
from tests.support.cli import LOOPGUARD, emit
from tests.support.waiting import is_gone


@pytest.fixture
def no_state(job):
    """A state folder that not even root can make."""
    return {"XDG_STATE_HOME": str(job.write("a-file", "") / "state")}


def test_a_state_folder_that_cannot_be_written_is_an_error_with_the_cure(job, no_state):
    run = job.run(command="touch called", env=no_state)
    assert (run.verdict, (job.folder / "called").exists()) == ((125, "error"), False)
    assert "XDG_STATE_HOME" in run.stderr


def test_once_needs_no_state_folder(job, no_state):
    assert job.run("--once", command="exit 7", env=no_state).verdict == (7, "exited")


def test_the_state_is_private_and_under_home_by_default(job):
    job.run("--turns", "1", command="true", env={"XDG_STATE_HOME": None})
    assert (job.root / "home/.local/state/loopguard").stat().st_mode & 0o777 == 0o700


def test_no_home_is_needed(job):
    assert job.run("--turns", "1", command="true", env={"HOME": None}).verdict == (2, "turns")


def test_a_journal_that_cannot_grow_stops_the_run_and_forgets_no_dollar(job):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))

    agent = f"{emit(type='usage', usd=0.01)}; printf x >> bill"
    run = job.run("--turns", "1000", command=agent, preexec_fn=limit_files)
    assert run.verdict == (125, "error")
    assert "Free some space" in run.summary["message"]
    again = job.run("--turns", "1", command="true")
    assert again.summary["run"] == run.summary["run"]
    assert again.summary["usd"] >= len(job.read("bill")) / 100 - 1e-9


@pytest.mark.tools
def test_a_full_disk_stops_the_run_and_it_goes_on_afterwards(job):
    job.state.parent.mkdir()
    job.write(
        "night.sh",
        """#!/bin/sh
        agent='cat /dev/zero > "$XDG_STATE_HOME/filler"; ./spend; sleep 600'
        loopguard run --json --min-free off -- sh -c "$agent" > first
        rm "$XDG_STATE_HOME/filler"
        loopguard run --json --turns 1 -- true > second""",
    )
    job.write("spend", f"#!/bin/sh\n{emit(type='usage', usd=0.01)}")
    mount = [
        "bwrap",
        "--unshare-pid",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--size",
        "1048576",
        "--tmpfs",
        str(job.state.parent),
    ]
    job.popen([*mount, "./night.sh"]).finish()
    assert '"reason": "error"' in job.read("first") and "No space left" in job.read("first")
    assert '"lower_bound": true' in job.read("first")
    assert '"reason": "turns"' in job.read("second") and '"cycles": 2' in job.read("second")


def test_a_state_folder_that_is_deleted_loses_no_counter(job):
    wipe = f'{emit(type="usage", usd=0.5)}; loopguard ask -- true; rm -rf "$XDG_STATE_HOME"'
    assert job.run(command=wipe).verdict == (125, "error")
    run = job.run("--turns", "2", command="true")
    assert (run.verdict, run.summary["cycles"], run.summary["usd"]) == ((2, "turns"), 2, 0.5)


def test_a_working_folder_that_is_deleted_is_said_as_that(job):
    run = job.run("--done", "false", command='rm -r "$PWD"')
    assert run.verdict == (125, "error")
    assert "working folder" in run.summary["message"]
    job.folder.mkdir()
    gone = job.popen(["sh", "-c", f'rmdir "$PWD"; exec {LOOPGUARD} run -- true']).finish()
    assert (gone.code, "deleted" in gone.stderr) == (125, True)


def test_a_failures_file_that_cannot_be_written_changes_no_exit_code(job):
    run = job.run("--failures-file", "absent/failures.md", "--progress", "echo 1", command="true")
    assert run.verdict == (2, "stagnation")
    assert "absent/failures.md" in run.stderr


@pytest.mark.parametrize(("before", "code"), [("", 129), ("trap '' HUP;", 0)])
def test_a_closed_terminal_ends_the_run_unless_hangups_are_ignored(job, before, code):
    master, terminal = pty.openpty()
    job.write("agent", "#!/bin/sh\necho $$ > pid; until [ -f go ]; do echo .; sleep .05; done; seq 99999; touch ok")
    line = f"{before} exec {LOOPGUARD} run --done 'test -f ok' -- ./agent <>{os.ttyname(terminal)} >&0 2>&0"
    process = job.popen(["sh", "-c", line], env={"TERM": "xterm"}, stdout=subprocess.DEVNULL)
    pid = int(job.wait_for("pid"))
    os.close(terminal)
    os.close(master)
    if code == 0:
        job.write("go", "")
    assert process.wait(60) == code
    assert is_gone(pid)
    assert job.events("RunEnded")[0]["exit_code"] == code


class FakeTime:
    wall, awake, since_boot = 1e9, 50.0, 70.0

    def __init__(self, monkeypatch):
        monkeypatch.setattr(recorder, "time", self)
        monkeypatch.setattr(recorder, "running_time", self.monotonic)

    def time(self):
        return self.wall

    def monotonic(self):
        return self.awake

    def clock_gettime(self, which):
        assert which == getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
        return self.since_boot


@pytest.mark.parametrize("jump", [30 * 86400, -30 * 86400])
def test_a_jump_of_the_wall_clock_moves_neither_time(monkeypatch, jump):
    machine = FakeTime(monkeypatch)
    run = recorder.Clock()
    machine.wall += jump
    assert (run.at(), run.worked()) == (1e9, 0)
    assert run.from_wall(machine.wall + 600) == 1e9 + 600
    assert recorder.Clock(at=1e9).at() >= 1e9


def test_a_suspended_machine_ages_the_run_but_does_no_work(monkeypatch):
    machine = FakeTime(monkeypatch)
    run = recorder.Clock(worked=5)
    machine.wall, machine.since_boot, machine.awake = 1e9 + 3601, 70 + 3601, 51
    assert (run.at(), run.worked()) == (1e9 + 3601, 6)
