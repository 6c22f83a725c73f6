"""Locks in the user's repository, left by a real git that is killed or still at work."""

import os
import subprocess

import pytest

from loopguard.core.events import CycleEnded
from loopguard.workspace import locks
from tests.support.waiting import wait_for

IDENTITY = {f"GIT_{who}_{what}": "a@b.c" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


@pytest.fixture
def repository(job):
    job.write("a", "text")
    job.git_init()
    return job.folder


@pytest.mark.parametrize("flags", [(), ("--no-checkpoint",)])
def test_a_lock_that_the_kill_left_is_removed_and_the_next_cycle_commits(job, repository, flags):
    killed = "echo more >> a; GIT_EDITOR='kill -KILL $PPID #' git commit -qa; test -e .git/index.lock && sleep 60"
    script = f'if [ "$LOOPGUARD_CYCLE" = 1 ]; then {killed}; else git commit -qam Second; fi'
    run = job.run("--turns", "2", "--timeout", "2s", *flags, command=script, env=IDENTITY)
    assert "removed .git/index.lock" in run.cycle_lines[0]
    assert subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=repository, text=True) == "Second\n"


def test_a_lock_from_before_the_cycle_stays_and_is_named_on_the_card(job, repository):
    job.write(".git/index.lock", "")
    run = job.run("--turns", "1", "--timeout", "0.3s", "--quiet", command="sleep 60")
    assert (repository / ".git" / "index.lock").exists()
    assert ".git/index.lock" in run.stderr.partition("loopguard: stopped")[2]


def test_a_lock_of_a_cycle_that_died_with_loopguard_is_removed_by_the_next_run(job, repository):
    running = job.start(command="touch .git/index.lock; sleep 60")
    wait_for((repository / ".git" / "index.lock").exists)
    running.kill()
    running.finish()
    assert "removed .git/index.lock" in job.run("--turns", "2", command="touch .git/seen; exit 0").stderr
    assert not (repository / ".git" / "index.lock").exists()


def test_the_users_commit_keeps_its_lock_while_their_editor_is_open(job, repository, tmp_path):
    job.write("a", "changed")
    editor = f"touch {tmp_path}/editing; until [ -e {tmp_path}/saved ]; do sleep 0.05; done; echo Mine >"
    env = os.environ | IDENTITY | {"GIT_EDITOR": editor}
    with subprocess.Popen(["git", "commit", "-qa"], cwd=repository, env=env) as commit:
        try:
            wait_for((tmp_path / "editing").exists)
            assert locks.clear(str(repository)) == ((), (".git/index.lock",))
        finally:
            (tmp_path / "saved").touch()
    assert commit.returncode == 0


def test_a_git_that_only_reads_for_an_editor_owns_no_lock(repository):
    reader = ["git", "-C", repository, "-c", "core.quotePath=false", "cat-file", "--batch"]
    with subprocess.Popen(reader, stdin=subprocess.PIPE):
        (repository / ".git" / "index.lock").touch()
        assert locks.clear(str(repository)) == ((".git/index.lock",), ())


def test_a_lock_that_a_program_holds_open_stays(repository):
    with open(repository / ".git" / "index.lock", "w"):
        assert locks.clear(str(repository)) == ((), (".git/index.lock",))


def test_a_worktrees_locks_and_those_of_refs_are_found_but_not_after_a_clean_end(repository, tmp_path):
    tree = tmp_path / "tree"
    subprocess.run(["git", "worktree", "add", "-q", tree], cwd=repository, check=True)
    made = [repository / ".git" / path for path in ("worktrees/tree/index.lock", "refs/heads/tree.lock")]
    for lock in made:
        lock.touch()
    locks.settle(CycleEnded(0, 1.0), str(tree), tmp_path)
    assert all(lock.exists() for lock in made)
    assert locks.clear(str(tree)) == (tuple(map(str, made)), ())
