"""CPU, processes and mounts, for a user who is not root."""

from tests.contain.programs import SPAWNER
from tests.support.cli import python

SPINNER = python("""
import time
wall, cpu = time.monotonic(), time.process_time()
while time.monotonic() < wall + 4:
    pass
share = (time.process_time() - cpu) / (time.monotonic() - wall)
cgroup = "/sys/fs/cgroup" + open("/proc/self/cgroup").read().strip()[3:]
open("spun", "w").write(f"{share} " + open(cgroup + "/cpu.max").read())
""")


def test_half_a_cpu_holds_a_spinner(job):
    run = job.run("--once", "--cpus", "0.5", command=SPINNER)
    share, *quota = job.read("spun").split()
    print("share of a core:", share)
    assert "cpus 0.5 by the kernel" in run.stderr
    assert quota == ["50000", "100000"]
    assert float(share) < 0.6  # a loaded machine can only lower it


def test_a_spawner_is_held_at_pids(job):
    run = job.run("--once", "--pids", "10", command=SPAWNER)
    assert (run.verdict, job.read("started")) == ((2, "pids"), "9")
    assert "pids 10 by the kernel" in run.stderr


def test_only_the_project_and_a_bounded_tmpfs_are_written(job):
    outside = f"/home/tester/{job.root.name}"
    command = f"echo in > inside; touch {outside}; head -c 2M /dev/zero > /tmp/full; systemd-run --user --scope true"
    run = job.run("--once", "--read-only", "--tmpfs", "/tmp:rw,size=1m", command=command)
    assert (job.read("inside"), run.summary["enforced"]["memory"]) == ("in\n", "systemd")
    assert f"'{outside}': Read-only file system" in run.stderr
    assert "No space left on device" in run.stderr
    assert run.code == 1 and "Failed to connect to bus" in run.stderr


def test_a_tmpfs_counts_as_memory(job):
    run = job.run("--once", "--memory", "50M", "--tmpfs", "/mnt", command="head -c 100M /dev/zero > /mnt/big")
    assert run.verdict == (137, "memory")
