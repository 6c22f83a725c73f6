"""Putting a checkpoint's files back. What is replaced is saved first, so that it can be undone, also after a crash."""

import os
import stat
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from loopguard.workspace import released
from loopguard.workspace.contents import LARGEST_REPLACED, save_file
from loopguard.workspace.files import (
    is_folder,
    is_missing,
    is_within,
    lineage,
    make_folder,
    remove,
    replacing,
    status,
    write_new,
    writing_in,
)
from loopguard.workspace.lost import lost_files
from loopguard.workspace.objects import Change, Entry
from loopguard.workspace.timeline import ChangedBy, Checkpoint, Timeline

Wanted = dict[str, Entry | None]  # what is to be at each path


class Restored(NamedTuple):
    """What a restore did."""

    saved: Checkpoint | None  # of what it replaced; None if there was nothing to do
    changes: list[Change]
    skipped: dict[str, str]  # the paths that are not as wanted, and why


def restore(timeline: Timeline, target: Checkpoint, only: Sequence[str] = ()) -> Restored:
    """Undo what the run changed after `target`, or one restore. `only` limits that to some files and folders."""
    wanted = (
        _wanted_for(timeline, target, only) if target.is_whole else timeline.store.look_up(target.tree, target.paths)
    )
    wanted = {
        path: entry
        for path, entry in wanted.items()
        if is_among(path, only) or (entry and entry.is_folder and any(is_among(named, [path]) for named in only))
    }
    if target.released:
        wanted = released.adapt(timeline, target, wanted)
    restored = _replace(timeline, target, wanted, "restore", is_selective=bool(only))
    for path, entry in timeline.store.look_up(target.tree, set(only) - {"."}).items():
        if entry is None and not any(is_among(each, [path]) for each in wanted):
            restored.skipped[path] = "the checkpoint has no such file. It holds no caches and no build output"
    return restored


def revert(timeline: Timeline, target: Checkpoint, ignored: Container[str]) -> Restored:
    """A restore that no person has asked for. It leaves what git ignores, which may be a database that is in use."""
    wanted = {path: entry for path, entry in _wanted_for(timeline, target, ()).items() if path not in ignored}
    return _replace(timeline, target, released.adapt(timeline, target, wanted) if target.released else wanted, "revert")


def bring_back(timeline: Timeline, only: Sequence[str] = ()) -> Restored:
    """Put back the user's lost files and edits, as the user last had them."""
    lost = [each for each in lost_files(timeline) if is_among(each.path, only) and not each.entry.is_left_out]
    if not lost:
        return Restored(None, [], {})
    return _replace(
        timeline, lost[0].checkpoint, {each.path: each.entry for each in lost}, "restore", is_selective=True
    )


def edited_since(timeline: Timeline, restored: Restored) -> list[str]:
    """The files that a restore replaced in another version than the run had left."""
    earlier = {path for each in timeline.restores if each != restored.saved for path in each.paths}
    replaced = {path: old for path, old, _ in restored.changes if old and not old.is_folder and path not in earlier}
    last = timeline.store.look_up(timeline.whole[-1].tree, replaced)
    return [path for path, old in replaced.items() if (entry := last[path]) is None or entry.id != old.id]


def _replace(
    timeline: Timeline, target: Checkpoint, wanted: Wanted, by: ChangedBy, *, is_selective: bool = False
) -> Restored:
    """Make the folder hold what is wanted at these paths, and touch no other."""
    folder = target.folder
    skipped: dict[str, str] = {}
    changes = list(_plan(timeline, folder, wanted, skipped))
    files = {path: new for path, _, new in changes if new and not new.is_folder}
    contents = released.read(timeline, target, files) if target.released else _read(timeline, files)
    for path in files.keys() - contents.keys():
        skipped[path] = "that version was committed, and is no longer in the project's repository"
    changes = [change for change in changes if change.path not in skipped]
    if not any(change.letter or change.new or _is_empty(f"{folder}/{change.path}") for change in changes):
        return Restored(None, [], skipped)
    tree = timeline.store.add_tree({path: old for path, old, _ in changes if old})
    name = f"before-{by}-{sum(each.by == by for each in timeline.checkpoints.values()) + 1}"
    saved = timeline.add(
        Checkpoint(name, by, folder, tree, tree, paths=[change.path for change in changes], is_selective=is_selective)
    )
    _apply(folder, changes, contents, skipped)
    return Restored(saved, [change for change in changes if change.path not in skipped], skipped)


def is_among(path: str, only: Sequence[str]) -> bool:
    """Whether a path is one of `only` or lies in one. With none given, every path is."""
    return not only or any(top == "." or is_within(path, top) for top in only)


def _wanted_for(timeline: Timeline, target: Checkpoint, only: Sequence[str]) -> Wanted:
    changes = timeline.changed_by_run(target, with_after_crash=bool(only))
    restored = {path for earlier in timeline.restores for path in earlier.paths}
    wanted = timeline.store.look_up(target.tree, restored | changes.keys())
    # What the user added after the target, and the run then changed, goes back to the user's version.
    wanted |= {path: change.old for path, change in changes.items() if wanted[path] is None}
    # A file that the user chose to bring back is not deleted again, unless they name it.
    chosen = {path for earlier in timeline.restores if earlier.is_selective and not only for path in earlier.paths}
    return {path: entry for path, entry in wanted.items() if entry or path in changes or path not in chosen}


def _read(timeline: Timeline, files: dict[str, Entry]) -> dict[str, bytes]:
    contents = timeline.store.read(entry.id for entry in files.values())
    return {path: contents[entry.id] for path, entry in files.items() if entry.id in contents}


def _plan(timeline: Timeline, folder: str, wanted: Wanted, skipped: dict[str, str]) -> Iterator[Change]:
    """Save what is at each path. Yield the changes to make, a folder before what it holds."""
    for path, new in sorted(wanted.items()):
        is_reached = _obstacle(folder, path) is None
        found = status(f"{folder}/{path}") if is_reached else None
        if is_reached and found is None and not is_missing(f"{folder}/{path}"):
            skipped[path] = "its folder was closed to you. Repeat this once it is open"
            continue
        if new and new.is_left_out:
            if found is None or Entry.left_out(found) != new:
                skipped[path] = "the checkpoint has no copy of it, as it was too large or unreadable"
            continue
        if found is None:
            old = None
        elif stat.S_ISDIR(found.st_mode):
            old = Entry(found.st_mode, new.id if new else "")
        else:
            old = save_file(timeline.store, f"{folder}/{path}", found, LARGEST_REPLACED)
        if old and old.is_left_out:
            skipped[path] = "what is there now is too large or unreadable to be saved first. Move it away"
        elif old != new:
            yield Change(path, old, new)


def _apply(folder: str, changes: list[Change], contents: dict[str, bytes], skipped: dict[str, str]) -> None:
    """Remove from the inside out, then write from the outside in."""
    for path, old, new in reversed(changes):
        if old and old.is_folder and not (new and new.is_folder):
            # It stays if it holds anything else.
            with suppress(OSError), writing_in(os.path.dirname(f"{folder}/{path}")):
                os.rmdir(f"{folder}/{path}")
        elif old and not old.is_folder and (new is None or new.is_folder):
            try:
                remove(f"{folder}/{path}")
            except OSError as error:
                skipped[path] = str(error.strerror)
    for path, _, new in changes:
        if new and path not in skipped and (fault := _write(folder, path, new, contents.get(path, b""))):
            skipped[path] = fault
    for path, _, new in reversed(changes):  # last, as a folder may be read-only
        if new and new.is_folder and path not in skipped:
            with suppress(OSError):
                os.chmod(f"{folder}/{path}", stat.S_IMODE(new.mode))


def _write(folder: str, path: str, entry: Entry, content: bytes) -> str | None:
    """Return why not, if it cannot be written."""
    target = f"{folder}/{path}"
    if obstacle := _obstacle(folder, path):
        return f"{obstacle} is no longer a folder"
    try:
        if entry.is_folder:
            make_folder(target, 0o700)
            os.chmod(target, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
        elif is_folder(target):
            return "a folder with other files is in its place"
        else:
            with replacing(target) as draft:
                if stat.S_ISLNK(entry.mode):
                    os.symlink(content, draft)
                else:
                    write_new(draft, [content], entry.mode)
    except OSError as error:
        return str(error.strerror)
    return None


def _is_empty(folder: str) -> bool:
    return os.access(folder, os.R_OK) and not os.listdir(folder)


def _obstacle(folder: str, path: str) -> str | None:
    """A file or a link that stands where a folder above the path should. Nothing is read or written through it."""
    for above in reversed(list(lineage(os.path.dirname(path)))):
        found = status(f"{folder}/{above}")
        if found and not stat.S_ISDIR(found.st_mode):
            return above
    return None
