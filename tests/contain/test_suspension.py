"""Ctrl-Z, typed at a real shell in a real terminal."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.contain.programs import LIFE, escapers, survivors
from tests.support.cli import emit
from tests.support.mock_agents import claude, costing
from tests.support.waiting import is_gone, wait_for
from tests.views.terminals import Pty

BASH = ["bash", "--norc", "--noprofile", "-i"]
CTRL_Z = "\x1a"
WORKS_UNTIL_TOLD = "echo $$ > pids; until [ -e go ]; do echo working; sleep 0.05; done; touch finished"


def is_stopped(pid):
    """A shell whose child was stopped between vfork and exec waits for it in the kernel, and stands as still."""
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_DISK_SLEEP:
        return any(child.status() == psutil.STATUS_STOPPED for child in process.children())
    return process.status() == psutil.STATUS_STOPPED


def start(terminal, *flags, command):
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    terminal.type(shlex.join(["loopguard", "run", *flags, "--", *argv]) + "\n")


def suspend(terminal, pids):
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    wait_for(lambda: all(map(is_stopped, pids)))


@pytest.fixture
def terminal(job):
    terminal = Pty(job.popen, BASH)
    yield terminal
    terminal.close()


@pytest.mark.parametrize("resume", ["fg", "bg; wait %1"])
def test_the_suspended_time_counts_toward_no_cap_on_work(job, terminal, resume):
    caps = "--timeout", "3s", "--total-time", "4s", "--idle", "3s", "--done", "test -e finished"
    start(terminal, *caps, command=WORKS_UNTIL_TOLD)
    suspend(terminal, survivors(job))
    job.write("go", "")
    time.sleep(4.5)
    assert not (job.folder / "finished").exists()
    terminal.type(f"{resume}; echo code=$?.\n")
    terminal.expect("code=0.")
    [cycle] = job.events("CycleEnded")
    assert cycle.get("cut") is None and cycle["seconds"] < 3 and job.events("RunEnded")[0]["clock"] < 4


def test_the_suspended_time_counts_toward_expires(job, terminal):
    start(terminal, "--expires", "3s", "--no-checkpoint", command=WORKS_UNTIL_TOLD)
    suspend(terminal, survivors(job))
    time.sleep(3)
    terminal.type("fg; echo code=$?.\n")
    terminal.expect("code=124.")
    assert job.events("RunEnded")[0]["reason"] == "expired" and job.events("CycleEnded")[0]["seconds"] < 2.5


def test_the_whole_tree_stands_still_and_goes_when_the_suspended_job_is_killed(job, terminal):
    job.write("agent", f"#!/bin/sh\nexec {shlex.join(escapers())}")
    start(terminal, command=["./agent"])
    suspend(terminal, survivors(job))
    terminal.type("kill -9 %1\n")
    wait_for(lambda: not survivors(job))


def test_a_suspended_run_is_shown_so_and_stop_now_ends_it(job, terminal):
    start(terminal, command=WORKS_UNTIL_TOLD)
    pids = survivors(job)
    assert "suspended" not in job.cli("status").stdout
    suspend(terminal, pids)
    for command in (["status"], ["status", "--all"], ["report"], ["stop"]):
        assert "suspended" in (shown := job.cli(*command)).stdout + shown.stderr
    assert job.cli("status", "--json").summary["suspended"] is True
    assert "has stopped" in (stopped := job.cli("stop", "--now")).stdout + stopped.stderr
    assert not survivors(job)


STARTS_PROCESSES = """
import os, signal, socket
from loopguard.contain import Helpers
from loopguard.relay.messages import RelayProcess
from loopguard.terminal.console import Footer
signal.signal(signal.SIGTSTP, lambda *_: None)
print(flush=True)
for _ in range({times}):
    {start}
os._exit(0)  # Python would put the signal's default back as it ends
"""
STARTS = {
    "a keeper": (10, "with Helpers() as helpers: assert helpers.run(['true']).code == 0"),
    "the relay": (30, "RelayProcess(socket.create_server(('127.0.0.1', 0))).close()"),
    "the wiper of the live view": (30, "Footer(2, len)._tell_wiper(False)"),
}


@pytest.mark.parametrize("what", STARTS)
def test_ctrl_z_while_a_process_starts_does_not_stop_it_before_its_exec(what):
    """Until it leaves the terminal's group it gets the signal too. Stopped there, it never returns from `vfork`."""
    times, line = STARTS[what]
    argv, deadline = [sys.executable, "-c", STARTS_PROCESSES.format(times=times, start=line)], time.monotonic() + 60
    with subprocess.Popen(argv, stdout=subprocess.PIPE, process_group=0) as supervisor:
        supervisor.stdout.readline()
        try:
            while supervisor.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(PermissionError):  # how a Mac refuses a group of the dead
                    os.killpg(supervisor.pid, signal.SIGTSTP)
                time.sleep(0.0001)
            assert supervisor.returncode == 0
        finally:
            if supervisor.returncode is None:
                os.killpg(supervisor.pid, signal.SIGKILL)


def test_nothing_is_spent_unwatched_after_sigstop_either(job):
    running = job.start("--cost", "1", command="echo $$ > pids; until [ -e go ]; do sleep 0.05; done; ./spend")
    job.write("spend", f"#!/bin/sh\n{emit(type='usage', usd=2)}; sleep {LIFE}")
    [agent] = survivors(job)
    os.kill(running.pid, signal.SIGSTOP)
    wait_for(lambda: is_stopped(agent))
    job.write("go", "")
    os.kill(running.pid, signal.SIGCONT)
    assert running.finish().verdict == (4, "cost") and is_gone(agent)


@pytest.mark.agents
def test_the_real_claude_spends_nothing_while_suspended_and_keeps_to_the_cap_afterwards(lab):
    lab.script([{"shell": f"echo $CLAUDE_PID > pid; echo {n}", "usage": costing(1, "claude")} for n in range(30)])
    terminal = Pty(lab.popen, BASH)
    start(terminal, "--cost", "6", command=claude())
    agent = int(wait_for(lambda: (lab.project / "pid").exists() and (lab.project / "pid").read_text(), 90))
    suspend(terminal, [agent])
    time.sleep(0.5)  # for a request that was on its way
    asked = len(lab.requests())
    time.sleep(3)
    assert len(lab.requests()) == asked
    terminal.type("fg; echo code=$?.\n")
    terminal.expect("code=4.")
    terminal.close()
    assert asked < len(lab.requests()) and lab.billed().usd <= 6.01
