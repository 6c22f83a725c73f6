"""The differences between snapshots, line by line."""

import os
import re
from collections.abc import Iterator, Sequence

from loopguard.core.changes import FileChange
from loopguard.core.secrets import is_secret_file
from loopguard.core.words import and_more
from loopguard.project.git import Git
from loopguard.project.packages import dependencies_in, is_manifest
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.objects import Change
from loopguard.workspace.restore import is_among
from loopguard.workspace.snapshot import Snapshot

_PATHS_A_CALL = 300
_MOST_NAMED = 30  # manifests, and packages of one
_NOT_SHOWN = "ignored or secret, so it is not shown"


def changed_files(history: History, old: Checkpoint, new: Checkpoint, only: Sequence[str] = ()) -> list[Change]:
    """The files that differ. Of a checkpoint that holds only some files, only those are compared."""
    changes = [each for each in history.diff(old, new) if each.letter and is_among(each.path, only)]
    for partial in (checkpoint for checkpoint in (old, new) if not checkpoint.is_whole):
        paths = set(partial.paths)
        changes = [change for change in changes if change.path in paths]
    return changes


def describe(
    old: Snapshot,
    new: Snapshot,
    changes: list[Change],
    *,
    patch: bool,
    named: Sequence[str] = (),
    start: Snapshot | None = None,
) -> list[FileChange]:
    """Count the changed lines, and with `patch` give them. An ignored or secret file must be `named` for that.

    So must a file that was ignored at the `start`, whatever became of `.gitignore`.
    """
    notes = _notes([old, new, start or old], changes, named)
    files = [FileChange(change.path, change.letter or "", note=notes.get(change.path, "")) for change in changes]
    return _with_lines(old.store.git(GIT_LITERAL_PATHSPECS="1"), old.tree, new.tree, files, patch=patch)


def between_commits(git: Git, top: str, old: str, new: str, *, patch: bool) -> list[FileChange]:
    """The same for two commits of the repository whose top folder is `top`."""
    git = git.at(top, {"GIT_LITERAL_PATHSPECS": "1"})
    fields = git.fields("diff-tree", "-r", "-z", "--no-renames", "--name-status", old, new, "--")
    files = [
        FileChange(path, letter.replace("T", "M"), note=_NOT_SHOWN if is_secret_file(path) else "")
        for letter, path in zip(fields[::2], fields[1::2], strict=True)
    ]
    return _with_lines(git, old, new, files, patch=patch)


def _with_lines(git: Git, old: str, new: str, files: list[FileChange], *, patch: bool) -> list[FileChange]:
    by_path = {file.path: file for file in files}
    paths = [file.path for file in files if not file.note]
    for first in range(0, len(paths), _PATHS_A_CALL):
        words = ("-r", "-z", "--no-renames", old, new, "--", *paths[first : first + _PATHS_A_CALL])
        patches = dict(_split(git.data("diff-tree", "--raw", "--patch", *words))) if patch else {}
        for row in git.fields("diff-tree", "--numstat", *words):
            added, removed, path = row.split("\t", 2)
            if file := by_path.get(path):  # a file that became a folder also selects what is in that
                counts = (0, 0) if added == "-" else (int(added), int(removed))
                note = "binary or very large" if added == "-" else file.note
                by_path[path] = FileChange(path, file.letter, *counts, patches.get(path, ""), note)
    return list(by_path.values())


def between(
    history: History, old: Checkpoint, new: Checkpoint, *, patch: bool, only: Sequence[str] = ()
) -> list[FileChange]:
    """`describe` for two checkpoints of a run."""
    changes = changed_files(history, old, new, only)
    start = history.snapshot(history.whole[0])
    return describe(history.snapshot(old), history.snapshot(new), changes, patch=patch, named=only, start=start)


def new_dependencies(old: Snapshot, new: Snapshot) -> tuple[str, ...]:
    """For each manifest that asks for packages which it did not before: `PATH: NAME, NAME`."""

    def asked_for(snapshot: Snapshot, path: str) -> set[str] | None:
        if snapshot.get(path) is None:
            return set()
        content = snapshot.read(path)
        return None if content is None else dependencies_in(path, content)

    found = []
    for path in (change.path for change in old.visible.changed_files(new.visible) if is_manifest(change.path)):
        before, after = asked_for(old, path), asked_for(new, path)
        if before is not None and after and (names := sorted(after - before)):
            found.append(f"{path}: {and_more(names[:_MOST_NAMED], len(names))}")
    return tuple(found[:_MOST_NAMED])


def _notes(snapshots: list[Snapshot], changes: list[Change], named: Sequence[str]) -> dict[str, str]:
    """The changes that have no lines to show, each with the reason."""
    store = snapshots[0].store
    store.flush()
    missing = store.missing(entry.id for change in changes for entry in change[1:] if entry and not entry.is_folder)
    notes = {}
    for path, before, after in changes:
        entries = [entry for entry in (before, after) if entry and not entry.is_folder]
        if any(entry.is_left_out for entry in entries):
            notes[path] = "too large or unreadable, so there is no copy"
        elif before and after and before.id == after.id and not (before.mode ^ after.mode) & ~0o7677:
            notes[path] = f"mode {before.mode & 0o7777:o} → {after.mode & 0o7777:o}"
        elif any(entry.id in missing for entry in entries):
            notes[path] = "its copy was pruned, or is no longer in the project's repository"
        elif path not in named and (is_secret_file(path) or any(each.is_ignored(path) for each in snapshots)):
            notes[path] = _NOT_SHOWN
    return notes


def _split(output: bytes) -> Iterator[tuple[str, str]]:
    """Each file's patch, from git's raw rows and the patches that follow them in the same order."""
    rows, _, text = output.partition(b"\0\0")
    fields = os.fsdecode(rows).split("\0")
    patches = iter(re.split(r"(?m)^(?=diff --git )", os.fsdecode(text))[1:])
    for details, path in zip(fields[::2], fields[1::2], strict=False):
        patch = next(patches, "")
        if details.endswith("T"):  # a file that became a link is a deletion and an addition
            patch += next(patches, "")
        yield path, patch
