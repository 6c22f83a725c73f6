"""Turning files into entries of a tree, within the bounds on size."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from loopguard.workspace.files import status
from loopguard.workspace.objects import Entry, object_id
from loopguard.workspace.store import Store

LARGEST_FILE = 50 << 20
LARGEST_REPLACED = 512 << 20  # a restore leaves a larger file as it is, since it could not be saved first
MOST_NEW_BYTES = 256 << 20  # in one checkpoint
LARGEST_STORE = 1 << 30
_PARTS_OF_FREE_DISK = 20  # one checkpoint takes one at most, which is too little for `min_free` to stop the run


class Found(NamedTuple):
    """A file or a link that is new, or may have changed."""

    path: str  # from the job's folder
    status: os.stat_result


def save_file(store: Store, path: str, found: os.stat_result, largest: int) -> Entry:
    """Copy a file or a link into the store. One that is too large or cannot be read is left out."""
    data = _content(path, found, largest)
    if data is None:
        return Entry.left_out(found)
    return Entry(stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else found.st_mode, store.add("blob", data))


def id_of_file(path: str) -> str | None:
    """The id that a file or a link would have in the store; None if there is none that could be saved."""
    found = status(path)
    data = _content(path, found, LARGEST_REPLACED) if found else None
    return None if data is None else object_id("blob", data)


def save_files(store: Store, folder: str, files: list[Found], pulse: Callable[[], None]) -> dict[str, Entry]:
    """Copy files in this order, until the checkpoint, the store or their share of the free disk is full."""
    if not files:
        return {}
    room = min(MOST_NEW_BYTES, shutil.disk_usage(store.path).free // _PARTS_OF_FREE_DISK)
    if store.saves:
        room = min(room, LARGEST_STORE - store.size)
    entries = {}
    for path, found in files:
        pulse()
        entries[path] = entry = save_file(store, f"{folder}/{path}", found, min(LARGEST_FILE, room))
        if not entry.is_left_out:
            room -= found.st_size
    return entries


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
