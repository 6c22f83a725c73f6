"""The memory cap without a cgroup. The guest's tests hold the kernel's side."""

import pytest

from tests.contain.backends import each_backend, needs_the_watchdog
from tests.contain.programs import GRANDCHILD_HOG, LIFE, RESERVES_AND_SHARES, SIX_HOGS, hog
from tests.support.cli import python

# Three forks that rewrite the 40M that they share: no process grows, and the tree does.
COPIES = python(f"""
import os, time
shared = bytearray(40 << 20)
for _ in range(3):
    if os.fork() == 0:
        time.sleep(0.1)
        for at in range(0, len(shared), 4096):
            shared[at] = 1
        break
time.sleep({LIFE})
""")


@each_backend
@pytest.mark.parametrize(
    ("cap", "command"),
    [("50M", hog(300)), ("50M", GRANDCHILD_HOG), ("100M", SIX_HOGS), ("100M", COPIES)],
    ids=["child", "grandchild", "six children", "copied pages"],
)
def test_a_tree_over_the_cap_is_137(job, backend, cap, command):
    run = job.run("--once", "--memory", cap, "--memory-backend", backend, command=command)
    assert run.verdict == (137, "memory")
    assert run.summary["enforced"]["memory"] == backend


@each_backend
def test_reserved_and_shared_pages_cause_no_kill(job, backend):
    run = job.run("--once", "--memory", "200M", "--memory-backend", backend, command=RESERVES_AND_SHARES)
    assert run.verdict == (0, "exited")


@needs_the_watchdog
def test_the_peak_counts_a_shared_page_once_also_far_below_the_cap(job):
    job.run("--once", "--memory", "2G", "--memory-backend", "watchdog", command=RESERVES_AND_SHARES)
    assert 60 << 20 < job.events("CycleEnded")[0]["peak_memory"] < 200 << 20


@needs_the_watchdog
def test_a_peak_too_small_to_matter_is_not_shown(job):
    job.run("--once", "--memory", "50M", "--memory-backend", "watchdog", command=["sleep", "0.2"])
    assert job.events("CycleEnded")[0].get("peak_memory") is None


def test_a_plain_137_is_a_failed_cycle_and_no_memory_verdict(job):
    command = '[ "$LOOPGUARD_CYCLE" = 1 ] && exit 137; kill -9 $$'
    run = job.run("--turns", "2", "--memory", "50M", "--on-kill", "stop", command=command)
    assert run.verdict == (2, "turns")
    assert [(cycle["exit_code"], cycle.get("cut")) for cycle in job.events("CycleEnded")] == [(137, None)] * 2


def test_the_loop_goes_on_after_a_memory_kill(job):
    command = f'if [ "$LOOPGUARD_CYCLE" = 1 ]; then {GRANDCHILD_HOG}; fi; touch mended'
    run = job.run("--memory", "50M", "--done", "test -e mended", command=command)
    assert run.verdict == (0, "done")
    assert [cycle.get("cut") for cycle in job.events("CycleEnded")] == ["memory", None]


@pytest.mark.linux("RLIMIT_DATA")
def test_the_rlimit_backstop_leaves_the_address_space_alone(job):
    job.run("--once", "--memory", "1G", "--memory-backend", "rlimit", command="(ulimit -d; ulimit -v) > limits")
    assert job.read("limits").split() == [str(17 << 20), "unlimited"]


def test_systemd_that_is_asked_for_and_cannot_be_had_is_125(job):
    run = job.run("--once", "--memory-backend", "systemd", command=["/bin/touch", "ran"], env={"PATH": "/nowhere"})
    assert run.verdict == (125, "error")
    assert "--memory-backend auto" in run.summary["message"]
    assert not (job.folder / "ran").exists()
