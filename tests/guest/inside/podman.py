"""Real rootless podman."""

import pytest

from tests.contain.programs import LIFE
from tests.guest.inside.machine import SESSION, shell
from tests.support.cli import emit
from tests.support.waiting import wait_for

HOG = "dd if=/dev/zero of=/dev/null bs=300M count=1"


@pytest.fixture(scope="module", autouse=True)
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    shell(f"cd {root} && mkdir bin tmp && cp /bin/busybox bin && ln -s busybox bin/sh && chmod 755 .")
    shell(f"tar -C {root} -c . | podman import -q - localhost/tiny")


@pytest.fixture(autouse=True)
def own_podman(job):
    job.env |= SESSION | {"HOME": "/home/tester"}


def container(job, script, *flags):
    mounts = ["-v", f"{job.folder}:/work", "-w", "/work"]
    return ["podman", "run", "--rm", "--network=none", *mounts, *flags, "localhost/tiny", "/bin/sh", "-c", script]


def containers():
    return shell("podman ps --all --format '{{.Names}}'").split()


def test_a_timeout_is_124(job):
    command = container(job, f"echo > started; sleep {LIFE}")
    run = job.run("--once", "--timeout", "30s", "--grace", ".1", command=command)
    assert (run.verdict, job.read("started"), containers()) == ((124, "timeout"), "\n", [])


def test_a_hog_is_137_and_a_plain_137_is_not(job):
    command = container(job, f'[ "$LOOPGUARD_CYCLE" = 1 ] && exit 137; {HOG}; exit 0')
    run = job.run("--turns", "2", "--memory", "50M", command=command)
    assert (run.verdict, containers()) == ((137, "memory"), [])
    assert [cycle.get("cut") for cycle in job.events("CycleEnded")] == [None, "memory"]


def test_sigkill_to_loopguard_leaves_no_container(job):
    running = job.start(command=container(job, f"echo > started; sleep {LIFE}"))
    wait_for(lambda: job.read("started"))
    running.kill()
    wait_for(lambda: not containers())


def test_the_caps_and_the_prompt_reach_inside_and_usage_trips_the_cost_cap(job):
    look = "cat > seen; echo $AGENT_MAX_STEPS >> seen; cd /sys/fs/cgroup; cat memory.max pids.max cpu.max >> /work/seen"
    script = f"{look}; touch /x; echo > /tmp/x && {emit(type='usage', usd=2)}; sleep {LIFE}"
    caps = ["--memory", "64M", "--pids", "32", "--cpus", "1", "--read-only", "--tmpfs", "/tmp:rw,size=16m"]
    prompt = job.write("prompt", "the task\n")
    run = job.run("--cost", "1", "--steps", "30", "--prompt", prompt, *caps, command=container(job, script))
    assert (run.verdict, run.summary["usd"], containers()) == ((4, "cost"), 2, [])
    assert job.read("seen").splitlines() == ["the task", "30", str(64 << 20), "32", "100000 100000"]
    assert "/x: Read-only file system" in run.stderr


def test_a_strangers_container_of_the_same_name_is_left_alone(job):
    shell("podman create --network=none --name taken localhost/tiny /bin/sh")
    run = job.run("--once", command=container(job, "true", "--name", "taken"))
    left = containers()
    shell("podman rm taken")
    assert "already in use" in run.stderr and left == ["taken"]
