"""Turning files into entries of a snapshot, within the bounds on size."""

import os
import shutil
import stat
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from loopguard.workspace.files import status
from loopguard.workspace.objects import Entry, object_id
from loopguard.workspace.store import Store, size_of_all

LARGEST_FILE = 50 << 20
LARGEST_REPLACED = 512 << 20  # `put` leaves a larger file as it is, since it could not be saved first
MOST_NEW_BYTES = 256 << 20  # in one snapshot
LARGEST_STATE = 1 << 30  # all the stores of the state folder together
_PARTS_OF_FREE_DISK = 20  # one snapshot takes one at most, which is too little for `min_free` to stop the run
_SMALL_IGNORED = 64  # one part in this many of a snapshot's room is for ignored files even in a full state folder


def read_file(path: str, found: os.stat_result, store: Store | None, largest: int = LARGEST_REPLACED) -> Entry:
    """The entry of a file or a link, with a copy in the store if one is given. What cannot be read is left out."""
    data = _content(path, found, largest)
    if data is None:
        return Entry.left_out(found)
    mode = stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else found.st_mode
    return Entry(mode, store.add("blob", data) if store else object_id("blob", data))


def id_of_file(path: str) -> str | None:
    """The id of a file's or a link's content; None if there is none that could be saved."""
    found = status(path)
    entry = found and read_file(path, found, None)
    return entry.id if entry and not entry.is_left_out else None


def save_files(
    store: Store, top: str, files: Mapping[str, os.stat_result], tracked: Container[str], ignored: Container[str]
) -> Iterator[tuple[str, Entry]]:
    """Copy files until the room is used up: tracked ones first and ignored ones last, and of each kind the smallest.

    Only ignored files give way to the bound on the state folder. If that is full of copies that must stay, source is
    still saved.
    """
    room = min(MOST_NEW_BYTES, shutil.disk_usage(store.job).free // _PARTS_OF_FREE_DISK)
    in_order = sorted(files, key=lambda path: (path in ignored, path not in tracked, files[path].st_size))
    for are_ignored, paths in groupby(in_order, key=ignored.__contains__):
        if are_ignored and store.saves:
            store.flush()
            room = min(room, max(LARGEST_STATE - size_of_all(store.path), MOST_NEW_BYTES // _SMALL_IGNORED))
        for path in paths:
            entry = read_file(os.path.join(top, path), files[path], store, min(LARGEST_FILE, room))
            if not entry.is_left_out:
                room -= files[path].st_size
            yield path, entry


def _content(path: str, found: os.stat_result, largest: int) -> bytes | None:
    with suppress(OSError):
        if stat.S_ISLNK(found.st_mode):
            return os.fsencode(os.readlink(path))
        if stat.S_ISREG(found.st_mode) and found.st_size <= largest:
            return _read(path, found.st_size, largest)
    return None


def _read(path: str, size: int, largest: int) -> bytes | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.read(descriptor, size + 1)
        while len(data) != size and len(data) <= largest and (more := os.read(descriptor, 1 << 20)):
            data += more  # it is being written
        return data if len(data) <= largest else None
    finally:
        os.close(descriptor)
