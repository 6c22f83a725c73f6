"""The job's folder as it was at the last look, kept in memory so that the next look reads only what has changed."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from loopguard.project.generated import GENERATED_FOLDERS, is_build_folder, is_generated_file, is_marked
from loopguard.workspace.contents import Contents, UnreadFile
from loopguard.workspace.files import lineage
from loopguard.workspace.objects import Change, Entry, encode_tree
from loopguard.workspace.stamps import Stamps, changed_at, settled_stamp, stamp_of
from loopguard.workspace.store import Store

MOST_UNTRACKED = 30_000  # files and folders that git does not track. Further folders are left out whole
_DEEPEST = 100


class TooManyFiles(Exception):
    """The job's folder itself has too many entries to follow."""


class OwnFiles(NamedTuple):
    """What loopguard itself writes, which is nobody's work."""

    paths: frozenset[str] = frozenset()  # absolute
    outputs: frozenset[tuple[int, int]] = frozenset()  # device and inode of the files that stdout and stderr lead to


class SeenChange(NamedTuple):
    """A file that differs from the last look."""

    change: Change
    at: float  # when it changed, or the folder that it was deleted from
    is_ignored: bool


class _Folder:
    __slots__ = ("entry", "files", "folders", "mode", "name", "parent", "prefix", "stamps", "untracked", "visible")

    def __init__(self, parent: "_Folder | None", name: str) -> None:
        self.parent = parent
        self.name = name
        self.prefix: str = f"{parent.prefix}{name}/" if parent else ""
        self.mode = 0
        self.stamps: Stamps | None = None  # of itself and its files; None until it is listed
        self.files: dict[str, Entry] = {}
        self.folders: dict[str, _Folder] = {}
        self.untracked = 0
        self.entry: Entry | None = None  # None: its trees must be built again
        self.visible: Entry | None = None  # without what git ignores; None if that leaves no file


class FolderIndex:
    """Whether a path is ignored, generated or left out is decided once, so a rewritten `.gitignore` drops nothing.

    After an exception, make a new one.
    """

    def __init__(
        self, folder: str, store: Store, contents: Contents, own: OwnFiles, stay_responsive: Callable[[], None]
    ) -> None:
        self.tree = ""  # of everything
        self.visible_tree = ""  # of what git does not ignore
        self.left_out: set[str] = set()  # files and folders that are there, and have no copy
        self.uncrawled: set[str] = set()  # the folders among them
        self.repositories: set[str] = set()  # each `.git`
        self.outputs: set[str] = set()  # where loopguard's own output goes
        self.ignored: set[str] = set()
        self.env_files: set[str] = set()  # each file that was ever read here, and has `.env` in its name
        self._top = folder.rstrip("/") + "/"
        self._store = store
        self._contents = contents
        self._own = own
        self._stay_responsive = stay_responsive
        self._root = _Folder(None, "")
        self._folders = {"": self._root}  # by prefix, each after its parent
        self._generated: set[str] = set()
        self._holding_ignored: set[str] = set()  # prefixes
        self._tracked_folders = _folders_above(contents.tracked)
        self._untracked = 0
        self._unread: list[UnreadFile] = []
        self._seen: list[SeenChange] = []

    def look(self) -> list[SeenChange]:
        """Bring the index and the store up to date. The first look reports nothing."""
        self._unread, self._seen = [], []
        stale = [folder for folder in self._folders.values() if not (folder.stamps and folder.stamps.hold())]
        if stale:
            self._walk(stale)
            self._mark_ignored()
            self._read_files()
            self.tree = self._build().id
            self.visible_tree = self._root.visible.id if self._root.visible else self._store.add("tree", b"")
        return self._seen

    def files(self) -> Iterator[tuple[str, Entry]]:
        """Every file with its path."""
        for prefix, folder in self._folders.items():
            for name, entry in folder.files.items():
                yield prefix + name, entry

    def _walk(self, level: list[_Folder]) -> None:
        """List folders level by level, and ignored ones last, so that the bound falls on what matters least."""
        postponed: list[_Folder] = []
        while level or postponed:
            if not level:
                level, postponed = postponed, []
            new = [child for folder in level if folder.prefix in self._folders for child in self._list(folder)]
            self._ask_about([child.prefix[:-1] for child in new if child.prefix not in self._tracked_folders])
            level = []
            for child in new:
                if child.prefix[:-1] not in self.ignored:
                    level.append(child)
                elif is_build_folder(self._top + child.prefix[:-1]) and not self._is_tracked_inside(child):
                    self._pass_over(child)
                else:
                    postponed.append(child)

    def _is_tracked_inside(self, folder: _Folder) -> bool:
        """Whether a submodule or a nested repository tracks files in a folder. The outer `.gitignore` has no say."""
        inner = tuple(path.removesuffix(".git") for path in self.repositories if path != ".git")
        return folder.prefix.startswith(inner) and self._contents.has_tracked_files(folder.prefix)

    def _list(self, folder: _Folder) -> list[_Folder]:
        """Note what has changed in one folder. Return the folders that are new in it."""
        self._stay_responsive()
        now, path = time.time_ns(), self._top + folder.prefix
        is_new = folder.stamps is None and folder is not self._root
        is_tracked = folder.prefix in self._tracked_folders
        room = max(MOST_UNTRACKED - self._untracked, 0) if is_new else MOST_UNTRACKED
        try:
            found = os.lstat(path)
            with os.scandir(path) as listing:
                items = list(listing if is_tracked else islice(listing, room + 1))
            if is_new and not is_tracked and is_marked({item.name for item in items}.__contains__):
                self._pass_over(folder)
                return []
            if (not is_tracked and len(items) > room) or folder.prefix.count("/") > _DEEPEST:
                raise TooManyFiles
            return self._take_in(folder, found, items, now)
        except (OSError, TooManyFiles):
            if folder is self._root:
                raise
            self._leave_out(folder)
            return []

    def _take_in(
        self, folder: _Folder, found: os.stat_result, items: list[os.DirEntry[str]], now: int
    ) -> list[_Folder]:
        prefix, tracked = folder.prefix, self._contents.tracked
        before = dict(zip(folder.stamps.paths, folder.stamps.stamps, strict=True)) if folder.stamps else {}
        stamps = Stamps([self._top + prefix], [settled_stamp(found, now)])
        files = set() if self.tree else self._take_borrowed(folder, items, stamps)
        folders, unread, untracked = set(), [], 0
        is_generated = not GENERATED_FOLDERS.isdisjoint(prefix.split("/"))  # and listed for a tracked file's sake
        for item in [item for item in items if item.name not in files]:
            name, path = item.name, prefix + item.name
            is_folder = item.is_dir(follow_symlinks=False)
            if path not in tracked and f"{path}/" not in self._tracked_folders:
                if is_generated or self._is_passed_over(name, path, is_folder=is_folder):
                    continue
                untracked += 1
            if item.path in self._own.paths:
                continue
            if is_folder and path not in self.uncrawled:
                folders.add(name)
                continue
            try:
                status = os.lstat(item.path)
            except FileNotFoundError:
                continue
            if self._own.outputs and (status.st_dev, status.st_ino) in self._own.outputs:
                self.outputs.add(path)
            elif stat.S_ISREG(status.st_mode) or is_folder or stat.S_ISLNK(status.st_mode):
                stamp = settled_stamp(status, now)
                files.add(name)
                stamps.paths.append(item.path)
                stamps.stamps.append(stamp)
                if stamp is None or stamp != before.get(item.path):
                    unread.append(UnreadFile(path, status))
        self._unread += unread
        self._untracked += untracked - folder.untracked
        folder.stamps, folder.untracked = stamps, untracked
        if folder.mode != found.st_mode:
            folder.mode = found.st_mode
            _outdate(folder)
        for name in folder.files.keys() - files:
            self._set(folder, name, None, changed_at(found))
        for name in folder.folders.keys() - folders:
            self._remove(folder.folders[name], changed_at(found))
        new = [_Folder(folder, name) for name in sorted(folders - folder.folders.keys())]
        for child in new:
            folder.folders[child.name] = self._folders[child.prefix] = child
            _outdate(folder)
        return new

    def _take_borrowed(self, folder: _Folder, items: list[os.DirEntry[str]], stamps: Stamps) -> set[str]:
        """At the first look, take a folder's committed files in one go, and return their names. That is most files."""
        prefix, borrowed, own = folder.prefix, self._contents.borrowed, self._own
        items = [item for item in items if prefix + item.name in borrowed and item.path not in own.paths]
        paths = [item.path for item in items]
        try:
            statuses = list(map(os.lstat, paths))
        except OSError:
            return set()
        if not statuses or not settled_stamp(max(statuses, key=stamp_of), self._contents.asked_at):
            return set()  # one has changed since git was asked
        if own.outputs and any((found.st_dev, found.st_ino) in own.outputs for found in statuses):
            return set()
        stamps.paths += paths
        stamps.stamps += map(stamp_of, statuses)
        for item, found in zip(items, statuses, strict=True):
            folder.files[item.name] = Entry(found.st_mode, borrowed[prefix + item.name])
        return set(folder.files)

    def _is_passed_over(self, name: str, path: str, *, is_folder: bool) -> bool:
        if name == ".git":
            self.repositories.add(path)
            return True
        return (name in GENERATED_FOLDERS or path in self._generated) if is_folder else is_generated_file(name)

    def _pass_over(self, folder: _Folder) -> None:
        self._generated.add(folder.prefix[:-1])
        self._remove(folder, 0)

    def _leave_out(self, folder: _Folder) -> None:
        """From now on, treat a folder like a file that is too large."""
        assert folder.parent is not None and folder.parent.stamps is not None
        path = folder.prefix[:-1]
        self._remove(folder, time.time())
        try:
            found = os.lstat(self._top + path)
        except OSError:
            return
        self.uncrawled.add(path)
        self._unread.append(UnreadFile(path, found))
        folder.parent.stamps.paths.append(self._top + path)
        folder.parent.stamps.stamps.append(None)

    def _remove(self, folder: _Folder, at: float) -> None:
        assert folder.parent is not None
        for child in list(folder.folders.values()):
            self._remove(child, at)
        for name in list(folder.files):
            self._set(folder, name, None, at)
        self._untracked -= folder.untracked
        del self._folders[folder.prefix], folder.parent.folders[folder.name]
        _outdate(folder.parent)

    def _mark_ignored(self) -> None:
        tracked = self._contents.tracked
        paths = [path for path, _ in self._unread if path not in tracked and self._entry_at(path) is None]
        if self.tree and any(path.endswith(".gitignore") for path, _ in self._unread):
            paths += [path for path, _ in self.files() if path not in tracked]
        for path in self._ask_about(paths):
            _outdate(self._holder(path)[0])

    def _ask_about(self, paths: list[str]) -> set[str]:
        """Find out which of these git ignores. Return those for which that is news."""
        unknown = set(paths) - self.ignored
        found = {path for path in unknown if path.rpartition("/")[0] in self.ignored}
        if unknown - found:
            found |= self._contents.ignored(list(unknown - found))
        self.ignored |= found
        self._holding_ignored.update(path[: path.rfind("/") + 1] for path in found)
        return found

    def _read_files(self) -> None:
        # A file that found no room stays out until it changes, or it would seem to be the next cycle's work.
        files = [
            file
            for file in self._unread
            if file.path not in self.left_out or self._entry_at(file.path) != Entry.left_out(file.status)
        ]
        files.sort(key=lambda file: (file.status.st_size > 1 << 20 and file.path in self.ignored, file.status.st_size))
        entries = self._contents.save(files)
        for path, found in files:
            self._set(*self._holder(path), entries[path], changed_at(found))

    def _holder(self, path: str) -> tuple[_Folder, str]:
        start = path.rfind("/") + 1
        return self._folders[path[:start]], path[start:]

    def _entry_at(self, path: str) -> Entry | None:
        folder, name = self._holder(path)
        return folder.files.get(name)

    def _set(self, folder: _Folder, name: str, entry: Entry | None, at: float) -> None:
        path, old = folder.prefix + name, folder.files.get(name)
        if ".env" in name:
            self.env_files.add(path)
        if entry == old:
            return
        if entry is None:
            del folder.files[name]
            self.uncrawled.discard(path)
        else:
            folder.files[name] = entry
        if entry and entry.is_left_out:
            self.left_out.add(path)
        elif old:
            self.left_out.discard(path)
        if self.tree:
            self._seen.append(SeenChange(Change(path, old, entry), at, path in self.ignored))
            _outdate(folder)

    def _build(self) -> Entry:
        """Add the trees of the folders that have changed to the store, the deepest first."""
        for changed in reversed([each for each in self._folders.values() if each.entry is None]):
            children = changed.folders.items()
            entries = changed.files | {name: child.entry for name, child in children if child.entry}
            changed.entry = Entry(changed.mode, self._store.add("tree", encode_tree(entries)))
            visible = dict(changed.files)
            if changed.prefix in self._holding_ignored:
                visible = {name: entry for name, entry in visible.items() if changed.prefix + name not in self.ignored}
            visible |= {name: child.visible for name, child in children if child.visible}
            if not visible:
                changed.visible = None
            elif visible == entries:
                changed.visible = changed.entry
            else:
                changed.visible = Entry(changed.mode, self._store.add("tree", encode_tree(visible)))
        assert self._root.entry is not None
        return self._root.entry


def _outdate(folder: _Folder | None) -> None:
    while folder and folder.entry:
        folder.entry, folder = None, folder.parent


def _folders_above(paths: dict[str, str]) -> set[str]:
    """The prefixes of the folders that lead to these paths."""
    parents = {path.rpartition("/")[0] for path in paths}
    return {f"{folder}/" for parent in parents for folder in lineage(parent)} | ({""} if paths else set())
