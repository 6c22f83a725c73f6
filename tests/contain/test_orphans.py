"""Nothing outlives its cycle, however that ends."""

import os
import signal
import subprocess

import pytest

from tests.contain.backends import each_backend
from tests.contain.programs import LIFE, escapers, leave_a_sleeper, survivors
from tests.support.cli import result
from tests.support.waiting import is_gone, wait_for

QUICK = ("--grace", "0.1")


@each_backend
@pytest.mark.parametrize(
    ("flags", "then", "verdict"),
    [
        ((), "", (0, "exited")),
        (("--memory", "100M"), f"held = bytearray(300 << 20); time.sleep({LIFE})", (137, "memory")),
    ],
    ids=["exit", "memory"],
)
def test_nothing_is_left_after_a_cycle(job, backend, flags, then, verdict):
    run = job.run("--once", "--memory-backend", backend, *QUICK, *flags, command=escapers(then))
    assert (run.verdict, survivors(job)) == (verdict, [])


def test_nothing_is_left_after_a_timeout_and_a_needed_kill_is_still_124(job):
    run = job.run("--once", "--timeout", "2s", *QUICK, command=escapers())
    assert (run.verdict, survivors(job)) == ((124, "timeout"), [])
    assert run.summary["command_exit_code"] == 137


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_nothing_is_left_after_a_signal(job, number):
    running = job.start(*QUICK, command=escapers())
    assert len(survivors(job)) == 8
    running.send_signal(number)
    assert (running.finish().verdict, survivors(job)) == ((128 + number, "interrupted"), [])


@each_backend
def test_nothing_is_left_when_loopguards_whole_group_is_killed(job, backend):
    running = job.start("--grace", "10m", "--memory-backend", backend, command=escapers())
    job.wait_for("pids")
    os.killpg(running.pid, signal.SIGKILL)
    wait_for(lambda: not survivors(job) and is_gone(int(job.read("keeper"))))


def test_loopguard_sweeps_when_its_keeper_is_killed(job):
    running = job.start(command=escapers())
    job.wait_for("pids")
    os.kill(int(job.read("keeper")), signal.SIGKILL)
    run = running.finish()
    assert (run.verdict, survivors(job)) == ((125, "error"), [])
    assert "keeper" in run.summary["message"]


def test_it_also_finds_a_command_whose_environment_says_nothing(job):
    running = job.start(command=f"echo $PPID > keeper; exec env -i /bin/sh -c 'echo $$ > pids; exec /bin/sleep {LIFE}'")
    job.wait_for("pids")
    os.kill(int(job.read("keeper")), signal.SIGKILL)
    assert (running.finish().code, survivors(job)) == (125, [])


def test_the_next_run_sweeps_when_both_are_killed_and_spares_a_stranger(job):
    stranger = job.popen(["sleep", str(LIFE)])
    running = job.start(command=escapers())
    job.wait_for("pids")
    running.send_signal(signal.SIGSTOP)
    os.kill(int(job.read("keeper")), signal.SIGKILL)
    running.kill()
    running.wait()
    assert survivors(job)
    assert (job.run(command=result("done")).code, survivors(job)) == (0, [])
    assert stranger.poll() is None


def test_a_child_that_holds_stdout_costs_neither_the_result_nor_the_lock(job):
    command = f"""{leave_a_sleeper(LIFE)}; echo '{{"status": "done", "deliverable": "it"}}'"""
    run = job.run(command=command)
    assert (run.verdict, survivors(job)) == ((0, "done"), [])
    assert f"ended what it left running: sleep {LIFE}" in run.stderr
    assert job.run(command=result("done")).verdict == (0, "done")


def test_a_blocked_reader_delays_no_kill(job):
    running = job.start("--once", "--timeout", "1s", *QUICK, command="echo $$ > pids; exec yes")
    wait_for(lambda: not survivors(job))
    assert running.wait(60) == 124


def test_a_stopped_loopguard_delays_no_kill(job):
    running = job.start("--once", "--timeout", "1s", command=f"echo $$ > pids; exec sleep {LIFE}")
    job.wait_for("pids")
    running.send_signal(signal.SIGSTOP)
    wait_for(lambda: not survivors(job))
    running.send_signal(signal.SIGCONT)
    assert running.finish().verdict == (124, "timeout")


def test_a_check_that_hangs_is_ended_with_its_children(job):
    check = f"[ -e ran ] || exit 1; sleep {LIFE} & echo $! $$ > pids; wait"
    run = job.run("--turns", "1", "--done", check, "--check-timeout", "1s", command=["touch", "ran"])
    assert (run.verdict, survivors(job)) == ((2, "turns"), [])


def test_an_idle_pipe_on_stdin_is_end_of_input_to_the_command(job):
    running = job.start(command=f"cat && {result('done')}", stdin=subprocess.PIPE)
    assert running.wait(60) == 0
