"""Takes in what earlier releases stored in other forms: checkpoints, and copies of protected files and of tests.

The first release's checkpoints are commits of the whole repository, under `refs/loopguard` in the user's own.

A copy was recorded as `[mode, size, digest or link's target, file of copies, offset]`. At first the last two were
absent, and each copy was a file of its own, named by its digest.
"""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopguard.project.git import GitError, under_dot_git
from loopguard.workspace.files import load_json, remove, status
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import ignored_by
from loopguard.workspace.selection import FileScope, Selection
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store
from loopguard.workspace.trial import LAST_CHECK, FolderTrial
from loopguard.workspace.users_files import CheckWrites, UsersFiles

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
            if name == "0" or not name.isdigit():
                checkpoint = checkpoint._replace(by="user", own_files=["failures.md"])
            history.add(checkpoint)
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


def migrate_protected(run: Path, store: Store) -> None:
    old = run / "protected"
    if (saved := load_json(old / "baseline.json")) is None:
        return
    folder, patterns, pinned, excluded, _first_check, *outputs = saved["scope"]
    shared = {path: copy for path, (_, copy) in saved["shared"].items()}
    selection = Selection(
        files=list(saved["files"]),
        shared=list(shared),
        reserved=saved["absent"],
        folders=list(saved["folders"]),
        **{name: saved[name] for name in ("roots", "watched", "passed_over", "suffixes")},
    )
    scope = FileScope("protect", folder, patterns, pinned, excluded)
    UsersFiles(run, scope, selection, _snapshot(old, saved["files"] | shared, store)).save()
    CheckWrites(store.job).remember(outputs[0] if outputs else (), is_allowed=True)
    remove(old)


def migrate_users_tests(store: Store) -> None:
    old = store.job / "users-tests"
    if (saved := load_json(old / "versions.json")) is None:
        return
    folder, *patterns = saved["asked_for"]
    versions = _snapshot(old, {path: copy for path, (_, copy) in saved["users"].items()}, store)
    left = None
    if saved["left"] is not None:
        left = _snapshot(old, {path: copy for path, (_, copy) in saved["left"].items()}, store)
    whole = [path for path, (part, copy) in saved["users"].items() if part == copy[2]]
    UsersFiles(store.job, FileScope("keep_passing", folder, patterns, [], []), Selection(whole), versions, left).save()
    if agents := saved["agents"]:  # the release died while the user's versions stood in their place
        FolderTrial(LAST_CHECK, folder, list(agents), versions, _snapshot(old, agents, store)).save()
    CheckWrites(store.job).remember(saved["outputs"], is_allowed=True)
    remove(old)


def _snapshot(old: Path, copies: dict[str, Any], store: Store) -> Snapshot:
    entries = {path: _entry(old / "copies", store, *copy) for path, copy in copies.items() if copy}
    return Snapshot.of(store, entries)


def _entry(copies: Path, store: Store, mode: int, size: int, content: str, name: str = "", offset: int = 0) -> Entry:
    if stat.S_ISLNK(mode):
        return Entry(stat.S_IFLNK, store.add("blob", os.fsencode(content)))
    with open(copies / (name or content), "rb") as file:
        file.seek(offset)
        return Entry(mode, store.add("blob", file.read(size)))
