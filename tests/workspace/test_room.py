"""What gets room in the checkpoints, and what may be pruned to make more."""

import os
import re

import pytest

from loopguard.project.git import Git
from loopguard.store.places import RUNS_KEPT
from loopguard.supervisor import pruning
from loopguard.workspace import contents, scanner
from loopguard.workspace.put import put
from loopguard.workspace.scanner import NamedFiles, Scanner
from loopguard.workspace.snapshot import SavedRecord
from loopguard.workspace.store import Store
from tests.support.trees import shrunken_bounds

ONE = ("--turns", "1")
UNIT = 1 << 10  # stands for 1M


@pytest.fixture
def repo(job):
    job.write("count", "1\n")
    job.write(".gitignore", "/data\n*.out\n")
    job.git_init()
    return job


@pytest.fixture
def small(repo):
    repo.env |= shrunken_bounds(repo, UNIT)
    return repo


@pytest.fixture
def store_of(job, run_program):
    def store(name):
        (job.state / "jobs" / name).mkdir(parents=True, exist_ok=True)
        return Store(job.state / "jobs" / name, Git(run_program), job.folder)

    return store


def fill(files):
    """A shell command that writes new ignored data, 45 units a file."""
    return f"mkdir -p data; for n in $(seq {files}); do head -c {45 * UNIT} /dev/urandom > data/$n; done"


def stored(job):
    return sum(path.stat().st_size for path in job.state.rglob("*.pack"))


def test_31000_ignored_files_hide_neither_new_work_nor_a_plans_progress(repo):
    for folder in range(3100):
        os.makedirs(repo.folder / f"data/{folder}")
        for name in range(10):
            os.link(repo.folder / ".gitignore", repo.folder / f"data/{folder}/{name}")
    repo.write("PLAN.md", "- [ ] one\n- [ ] two\n")
    tick = (
        "{ [ $LOOPGUARD_CYCLE = 1 ] && printf -- '- [x] one\\n- [ ] two\\n' || printf -- '- [x] one\\n- [x] two\\n'; }"
    )
    agent = f"mkdir -p pkg; echo work > pkg/$LOOPGUARD_CYCLE.py; {tick} > PLAN.md"
    assert repo.run("--plan", "PLAN.md", "--stagnation", "1", command=agent).verdict == (0, "done")
    assert (repo.cli("restore", "0").code, repo.read("pkg/2.py")) == (0, "")
    assert (repo.cli("restore", "best").code, repo.read("pkg/2.py")) == (0, "work\n")


def test_ignored_files_among_the_others_hide_nothing(repo, store_of, monkeypatch):
    monkeypatch.setattr(scanner, "MOST_UNTRACKED", 10)
    for name in (*(f"cases/{number}/log.out" for number in range(15)), *(f"pkg/{number}.out" for number in range(15))):
        repo.write(name, "1")
    repo.write("pkg/deep/new.py", "1")
    files = Scanner(str(repo.folder), store_of("a")).take().visible.files()
    assert {path for path in files if path.startswith("pkg/")} == {"pkg/deep/new.py"}


@pytest.mark.parametrize(
    ("room", "saved"), [(120, {"count"}), (180, {"count", "new"}), (220, {"count", "new", "a.out"})]
)
def test_room_goes_to_tracked_files_then_to_new_ones_then_to_ignored_ones(repo, store_of, monkeypatch, room, saved):
    monkeypatch.setattr(contents, "MOST_NEW_BYTES", room)
    for name, size in (("count", 100), ("new", 60), ("a.out", 30)):
        repo.write(name, "x" * size)
    files = Scanner(str(repo.folder), store_of("a")).take().files()
    assert {path for path, entry in files.items() if not entry.is_left_out} == {".gitignore", *saved}


def test_four_jobs_of_a_folder_store_its_content_once(small, shell):
    shell(fill(5))
    for name in "abcd":
        assert "left out" not in small.run(*ONE, "--name", name, command="rm data/1").stderr
        assert small.cli("restore", "lost", "--name", name).code == 0
    assert 225 * UNIT < stored(small) < 235 * UNIT


def test_an_only_copy_outlives_the_runs_that_fill_the_store(small):
    small.write("draft", "mine\n")
    small.write("notes.out", "mine\n")
    first = small.run(*ONE, command="rm draft; echo theirs > notes.out").summary["run"]
    told = ""
    for name in ("default", "other") * 4:
        told += small.run(*ONE, "--name", name, command=fill(4)).stderr
        assert stored(small) < 1024 * UNIT
    assert ("to make room" in told, "left out" in told) == (True, False)
    offer = re.search("bring your files back: loopguard (.*)", small.cli("report", "--run", first).stdout)[1]
    assert small.cli(*offer.split()).code == small.cli("restore", "0", "--run", first, "--", "notes.out").code == 0
    assert (small.read("draft"), small.read("notes.out")) == ("mine\n", "mine\n")


def test_the_bound_is_on_all_folders_together(small):
    for number in range(7):
        (folder := small.root / f"folder{number}").mkdir()
        assert "left out" not in small.run(*ONE, command=fill(4), cwd=folder).stderr
        assert stored(small) < 1024 * UNIT


def test_a_file_that_the_user_writes_in_a_reverted_cycle_is_named_and_never_pruned(small, shell):
    agent = f"echo -1 > count; {fill(1)}; if [ $LOOPGUARD_CYCLE = 1 ]; then echo mine > NOTES.md; fi"
    flags = ("--progress", "cat count", "--on-regress", "revert", "--stagnation", "off", "--turns", "46")
    told = small.run(*flags, command=agent).stderr
    assert (small.read("NOTES.md"), "to make room" in told) == ("", True)
    for number in range(2, 2 + RUNS_KEPT):
        (small.runs()[0].parent / f"{number}.between").mkdir()
    small.run(*ONE, "--fresh", command="true")
    shell(re.search("removed NOTES.md. If one was yours: (.*)PATH", told)[1] + "NOTES.md")
    assert small.read("NOTES.md") == "mine\n"


def test_nothing_is_pruned_that_another_job_is_using_or_has_saved(repo, store_of):
    one, other, path = store_of("a"), store_of("b"), str(repo.write("draft", "mine\n"))
    Scanner(str(repo.folder), other).take()
    taken = NamedFiles(one).take([path])
    with pytest.raises(BlockingIOError):
        pruning.tidy(other)
    record = SavedRecord(one, one.job, "kept")
    record.save(files=taken)
    one.release()
    pruning.tidy(other)
    assert other.losses == 1
    os.unlink(path)
    assert put(record.load()["files"], [path]).skipped == {}
    assert repo.read("draft") == "mine\n"
