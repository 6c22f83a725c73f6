"""What a checkpoint holds, and putting one back. test_checkpointed_runs.py has both under `loopguard run`."""

import os
import shutil

import pytest

from loopguard.core.events import FilesLost
from loopguard.project.git import Git
from loopguard.supervisor.pruning import Pruner
from loopguard.workspace import contents, scanner
from loopguard.workspace.history import Checkpoints, History, why_no_checkpoints
from loopguard.workspace.restore import lost_event, restore
from loopguard.workspace.scanner import OwnFiles, TooManyFiles
from loopguard.workspace.store import Store, size_of_all
from tests.support.trees import snapshot


class Run:
    def __init__(self, job, run_program, folder=".", number=1):
        self.job = job
        path = job.root / f"state/jobs/job/runs/{number}.run{number}"
        path.mkdir(parents=True, exist_ok=True)
        self.history = History(path, Store(path.parents[1], Git(run_program), job.folder))
        own = OwnFiles(frozenset([str(job.folder / "failures.md")]))
        self.checkpoints = Checkpoints(os.path.realpath(job.folder / folder), self.history, own)
        self.cycles = 0

    def begin(self):
        return self.checkpoints.take(f"before-{self.cycles + 1}" if self.cycles else "0", "user")

    def cycle(self):
        self.cycles += 1
        return self.checkpoints.take(str(self.cycles), "run")

    def changes(self):
        return sorted(f"{change.letter} {change.path}" for change in self.cycle().changes)

    def git(self, *words):
        return self.job.git(f"--git-dir={self.history.store.path}", *words)

    def saved(self, name):
        rows = self.git("ls-tree", "-r", "-z", f"{self.history.refs}/{name}").split("\0")[:-1]
        return {row.partition("\t")[2] for row in rows if " blob " in row}

    def restore(self, name, *only):
        return restore(self.history, self.history.checkpoints[name], only)


@pytest.fixture
def repo(job):
    job.write("a", "1\n")
    job.write("sub/b", "1\n")
    job.write(".gitignore", "*.log\n.env\n/build\n/data\n")
    job.git_init()
    return job


@pytest.fixture
def start(job, run_program):
    def begun(folder=".", number=1):
        run = Run(job, run_program, folder, number)
        run.first = run.begin()
        return run

    return begun


@pytest.fixture
def borrowing(monkeypatch):
    monkeypatch.setattr(scanner, "MOST_FILES_COPIED", 0)


def test_a_checkpoint_holds_all_but_what_can_be_generated_and_git_can_read_it(repo, start, shell):
    kept = {"new é\n*", ":colon", "x.log", ".env", "data/rows", "tools/build/make.py", "inner/c"}
    generated = {"__pycache__/a.pyc", "node_modules/x/i.js", "build/out.o", "env/pyvenv.cfg", "env/lib/x.py"}
    for name in (*kept, *generated, "failures.md"):
        repo.write(name, "new")
    shell("git init -q inner; mkfifo pipe; chmod 600 .env")
    run = start()
    assert run.saved("0") == {".gitignore", "a", "sub/b", *kept}
    assert run.git("show", "refs/loopguard/run1/0:.env") == "new"
    run.git("fsck", "--no-dangling")


def test_a_tracked_file_is_saved_whatever_its_folder_is_called(repo, start, shell):
    for name in ("node_modules/patched/i.js", "node_modules/other/i.js", "build/script.sh"):
        repo.write(name, "1")
    shell("git add -f node_modules/patched build")
    assert start().saved("0") == {".gitignore", "a", "sub/b", "node_modules/patched/i.js", "build/script.sh"}


def test_equal_trees_have_equal_ids_and_ignored_files_do_not_count(repo, start, shell):
    run = start()
    first = run.checkpoints.latest.visible_tree
    shell("echo 2 > a; rm sub/b; echo > new")
    assert (run.changes(), run.checkpoints.latest.visible_tree == first) == (["A new", "D sub/b", "M a"], False)
    shell("git checkout -q .; rm new; echo > x.log; mkdir data; echo > data/rows")
    taken = run.cycle()
    assert {change.path for change in set(taken.changes) - set(taken.work) if change.letter} == {"data/rows", "x.log"}
    assert run.checkpoints.latest.visible_tree == first == start(number=2).checkpoints.latest.visible_tree


def test_an_edit_that_keeps_size_and_time_is_seen(repo, start, shell):
    run = start()
    shell("cp -p a ../a; echo 2 > a; touch -r ../a a")
    assert run.changes() == ["M a"]


def test_new_commits_count_on_any_branch_if_they_change_the_folder(repo, start, shell):
    run = start("sub")
    shell("git checkout -qb x; echo 2 > sub/b; git commit -qam Work; git checkout -q -")
    taken = run.cycle()
    assert (taken.changes, [commit.split()[1] for commit in taken.commits]) == ([], ["Work"])
    shell("git commit -q --allow-empty -m Idle; echo 2 > a; git commit -qam Elsewhere; git branch y x")
    assert run.cycle().commits == []


@pytest.mark.parametrize(
    "damage",
    [
        "rm -r sub; mv a sub; mkdir a; echo 2 > a/c",
        "rm -r sub; ln -s .. sub",
        "chmod 644 .env; chmod +x a; chmod 755 private",
        "rm -r private empty link",
        "mkdir -p new/deep new/empty; echo > new/deep/file",
        "echo > .gitignore; git add -A; git commit -qm All",
        "git clean -fdxq; rm -rf .git",
    ],
)
def test_a_restore_gives_back_bytes_and_modes_and_can_be_undone(repo, start, shell, damage):
    repo.write("../b", "outside\n")
    shell("mkdir -m 700 private empty; echo k > private/key; echo s > .env; chmod 600 .env; ln -s nowhere link")
    before, run = snapshot(repo.folder), start()
    shell(damage)
    after = snapshot(repo.folder)
    run.cycle()
    restored = run.restore("0")
    assert (snapshot(repo.folder), restored.skipped, repo.read("../b")) == (before, {}, "outside\n")
    run.restore(restored.saved.name)
    assert snapshot(repo.folder) == after


def test_a_later_checkpoint_can_follow_an_earlier_one(repo, start, shell):
    run = start()
    shell("echo 2 > a; echo > new")
    run.cycle()
    after = snapshot(repo.folder)
    run.restore("0")
    run.restore("1")
    assert snapshot(repo.folder) == after


def test_what_the_user_did_during_a_stop_is_not_rolled_back(repo, start, shell):
    run = start()
    shell("echo 2 > a")
    run.cycle()
    shell("echo mine > sub/b; echo mine > draft")
    run.begin()
    shell("echo agent > draft")
    run.cycle()
    run.restore("0")
    assert [repo.read(name) for name in ("a", "sub/b", "draft")] == ["1\n", "mine\n", "mine\n"]


def test_a_restore_writes_through_no_link_and_replaces_no_folder_of_the_users(repo, start, shell):
    run = start()
    shell("rm a sub/b")
    run.cycle()
    shell("rmdir sub; mkdir ../elsewhere a; ln -s ../elsewhere sub; echo mine > a/file")
    assert set(run.restore("0").skipped) == {"a", "sub/b"}
    assert (os.listdir(repo.root / "elsewhere"), repo.read("a/file")) == ([], "mine\n")


@pytest.mark.parametrize("rule", ["* text eol=crlf", "a filter=shout"])
def test_no_filter_runs_and_none_alters_the_bytes(repo, start, shell, borrowing, rule):
    repo.git("config", "filter.shout.clean", "touch ../filtered; tr a-z A-Z")
    repo.write(".gitattributes", f"{rule}\n")
    (repo.folder / "a").write_bytes(b"one\r\n")
    shell("git add -A; git commit -qm Rules; rm -f ../filtered")
    run = start()
    shell("rm a")
    run.cycle()
    run.restore("0")
    assert ((repo.folder / "a").read_bytes(), (repo.root / "filtered").exists()) == (b"one\r\n", False)


def test_a_large_project_borrows_only_what_is_committed(repo, start, shell, borrowing):
    shell("echo staged > staged; git add staged; echo 3 > c; echo 4 > d; git add c d; git commit -qm More c d")
    shell("git update-index --assume-unchanged a; echo mine > a; echo untouched > sub/b; git commit -qm B sub/b")
    shell("echo edited > c; sleep 0.05")  # a file as new as this tick is always copied
    run = start()
    assert not run.history.store.holds(repo.git("rev-parse", "HEAD:d").strip())
    shell("rm -rf .git a c d staged; git init -q")
    run.cycle()
    shell("rm sub/b")
    run.cycle()
    assert list(run.restore("0").skipped) == ["d"]
    assert [repo.read(name) for name in ("a", "c", "staged", "sub/b")] == [
        "mine\n",
        "edited\n",
        "staged\n",
        "untouched\n",
    ]


def test_a_merge_conflict_and_a_linked_work_tree_are_saved_as_they_stand(repo, start, shell, borrowing):
    shell("git worktree add -qb x ../linked; echo 3 > a; git commit -qam y")
    shell("echo 2 > a; git commit -qam x; ! git merge -q $(git -C ../project rev-parse HEAD)", "../linked")
    assert "<<<<<<<" in start("../linked").git("show", "refs/loopguard/run1/0:a")
    assert shell("git status --short", "../linked") == "UU a\n"


def test_what_is_too_large_is_told_once_and_a_restore_never_deletes_it(repo, start, shell, monkeypatch):
    monkeypatch.setattr(contents, "LARGEST_FILE", 90)
    monkeypatch.setattr(contents, "MOST_NEW_BYTES", 130)
    for name, size in (("small", 10), ("medium", 60), ("large", 70), ("data/huge", 91)):
        repo.write(name, "x" * size)
    run = start()
    assert run.first.left_out == ["data/huge", "large"]
    assert run.cycle()[2:] == ([], [], [], [])
    unsaved = run.checkpoints.unsaved
    assert [unsaved(str(repo.folder / path)) for path in ("data", "sub", "..")] == [
        [f"{repo.folder}/data/huge"],
        [],
        None,
    ]
    assert unsaved(str(repo.folder / ".git/refs")) == [f"{repo.folder}/.git/refs"]
    shell("echo shorter > large; rm data/huge")
    run.cycle()
    assert lost_event(run.history) == FilesLost(unsaved=("data/huge",), unsaved_count=1)
    assert (set(run.restore("0").skipped), repo.read("large")) == ({"data/huge", "large"}, "shorter\n")


def test_a_home_inside_the_checkout_is_not_saved(repo, start, monkeypatch):
    monkeypatch.setenv("HOME", str(repo.write("home/.ssh/id", "key").parent.parent))
    run = start()
    assert (run.saved("0"), why_no_checkpoints(str(repo.folder))) == ({".gitignore", "a", "sub/b"}, None)
    assert run.checkpoints.unsaved(f"{repo.folder}/home/.ssh") == [f"{repo.folder}/home/.ssh"]


def test_a_folder_that_became_a_link_hides_no_new_work(repo, start, shell):
    run = start()
    shell("rm -r sub; ln -s .. sub; echo > new")
    assert {change.path for change in run.cycle().work} == {"new", "sub", "sub/b"}
    assert run.checkpoints.scanner.sees_all_work


def test_a_huge_tree_is_not_crawled(job, start, monkeypatch):
    monkeypatch.setattr(scanner, "MOST_UNTRACKED", 10)
    for name in ("notes/mine", *(f"photos/{number}" for number in range(20))):
        job.write(name, "1")
    run = start()
    assert (run.first.left_out, run.saved("0"), run.checkpoints.scanner.sees_all_work) == (
        ["photos"],
        {"notes/mine"},
        False,
    )
    assert run.checkpoints.unsaved(f"{job.folder}/photos/3") == [f"{job.folder}/photos/3"]
    with pytest.raises(TooManyFiles):
        start("photos", number=2)


def test_the_store_stays_within_its_bound_and_keeps_what_matters(repo, start, monkeypatch):
    monkeypatch.setattr(contents, "LARGEST_STATE", 1_200_000)
    monkeypatch.setattr(contents, "MOST_NEW_BYTES", 200_000)
    versions = [os.urandom(100_000) for _ in range(15)]
    (repo.folder / "a").write_bytes(versions[0])
    run = start()
    pruner = Pruner(run.history)
    for version in versions[1:]:
        (repo.folder / "a").write_bytes(version)
        assert run.cycle().left_out == []
        is_crowded = size_of_all(run.history.store.path) > 1_000_000
        assert any("to make room" in text for text in pruner.prune({"2"}, has_grown=True)) == is_crowded
        assert sum(path.stat().st_size for path in repo.state.parent.rglob("*.pack")) < 1_200_000
    for number in (0, 2, 14):
        run.restore(str(number))
        assert (repo.folder / "a").read_bytes() == versions[number]


def test_a_pack_that_a_power_cut_left_short_is_not_relied_on(repo, start):
    for pack in start().history.store.path.resolve().rglob("*.pack"):
        os.truncate(pack, 10)
    assert start(number=2).git("show", "refs/loopguard/run2/0:a") == "1\n"


def test_a_checkpoint_that_fails_leaves_the_next_one_whole(repo, start):
    run = start()
    packs = run.history.store.path / "objects/pack"
    repo.write("a", "2\n")
    packs.rename(repo.root / "away")
    with pytest.raises(OSError):
        run.cycle()
    (repo.root / "away").rename(packs)
    run.cycle()
    assert run.git("show", "refs/loopguard/run1/2:a") == "2\n"


def test_work_that_only_looks_like_build_output_is_saved(repo, start, shell):
    repo.write(".gitignore", "build/\n")
    for name in ("inner/build/tool.sh", "inner/docs/build/out", "engine/CMakeLists.txt", "engine/CMakeCache.txt"):
        repo.write(name, "1\n")
    repo.write("out/CMakeCache.txt", "1\n")
    shell("git init -q; git add build", "inner")
    expected = {".gitignore", "a", "sub/b", "inner/build/tool.sh", "engine/CMakeLists.txt", "engine/CMakeCache.txt"}
    assert start().saved("0") == expected


def test_a_checkpoint_leaves_a_tight_disk_the_room_that_min_free_asks_for(repo, start, monkeypatch):
    repo.write("data/dump", "x" * 100_000)
    usage = shutil.disk_usage(repo.folder)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert start().saved("0") == {".gitignore", "a", "sub/b"}


def test_a_store_that_is_deleted_during_a_run_is_filled_again(repo, start):
    run = start()
    run.history.store.release()
    shutil.rmtree(run.history.store.path.resolve())
    repo.write("a", "2\n")
    run.cycle()
    assert run.git("show", "refs/loopguard/run1/1:sub/b") == "1\n"
