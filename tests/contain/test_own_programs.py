"""What a run starts for itself is under its deadline, hears its signals, and does not outlive it."""

import signal
import time

import pytest

from tests.contain.programs import LIFE, survivors
from tests.support.waiting import wait_for

SOON = 20  # seconds, on a loaded machine


@pytest.fixture
def slow_git(job):
    """The command of a cycle after which the checkpoint's git hangs, like one that waits for a filter."""
    hang = f"trap '' TERM; sleep {LIFE} & echo $$ $! > {job.folder}/pids; wait"
    git = job.write(
        "../bin/git", f'#!/bin/sh\nif [ -e {job.folder}/ran ]; then {hang}; fi\nPATH={job.env["PATH"]} exec git "$@"'
    )
    job.write("work", "")
    job.git_init()
    job.env["PATH"] = f"{git.parent}:{job.env['PATH']}"
    return "echo more >> work; touch ran"


def test_a_signal_is_heard_during_a_checkpoint(job, slow_git):
    running = job.start(command=slow_git)
    assert survivors(job)
    running.send_signal(signal.SIGTERM)
    assert (running.finish(timeout=SOON).verdict, survivors(job)) == ((143, "interrupted"), [])


def test_the_deadline_is_heard_during_a_checkpoint(job, slow_git):
    run = job.start("--total-time", "6s", command=slow_git).finish(timeout=6 + SOON)
    assert (run.verdict, survivors(job)) == ((124, "total_time"), [])


def test_git_does_not_outlive_a_sigkill(job, slow_git):
    running = job.start(command=slow_git)
    assert survivors(job)
    running.kill()
    wait_for(lambda: not survivors(job), SOON)


def test_a_slow_filter_of_the_users_delays_no_stop_and_outlives_nothing(job):
    job.write(".gitattributes", "*.bin filter=slow\n")
    job.git_init()
    job.git("config", "filter.slow.clean", f"echo $$ > {job.folder}/pids; exec sleep {LIFE}")
    began = time.monotonic()
    run = job.run("--total-time", "3s", "--stagnation", "off", command="date > new.bin; sleep 1")
    assert (run.verdict, time.monotonic() - began < 3 + SOON) == ((124, "total_time"), True)
    assert not job.read("pids") or not survivors(job)  # a checkpoint need not run the filter at all


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_notifier_that_hangs_goes_with_loopguard(job, number):
    running = job.start("--turns", "1", "--notify", f"sleep {LIFE} & echo $$ $! > pids; wait", command="true")
    assert survivors(job)
    running.send_signal(number)
    assert running.wait(SOON) == (2 if number == signal.SIGTERM else -number)
    wait_for(lambda: not survivors(job), SOON)


def test_a_signal_is_heard_while_a_container_engine_hangs(job):
    docker = job.write("../bin/docker", f"#!/bin/sh\necho $$ > pids; exec sleep {LIFE}")
    running = job.start(command=[str(docker), "run", "image"])
    assert survivors(job)
    running.send_signal(signal.SIGTERM)
    assert (running.finish(timeout=SOON).verdict, survivors(job)) == ((143, "interrupted"), [])


@pytest.mark.linux("bubblewrap")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_trial_of_bubblewrap_that_hangs_goes_with_loopguard(job, number):
    bwrap = job.write("../bin/bwrap", f"#!/bin/sh\nsleep {LIFE} & echo $$ $! > {job.folder}/pids; wait")
    running = job.start("--read-only", command="true", env={"PATH": f"{bwrap.parent}:{job.env['PATH']}"})
    assert survivors(job)
    running.send_signal(number)
    assert running.wait(SOON) == (143 if number == signal.SIGTERM else -number)
    wait_for(lambda: not survivors(job), SOON)


def test_caffeinate_is_held_for_the_run_where_there_is_one(job):
    program = job.write(
        "../bin/caffeinate", f"#!/bin/sh\ncd {job.folder}; echo $@ > line; echo $$ > pids; exec sleep {LIFE}"
    )
    command = "until [ -s pids ]; do sleep 0.05; done; kill -0 $(cat pids)"
    running = job.start("--once", command=command, env={"PATH": f"{program.parent}:{job.env['PATH']}"})
    assert (running.finish().code, job.read("line"), survivors(job)) == (0, f"-i -w {running.pid}\n", [])
