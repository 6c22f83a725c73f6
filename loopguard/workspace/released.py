"""The first release's checkpoints: commits of the whole repository under `refs/loopguard` in the user's own."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from loopguard.project.git import GitError, under_dot_git
from loopguard.workspace.files import status
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import ignored_by
from loopguard.workspace.snapshot import Snapshot

_TRACE = "snapshots"  # a folder that only the first release made in a run's folder


def migrate(history: History, folder: str) -> None:
    """Copy such a run's checkpoints into the store, once. The user's refs are left, and are not needed afterwards."""
    trace = history.run / _TRACE
    if not trace.is_dir() or not under_dot_git(folder):
        return
    git, store = history.store.plain_git.at(folder), history.store
    rows = git.text("for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(parent)", history.refs).splitlines()
    found = sorted((row.split() for row in rows), key=lambda row: (int(row[0].rpartition("-")[2]), row[0].isdigit()))
    asked = "".join(f"{commit}:./\n" for _, commit, *_ in found)
    answers = git.text("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    trees = [store.add("tree", b"") if answer.endswith("missing") else answer for answer in answers]
    if trees:
        pack = git.data("pack-objects", "--quiet", "--revs", "--stdout", stdin="\n".join([*trees, ""]).encode())
        store.add_pack(pack)
    for (name, _, *head), tree in zip(found, trees, strict=True):
        if name not in history.checkpoints:
            checkpoint = Checkpoint(name, "run", folder, tree, tree, head=next(iter(head), None), released=True)
            history.add(
                checkpoint
                if name.isdigit() and name != "0"
                else checkpoint._replace(by="user", own_files=["failures.md"])
            )
    with suppress(FileNotFoundError):  # another command has just done the same
        trace.rename(history.run / f"{_TRACE}.migrated")


def adapt(history: History, target: Snapshot, paths: set[str]) -> tuple[Snapshot, set[str]]:
    """Make up for what such a checkpoint lacks: ignored files, modes, and the bytes that git's filters changed."""
    paths = paths - _ignored_in(history, target, [path for path in paths if target.get(path) is None])
    store, git, prefix = history.store, None, ""
    if under_dot_git(target.top):
        git = store.plain_git.at(target.top, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(store.path / "objects")})
        prefix = git.text("rev-parse", "--show-prefix")
    adapted = {}
    for path in paths:
        entry, found = target.get(path), status(target.on_disk(path))
        if entry is None or stat.S_ISLNK(entry.mode):
            continue
        mode, id_ = entry
        if found and stat.S_IFMT(mode) == stat.S_IFMT(found.st_mode):
            executable = (found.st_mode & 0o444) >> 2 if mode & stat.S_IXUSR else 0
            mode = found.st_mode & ~0o111 | executable
        if git and stat.S_ISREG(mode) and store.holds(id_):
            id_ = store.add("blob", git.data("cat-file", "--filters", f"--path={prefix}{path}", id_))
        adapted[path] = Entry(mode, id_)
    return target.with_changes(adapted), paths


def _ignored_in(history: History, target: Snapshot, paths: list[str]) -> set[str]:
    """The paths that were ignored when the checkpoint was taken, or are now."""
    store = history.store
    with tempfile.TemporaryDirectory(dir=history.run) as scratch:
        for rules in {str(folder / ".gitignore") for path in paths for folder in Path(path).parents}:
            if text := target.read(rules):
                os.makedirs(os.path.dirname(f"{scratch}/{rules}"), exist_ok=True)
                Path(scratch, rules).write_bytes(text)
        ignored = ignored_by(store.git(scratch, GIT_WORK_TREE=scratch), paths)
    with suppress(GitError):
        ignored |= ignored_by(store.plain_git.at(target.top), paths)
    return ignored
