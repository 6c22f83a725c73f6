"""The kernel holds the caps, in a real scope."""

import os
import shlex
import signal

import pytest

from tests.contain.programs import GRANDCHILD_HOG, LIFE, RESERVES_AND_SHARES, SIX_HOGS, escapers, hog, survivors
from tests.guest.inside.machine import PYSTEMD, SESSION, shell, wait_until_the_unit_is_gone
from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for

NOTE_CGROUP = "cat /proc/self/cgroup > cgroup"
ESCAPERS = f"{NOTE_CGROUP}; exec {shlex.join(escapers())}"


@pytest.mark.parametrize("become", [[], ["sudo", "-E"]], ids=["login", "root"])
@pytest.mark.parametrize("binding", [{}, PYSTEMD], ids=["systemd-run", "pystemd"])
def test_a_grandchild_over_the_cap_is_137_and_leaves_no_unit(job, become, binding):
    variables = [f"{name}={value}" for name, value in binding.items()]
    line = [LOOPGUARD, "run", "--json", "--once", "--memory", "50M", "--", "sh", "-c"]
    run = job.popen([*become, "env", *variables, *line, f"{NOTE_CGROUP}; {GRANDCHILD_HOG}"], env=SESSION).finish()
    assert (run.verdict, run.summary["enforced"]["memory"]) == ((137, "memory"), "systemd")
    assert ("through pystemd" in run.stderr) == bool(binding)
    assert ("user@1000.service" in job.read("cgroup")) == (not become)
    wait_until_the_unit_is_gone(job)


def test_each_cycle_is_judged_by_its_own_counters(job):
    cycles = [
        (shlex.join(hog(300)), 137, "memory"),
        ("kill -9 $$", 137, None),
        (SIX_HOGS, 137, "memory"),
        ("exit 137", 137, None),
        (shlex.join(RESERVES_AND_SHARES), 0, None),
        ("head -c 150M /dev/zero > file-cache; rm file-cache", 0, None),
    ]
    branches = "".join(f"{number}) {command};; " for number, (command, *_) in enumerate(cycles, 1))
    flags = ["--memory", "100M", "--memory-backend", "systemd", "--turns", "6", "--stagnation", "off"]
    job.run(*flags, "--set", "breaker.failures=9", command=f"case $LOOPGUARD_CYCLE in {branches}esac")
    ends = [(cycle["exit_code"], cycle.get("cut")) for cycle in job.events("CycleEnded")]
    assert ends == [(code, cut) for _, code, cut in cycles]


def test_the_command_reaches_the_scope_as_typed_and_no_unit_shows_it(job):
    words = ["a${UNSET}", "$$", "%h", "secret prompt"]
    script = 'printf "%s\\n" "$@" > words; systemctl --user list-units --all "loopguard-*" > units'
    job.run("--once", "--memory-backend", "systemd", command=["sh", "-c", script, "sh", *words], env=SESSION)
    assert job.read("words").splitlines() == words
    assert ".scope" in job.read("units") and "secret" not in job.read("units")


def test_a_timeout_and_a_plain_exit_leave_nothing(job):
    first = f"{shlex.join(escapers(''))}; cp pids first"
    command = f'if [ "$LOOPGUARD_CYCLE" = 1 ]; then {first}; else {ESCAPERS}; fi'
    run = job.run("--turns", "2", "--timeout", "10s", "--grace", ".1", "--memory-backend", "systemd", command=command)
    assert run.verdict == (124, "timeout")
    job.write("pids", job.read("first") + job.read("pids"))
    assert len(set(job.read("pids").split())) == 16 and not survivors(job)
    wait_until_the_unit_is_gone(job)


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [("loopguard", signal.SIGTERM, 143), ("loopguard", signal.SIGKILL, -9), ("keeper", signal.SIGKILL, 125)],
)
def test_a_signal_leaves_no_process_and_no_unit(job, victim, number, code):
    running = job.start("--grace", ".1", "--memory-backend", "systemd", command=ESCAPERS)
    assert survivors(job)
    os.kill(running.pid if victim == "loopguard" else int(job.read("keeper")), number)
    assert running.finish().code == code
    wait_for(lambda: not survivors(job))
    wait_until_the_unit_is_gone(job)


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "systemd reported success but made no scope"),
        ("echo Failed to connect to bus >&2; exit 1", "Failed to connect to bus"),
    ],
    ids=["enforces nothing", "has no bus"],
)
def test_the_watchdog_takes_over_from_a_systemd_run_that_does_not_work(job, script, why):
    folder = job.write("bin/systemd-run", f"#!/bin/sh\n{script}\n").parent
    run = job.run("--once", "--memory", "50M", command=hog(300), env={"PATH": f"{folder}:/usr/bin"})
    assert (run.verdict, run.summary["enforced"]["memory"]) == ((137, "memory"), "watchdog")
    assert why in run.stderr


def test_a_kill_at_an_outer_limit_is_not_blamed_on_the_cap(job):
    command = f"{NOTE_CGROUP}; until [ -e go ]; do sleep .1; done; echo 1000 > /proc/self/oom_score_adj; "
    running = job.start("--once", "--memory", "500M", command=f"{command} {shlex.join(hog(300))}; sleep {LIFE}")
    unit = job.wait_for("cgroup").split("/")[-2]
    shell(f"systemctl --user set-property --runtime {unit} MemoryMax=100M")
    job.write("go", "")
    run = running.finish()
    assert run.verdict == (137, "exited")
    assert "a limit above loopguard's" in run.stderr
