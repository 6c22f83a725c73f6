"""Taking, comparing and putting back snapshots, with no run around them."""

import os
import random
import shutil

import pytest

from loopguard.core.calls import Finished
from loopguard.project.git import Git
from loopguard.workspace.put import put
from loopguard.workspace.scanner import NamedFiles, Scanner
from loopguard.workspace.snapshot import SavedRecord
from loopguard.workspace.store import Store
from tests.support.trees import snapshot as on_disk

NO_GIT = Git(lambda *_, **__: Finished(127, b"", b"", "is not installed"))


@pytest.fixture
def new_store(job):
    (job.state / "jobs/job").mkdir(parents=True)
    return lambda: Store(job.state / "jobs/job", NO_GIT, job.folder)


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def change_something(folder, dice):
    path = folder
    for _ in range(dice.randint(1, 3)):
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir()
        path /= dice.choice("abc")
    kind = dice.choice(["file", "file", "folder", "link", "nothing", "mode"])
    if kind == "mode" and path.exists() and not path.is_symlink():
        path.chmod(dice.choice([0o700, 0o750, 0o755]))
        return
    remove(path)
    if kind == "file":
        path.write_text(str(dice.random()))
    elif kind == "folder":
        path.mkdir()
    elif kind == "link":
        path.symlink_to(dice.choice(["..", "a", "nowhere"]))


@pytest.mark.parametrize("seed", range(8))
def test_a_scanner_that_follows_a_folder_agrees_with_a_new_one_and_each_snapshot_can_be_put_back(job, new_store, seed):
    dice, store, top = random.Random(seed), new_store(), str(job.folder)
    scanner, taken = Scanner(top, store), []
    for _ in range(25):
        for _ in range(dice.randint(1, 4)):
            change_something(job.folder, dice)
        taken.append((scanner.take(), on_disk(job.folder)))
        assert taken[-1][0] == Scanner(top, store).take()
    for target, files in dice.sample(taken, 5):
        assert put(target, [change.path for change in scanner.take().diff(target)]).skipped == {}
        assert (on_disk(job.folder), scanner.take()) == (files, target)


def test_named_files_come_back_from_a_saved_snapshot_wherever_they_lie(job, new_store):
    paths = [str(job.write(name, name).resolve()) for name in ("../outside", "node_modules/x/test.js")]
    absent = str(job.folder / "conftest.py")
    before, record = on_disk(job.root, ("state",)), job.state / "jobs/job"
    store = new_store()
    SavedRecord(store, record, "baseline").save(files=NamedFiles(store).take([*paths, absent]))
    os.unlink(paths[0])
    for name in ("node_modules/x/test.js", "conftest.py"):
        job.write(name, "changed")
    saved = SavedRecord(new_store(), record, "baseline").load()["files"]
    changes = saved.diff(NamedFiles(saved.store).take([*paths, absent]))
    assert {change.path: change.letter for change in changes} == {paths[0]: "D", paths[1]: "M", absent: "A"}
    put(saved, [change.path for change in changes])
    assert on_disk(job.root, ("state",)) == before
