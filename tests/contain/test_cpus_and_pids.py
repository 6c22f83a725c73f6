"""`cpus` and `pids` without a cgroup."""

import pytest

from tests.contain.programs import SPAWNER

pytestmark = pytest.mark.linux("the watchdog backend and CPU affinity")

NO_CGROUP = ("--once", "--memory-backend", "watchdog")


def test_the_watchdog_ends_a_spawner(job):
    run = job.run(*NO_CGROUP, "--pids", "10", command=SPAWNER)
    assert run.verdict == (2, "pids")
    assert "pids 10 by the watchdog" in run.stderr and "pids cap of 10" in run.summary["message"]


def test_a_tree_at_the_pids_cap_is_left_alone_on_its_one_core(job):
    run = job.run(*NO_CGROUP, "--pids", "2", "--cpus", "1", command="sleep 0.3; nproc > cores")
    assert (run.verdict, job.read("cores")) == ((0, "exited"), "1\n")
    assert "cpus 1 by CPU affinity to 1 core" in run.stderr


def test_less_than_a_core_is_refused_with_the_cure(job):
    run = job.run(*NO_CGROUP, "--cpus", "0.5", command=["true"])
    assert run.verdict == (125, "error")
    assert "Use --cpus 1" in run.summary["message"]
