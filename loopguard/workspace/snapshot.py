"""The one record of a folder: its paths, each with a mode and the id of its content.

`scanner.py` takes a snapshot, `Snapshot.diff` compares two, and `put.py` writes one back. One is taken whenever the
folder changes hands, so the difference between two in a row is the doing of whoever had it.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopguard.workspace.files import load_json, save_json
from loopguard.workspace.objects import EMPTY_TREE, USUAL_FOLDER, Change, Entry
from loopguard.workspace.store import Store

_SUFFIX = ".saved"


@dataclass(frozen=True)
class Snapshot:
    """Paths are relative to `top`. If that is `/`, they are absolute."""

    store: Store = field(compare=False, repr=False)
    top: str
    tree: str
    visible_tree: str  # without what git ignores

    @classmethod
    def of(cls, store: Store, entries: Mapping[str, Entry | None], top: str = "/") -> "Snapshot":
        """A snapshot of these paths alone."""
        return cls(store, top, EMPTY_TREE, EMPTY_TREE).with_changes(entries)

    @property
    def visible(self) -> "Snapshot":
        """The same without what git ignores."""
        return Snapshot(self.store, self.top, self.visible_tree, self.visible_tree)

    @property
    def with_none_ignored(self) -> "Snapshot":
        return Snapshot(self.store, self.top, self.tree, self.tree)

    def on_disk(self, path: str) -> str:
        return os.path.join(self.top, path)

    def get(self, path: str) -> Entry | None:
        """What is at a path. What lies in a folder that was left out is left out too."""
        entry: Entry | None = Entry(USUAL_FOLDER, self.tree)
        for name in filter(None, path.split("/")):
            if entry is None or not entry.is_folder:
                return entry if entry and entry.is_left_out else None
            entry = self.store.tree(entry.id).get(name)
        return entry

    def file(self, path: str) -> Entry | None:
        """The same, but a folder counts as nothing."""
        entry = self.get(path)
        return None if entry and entry.is_folder else entry

    def listing(self, folder: str) -> Mapping[str, Entry]:
        """What is directly in a folder, by name."""
        entry = self.get(folder)
        return self.store.tree(entry.id) if entry and entry.is_folder else {}

    def files(self) -> dict[str, Entry]:
        """Everything but folders."""
        everything = self._changes(self._prefix, EMPTY_TREE, self.tree)
        return {path: new for path, _, new in everything if new and not new.is_folder}

    def read(self, path: str) -> bytes | None:
        """A file's content or a link's target. None if there is no copy of one."""
        entry = self.file(path)
        if entry is None or entry.is_left_out:
            return None
        return self.store.read([entry.id]).get(entry.id)

    def is_ignored(self, path: str) -> bool:
        """Whether it has a file at this path that git ignores."""
        entry = self.file(path)
        return entry is not None and self.visible.get(path) != entry

    def diff(self, newer: "Snapshot") -> list[Change]:
        """The files and folders that differ, by path. What lies in a folder that this one left out is not listed."""
        return sorted(self._changes(self._prefix, self.tree, newer.tree), key=lambda change: change.path)

    def changed_files(self, newer: "Snapshot") -> list[Change]:
        """The same without the changes that concern only a folder."""
        return [change for change in self.diff(newer) if change.letter]

    def visible_changes(self, newer: "Snapshot") -> list[Change]:
        """The changed files that git ignores in neither of the two."""
        changes = self.changed_files(newer)
        return [change for change in changes if not (self.is_ignored(change.path) or newer.is_ignored(change.path))]

    def with_changes(self, changes: Mapping[str, Entry | None]) -> "Snapshot":
        """The same, but with these entries. None removes a path, and of a folder's entry only the mode counts."""
        if not changes:
            return self
        tree = visible = edit_tree(self.store, self.tree, changes)
        if self.visible_tree != self.tree:
            shown = {path: entry for path, entry in changes.items() if not self.is_ignored(path)}
            visible = edit_tree(self.store, self.visible_tree, shown)
        return Snapshot(self.store, self.top, tree, visible)

    @property
    def _prefix(self) -> str:
        return "/" if self.top == "/" else ""

    def _changes(self, prefix: str, old_tree: str, new_tree: str) -> Iterator[Change]:
        if old_tree == new_tree:
            return
        before, after = self.store.tree(old_tree), self.store.tree(new_tree)
        for name in {name for name, _ in before.items() ^ after.items()}:
            old, new = before.get(name), after.get(name)
            if not (old and new and old.is_folder and old.mode == new.mode):
                yield Change(prefix + name, old, new)
            if not (old and old.is_left_out):
                yield from self._changes(f"{prefix}{name}/", _tree_of(old), _tree_of(new))


@dataclass(frozen=True)
class SavedRecord:
    """Named snapshots and other facts, in one file in a job's or a run's folder, which is written whole or not at all.

    Pruning keeps the snapshots, with the content of what git does not ignore.
    """

    store: Store
    folder: Path
    name: str

    @classmethod
    def all_in(cls, store: Store, folder: Path) -> list["SavedRecord"]:
        return [cls(store, folder, path.stem) for path in folder.glob(f"*{_SUFFIX}")]

    def load(self) -> dict[str, Any]:
        """Empty if there is none, or if somebody has deleted the store that held its snapshots."""
        stored = load_json(self._path) or {"facts": {}, "snapshots": {}}
        snapshots = {name: Snapshot(self.store, *ids) for name, ids in stored["snapshots"].items()}
        is_whole = all(each.tree == EMPTY_TREE or self.store.holds(each.tree) for each in snapshots.values())
        return stored["facts"] | snapshots if is_whole else {}

    def save(self, **fields: object) -> None:
        """With `only_to_compare=True` among the fields, all of the content may be pruned."""
        snapshots = {
            name: (value.top, value.tree, value.visible_tree)
            for name, value in fields.items()
            if isinstance(value, Snapshot)
        }
        facts = {name: value for name, value in fields.items() if name not in snapshots}
        if snapshots:
            self.store.sync()
        save_json(self._path, {"facts": facts, "snapshots": snapshots}, synced=bool(snapshots))

    def update(self, **fields: object) -> None:
        self.save(**self.load() | fields)

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return self.folder / f"{self.name}{_SUFFIX}"


def edit_tree(store: Store, tree: str, changes: Mapping[str, Entry | None]) -> str:
    """Add the trees that result from these changes, as in `Snapshot.with_changes`. Return the id of the top one."""
    entries = dict(store.tree(tree))
    below: dict[str, dict[str, Entry | None]] = defaultdict(dict)
    no_folders = set()
    for path, entry in changes.items():
        name, _, rest = path.lstrip("/").partition("/")
        if rest:
            below[name][rest] = entry
        elif entry is None:
            entries.pop(name, None)
            no_folders.add(name)
        elif entry.is_folder:
            entries[name] = Entry(entry.mode, _tree_of(entries.get(name)))
            below.setdefault(name, {})
        else:
            entries[name] = entry
            no_folders.add(name)
    for name in below.keys() - no_folders:
        folder = entries.get(name)
        if folder and folder.is_folder:
            entries[name] = Entry(folder.mode, edit_tree(store, folder.id, below[name]))
        elif any(below[name].values()):
            entries[name] = Entry(USUAL_FOLDER, edit_tree(store, EMPTY_TREE, below[name]))
    return store.add_tree(entries)


def _tree_of(entry: Entry | None) -> str:
    return entry.id if entry and entry.is_folder else EMPTY_TREE
