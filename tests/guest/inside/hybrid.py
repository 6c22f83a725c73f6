"""On hybrid cgroups, systemd accepts a user's limit and enforces nothing."""

from tests.contain.programs import GRANDCHILD_HOG


def test_the_watchdog_takes_over_and_says_why(job):
    run = job.run("--once", "--memory", "50M", command=GRANDCHILD_HOG)
    assert (run.verdict, run.summary["enforced"]["memory"]) == ((137, "memory"), "watchdog")
    assert "hybrid or v1 cgroups" in run.stderr


def test_systemd_that_is_asked_for_is_125_with_the_cure(job):
    run = job.run("--once", "--memory-backend", "systemd", command=["true"])
    assert run.verdict == (125, "error")
    assert "systemd.unified_cgroup_hierarchy=1" in run.summary["message"]
