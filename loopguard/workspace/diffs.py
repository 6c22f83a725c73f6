"""The differences between snapshots, line by line."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from loopguard.core.changes import CycleChanges, FileChange, RunChanges
from loopguard.core.text.secrets import is_secret_file
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.objects import Change
from loopguard.workspace.restore import is_among
from loopguard.workspace.snapshot import Snapshot

_PATHS_A_CALL = 300
_CYCLES_SHOWN, _FILES_SHOWN = 50, 20
_LONGEST_PATCH, _ALL_PATCHES = 30_000, 1_000_000  # characters, in a report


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
    paths = [change.path for change in changes if change.path not in notes]
    counts: dict[str, tuple[int, int]] = {}
    patches: dict[str, str] = {}
    for first in range(0, len(paths), _PATHS_A_CALL):
        words = ("-r", "-z", "--no-renames", old.tree, new.tree, "--", *paths[first : first + _PATHS_A_CALL])
        git = old.store.git(GIT_LITERAL_PATHSPECS="1")
        for row in git.fields("diff-tree", "--numstat", *words):
            added, removed, path = row.split("\t", 2)
            if added == "-":
                notes[path] = "binary or very large"
            else:
                counts[path] = (int(added), int(removed))
        if patch:
            patches.update(_split(git.data("diff-tree", "--raw", "--patch", *words)))
    return [
        FileChange(path, change.letter or "", *counts.get(path, (0, 0)), patches.get(path, ""), notes.get(path, ""))
        for change in changes
        for path in [change.path]
    ]


def between(
    history: History,
    old: Checkpoint,
    new: Checkpoint,
    *,
    patch: bool,
    only: Sequence[str] = (),
    most: int | None = None,
) -> list[FileChange]:
    """`describe` for two checkpoints of a run."""
    changes = changed_files(history, old, new, only)[:most]
    start = history.snapshot(history.whole[0])
    return describe(history.snapshot(old), history.snapshot(new), changes, patch=patch, named=only, start=start)


def run_changes(history: History, *, by_cycle: bool) -> RunChanges | None:
    """What the reports tell. None if the run has no two checkpoints."""
    whole = history.whole
    if len(whole) < 2:
        return None
    first, last = whole[0], whole[-1]
    files = between(history, first, last, patch=False)
    return RunChanges(
        start=first.head,
        branch=first.checked_out,
        commits=[commit for checkpoint in whole for commit in checkpoint.commits],
        files=len(files),
        added=sum(file.added for file in files),
        removed=sum(file.removed for file in files),
        cycles=list(_by_cycle(history))[::-1] if by_cycle else [],
    )


def _by_cycle(history: History) -> Iterator[CycleChanges]:
    """The latest cycles first. A long patch is left out whole, since a secret that is cut in two cannot be masked."""
    steps = [(old, new) for old, new in pairwise(history.whole) if new.name.isdigit() and old.tree != new.tree]
    room = _ALL_PATCHES
    for old, new in reversed(steps[-_CYCLES_SHOWN:]):
        changes, files = changed_files(history, old, new), []
        for file in between(history, old, new, patch=True, most=_FILES_SHOWN):
            fits = len(file.patch) <= min(room, _LONGEST_PATCH)
            files.append(file if fits else file._replace(patch=""))
            room -= len(files[-1].patch)
        if files:
            yield CycleChanges(int(new.name), old.name, files, len(changes))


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
            notes[path] = "ignored or secret, so it is not shown"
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
