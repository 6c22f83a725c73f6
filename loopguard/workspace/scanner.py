"""Taking snapshots: of a whole folder, or of named files.

Both remember each file's stamp, so that the next snapshot reads only what may have changed. A stamp is only ever a
reason to read a file again. It says nothing of who changed it.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from loopguard.core.secrets import is_secret_file
from loopguard.project.files import GENERATED_FOLDERS, is_build_folder, is_generated_file, is_marked
from loopguard.project.git import GitError
from loopguard.workspace.contents import Rank, read_file, save_files
from loopguard.workspace.files import is_folder, is_missing, lineage, status
from loopguard.workspace.objects import EMPTY_TREE, LEFT_OUT, Entry
from loopguard.workspace.repository import Repository, ignored_by
from loopguard.workspace.snapshot import Snapshot, edit_tree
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
class _Listing:
    """One folder as it was last listed."""

    paths: list[str]  # absolute: the folder, then its files
    stamps: list[_Stamp | None]
    names: set[str] = field(default_factory=set)  # of its files and folders
    untracked: int = 0
    new_files: int = 0  # those of them that are files, and not ignored

    def holds(self) -> bool:
        """Whether nothing has changed. This is most of what a snapshot costs, so no Python runs for each file."""
        try:
            return list(map(_stamp_of, map(os.lstat, self.paths))) == self.stamps
        except OSError:
            return False


class _Found(NamedTuple):
    """A folder's entries, before git has been asked about them."""

    prefix: str  # its path from the top and a slash; empty for the top
    status: os.stat_result
    listed_at: int
    items: list[os.DirEntry[str]]
    untracked: dict[str, bool]  # by path: whether it is a folder


class Scanner:
    """Takes snapshots of a whole folder, whose path holds no link. After an exception, make a new one.

    Whether a path is ignored, generated or left out is decided once, so a rewritten `.gitignore` drops nothing. Where
    git fails or is absent, more is copied and less is shown. `stay_responsive` is called often, and may raise.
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
        self.env_files: set[str] = set()  # the `.env` files that were ever read here
        self._top = top
        self._store = store
        self._own = own
        self._stay_responsive = stay_responsive
        self._latest: Snapshot | None = None
        self._listings: dict[str, _Listing] = {}  # by prefix
        self._untracked = self._new_files = 0
        self._ignored: set[str] = set()
        self._has_guessed_ignored = False
        self._visible_trees: dict[str, tuple[str, str]] = {}  # by prefix: a tree, and the same without what is ignored
        self._changes: dict[str, Entry | None] = {}  # since the latest snapshot
        self._unread: dict[str, os.stat_result] = {}
        self._asked_git_at = time.time_ns()
        self._tracked, self._borrowed = self._ask_what_is_tracked()
        parents = {path.rpartition("/")[0] for path in self._tracked}
        self._tracked_folders = {f"{above}/" for parent in parents for above in lineage(parent)}
        self._tracked_folders |= {""} if parents else set()
        self._users_packs: _Stamp | None = None

    @property
    def sees_all_work(self) -> bool:
        """Whether two equal snapshots mean that nothing changed, but for what git ignores."""
        return not self._has_guessed_ignored and self._unlisted <= self._ignored

    def take(self) -> Snapshot:
        """Raises `OSError` or `TooManyFiles`."""
        store, latest = self._store, self._latest
        self._changes, self._unread = {}, {}
        if latest:
            self._copy_if_repository_is_gone()
        stale = [prefix for prefix, listing in self._listings.items() if not listing.holds()] if latest else [""]
        self._walk(stale)
        self._read_files()
        if latest is None or self._changes:
            tree = edit_tree(store, latest.tree if latest else EMPTY_TREE, self._changes)
            self._latest = latest = Snapshot(store, self._top, tree, self._visible_tree("", tree))
        store.flush()
        return latest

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
            found = [each for prefix in level if (each := self._list(prefix))]
            self._ask_about([path for each in found for path in self._new_names(each)])
            level = []
            for prefix in [new for each in found for new in self._take_in(each)]:
                if prefix[:-1] not in self._ignored:
                    level.append(prefix)
                elif is_build_folder(f"{self._top}/{prefix[:-1]}") and not self._is_tracked_inside(prefix):
                    self._generated.add(prefix[:-1])
                else:
                    postponed.append(prefix)

    def _list(self, prefix: str) -> _Found | None:
        """None for a folder that is gone, generated or left out."""
        self._stay_responsive()
        now, path = time.time_ns(), f"{self._top}/{prefix}"
        is_new, is_tracked = prefix not in self._listings, prefix in self._tracked_folders
        most = MOST_UNTRACKED * (1 if prefix[:-1] in self._ignored else _MOST_LISTED)
        if is_new and prefix:
            most = max(most - self._untracked, 0)
        try:
            found = os.lstat(f"{path}.")  # which fails in a folder that can be listed, and not entered
            with os.scandir(path) as listing:
                items = list(listing if is_tracked else islice(listing, most + 1))
            if is_new and prefix and not is_tracked and is_marked({item.name for item in items}.__contains__):
                self._generated.add(prefix[:-1])
                return None
            if (not is_tracked and len(items) > most) or prefix.count("/") > _DEEPEST:
                raise TooManyFiles
        except (OSError, TooManyFiles):
            if not prefix:
                raise
            self._leave_out(prefix)
            return None
        followed, untracked = self._followed(prefix, items)
        self._count(prefix, untracked=len(untracked))
        return _Found(prefix, found, now, followed, untracked)

    def _followed(self, prefix: str, items: list[os.DirEntry[str]]) -> tuple[list[os.DirEntry[str]], dict[str, bool]]:
        """The entries that a snapshot holds, and the untracked ones among them."""
        is_generated = not GENERATED_FOLDERS.isdisjoint(prefix.split("/"))  # and listed for a tracked file's sake
        followed, untracked = [], {}
        for item in items:
            path = prefix + item.name
            if item.path in self._own.paths:
                continue
            if path not in self._tracked and f"{path}/" not in self._tracked_folders:
                is_a_folder = item.is_dir(follow_symlinks=False)
                if item.name == ".git":
                    self.repositories.add(path)
                    continue
                if is_a_folder and (item.name in GENERATED_FOLDERS or path in self._generated):
                    self._generated.add(path)
                    continue
                if is_generated or (not is_a_folder and is_generated_file(item.name)):
                    continue
                untracked[path] = is_a_folder
            followed.append(item)
        return followed, untracked

    def _new_names(self, found: _Found) -> list[str]:
        known = self._listings[found.prefix].names
        return [path for path in found.untracked if path.removeprefix(found.prefix) not in known]

    def _take_in(self, found: _Found) -> list[str]:
        """Note what has changed in one folder. Return the prefixes of the folders that are new in it."""
        prefix = found.prefix
        listing = self._listings.get(prefix)
        if listing is None:  # it went with a folder above it
            return []
        new_files = sum(not is_a_folder and path not in self._ignored for path, is_a_folder in found.untracked.items())
        self._count(prefix, new_files=new_files)
        counted = new_files if listing.paths or not prefix else self._new_files
        if new_files and counted > MOST_UNTRACKED and prefix not in self._tracked_folders:
            if not prefix:
                raise TooManyFiles
            self._leave_out(prefix)
            return []
        before = dict(zip(listing.paths, listing.stamps, strict=True))
        paths, stamps = [f"{self._top}/{prefix}"], [_settled_stamp(found.status, found.listed_at)]
        names, new_folders = set(), []
        for item in found.items:
            path = prefix + item.name
            if item.is_dir(follow_symlinks=False) and path not in self._unlisted:
                names.add(item.name)
                if f"{path}/" not in self._listings:
                    self._remove(path)
                    new_folders.append(f"{path}/")
            elif file := self._status_of_file(path, item.path):
                self._forget_folder(f"{path}/")
                stamp = _settled_stamp(file, found.listed_at)
                names.add(item.name)
                paths.append(item.path)
                stamps.append(stamp)
                if stamp is None or stamp != before.get(item.path):
                    self._unread[path] = file
        for name in listing.names - names:
            self._remove(prefix + name)
        listing.paths, listing.stamps, listing.names = paths, stamps, names
        if prefix:
            self._changes[prefix[:-1]] = Entry(found.status.st_mode, EMPTY_TREE)
        return sorted(new_folders)

    def _status_of_file(self, path: str, on_disk: str) -> os.stat_result | None:
        """None for what is gone or holds nothing, such as a pipe, and for loopguard's own output."""
        found = status(on_disk)
        if found is None:
            return None
        if self._own.outputs and (found.st_dev, found.st_ino) in self._own.outputs:
            self.outputs.add(path)
            return None
        return found if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) else None

    def _count(self, prefix: str, *, untracked: int | None = None, new_files: int | None = None) -> None:
        listing = self._listings.setdefault(prefix, _Listing([], []))
        if untracked is not None:
            self._untracked += untracked - listing.untracked
            listing.untracked = untracked
        if new_files is not None:
            self._new_files += new_files - listing.new_files
            listing.new_files = new_files

    def _leave_out(self, prefix: str) -> None:
        """From now on, treat a folder like a file that is too large."""
        path = prefix[:-1]
        parent = self._listings.get(path[: path.rfind("/") + 1])
        self._forget_folder(prefix)
        if parent is None:
            return
        parent.paths.append(f"{self._top}/{path}")
        parent.stamps.append(None)
        if (found := status(f"{self._top}/{path}")) and stat.S_ISDIR(found.st_mode):
            self._unlisted.add(path)
            self._unread[path] = found

    def _remove(self, path: str) -> None:
        self._forget_folder(f"{path}/")
        self._changes[path] = None
        self._unread.pop(path, None)
        self.left_out.discard(path)
        self._unlisted.discard(path)

    def _forget_folder(self, prefix: str) -> None:
        if prefix in self._listings:
            self._count(prefix, untracked=0, new_files=0)
            self._visible_trees.pop(prefix, None)
            for name in self._listings.pop(prefix).names:
                self._remove(prefix + name)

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

    def _visible_tree(self, prefix: str, tree: str) -> str:
        """A tree without what git ignores, and without the folders that hold nothing else."""
        if self._visible_trees.get(prefix, (None,))[0] != tree:
            entries = self._store.tree(tree)
            visible = {name: entry for name, entry in entries.items() if prefix + name not in self._ignored}
            for name in [name for name, (mode, _) in visible.items() if stat.S_ISDIR(mode)]:
                visible[name] = Entry(entries[name].mode, self._visible_tree(f"{prefix}{name}/", entries[name].id))
                if visible[name].id == EMPTY_TREE:
                    del visible[name]
            self._visible_trees[prefix] = (tree, tree if visible == entries else self._store.add_tree(visible))
        return self._visible_trees[prefix][1]

    # Reading

    def _read_files(self) -> None:
        latest, unread = self._latest, self._unread
        self.env_files.update(path for path in unread if ".env" in path and is_secret_file(path))
        if latest is None:
            self._take_borrowed()
        else:
            # A file that found no room stays out until it changes, or it would seem to be the next cycle's work.
            for path in self.left_out.intersection(unread):
                if latest.get(path) == Entry.left_out(unread[path]):
                    del unread[path]
        entries = dict(save_files(self._store, self._top, unread, self._rank, self._stay_responsive))
        self._changes |= entries
        self.left_out.difference_update(entries)
        self.left_out.update(path for path, entry in entries.items() if entry.is_left_out)
        if latest and any(path.endswith(".gitignore") and latest.get(path) != entries[path] for path in entries):
            followed = (prefix + name for prefix, listing in self._listings.items() for name in listing.names)
            self._ask_about([path for path in followed if not (path in self._tracked or f"{path}/" in self._listings)])
            self._visible_trees = {}

    def _rank(self, path: str) -> Rank:
        if path in self._tracked:
            return Rank.TRACKED
        return Rank.IGNORED if path in self._ignored else Rank.NEW

    def _take_borrowed(self) -> None:
        """At the first snapshot, take the committed files unread, but for any that changed after git was asked."""
        for path, id_ in self._borrowed.items():
            found = self._unread.get(path)
            if found and stat.S_ISREG(found.st_mode) and _settled_stamp(found, self._asked_git_at):
                self._changes[path] = Entry(self._unread.pop(path).st_mode, id_)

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
            list(save_files(self._store, self._top, files, self._rank, self._stay_responsive))
            self._borrowed = {}


def _settled_stamp(found: os.stat_result, looked_at: int) -> _Stamp | None:
    """The stamp, if a further write would change it: file systems stamp by the tick, and some by the second."""
    stamp = _stamp_of(found)
    tick = _TICK if stamp[0] % _SECOND else 2 * _SECOND
    return stamp if looked_at - stamp[0] > tick else None
