"""Writing a snapshot's files back. What is replaced is saved first, so that it can be undone, also after a crash.

Some files are only sound together, such as `app.db` and `app.db-wal`. They are known by two facts: the name of one is
that of another with `-` or `.` and more, and both are binary, though a log may be empty. Such a group is put back whole
or not at all.
"""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from loopguard.workspace.contents import read_file
from loopguard.workspace.files import (
    is_folder,
    is_missing,
    lineage,
    make_folder,
    remove,
    replacing,
    status,
    writing_in,
)
from loopguard.workspace.objects import Change, Entry
from loopguard.workspace.snapshot import Snapshot

_START = 8000  # as for git, a file is binary if it has a NUL among this many bytes


class Put(NamedTuple):
    changes: list[Change]  # those that were made
    skipped: dict[str, str]  # the paths that are not as wanted, and why


def put(
    target: Snapshot, paths: Iterable[str], before_writing: Callable[[Snapshot, list[str]], object] | None = None
) -> Put:
    """Make these paths as they are in `target`, and touch no other. A folder is removed only if it is empty.

    `before_writing` is told what is about to be replaced: to put that snapshot at those paths undoes this.
    """
    paths = set(paths)
    skipped: dict[str, str] = {}
    changes = list(_plan(target, paths, skipped))
    files = {path: new.id for path, _, new in changes if new and not new.is_folder}
    contents = target.store.read(files.values())
    for path in (path for path, id_ in files.items() if id_ not in contents):
        skipped[path] = "its copy is gone: it was pruned, or was committed and is no longer in the project's repository"
    groups = groups_of(target, [change.path for change in changes if change.letter])
    skipped |= _in_use(target, changes, groups)
    for group in groups:
        skipped |= _held_back(target, group, paths, changes, skipped)
    changes = [change for change in changes if change.path not in skipped]
    if not any(change.letter or change.new or _is_empty(target.on_disk(change.path)) for change in changes):
        return Put([], skipped)
    if before_writing:
        touched = {change.path for change in changes}
        unchanged = {path: target.get(path) for group in groups if group & touched for path in group - touched}
        before = {path: old for path, old, _ in changes if old}
        before_writing(Snapshot.of(target.store, unchanged | before, target.top), sorted(touched))
    _wait_for_a_new_second(target, changes, contents)
    _apply(target, changes, contents, skipped)
    return Put([change for change in changes if change.path not in skipped], skipped)


def with_companions(target: Snapshot, paths: Collection[str]) -> set[str]:
    """These paths, and those that belong with one of them."""
    return set(paths).union(*groups_of(target, paths))


def groups_of(target: Snapshot, paths: Iterable[str]) -> list[set[str]]:
    """The groups of files that these paths are in, of what is on disk and what is in `target`."""
    by_folder = defaultdict(set)
    for path in paths:
        by_folder[path[: path.rfind("/") + 1]].add(path)
    return [group for prefix, inside in by_folder.items() for group in _groups_in(target, prefix, inside)]


def _groups_in(target: Snapshot, prefix: str, paths: set[str]) -> Iterator[set[str]]:
    names = set(target.listing(prefix))
    with suppress(OSError):
        names.update(os.listdir(target.on_disk(prefix)))
    longer: dict[str, set[str]] = defaultdict(set)
    for name in names:
        for shorter in names.intersection(name[: separator.start()] for separator in re.finditer(r"[-.]", name)):
            longer[prefix + shorter].add(prefix + name)
    for main, others in longer.items():
        if (main in paths or others & paths) and b"\0" in _start_of(target, main):
            starts = {path: _start_of(target, path) for path in others}
            group = {main} | {path for path, start in starts.items() if b"\0" in start or not start}
            if len(group) > 1 and group & paths:
                yield group


def _start_of(target: Snapshot, path: str) -> bytes:
    """The first bytes of a file on disk, or else in `target`. What has no copy counts as binary, a folder as text."""
    found, entry = status(target.on_disk(path)), target.file(path)
    if found and stat.S_ISREG(found.st_mode):
        with suppress(OSError), open(target.on_disk(path), "rb") as file:
            return file.read(_START)
    if entry is None or (found and stat.S_ISDIR(found.st_mode)):
        return b"text"
    content = target.read(path)
    return b"\0" if content is None else content[:_START]


def _plan(target: Snapshot, paths: set[str], skipped: dict[str, str]) -> Iterator[Change]:
    """Save what is at each path. Yield the changes to make, a folder before what it holds."""
    for path in sorted(paths):
        new, on_disk = target.get(path), target.on_disk(path)
        is_reached = _obstacle(target, path) is None
        found = status(on_disk) if is_reached else None
        if is_reached and found is None and not is_missing(on_disk):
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
            old = read_file(on_disk, found, target.store)
        if old and old.is_left_out:
            skipped[path] = "what is there now is too large or unreadable to be saved first. Move it away"
        elif old != new:
            yield Change(path, old, new)


def _in_use(target: Snapshot, changes: list[Change], groups: list[set[str]]) -> dict[str, str]:
    """The files that a live process has open. It would go on with the old file, and what it wrote would be lost.

    A text file that is only being read, as by a pager, may be replaced.
    """
    replaced = {path for path, old, _ in changes if old and stat.S_ISREG(old.mode)}
    paths = {target.on_disk(path): path for path in replaced.union(*groups)}
    if not paths:
        return {}
    import psutil  # it is slow to load, and most commands put nothing back

    in_use = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                path = paths.get(file.path)
                if path and (getattr(file, "mode", None) != "r" or b"\0" in _start_of(target, path)):
                    in_use[path] = f"{process.name()} (process {process.pid}) has it open. End that, and repeat this"
    return in_use


def _held_back(
    target: Snapshot, group: set[str], paths: set[str], changes: list[Change], skipped: dict[str, str]
) -> dict[str, str]:
    """The changes to a group, if one of its files would not be as in `target` afterwards."""
    for member in sorted(group):
        if member in skipped or (member not in paths and not _is_as_in(target, member)):
            why = f"it belongs with {member}, which stays as it is"
            return {path: why for path, *_ in changes if path in group and path not in skipped}
    return {}


def _is_as_in(target: Snapshot, path: str) -> bool:
    wanted, found = target.get(path), status(target.on_disk(path))
    if wanted is None or found is None:
        return wanted is None and found is None
    return wanted == (Entry.left_out(found) if wanted.is_left_out else read_file(target.on_disk(path), found, None))


def _wait_for_a_new_second(target: Snapshot, changes: list[Change], contents: dict[str, bytes]) -> None:
    """Python takes a file with the same size and second of change for the one that it has compiled, and runs that."""
    for path, _, new in changes:
        found = status(target.on_disk(path)) if path.endswith(".py") else None
        now = time.time()
        if new and found and found.st_size == len(contents.get(new.id, b"")) and int(found.st_mtime) == int(now):
            time.sleep(1.02 - now % 1)  # files are stamped by a clock that lags a little
            return


def _apply(target: Snapshot, changes: list[Change], contents: dict[str, bytes], skipped: dict[str, str]) -> None:
    """Remove from the inside out, then write from the outside in."""
    for path, old, new in reversed(changes):
        on_disk = target.on_disk(path)
        if old and old.is_folder and not (new and new.is_folder):
            with suppress(OSError), writing_in(os.path.dirname(on_disk)):  # it stays if it holds anything else
                os.rmdir(on_disk)
        elif old and not old.is_folder and (new is None or new.is_folder):
            try:
                remove(on_disk)
            except OSError as error:
                skipped[path] = str(error.strerror)
    for path, _, new in changes:
        if new and path not in skipped and (fault := _write(target, path, new, contents.get(new.id, b""))):
            skipped[path] = fault
    for path, _, new in reversed(changes):  # last, as a folder may be read-only
        if new and new.is_folder and path not in skipped:
            with suppress(OSError):
                os.chmod(target.on_disk(path), stat.S_IMODE(new.mode))


def _write(target: Snapshot, path: str, entry: Entry, content: bytes) -> str | None:
    """Return why not, if it cannot be written."""
    on_disk = target.on_disk(path)
    if obstacle := _obstacle(target, path):
        return f"{obstacle} is no longer a folder"
    try:
        if entry.is_folder:
            make_folder(on_disk, 0o700)
            os.chmod(on_disk, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
        elif is_folder(on_disk):
            return "a folder with other files is in its place"
        else:
            with replacing(on_disk) as draft:
                if stat.S_ISLNK(entry.mode):
                    os.symlink(content, draft)
                else:
                    _write_new(draft, content, entry.mode)
    except OSError as error:
        return str(error.strerror)
    return None


def _write_new(path: str, content: bytes, mode: int) -> None:
    """Nobody else can read the file until it has its mode."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        file.flush()  # a later write would clear the set-user-id bit
        os.fchmod(file.fileno(), stat.S_IMODE(mode))


def _is_empty(folder: str) -> bool:
    return os.access(folder, os.R_OK) and not os.listdir(folder)


def _obstacle(target: Snapshot, path: str) -> str | None:
    """A file or a link that stands where a folder above the path should. Nothing is read or written through it."""
    for above in reversed(list(lineage(path.rpartition("/")[0]))):
        found = status(target.on_disk(above))
        if found and not stat.S_ISDIR(found.st_mode):
            return above
    return None
