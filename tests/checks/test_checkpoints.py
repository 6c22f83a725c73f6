"""Snapshots of a work tree. test_checkpointed_runs.py has them under `loopguard run`."""

import os
import shutil

import pytest

from loopguard.checks import shadow
from loopguard.checks.checkpoints import WorkTree

REF = "refs/loopguard/run"


@pytest.fixture
def repo(job):
    job.write("a", "1\n")
    job.write("sub/b", "1\n")
    job.write(".gitignore", "*.log\n")
    job.git_init()
    return job


def work_tree(job, folder="."):
    return WorkTree.find(job.folder / folder, job.root / "store", [job.folder / "failures.md"])


def saved(job, number):
    return set(job.git("ls-tree", "-r", "-z", "--name-only", f"{REF}/{number}").split("\0")[:-1])


def test_each_snapshot_holds_the_tree_and_names_its_changes(repo):
    tree = work_tree(repo, "sub")
    assert tree.snapshot(f"{REF}/0").changed == 0
    repo.write("a", "2\n")
    (repo.folder / "sub/b").unlink()
    for name in ("new é\n*", "x.log", "__pycache__/a.pyc", "failures.md"):
        repo.write(name, "new")
    assert tree.snapshot(f"{REF}/1").changes == ("M a", "A new é\n*", "D sub/b")
    assert saved(repo, 1) == {".gitignore", "a", "new é\n*"}
    assert [repo.git("show", f"{REF}/{number}:a") for number in (0, 1)] == ["1\n", "2\n"]
    repo.git("commit", "-qam", "A commit changes no file")
    assert tree.snapshot(f"{REF}/2").changed == 0


def test_a_file_and_a_folder_may_change_places(repo):
    tree = work_tree(repo)
    tree.snapshot(f"{REF}/0")
    shutil.rmtree(repo.folder / "sub")
    (repo.folder / "a").rename(repo.folder / "sub")
    repo.write("a/c", "1\n")
    assert tree.snapshot(f"{REF}/1").fault is None
    assert saved(repo, 1) == {".gitignore", "a/c", "sub"}


def test_looking_without_saving_writes_nothing_to_the_repository(repo):
    before = sorted((repo.folder / ".git").rglob("*"))
    tree = work_tree(repo)
    tree.snapshot(None)
    repo.write("new", "2\n")
    assert tree.snapshot(None).changes == ("A new",)
    assert sorted((repo.folder / ".git").rglob("*")) == before


def test_a_repository_without_a_commit(job):
    job.git("init", "-q")
    job.write("a", "1\n")
    assert work_tree(job).snapshot(f"{REF}/0").fault is None
    assert saved(job, 0) == {"a"}


def test_a_merge_conflict_is_saved_as_it_stands_and_stays_open(repo):
    script = "git checkout -qb x; echo 2 > a; git commit -qam x; git checkout -q -; echo 3 > a; git commit -qam y"
    repo.popen(["sh", "-c", f"{script}; git merge x"]).finish()
    assert work_tree(repo).snapshot(f"{REF}/0").fault is None
    assert "<<<<<<<" in repo.git("show", f"{REF}/0:a")
    assert repo.git("status", "--short") == "UU a\n"


def test_a_linked_work_tree(repo):
    repo.git("worktree", "add", "-q", "../linked")
    repo.write("../linked/a", "2\n")
    work_tree(repo, "../linked").snapshot(f"{REF}/0")
    assert repo.git("show", f"{REF}/0:a") == "2\n"


def test_a_file_that_git_is_told_to_overlook_is_saved(repo):
    repo.git("update-index", "--assume-unchanged", "a")
    repo.write("a", "mine\n")
    work_tree(repo).snapshot(f"{REF}/0")
    assert repo.git("show", f"{REF}/0:a") == "mine\n"


def test_work_in_a_nested_repository_is_a_change(repo):
    repo.git("init", "-q", "inner")
    tree = work_tree(repo)
    tree.snapshot(f"{REF}/0")
    repo.write("inner/c", "1\n")
    assert tree.snapshot(f"{REF}/1").changes == ("A inner/c",)


def test_the_repositorys_hooks_do_not_run(repo):
    repo.write(".git/hooks/reference-transaction", "#!/bin/sh\nexit 1\n")
    assert work_tree(repo).snapshot(f"{REF}/0").ref


def test_new_bytes_are_bounded_and_small_files_go_first(repo, monkeypatch):
    monkeypatch.setattr(shadow, "MOST_NEW_BYTES", 100)
    for name, size in (("small", 10), ("medium", 60), ("large", 70)):
        repo.write(name, "x" * size)
    assert work_tree(repo).snapshot(f"{REF}/0").left_out == ("large",)
    assert saved(repo, 0) >= {"small", "medium"}


def test_a_huge_file_is_saved_only_if_tracked_and_its_growth_is_a_change(repo):
    tree = work_tree(repo)
    for path in (repo.folder / "a", repo.write("dump", "")):
        os.truncate(path, shadow.HUGE_FILE + 1)
    assert tree.snapshot(f"{REF}/0").left_out == ("dump",)
    assert int(repo.git("cat-file", "-s", f"{REF}/0:a")) == shadow.HUGE_FILE + 1
    os.truncate(repo.folder / "dump", shadow.HUGE_FILE + 2)
    assert tree.snapshot(f"{REF}/1")[2:4] == (("M dump",), ())


def test_a_deleted_repository_is_a_fault_in_words(repo):
    tree = work_tree(repo)
    tree.snapshot(f"{REF}/0")
    shutil.rmtree(repo.folder / ".git")
    assert "repository is gone" in tree.snapshot(f"{REF}/1").fault


def test_pruning_takes_one_runs_refs_and_never_a_branch(repo):
    tree = work_tree(repo)
    for ref in (f"{REF}/0", f"{REF}/1", f"{REF}2/0"):
        tree.snapshot(ref)
    tree.prune(REF)
    tree.prune("refs/heads")
    branch = repo.git("symbolic-ref", "HEAD").strip()
    assert repo.git("for-each-ref", "--format=%(refname)").split() == [branch, f"{REF}2/0"]
