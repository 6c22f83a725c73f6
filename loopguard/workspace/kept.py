"""Versions that loopguard has set aside. They are plain files, so that a person can open them."""

import filecmp
import os
from itertools import count
from pathlib import Path

from loopguard.workspace.files import copy, is_folder, lineage, load_json, remove, save_json, status
from loopguard.workspace.objects import Entry
from loopguard.workspace.put import put
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store

Changes = dict[str, str]  # absolute paths, each with a verb such as "deleted"

_LIST = ".loopguard-changes.json"
_OUTSIDE = ".outside"  # holds the files from outside the project, under their absolute paths
_OVERWRITTEN = ".overwritten"  # holds what `bring_back` replaced


class Kept:
    """A folder with versions of the files of `project`. A path that it lists and does not hold was absent."""

    def __init__(self, path: Path, project: str) -> None:
        self.path = path
        self._project = project

    @classmethod
    def new(cls, path: Path, project: str) -> "Kept":
        """A name that is taken gets a number, so that no reply acts on the versions of another question."""
        names = (path if number == 0 else Path(f"{path}.{number}") for number in count())
        return cls(next(name for name in names if not name.exists()), project)

    def set_aside(self, changes: Changes) -> None:
        """Copy these paths as they are now."""
        for path, verb in changes.items():
            if verb != "deleted":
                copy(path, self.path / self._name(path))
        save_json(self.path / _LIST, changes)

    def set_aside_versions(self, store: Store, entries: dict[str, Entry | None]) -> None:
        """Write these versions from the store. None: the path was absent."""
        save_json(self.path / _LIST, {path: "changed" if entry else "deleted" for path, entry in entries.items()})
        versions = {self._name(path): entry for path, entry in entries.items() if entry}
        put(Snapshot.of(store, versions, str(self.path)), list(versions))

    def bring_back(self) -> None:
        """Put the versions and the deletions into the project. What they replace is kept here in turn."""
        changes = changes_kept_in(self.path)
        # An earlier release also listed a folder whose mode had changed, and kept no copy of it.
        paths = {path for path, verb in changes.items() if not (verb == "changed the mode of" and is_folder(path))}
        for path in sorted(paths):
            if not paths.isdisjoint(lineage(os.path.dirname(path))):  # it comes or goes with a folder above it
                continue
            kept, overwritten = self.path / self._name(path), self.path / _OVERWRITTEN / self._name(path)
            if status(path) and not status(overwritten):
                copy(path, overwritten)
            if changes[path] == "deleted":
                remove(path)
            elif status(kept):
                copy(kept, path)

    def holds_only_copy(self) -> bool:
        """Whether a version in here differs from what is at its place now."""
        for kept in self.path.rglob("*"):
            if kept.is_file() and kept.name != _LIST:
                name = str(kept.relative_to(self.path)).removeprefix(f"{_OVERWRITTEN}/")
                present = Path(self._project, name.removeprefix(_OUTSIDE) if name.startswith(f"{_OUTSIDE}/") else name)
                if not present.is_file() or not filecmp.cmp(kept, present, shallow=False):
                    return True
        return False

    def _name(self, path: str) -> str:
        name = path.removeprefix(f"{self._project}/")
        return f"{_OUTSIDE}{name}" if os.path.isabs(name) else name


def changes_kept_in(keep: Path) -> Changes:
    return load_json(keep / _LIST) or {}
