"""`read_only`, `tmpfs` and `writable`, through real bubblewrap."""

import shlex

import pytest

from loopguard.contain.sandbox import Tmpfs, parse_tmpfs
from loopguard.errors import UsageError
from tests.contain.programs import GRANDCHILD_HOG, LIFE, escapers, survivors
from tests.support.cli import emit, result
from tests.support.waiting import wait_for

tools = pytest.mark.tools


def test_a_mount_is_read_as_docker_spells_it():
    assert parse_tmpfs("/scratch") == Tmpfs("/scratch")
    assert parse_tmpfs("/scratch:rw,noexec,nosuid,size=65536k") == Tmpfs("/scratch", 64 << 20, noexec=True)
    assert parse_tmpfs("/scratch/: ro, SIZE=1GB, mode=0700") == Tmpfs("/scratch", 1 << 30, "0700", read_only=True)


@pytest.mark.parametrize("text", ["tmp", "/", "/tmp:size=0", "/tmp:size=1.5g", "/tmp:mode=999", "/tmp:huge=always"])
def test_a_bad_mount_is_refused(text):
    with pytest.raises(UsageError, match=r"Write|Use"):
        parse_tmpfs(text)


@pytest.mark.parametrize(
    ("bwrap", "cure"),
    [(None, "apt install bubblewrap"), ("echo bwrap: setting up uid map: Permission denied >&2; exit 1", "AppArmor")],
)
@pytest.mark.linux("bubblewrap")
def test_without_a_working_bubblewrap_nothing_runs(job, bwrap, cure):
    if bwrap:
        job.write("bin/bwrap", f"#!/bin/sh\n{bwrap}\n")
    run = job.run("--read-only", command=["/bin/touch", "ran"], env={"PATH": str(job.folder / "bin")})
    assert run.verdict == (125, "error")
    assert cure in run.summary["message"] and not (job.folder / "ran").exists()


@tools
def test_only_the_project_and_the_named_paths_are_written(job):
    for name in ("named", "other"):
        (job.root / name).mkdir()
    places = {"project": ".", "named": "../named", "other": "../other", "home": "$HOME", "state": job.state}
    command = "; ".join(f"touch {path}/mark && echo {name} >> written" for name, path in places.items())
    run = job.run("--once", "--read-only", "--writable", "../named", command=command)
    assert job.read("written").split() == ["project", "named"]
    assert "read-only root by bubblewrap" in run.stderr


@tools
def test_the_state_stays_read_only_inside_a_writable_path(job):
    run = job.run("--once", "--read-only", "--writable", job.root, command=f"touch ../home/mark {job.state}/mark")
    assert (job.root / "home/mark").exists()
    assert f"{job.state}/mark': Read-only file system" in run.stderr


@tools
@pytest.mark.parametrize(
    ("flags", "folder"), [([], "/dev/shm"), (["--tmpfs", "/tmp"], "/tmp"), (["--writable", "/var/tmp"], "/var/tmp")]
)
def test_temporary_files_have_a_place(job, flags, folder):
    command = 'made=$(mktemp) && rm "$made" && dirname "$made" > folder'
    job.run("--once", "--read-only", *flags, command=command, env={"TMPDIR": "/var/tmp"})
    assert job.read("folder") == f"{folder}\n"


@tools
def test_a_tmpfs_is_bounded_and_new_each_cycle(job):
    scratch = job.root / "scratch"
    scratch.mkdir()
    command = f"ls {scratch} >> seen; head -c 2M /dev/zero 2>> seen > {scratch}/big"
    job.run("--turns", "2", "--tmpfs", f"{scratch}:rw,size=1m", command=command)
    assert [line.rpartition(": ")[2] for line in job.read("seen").splitlines()] == ["No space left on device"] * 2
    assert not list(scratch.iterdir())


@tools
@pytest.mark.parametrize("flags", [["--read-only"], []])
def test_events_result_context_and_checks_work_under_a_tmpfs_that_covers_them(job, flags):
    command = f'cat "$LOOPGUARD_CONTEXT" && {emit(type="usage", usd=0.25)} && {result("done")} && touch made'
    run = job.run(*flags, "--tmpfs", job.root, "--done", "test -e made", "--until", "both", command=command)
    assert (run.verdict, run.summary["usd"], run.summary["cycles"]) == ((0, "done"), 0.25, 1)


@tools
def test_ask_is_answered_inside(job):
    run = job.run("--read-only", command="loopguard ask -- touch passed; loopguard ask -- git push")
    assert (run.verdict, run.summary["question"]["command"]) == ((3, "human"), "git push")
    assert (job.folder / "passed").exists()


@tools
def test_a_timeout_leaves_time_to_clean_up(job):
    command = f"trap 'sleep 0.2; echo cleaned > log; exit 9' TERM; sleep {LIFE} & wait"
    run = job.run("--once", "--read-only", "--timeout", "2s", command=command)
    assert (run.verdict, run.summary["command_exit_code"], job.read("log")) == ((124, "timeout"), 9, "cleaned\n")


@tools
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        (["no-such-program"], (127, "cannot_run")),
        (["./no-interpreter"], (127, "cannot_run")),
        (["./plain.txt"], (126, "cannot_run")),
        (["false"], (1, "exited")),
        (["./no-first-line"], (7, "exited")),
        (GRANDCHILD_HOG, (137, "memory")),
    ],
)
def test_exit_codes_mean_the_same_inside(job, command, verdict):
    job.write("no-interpreter", "#!/no/such/shell\n")
    job.write("plain.txt", "")
    job.write("no-first-line", "exit 7\n").chmod(0o755)
    assert job.run("--once", "--read-only", "--memory", "50M", command=command).verdict == verdict


@tools
def test_nothing_is_left_after_an_exit_or_a_kill(job):
    assert job.run("--once", "--read-only", command=escapers("")).code == 0
    assert not survivors(job)
    running = job.start("--read-only", command=f"{shlex.join(escapers(''))}; echo > again; sleep {LIFE}")
    job.wait_for("again")
    running.kill()
    wait_for(lambda: not survivors(job))


@tools
@pytest.mark.parametrize("flag", ["--writable", "--tmpfs"])
def test_a_missing_path_is_refused(job, flag):
    run = job.run("--once", "--read-only", flag, job.root / "missing", command=["true"])
    assert run.verdict == (125, "error") and "Create it first" in run.summary["message"]
