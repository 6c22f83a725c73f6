"""Turning files into entries of a tree, within the bounds on size, and asking git what need not be copied."""

import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from loopguard.project.git import Git, GitError
from loopguard.workspace.files import status
from loopguard.workspace.objects import Entry, object_id
from loopguard.workspace.repository import Repository, ignored_by
from loopguard.workspace.stamps import Stamps
from loopguard.workspace.store import Store

LARGEST_FILE = 50 << 20
LARGEST_REPLACED = 512 << 20  # a restore leaves a larger file as it is, since it could not be saved first
MOST_NEW_BYTES = 256 << 20  # in one checkpoint
LARGEST_STORE = 1 << 30
_PARTS_OF_FREE_DISK = 20  # one checkpoint takes one at most, which is too little for `min_free` to stop the run
# A project of up to this many files is copied whole, but for its large ones. Beyond that, what is committed is read
# from its own repository when needed.
MOST_FILES_COPIED = 1000
_LARGE = 4 << 20


class UnreadFile(NamedTuple):
    """A file or a link that is new, or may have changed."""

    path: str  # from the job's folder
    status: os.stat_result


def save_file(store: Store, path: str, found: os.stat_result, largest: int) -> Entry:
    """Copy a file or a link into the store. One that is too large or cannot be read is left out."""
    data = _content(path, found, largest)
    if data is None:
        return Entry.left_out(found)
    return Entry(stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else found.st_mode, store.add("blob", data))


def id_of_file(path: str, largest: int = LARGEST_REPLACED) -> str | None:
    """The id that a file or a link would have in the store; None if there is none that could be saved."""
    found = status(path)
    data = _content(path, found, largest) if found else None
    return None if data is None else object_id("blob", data)


class Contents:
    """The files of a job's folder, by their paths from it. Where git fails, more is copied and less is shown."""

    def __init__(
        self, folder: str, repository: Repository | None, store: Store, stay_responsive: Callable[[], None]
    ) -> None:
        self.tracked: dict[str, str] = {}
        self.borrowed: dict[str, str] = {}  # the ids of files that only the user's repository holds
        self.is_unsure_of_ignored = False  # git failed, and paths were taken for ignored
        self._folder = folder
        self._repository = repository
        self._store = store
        self._stay_responsive = stay_responsive
        self._packs_seen: Stamps | None = None
        self.asked_at = time.time_ns()  # when `borrowed` was true
        if repository:
            with suppress(GitError):
                self.tracked = repository.tracked()
                ids = {path: id_ for path, id_ in self.tracked.items() if id_}
                if len(ids) <= MOST_FILES_COPIED:
                    ids = {path: id_ for path, id_ in ids.items() if self._is_large(path)}
                self.borrowed = repository.committed(ids, store) if ids else {}

    def ignored(self, paths: list[str]) -> set[str]:
        """The paths that git ignores. Outside a repository, the folder's own `.gitignore` still counts."""
        if self._repository:
            with suppress(GitError):
                return ignored_by(self._repository.git, paths)
        if not os.path.exists(os.path.join(self._folder, ".gitignore")):
            return set()
        try:
            return ignored_by(self._store.git(self._folder, GIT_WORK_TREE=self._folder), paths)
        except GitError:
            self.is_unsure_of_ignored = True
            return set(paths)

    def has_tracked_files(self, folder: str) -> bool:
        """Whether the repository that is nearest above a folder tracks anything in it."""
        try:
            return bool(Git(self._store.run_program, f"{self._folder}/{folder}").data("ls-files"))
        except GitError:
            return True

    def save(self, files: list[UnreadFile]) -> dict[str, Entry]:
        """Copy files in this order, until the checkpoint, the store or their share of the free disk is full."""
        if not files:
            return {}
        store, entries = self._store, {}
        room = min(MOST_NEW_BYTES, shutil.disk_usage(store.path).free // _PARTS_OF_FREE_DISK)
        if store.saves:
            room = min(room, LARGEST_STORE - store.size)
        for path, found in files:
            self._stay_responsive()
            entries[path] = entry = save_file(store, f"{self._folder}/{path}", found, min(LARGEST_FILE, room))
            if not entry.is_left_out:
                room -= found.st_size
        return entries

    def copy_if_repository_is_gone(self) -> None:
        """If the user's repository was deleted or made anew, copy the borrowed files that are still in the folder."""
        repository = self._repository
        if not (repository and self.borrowed) or (self._packs_seen and self._packs_seen.hold()):
            return
        self._packs_seen = Stamps.take([os.path.join(repository.objects, "pack")], time.time_ns())
        try:
            repository.git.text("cat-file", "-e", next(iter(self.borrowed.values())))
        except GitError:
            files = [UnreadFile(path, found) for path in self.borrowed if (found := status(f"{self._folder}/{path}"))]
            self.save(sorted(files, key=lambda file: file.status.st_size))
            self.borrowed = {}

    def _is_large(self, path: str) -> bool:
        found = status(f"{self._folder}/{path}")
        return found is not None and found.st_size > _LARGE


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
