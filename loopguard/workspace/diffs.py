"""The differences between snapshots or commits, line by line, and the work that a report tells of, step by step."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from loopguard.core.changes import FileChange, Work, WorkStep
from loopguard.core.secrets import is_secret_file
from loopguard.core.words import first_few
from loopguard.project.git import Git
from loopguard.project.packages import dependencies_in, is_manifest
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.objects import Change
from loopguard.workspace.repository import OWN_COMMIT
from loopguard.workspace.restore import is_among
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.worktree import Worktree

_PATHS_A_CALL = 300
_MOST_NAMED = 30  # manifests, and packages of one
_LONGEST_PATCH, _ALL_PATCHES = 30_000, 1_000_000  # characters
_NOT_SHOWN = "ignored or secret, so it is not shown"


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


def between_commits(git: Git, old: str, new: str, *, patch: bool) -> list[FileChange]:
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


def between(history: History, old: str, new: str, *, patch: bool, only: Sequence[str] = ()) -> list[FileChange]:
    """`describe` for two checkpoints of a run. Of one that holds only some files, only those are compared."""
    checkpoints = (history.checkpoints[old], history.checkpoints[new])
    before, after = map(history.snapshot, checkpoints)
    changes = [change for change in before.changed_files(after) if is_among(change.path, only)]
    for paths in (set(checkpoint.paths) for checkpoint in checkpoints if not checkpoint.is_whole):
        changes = [change for change in changes if change.path in paths]
    return describe(before, after, changes, patch=patch, named=only, start=history.snapshot(history.whole[0]))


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
            found.append(f"{path}: {first_few(names, most=_MOST_NAMED)}")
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


# The work of a run or of a branch


def _bounded(compare: Callable[..., list[FileChange]], *, patch: bool) -> Callable[[WorkStep], list[FileChange]]:
    """Bound the patches of one report. A long one is left out whole, since a secret that is cut cannot be masked."""
    room = _ALL_PATCHES if patch else 0

    def files_of(step: WorkStep) -> list[FileChange]:
        nonlocal room
        fitted = []
        for file in compare(step.old, step.new, patch=room > 0):
            fitted.append(file if len(file.patch) <= min(room, _LONGEST_PATCH) else file._replace(patch=""))
            room -= len(fitted[-1].patch)
        return fitted

    return files_of


def work_of_run(history: History, *, patch: bool) -> Work | None:
    """From the baseline to the last checkpoint. None if the run has no two."""
    whole = history.whole
    if len(whole) < 2:
        return None
    first, last = whole[0], whole[-1]
    start = [f"commit {first.head[:10]}"] if first.head else []
    if first.checked_out and first.checked_out not in start:
        start.append(f"on {first.checked_out}")
    place = f", at {' '.join(start)}" if start else ""
    return Work(
        start=f"the folder as this run found it{place}",
        files=between(history, first.name, last.name, patch=False),
        command=f"loopguard diff --run {history.run_id}",
        commits=[commit for checkpoint in whole for commit in checkpoint.commits],
        steps=[_step(history, old, new) for old, new in pairwise(whole) if new.by != "user" and _cycle_of(new)],
        between=_bounded(partial(between, history), patch=patch),
        command_for=lambda step: f"loopguard diff {step.old} {step.new} --run {history.run_id}",
    )


def _step(history: History, old: Checkpoint, new: Checkpoint) -> WorkStep:
    """Where the checkpoints between the two were dropped, it is the work of no single cycle."""
    is_one_cycle = _cycle_of(new) - _cycle_of(old) <= 1
    return WorkStep(old.name, new.name, history.run_id, _cycle_of(new) if is_one_cycle else None)


def _cycle_of(checkpoint: Checkpoint) -> int:
    """The last cycle before it: 3 for `3`, `after-3` and `before-4`."""
    digits = re.search(r"\d+", checkpoint.name)
    return int(digits[0]) - checkpoint.name.startswith("before-") if digits else 0


def work_of_branch(worktree: Worktree, runs: Iterable[History], *, patch: bool) -> Work | None:
    """All that a merge would bring. None if the branch is gone or merged. `runs` are those of its job."""
    users, branch, standing = worktree.users, worktree.branch, worktree.standing()
    if standing is None or standing.is_merged:
        return None
    agents = {
        commit.partition(" ")[0]: (run.run_id, _cycle_of(checkpoint))
        for run in runs
        for checkpoint in run.whole
        for commit in checkpoint.commits
    }
    steps = list(_commits(users.git, standing.head, standing.tip, agents))
    return Work(
        start=standing.into,
        files=between_commits(users.git, standing.base, standing.tip, patch=False),
        command=f"git diff {shlex.quote(f'{standing.into}...{branch}')}",
        commits=[f"{step.new} {step.subject}" for step in steps if _known_as(step.new, agents)],
        steps=steps,
        between=_bounded(partial(between_commits, users.git), patch=patch),
        command_for=lambda step: f"git diff {step.old} {step.new}",
        is_branch=True,
        moved_on=standing.moved_on,
    )


def _commits(git: Git, head: str, tip: str, agents: dict[str, tuple[str, int]]) -> Iterator[WorkStep]:
    """loopguard's commits name their run and cycle. The agent's own are known from the checkpoints."""
    options = ("--reverse", "--topo-order", "--no-merges", "--no-show-signature", "-z", "--format=%h%n%p%n%s%n%b")
    for entry in git.fields("log", *options, f"{head}..{tip}", "--"):
        commit, parent, subject, body = entry.split("\n", 3)
        trailers = re.search(rf"(?m)^{OWN_COMMIT}(\S+)(?:\nLoopguard-Cycle: (\d+))?\s*\Z", body)
        run, cycle = (trailers[1], int(trailers[2] or 0)) if trailers else _known_as(commit, agents) or ("", 0)
        yield WorkStep(parent or head, commit, run, cycle or None, subject)


def _known_as(commit: str, agents: dict[str, tuple[str, int]]) -> tuple[str, int] | None:
    """An id may have been shorter when it was noted, since git lengthens them as a repository grows."""
    return next(filter(None, (agents.get(commit[:size]) for size in range(len(commit), 3, -1))), None)
