"""Taking snapshots: of a whole folder, or of named files.

Both remember each file's stamp, so that the next snapshot reads only what may have changed. A stamp is only ever a
reason to read a file again. It says nothing of who changed it.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from loopguard.core.secrets import is_secret_file
from loopguard.project.files import GENERATED_FOLDERS, is_build_folder, is_generated_file, is_marked
from loopguard.project.git import GitError
from loopguard.workspace.contents import read_file, save_files
from loopguard.workspace.files import is_folder, is_missing, lineage, status
from loopguard.workspace.objects import EMPTY_TREE, LEFT_OUT, Entry
from loopguard.workspace.repository import Repository, ignored_by
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store

# Past this many untracked entries, further folders are left out whole. Ignored entries are counted apart from the
# others, so that they hide nothing else.
MOST_UNTRACKED = 30_000
_MOST_LISTED = 10  # times that: untracked entries of any kind
_DEEPEST = 100
# A project of up to this many files is copied whole, but for its large ones. Beyond that, what is committed is read
# from its own repository when needed.
MOST_FILES_COPIED = 1000
_LARGE = 4 << 20

_Stamp = tuple[int, int, int]
# No program can set ctime back. The other two serve on file systems that keep none.
_stamp_of: Callable[[os.stat_result], _Stamp] = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size")
_SECOND = 1_000_000_000
_TICK = 30_000_000


class TooManyFiles(Exception):
    """The folder itself has too many entries to follow."""


class OwnFiles(NamedTuple):
    """What loopguard itself writes, which is nobody's work."""

    paths: frozenset[str] = frozenset()  # absolute
    outputs: frozenset[tuple[int, int]] = frozenset()  # device and inode of the files that stdout and stderr lead to

    @classmethod
    def with_outputs(cls, paths: Iterable[str]) -> "OwnFiles":
        """These paths, and the files that this process prints to, as under nohup."""
        found = []
        for descriptor in (1, 2):
            with suppress(OSError):
                found.append(os.fstat(descriptor))
        outputs = frozenset((each.st_dev, each.st_ino) for each in found if stat.S_ISREG(each.st_mode))
        return cls(frozenset(paths), outputs)


_NO_FILES = OwnFiles()


class NamedFiles:
    """Takes snapshots of exactly the files, links and folders that are named, wherever they lie."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: dict[str, Entry] = {}
        self._start_anew()

    def take(self, paths: Iterable[str]) -> Snapshot:
        """The paths are absolute. One that lies behind a link counts as absent."""
        store = self._store
        store.hold()
        if self._losses != store.losses:
            self._start_anew()
        entries = self._reader.entries(paths)
        if entries != self._entries:
            self._entries, self._latest = entries, Snapshot.of(store, entries)
        store.flush()
        return self._latest

    def _start_anew(self) -> None:
        self._losses = self._store.losses
        self._reader = FileReader(self._store)
        self._entries, self._latest = {}, Snapshot.of(self._store, {})


class FileReader:
    """Reads named files into a store or, without one, only works out their ids."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store
        self._seen: dict[str, tuple[_Stamp | None, Entry]] = {}

    def entries(self, paths: Iterable[str]) -> dict[str, Entry]:
        @cache
        def is_reached(folder: str) -> bool:
            return not folder or (is_reached(folder.rpartition("/")[0]) and (is_folder(folder) or not status(folder)))

        now = time.time_ns()
        found = ((path, self._entry(path, now)) for path in paths if is_reached(path.rpartition("/")[0]))
        return {path: entry for path, entry in found if entry}

    def _entry(self, path: str, now: int) -> Entry | None:
        found = status(path)
        if found is None:
            return None if is_missing(path) else Entry(LEFT_OUT, EMPTY_TREE)
        if stat.S_ISDIR(found.st_mode):
            return Entry(found.st_mode, EMPTY_TREE)
        if path not in self._seen or self._seen[path][0] != _stamp_of(found):
            self._seen[path] = (_settled_stamp(found, now), read_file(path, found, self._store))
        return self._seen[path][1]


@dataclass(slots=True)
class _Folder:
    """One folder as it was last listed."""

    mode: int = 0
    paths: list[str] = field(default_factory=list)  # absolute: the folder, then its files
    stamps: list[_Stamp | None] = field(default_factory=list)
    files: dict[str, Entry] = field(default_factory=dict)  # by name
    unread: dict[str, os.stat_result] = field(default_factory=dict)  # by path: those that are still to join `files`
    folders: set[str] = field(default_factory=set)  # their prefixes
    untracked: dict[str, bool] = field(default_factory=dict)  # by path: whether it is a folder
    new_files: int = 0  # those of them that are files, and not ignored

    def is_unchanged(self) -> bool:
        """This is most of what a snapshot costs, so no Python runs for each file."""
        try:
            return list(map(_stamp_of, map(os.lstat, self.paths))) == self.stamps
        except OSError:
            return False


_UNKNOWN = _Folder()


class Scanner:
    """Takes snapshots of a whole folder, whose path holds no link. After an exception, make a new one.

    Whether a path is ignored, generated or left out is decided once, so a rewritten `.gitignore` drops nothing. Where
    git fails or is absent, more is copied and less is shown. `stay_responsive` is called often, and may raise.

    A folder is known by its prefix: its path from the top and a slash, or nothing for the top.
    """

    def __init__(
        self, top: str, store: Store, own: OwnFiles = _NO_FILES, stay_responsive: Callable[[], None] = lambda: None
    ) -> None:
        self.repository = Repository.around(top, store.plain_git)
        self.left_out: set[str] = set()  # files and folders that are there, and have no copy
        self._unlisted: set[str] = set()  # the folders among them
        self._generated: set[str] = set()  # folders
        self.repositories: set[str] = set()  # each `.git`
        self.outputs: set[str] = set()  # where loopguard's own output goes
        self.env_files: set[str] = set()  # the `.env` files that were ever seen here
        self._top = top
        self._store = store
        self._own = own
        self._stay_responsive = stay_responsive
        self._folders: dict[str, _Folder] = {}  # each after the one that holds it
        self._trees: dict[str, tuple[str, str]] = {}  # of each folder: its tree, and the same without what is ignored
        self._untracked = self._new_files = 0
        self._ignored: set[str] = set()
        self._has_guessed_ignored = False
        self._is_first = True
        self._asked_git_at = time.time_ns()
        self._tracked, self._borrowed = self._ask_what_is_tracked()
        parents = {path.rpartition("/")[0] for path in self._tracked}
        self._tracked_folders = {prefix for parent in parents for prefix in _prefixes(parent)}
        self._users_packs: _Stamp | None = None

    @property
    def sees_all_work(self) -> bool:
        """Whether two equal snapshots mean that nothing changed, but for what git ignores."""
        return not self._has_guessed_ignored and self._unlisted <= self._ignored

    def take(self) -> Snapshot:
        """Raises `OSError` or `TooManyFiles`."""
        if not self._is_first:
            self._copy_if_repository_is_gone()
        stale = [prefix for prefix, folder in self._folders.items() if not folder.is_unchanged()]
        self._walk([""] if self._is_first else stale)
        if any(path.endswith(".gitignore") for path in self._read_files()) and not self._is_first:
            untracked = (each for folder in self._folders.values() for each in folder.untracked.items())
            self._ask_about([path for path, is_a_folder in untracked if not is_a_folder or path in self._unlisted])
            self._trees = {}
        snapshot = Snapshot(self._store, self._top, *self._trees_of(""))
        entries = ((path, self._parent_of(path).files.get(os.path.basename(path))) for path in self.left_out)
        self.left_out = {path for path, entry in entries if entry and entry.is_left_out}
        self._unlisted &= self.left_out
        self._is_first = False
        self._store.flush()
        return snapshot

    def take_if_possible(self) -> Snapshot | None:
        with suppress(GitError, OSError, TooManyFiles):
            return self.take()
        return None

    # Listing

    def _walk(self, level: list[str]) -> None:
        """List folders level by level, so that git is asked once for each, and ignored ones last."""
        postponed: list[str] = []
        while level or postponed:
            if not level:
                level, postponed = postponed, []
            known = self._folders.keys() & level
            self._ask_about([path for prefix in level for path in self._list(prefix)])
            below = [new for prefix in level for new in self._folders_to_enter(prefix, is_new=prefix not in known)]
            level = []
            for prefix in below:
                if prefix[:-1] not in self._ignored:
                    level.append(prefix)
                elif is_build_folder(f"{self._top}/{prefix[:-1]}") and not self._is_tracked_inside(prefix):
                    self._generated.add(prefix[:-1])
                else:
                    postponed.append(prefix)

    def _list(self, prefix: str) -> list[str]:
        """List a folder anew, unless it is gone, generated or left out. Return the untracked paths that are new."""
        self._stay_responsive()
        if prefix and prefix not in self._parent_of(prefix).folders:  # it went with a folder above it
            return []
        for above in _prefixes(prefix[:-1]):
            self._trees.pop(above, None)
        now, path = time.time_ns(), f"{self._top}/{prefix}"
        is_new, is_tracked = prefix not in self._folders, prefix in self._tracked_folders
        most = MOST_UNTRACKED * (1 if prefix[:-1] in self._ignored else _MOST_LISTED)
        if is_new and prefix:
            most = max(most - self._untracked, 0)
        try:
            found = os.lstat(f"{path}.")  # which fails in a folder that can be listed, and not entered
            with os.scandir(path) as listing:
                items = list(listing if is_tracked else islice(listing, most + 1))
            if is_new and prefix and not is_tracked and is_marked({item.name for item in items}.__contains__):
                self._generated.add(prefix[:-1])
                return []
            if (not is_tracked and len(items) > most) or prefix.count("/") > _DEEPEST:
                raise TooManyFiles
        except (OSError, TooManyFiles):
            if not prefix:
                raise
            self._leave_out(prefix)
            return []
        old, new = self._folders.get(prefix, _UNKNOWN), _Folder(found.st_mode, [path], [_settled_stamp(found, now)])
        self._fill(new, old, prefix, self._followed(new, prefix, items), now)
        for gone in old.folders - new.folders:
            self._forget(gone)
        self._folders[prefix] = new
        self._untracked += len(new.untracked) - len(old.untracked)
        self._new_files -= old.new_files
        return [path for path in new.untracked if path not in old.untracked]

    def _followed(self, folder: _Folder, prefix: str, items: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
        """The entries that a snapshot holds. The untracked ones among them are noted in `folder`."""
        is_generated = not GENERATED_FOLDERS.isdisjoint(prefix.split("/"))  # and listed for a tracked file's sake
        for item in items:
            path = prefix + item.name
            if item.path in self._own.paths:
                continue
            if path in self._tracked or f"{path}/" in self._tracked_folders:
                yield item
            elif item.name == ".git":
                self.repositories.add(path)
            elif not is_generated:
                is_a_folder = item.is_dir(follow_symlinks=False)
                is_cache = item.name in GENERATED_FOLDERS or path in self._generated
                if not (is_cache if is_a_folder else is_generated_file(item.name)):
                    folder.untracked[path] = is_a_folder
                    yield item

    def _fill(self, new: _Folder, old: _Folder, prefix: str, items: Iterable[os.DirEntry[str]], now: int) -> None:
        """A file is read only if it may have changed, and the user's repository does not hold it."""
        before = dict(zip(old.paths, old.stamps, strict=True))
        for item in items:
            name, path = item.name, prefix + item.name
            if item.is_dir(follow_symlinks=False) and path not in self._unlisted:
                new.folders.add(f"{path}/")
            elif found := self._status_of_file(path, item.path):
                stamp = _settled_stamp(found, now)
                new.paths.append(item.path)
                new.stamps.append(stamp)
                if name in old.files:
                    new.files[name] = old.files[name]
                    # A file that found no room stays out until it changes, or it would seem to be a cycle's work.
                    if (stamp and stamp == before.get(item.path)) or old.files[name] == Entry.left_out(found):
                        continue
                if ".env" in name and is_secret_file(path):
                    self.env_files.add(path)
                if self._is_as_committed(path, found):
                    new.files[name] = Entry(found.st_mode, self._borrowed[path])
                else:
                    new.unread[path] = found

    def _status_of_file(self, path: str, on_disk: str) -> os.stat_result | None:
        """None for what is gone or holds nothing, such as a pipe, and for loopguard's own output."""
        found = status(on_disk)
        if found is None:
            return None
        if self._own.outputs and (found.st_dev, found.st_ino) in self._own.outputs:
            self.outputs.add(path)
            return None
        return found if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) else None

    def _folders_to_enter(self, prefix: str, *, is_new: bool) -> list[str]:
        """Those that are new in a folder that has just been listed. With too many new files, that is left out."""
        if (folder := self._folders.get(prefix)) is None:
            return []
        files = (path for path, is_a_folder in folder.untracked.items() if not is_a_folder)
        folder.new_files = sum(path not in self._ignored for path in files)
        self._new_files += folder.new_files
        counted = self._new_files if is_new else folder.new_files
        if folder.new_files and counted > MOST_UNTRACKED and prefix not in self._tracked_folders:
            if not prefix:
                raise TooManyFiles
            self._leave_out(prefix)
            return []
        return sorted(below for below in folder.folders if below not in self._folders)

    def _leave_out(self, prefix: str) -> None:
        """From now on, treat a folder like a file that is too large."""
        path, parent = prefix[:-1], self._parent_of(prefix)
        self._forget(prefix)
        parent.folders.remove(prefix)
        parent.paths.append(f"{self._top}/{path}")
        parent.stamps.append(None)
        if (found := status(f"{self._top}/{path}")) and stat.S_ISDIR(found.st_mode):
            self._unlisted.add(path)
            parent.unread[path] = found

    def _parent_of(self, path: str) -> _Folder:
        return self._folders.get(path[: path.rfind("/", 0, -1) + 1], _UNKNOWN)

    def _forget(self, prefix: str) -> None:
        folder = self._folders.pop(prefix, _UNKNOWN)
        self._trees.pop(prefix, None)
        self._untracked -= len(folder.untracked)
        self._new_files -= folder.new_files
        for below in folder.folders:
            self._forget(below)

    def _read_files(self) -> list[str]:
        """Read those that the walk has left unread, and return the ones that have changed."""
        unread: dict[str, os.stat_result] = {}
        changed = []
        for folder in self._folders.values():
            if folder.unread:
                unread |= folder.unread
                folder.unread = {}
        for path, entry in self._save(unread):
            files, name = self._parent_of(path).files, path.rpartition("/")[2]
            if files.get(name) != entry:
                files[name] = entry
                changed.append(path)
            if entry.is_left_out:
                self.left_out.add(path)
        return changed

    def _save(self, files: dict[str, os.stat_result]) -> Iterator[tuple[str, Entry]]:
        for saved in save_files(self._store, self._top, files, self._tracked, self._ignored):
            self._stay_responsive()
            yield saved

    def _trees_of(self, prefix: str) -> tuple[str, str]:
        """A folder's tree, and the same without what git ignores and without the folders that hold nothing else."""
        if prefix not in self._trees:
            folder = self._folders[prefix]
            entries = dict(folder.files)
            visible = {name: entry for name, entry in entries.items() if prefix + name not in self._ignored}
            for below in filter(self._folders.__contains__, folder.folders):
                name, mode = below[len(prefix) : -1], self._folders[below].mode
                tree, visible_tree = self._trees_of(below)
                entries[name] = Entry(mode, tree)
                if visible_tree != EMPTY_TREE and below[:-1] not in self._ignored:
                    visible[name] = Entry(mode, visible_tree)
            tree = self._store.add_tree(entries)
            self._trees[prefix] = (tree, tree if visible == entries else self._store.add_tree(visible))
        return self._trees[prefix]

    # What git knows

    def _ask_what_is_tracked(self) -> tuple[dict[str, str], dict[str, str]]:
        """The tracked paths, and the ids of those files that need no copy, as the user's repository holds them."""
        tracked: dict[str, str] = {}
        if self.repository:
            with suppress(GitError):
                tracked = self.repository.tracked()
                ids = {path: id_ for path, id_ in tracked.items() if id_}
                if len(ids) <= MOST_FILES_COPIED:
                    ids = {path: id_ for path, id_ in ids.items() if self._is_large(path)}
                return tracked, self.repository.committed(ids, self._store) if ids else {}
        return tracked, {}

    def _is_as_committed(self, path: str, found: os.stat_result) -> bool:
        """Git's word holds at the first snapshot, unless the file has changed since git was asked."""
        is_borrowed = self._is_first and path in self._borrowed and stat.S_ISREG(found.st_mode)
        return is_borrowed and _settled_stamp(found, self._asked_git_at) is not None

    def _is_large(self, path: str) -> bool:
        found = status(f"{self._top}/{path}")
        return found is not None and found.st_size > _LARGE

    def _is_tracked_inside(self, prefix: str) -> bool:
        """Whether a submodule or a nested repository tracks files in a folder. The outer `.gitignore` has no say."""
        if not prefix.startswith(tuple(path.removesuffix(".git") for path in self.repositories if path != ".git")):
            return False
        try:
            return bool(self._store.plain_git.at(f"{self._top}/{prefix}").data("ls-files"))
        except GitError:
            return True

    def _ask_about(self, paths: list[str]) -> None:
        """Find out which of these git ignores."""
        unknown = set(paths) - self._ignored
        inside_ignored = {path for path in unknown if path.rpartition("/")[0] in self._ignored}
        self._ignored |= inside_ignored
        if unknown - inside_ignored:
            self._ignored |= self._ignored_by_git(unknown - inside_ignored)

    def _ignored_by_git(self, paths: set[str]) -> set[str]:
        """Outside a repository, the folder's own `.gitignore` still counts."""
        if self.repository:
            with suppress(GitError):
                return ignored_by(self.repository.git, paths)
        if not os.path.exists(f"{self._top}/.gitignore"):
            return set()
        try:
            return ignored_by(self._store.git(self._top, GIT_WORK_TREE=self._top), paths)
        except GitError:
            self._has_guessed_ignored = True
            return paths

    def _copy_if_repository_is_gone(self) -> None:
        """If the user's repository was deleted or made anew, copy the borrowed files that are still in the folder."""
        if not (self.repository and self._borrowed):
            return
        packs = status(f"{self.repository.objects}/pack")
        if packs and _stamp_of(packs) == self._users_packs:
            return
        self._users_packs = packs and _settled_stamp(packs, time.time_ns())
        try:
            self.repository.git.text("cat-file", "-e", next(iter(self._borrowed.values())))
        except GitError:
            files = {path: found for path in self._borrowed if (found := status(f"{self._top}/{path}"))}
            list(self._save(files))
            self._borrowed = {}


def _prefixes(folder: str) -> list[str]:
    """Those of a folder and of each one above it."""
    return ["", *(f"{above}/" for above in lineage(folder))]


def _settled_stamp(found: os.stat_result, looked_at: int) -> _Stamp | None:
    """The stamp, if a further write would change it: file systems stamp by the tick, and some by the second."""
    stamp = _stamp_of(found)
    tick = _TICK if stamp[0] % _SECOND else 2 * _SECOND
    return stamp if looked_at - stamp[0] > tick else None
