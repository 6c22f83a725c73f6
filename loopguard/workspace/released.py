"""The checkpoints of 0.1.0, which are commits of the whole repository under `refs/loopguard` in the user's own."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace.files import status
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import ignored_by
from loopguard.workspace.timeline import Checkpoint, Timeline

_TRACE = "snapshots"  # a folder that only 0.1.0 made in a run's folder


def migrate(timeline: Timeline, folder: str) -> None:
    """Copy such a run's checkpoints into the store, once. The user's refs are left, and are not needed afterwards."""
    trace = timeline.run / _TRACE
    if not trace.is_dir() or not under_dot_git(folder):
        return
    git, store = Git(timeline.store.run_program, folder), timeline.store
    store.create()
    rows = git.text("for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(parent)", timeline.refs).splitlines()
    found = sorted((row.split() for row in rows), key=lambda row: (int(row[0].rpartition("-")[2]), row[0].isdigit()))
    asked = "".join(f"{commit}:./\n" for _, commit, *_ in found)
    answers = git.text("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    trees = [store.add("tree", b"") if answer.endswith("missing") else answer for answer in answers]
    if trees:
        pack = git.data("pack-objects", "--quiet", "--revs", "--stdout", stdin="\n".join([*trees, ""]).encode())
        store.add_pack(pack)
    for (name, _, *head), tree in zip(found, trees, strict=True):
        if name not in timeline.checkpoints:
            checkpoint = Checkpoint(name, "run", folder, tree, tree, head=next(iter(head), None), released=True)
            timeline.add(
                checkpoint
                if name.isdigit() and name != "0"
                else checkpoint._replace(by="user", own_files=["failures.md"])
            )
    with suppress(FileNotFoundError):  # another command has just done the same
        trace.rename(timeline.run / f"{_TRACE}.migrated")


def adapt(timeline: Timeline, target: Checkpoint, wanted: dict[str, Entry | None]) -> dict[str, Entry | None]:
    """Make up for what such a checkpoint lacks: it has no ignored files, and of a mode only the executable bit."""
    spared = _ignored_in(timeline, target, [path for path, entry in wanted.items() if entry is None])
    adapted = {}
    for path, entry in wanted.items():
        found = status(f"{target.folder}/{path}")
        if entry and found and stat.S_IFMT(entry.mode) == stat.S_IFMT(found.st_mode) != stat.S_IFLNK:
            executable = (found.st_mode & 0o444) >> 2 if entry.mode & stat.S_IXUSR else 0
            entry = entry._replace(mode=found.st_mode & ~0o111 | executable)
        if path not in spared:
            adapted[path] = entry
    return adapted


def read(timeline: Timeline, target: Checkpoint, files: dict[str, Entry]) -> dict[str, bytes]:
    """The files as git would check them out. The user's filters made these objects, so only they can turn them back."""
    store = timeline.store
    stored = store.read(entry.id for entry in files.values())
    contents = {path: stored[entry.id] for path, entry in files.items() if entry.id in stored}
    if under_dot_git(target.folder):
        git = Git(store.run_program, target.folder, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(store.path / "objects")})
        prefix = git.text("rev-parse", "--show-prefix")
        for path in contents:
            if stat.S_ISREG(files[path].mode):
                contents[path] = git.data("cat-file", "--filters", f"--path={prefix}{path}", files[path].id)
    return contents


def _ignored_in(timeline: Timeline, target: Checkpoint, paths: list[str]) -> set[str]:
    """The paths that were ignored when the checkpoint was taken, or are now."""
    store = timeline.store
    rules = {str(folder / ".gitignore") for path in paths for folder in Path(path).parents}
    entries = {path: entry for path, entry in store.look_up(target.tree, rules).items() if entry}
    texts = store.read(entry.id for entry in entries.values())
    with tempfile.TemporaryDirectory(dir=timeline.run) as scratch:
        for path, entry in entries.items():
            os.makedirs(os.path.dirname(f"{scratch}/{path}"), exist_ok=True)
            Path(scratch, path).write_bytes(texts.get(entry.id, b""))
        ignored = ignored_by(store.git(scratch, GIT_WORK_TREE=scratch), paths)
    with suppress(GitError):
        ignored |= ignored_by(Git(store.run_program, target.folder), paths)
    return ignored
