"""The ways back to a checkpoint, each a choice of paths for `put`, and the user's work that a run has destroyed."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from loopguard.core.events import FilesLost
from loopguard.core.secrets import is_secret_file, secrets_in
from loopguard.paths import is_within
from loopguard.project.git import GitError
from loopguard.project.tests import is_source_code
from loopguard.workspace import released
from loopguard.workspace.contents import id_of_file
from loopguard.workspace.files import is_missing
from loopguard.workspace.history import ChangedBy, Checkpoint, History
from loopguard.workspace.objects import Change, Entry, object_id
from loopguard.workspace.put import Put, groups_of, put, with_companions
from loopguard.workspace.repository import Repository
from loopguard.workspace.snapshot import Snapshot

_NAMED = 50


class Restored(NamedTuple):
    saved: Checkpoint | None  # of what it replaced; None if there was nothing to do
    changes: list[Change]
    skipped: dict[str, str]  # the paths that are not as wanted, and why
    left_alone: Sequence[str] = ()  # by a revert: what belongs with a file that git ignores
    unclear: Sequence[str] = ()  # left, since the user may have changed them after a crash


class Lost(NamedTuple):
    """An untracked file that is gone or overwritten, or the uncommitted edits to a tracked one."""

    path: str
    checkpoint: Checkpoint  # in which the user last had it
    entry: Entry
    is_tracked: bool
    is_replaced: bool  # since the run, by something that is not this version, the committed one or the run's


def restore(history: History, checkpoint: Checkpoint, only: Sequence[str] = ()) -> Restored:
    """Undo what the run changed after a checkpoint, or one restore. `only` limits that to some files and folders."""
    if checkpoint.is_whole:
        target, paths, unclear = _way_back(history, checkpoint, is_selective=bool(only))
    else:
        target, paths, unclear = history.snapshot(checkpoint), set(checkpoint.paths), set()

    def leads_to_named(path: str) -> bool:
        entry = target.get(path)
        return entry is not None and entry.is_folder and any(is_within(named, path) for named in only)

    paths = {path for path in paths if is_among(path, only) or leads_to_named(path)}
    if checkpoint.released:
        target, paths = released.adapt(history, target, paths)
    else:
        paths = with_companions(target, paths)
    saved, (changes, skipped) = _put_back(history, target, paths, "restore", is_selective=bool(only))
    for path in set(only) - {"."}:
        if target.get(path) is None and not any(is_within(each, path) for each in paths):
            skipped[path] = "the checkpoint has no such file. It holds no caches and no build output"
    return Restored(saved, changes, skipped, unclear=sorted(unclear - paths))


def revert(history: History, checkpoint: Checkpoint) -> Restored:
    """A restore that no person has asked for. It leaves what git ignores, and what belongs with that."""
    target, paths, unclear = _way_back(history, checkpoint, is_selective=False)
    then, now = history.snapshot(checkpoint), history.snapshot(history.whole[-1])

    def is_ignored(path: str) -> bool:
        return then.is_ignored(path) or now.is_ignored(path)

    paths, unclear = ({path for path in each if not is_ignored(path)} for each in (paths, unclear))
    left_alone = paths & set().union(*(group for group in groups_of(target, paths) if any(map(is_ignored, group))))
    paths -= left_alone
    if checkpoint.released:
        target, paths = released.adapt(history, target, paths)
    saved, (changes, skipped) = _put_back(history, target, paths, "revert")
    return Restored(saved, changes, skipped, sorted(left_alone), sorted(unclear))


def bring_back(history: History, only: Sequence[str] = ()) -> Restored:
    """Put back the user's lost files and edits, as the user last had them. What is newer stays, unless it is named."""
    lost = [each for each in lost_files(history) if is_among(each.path, only) and not each.entry.is_left_out]
    came_back = {path for earlier in history.restores for path in earlier.paths}.difference(only)
    lost = [each for each in lost if not (each.is_replaced and each.path in came_back)]
    command = f"loopguard restore lost --run {history.run_id} --"
    newer = {
        each.path: f"it has changed since the run. To replace it all the same: {command} {shlex.quote(each.path)}"
        for each in lost
        if each.is_replaced and each.path not in only
    }
    entries = {each.path: each.entry for each in lost if each.path not in newer}
    if not entries:
        return Restored(None, [], newer)
    target = history.snapshot(lost[0].checkpoint).with_changes(entries)
    saved, (changes, skipped) = _put_back(
        history, target, with_companions(target, entries), "restore", is_selective=True
    )
    return Restored(saved, changes, skipped | newer)


def edited_since(history: History, restored: Restored) -> list[str]:
    """The files that a restore replaced in another version than the run had left."""
    earlier = {path for each in history.restores if each != restored.saved for path in each.paths}
    last = history.snapshot(history.whole[-1])
    replaced = {path: old for path, old, _ in restored.changes if old and not old.is_folder and path not in earlier}
    return [path for path, old in replaced.items() if (entry := last.get(path)) is None or entry.id != old.id]


def is_among(path: str, only: Sequence[str]) -> bool:
    """Whether a path is one of `only` or lies in one. With none given, every path is."""
    return not only or any(top == "." or is_within(path, top) for top in only)


def _way_back(history: History, checkpoint: Checkpoint, *, is_selective: bool) -> tuple[Snapshot, set[str], set[str]]:
    """What to put back, the paths that the run or an earlier restore has changed, and those that are unclear.

    A path is unclear if it changed only in a cycle that crashed, or since. A person who names it settles that.
    """
    changes: dict[str, Entry | None] = {}  # what each path held before the run first changed it
    unclear: set[str] = set()
    for start, end in history.spans(checkpoint):
        spared = set() if is_selective else set(end.changed_after_crash)
        unclear |= spared
        for path, old, _ in history.diff(start, end) if end.by != "user" else ():
            if path not in spared:
                changes.setdefault(path, old)
    then = history.snapshot(checkpoint)
    # What the user added after the checkpoint, and the run then changed, goes back to the user's version.
    target = then.with_changes({path: old for path, old in changes.items() if old and then.get(path) is None})
    restored = {path for earlier in history.restores for path in earlier.paths}
    if not is_selective:  # a file that the user chose to bring back is not deleted again
        chosen = {path for earlier in history.restores if earlier.is_selective for path in earlier.paths}
        restored -= {path for path in chosen if target.get(path) is None}
    paths = restored | changes.keys()
    return target, paths, unclear - paths


def _put_back(
    history: History, target: Snapshot, paths: Collection[str], by: ChangedBy, *, is_selective: bool = False
) -> tuple[Checkpoint | None, Put]:
    """The checkpoint holds what was replaced, if anything was."""
    name = f"before-{by}-{sum(each.by == by for each in history.checkpoints.values()) + 1}"

    def save(replaced: Snapshot, touched: list[str]) -> None:
        tree = replaced.tree
        history.add(Checkpoint(name, by, target.top, tree, tree, paths=touched, is_selective=is_selective))

    outcome = put(target, paths, save)
    return history.checkpoints.get(name), outcome


# What a run has deleted or discarded, and the user's own repository cannot give back


def lost_event(history: History) -> FilesLost:
    """What the journal keeps of `lost_files`."""
    lost = [each for each in lost_files(history) if not each.is_replaced]
    unsaved = [each.path for each in lost if each.entry.is_left_out]
    copies = [each for each in lost if not each.entry.is_left_out]
    saved = [each.path for each in copies if not each.is_tracked]
    edits = [each.path for each in copies if each.is_tracked]
    names = {each.checkpoint.name for each in copies}
    return FilesLost(
        saved=tuple(saved[:_NAMED]),
        saved_count=len(saved),
        checkpoint=names.pop() if len(names) == 1 else None,
        unsaved=tuple(unsaved[:_NAMED]),
        unsaved_count=len(unsaved),
        edits=tuple(edits[:_NAMED]),
        edits_count=len(edits),
    )


def lost_files(history: History) -> list[Lost]:
    """The user's last version of each file that the run then changed or deleted, if that has not come back since."""
    if not history.whole:
        return []
    baseline = history.whole[0]
    last_edited_in: dict[str, str] = {}
    replaced: dict[str, Entry | None] = {}
    for start, end in history.spans(baseline):
        for path, old, _ in history.diff(start, end):
            if end.by == "user":
                last_edited_in[path] = end.name
                replaced.pop(path, None)
            else:
                replaced.setdefault(path, old)
    versions: dict[str, dict[str, Entry]] = defaultdict(dict)  # by the checkpoint that has them
    for path, entry in replaced.items():
        if entry and not entry.is_folder:
            versions[last_edited_in.get(path, baseline.name)][path] = entry
    lost = (each for name, files in versions.items() for each in _lost_of(history, history.checkpoints[name], files))
    return sorted(lost, key=lambda each: each.path)


def committed(history: History, checkpoint: Checkpoint, paths: Collection[str]) -> dict[str, str | None]:
    """As `Repository.in_commit`, for a checkpoint of the user's: over the job's repository and those inside it."""
    found: dict[str, str | None] = {}
    for prefix, commit in [("", checkpoint.head), *((f"{path}/", head) for path, head in checkpoint.inner_heads)]:
        inside = {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
        folder = os.path.normpath(f"{checkpoint.folder}/{prefix}")
        if commit and inside and (repository := Repository.around(folder, history.store.plain_git)):
            with suppress(GitError):
                found |= {prefix + path: blob for path, blob in repository.in_commit(commit, inside).items()}
    return found


def _lost_of(history: History, checkpoint: Checkpoint, files: dict[str, Entry]) -> Iterator[Lost]:
    last = history.snapshot(history.whole[-1])
    in_git = committed(history, checkpoint, files)

    @cache
    def outputs() -> set[str]:
        """It takes a diff for each check of the run, and few runs overwrite a file."""
        checks = (history.diff(start, end) for start, end in pairwise(history.whole) if end.by == "check")
        return {change.path for changes in checks for change in changes}

    for path, entry in files.items():
        on_disk, left, is_tracked = last.on_disk(path), last.get(path), path in in_git
        if is_tracked and (in_git[path] in (None, entry.id) or entry.is_left_out):
            continue
        is_rewritten = left is not None and left.id != in_git.get(path)
        if is_rewritten and (not _is_overwritten(last, path, entry, in_git.get(path)) or path in outputs()):
            continue
        if is_tracked and _id_without_crlf(history, entry) == in_git[path]:
            continue
        if is_missing(on_disk):
            yield Lost(path, checkpoint, entry, is_tracked, is_replaced=False)
        elif (present := id_of_file(on_disk)) != entry.id:
            is_replaced = present not in (in_git.get(path, ""), left.id if left else "")
            yield Lost(path, checkpoint, entry, is_tracked, is_replaced)


def _is_overwritten(last: Snapshot, path: str, entry: Entry, in_commit: str | None) -> bool:
    """Whether the run's version of a file lacks what only the user's held."""
    users, left = last.store.read([entry.id]).get(entry.id), last.read(path)
    if users is None or left is None:
        return False
    if in_commit is None:
        return not _survives(path, users, b"", left)
    with suppress(GitError):
        git = last.store.plain_git.at(os.path.dirname(last.on_disk(path)))
        return not _survives(path, users, git.data("cat-file", "blob", in_commit), left)
    return False


def _survives(path: str, users: bytes, in_commit: bytes, left: bytes) -> bool:
    """Whether the run's version is an edit of the user's: it keeps a line of theirs, or half of their words.

    A file of secrets must also keep each secret. Code is there to be rewritten, so it is lost only if it is emptied,
    as a binary file is.
    """
    if not left.strip():
        return not users.strip()
    if b"\0" in users or is_source_code(path):
        return True
    if is_secret_file(path):  # not read as a `.env`, since a key in a comment is as hard to get again
        variables = re.findall(r"""(\w+)\s*=\s*["']?([^\s"']+)""", os.fsdecode(users))
        if any(os.fsencode(secret) not in left for secret in secrets_in(variables)):
            return False
    words = _words(users) - _words(in_commit)
    lost = words - _words(left)
    lines = set(filter(_words, users.splitlines())).difference(in_commit.splitlines())
    return not lines.isdisjoint(left.splitlines()) or len(lost) <= max(len(words) / 2, 1)


def _words(text: bytes) -> set[bytes]:
    return set(re.findall(rb"[\w\x80-\xff]+", text))


def _id_without_crlf(history: History, entry: Entry) -> str:
    """Git may have checked a file out with other line ends than it stores."""
    return object_id("blob", history.store.read([entry.id]).get(entry.id, b"").replace(b"\r\n", b"\n"))
