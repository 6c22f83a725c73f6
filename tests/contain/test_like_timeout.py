"""`run --once` keeps the behaviours that users of GNU timeout rely on."""

import fcntl
import os
import pty
import signal
import termios

import pytest

from tests.contain.backends import each_backend
from tests.contain.programs import LIFE, survivors
from tests.support.cli import LOOPGUARD, python

SLEEP = ["sleep", str(LIFE)]


def test_expiry_is_124_even_if_a_stopped_command_handles_term_and_exits_0(job):
    run = job.run("--once", "--timeout", "1s", command="trap 'echo cleaned > log; exit 0' TERM; kill -STOP $$")
    assert (run.verdict, run.summary["command_exit_code"], job.read("log")) == ((124, "timeout"), 0, "cleaned\n")


@pytest.mark.parametrize(("command", "code"), [("exit 124", 124), ("kill -USR1 $$", 128 + signal.SIGUSR1)])
def test_the_commands_own_code_passes_through(job, command, code):
    assert job.run("--once", command=command).verdict == (code, "exited")


@pytest.mark.parametrize(
    ("program", "code", "cure"),
    [
        ("no-such-program", 127, "Install it"),
        ("./windows.sh", 127, "Windows line endings"),
        ("./plain.txt", 126, "chmod +x"),
        ("/", 126, "is a folder"),
    ],
)
def test_a_command_that_cannot_run_says_why(job, program, code, cure):
    job.write("windows.sh", "#!/bin/sh\r\ntrue\r\n")
    job.write("plain.txt", "true\n")
    run = job.run("--once", command=[program])
    assert run.verdict == (code, "cannot_run")
    assert cure in run.stderr


def test_a_script_with_no_first_line_runs_in_sh(job):
    job.write("script", "exit $1\n").chmod(0o755)
    assert job.run("--once", command=["./script", "7"]).verdict == (7, "exited")


@pytest.mark.parametrize(
    ("duration", "command", "code"),
    [("2.34e+5d", ["true"], 0), ("1e300d", ["true"], 0), ("1e-10000", SLEEP, 124), ("-1", SLEEP, 125)],
)
def test_extreme_durations(job, duration, command, code):
    assert job.run("--once", f"--timeout={duration}", command=command).code == code


def test_it_works_with_signals_blocked_and_sigchld_ignored(job):
    def as_a_careless_parent():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM])

    assert job.run("--once", command="exit 7", preexec_fn=as_a_careless_parent).code == 7
    run = job.run("--once", "--timeout", ".1", command=SLEEP, preexec_fn=as_a_careless_parent)
    assert (run.code, run.summary["command_exit_code"]) == (124, 128 + signal.SIGTERM)


def test_a_child_inherited_across_exec_is_neither_the_command_nor_ended(job):
    line = f"(exit 3) & sleep {LIFE} >&- 2>&- & echo $! > pids; exec loopguard run --once -- sh -c 'exit 7'"
    assert job.popen(["sh", "-c", line]).finish().code == 7
    [inherited] = survivors(job)
    os.kill(inherited, signal.SIGKILL)


def test_a_signal_to_the_group_cascades_through_nested_runs(job):
    inner = ["sh", "-c", f"trap 'echo cleaned > log; exit' TERM; sleep {LIFE} & echo $$ $! > pids; wait"]
    running = job.start("--once", command=[LOOPGUARD, "run", "--once", "--", *inner])
    job.wait_for("pids")
    os.killpg(running.pid, signal.SIGTERM)
    assert (running.finish().code, job.read("log"), survivors(job)) == (143, "cleaned\n", [])


def test_a_closed_pipe_on_its_output_changes_nothing(job):
    reader, writer = os.pipe()
    os.close(reader)
    running = job.start("--once", "--timeout", ".1", command=SLEEP, stdout=writer, stderr=writer)
    os.close(writer)
    assert running.wait(60) == 124


def test_a_signal_ignored_at_the_start_stays_ignored_for_both(job):
    command = "kill -HUP $$; echo $$ > pids; until [ -e go ]; do sleep 0.05; done; exit 7"
    running = job.start("--once", command=command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    job.wait_for("pids")
    running.send_signal(signal.SIGHUP)
    job.write("go", "")
    assert running.finish().verdict == (7, "exited")


@pytest.mark.linux("/proc")
@each_backend
def test_the_command_inherits_no_descriptor_and_no_ignored_sigpipe(job, backend):
    command = "ls /proc/$$/fd; kill -PIPE $$"
    run = job.cli("run", "--once", "--memory-backend", backend, "--", "sh", "-c", command)
    assert (run.code, run.stdout.split()) == (128 + signal.SIGPIPE, ["0", "1", "2"])


def test_on_a_terminal_stdin_reads_and_dev_tty_fails_at_once(job):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"typed\n")
    command = python("open('read', 'w').write(input()); open('/dev/tty').read()")
    run = job.run("--once", command=command, stdin=terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.close(terminal)
    os.close(keyboard)
    assert (run.verdict, job.read("read")) == ((1, "exited"), "typed")
    assert "No such device or address: '/dev/tty'" in run.stderr
