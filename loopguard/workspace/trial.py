"""A trial: some files may be swapped for other versions, a command runs, and then the whole folder is as it was.

All that is needed to undo a trial is saved in the job's folder before the first write, so the next start can do it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from loopguard.core.events import Asked
from loopguard.core.words import first_few, with_reasons
from loopguard.workspace.kept import Kept
from loopguard.workspace.objects import Change
from loopguard.workspace.put import put, with_companions
from loopguard.workspace.scanner import NamedFiles, OwnFiles, Scanner
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.store import Store

LAST_CHECK = "the check with your own tests"

_Warn = Callable[[str], object]


class CannotSwap(Exception):
    """The user's versions cannot be put in place. The message says why."""


class FolderTrial(NamedTuple):
    """All paths are absolute. `kept` is the run's folder for versions that are set aside."""

    name: str  # for messages
    folder: str
    swapped: list[str]
    versions: Snapshot  # what is swapped in
    replaced: Snapshot  # what was at those paths, which may lie outside the folder
    whole: Snapshot | None = None  # the folder before the trial, with no file marked as ignored
    outputs: Sequence[str] = ()  # what the command is known to write, of which no version need be kept
    own_files: Sequence[str] = ()  # loopguard's own, which no snapshot of the folder holds

    @classmethod
    def cut_off(cls, store: Store) -> "FolderTrial | None":
        """The trial that an earlier process did not end."""
        fields = _record(store).load()
        return cls(**fields) if fields else None

    def save(self) -> None:
        _record(self._store).save(**self._asdict())

    @contextmanager
    def running(self, scanner: Scanner | None, kept: Path, warn: _Warn) -> Iterator[None]:
        """`scanner` is the one that took `whole`. Raises `CannotSwap`."""
        for path in self.swapped:
            if any(entry and entry.is_folder for entry in (self.versions.get(path), self.replaced.get(path))):
                raise CannotSwap(f"{path} is a folder in only one of the two versions")
        self.save()
        try:
            if skipped := put(self.versions, self.swapped).skipped:
                raise CannotSwap(with_reasons(skipped))
            self._store.release()
            yield
        finally:
            self._erase(self._swap_back(scanner, warn), kept, warn)

    def finish_after_crash(self, kept: Path, warn: _Warn, *, is_in_worktree: bool) -> Asked | None:
        """In the user's own checkout, what has changed besides the swap may be their work, and so is a question."""
        if not os.path.isdir(self.folder):
            _record(self._store).forget()
            return None
        traces = self._swap_back(Scanner(self.folder, self._store, OwnFiles.with_outputs(self.own_files)), warn)
        unexplained = self._unexplained(traces)
        if is_in_worktree or not unexplained:
            self._erase(traces, kept, warn)
            return None
        earlier = self._keep_earlier_versions(unexplained, kept)
        _record(self._store).forget()
        text = (
            f"loopguard died during {self.name}, and these files are not as they were before it: "
            f"{self._names(unexplained)}. loopguard cannot tell whose doing that is, so it has left them, "
            "and keeps the earlier versions"
        )
        return Asked("decision", text, "unclear_change", kept=str(earlier))

    @property
    def _store(self) -> Store:
        return self.versions.store

    def _swap_back(self, scanner: Scanner | None, warn: _Warn) -> list[Change]:
        """Undo the swap, but not for a file that was written since. Return how the folder still differs."""
        files = NamedFiles(self._store)
        now = files.take(self.swapped)
        put(self.replaced, [path for path in self.swapped if now.get(path) == self.versions.get(path)])
        now = files.take(self.swapped)
        traces = {path: Change(path, self.replaced.get(path), now.get(path)) for path in self.swapped}
        if self.whole and scanner and (whole_now := scanner.take_if_possible()):
            for path, old, new in self.whole.diff(whole_now):
                traces[self.whole.on_disk(path)] = Change(self.whole.on_disk(path), old, new)
        else:
            warn(f"this folder cannot be saved whole, so what {self.name} wrote in it stays")
        return [change for change in traces.values() if change.old != change.new]

    def _erase(self, traces: list[Change], kept: Path, warn: _Warn) -> None:
        """End the trial. A file that changed meanwhile may be the user's work, so that version is kept and named."""
        if unexplained := self._unexplained(traces):
            later = Kept.new(kept / "last-check", self.folder)
            later.set_aside({change.path: "changed" if change.new else "deleted" for change in unexplained})
            names = self._names(unexplained)
            warn(f"what changed during {self.name} is put back: {names}. The changes are in {later.path}")
        skipped = self._put_back({change.path for change in traces if _has_copies(change)})
        if stuck := [change for change in traces if change.path in skipped]:
            earlier = self._keep_earlier_versions(stuck, kept)
            warn(f"not put back: {with_reasons(skipped)}. The earlier versions are in {earlier}")
        if large := [change for change in traces if not _has_copies(change)]:
            warn(f"too large to put back after {self.name}: {self._names(large)}")
        _record(self._store).forget()

    def _put_back(self, paths: set[str]) -> dict[str, str]:
        """Return the paths that could not be put back, each with the reason."""
        skipped = put(self.replaced, paths.intersection(self.swapped)).skipped
        if self.whole:
            others = [path.removeprefix(f"{self.folder}/") for path in paths.difference(self.swapped)]
            done = put(self.whole, with_companions(self.whole, others))
            skipped |= {self.whole.on_disk(path): why for path, why in done.skipped.items()}
        return skipped

    def _keep_earlier_versions(self, changes: list[Change], kept: Path) -> Path:
        earlier = Kept.new(kept / "before-last-check", self.folder)
        earlier.set_aside_versions(self._store, {change.path: change.old for change in changes if change.letter})
        return earlier.path

    def _unexplained(self, traces: list[Change]) -> list[Change]:
        """The changed files that can be put back, and that the check is not known to write."""
        outputs = set(self.outputs).difference(self.swapped)
        return [change for change in traces if change.letter and change.path not in outputs and _has_copies(change)]

    def _names(self, changes: list[Change]) -> str:
        return first_few([os.path.relpath(change.path, self.folder) for change in changes])


def _record(store: Store) -> SavedRecord:
    return SavedRecord(store, store.job, "trial")


def _has_copies(change: Change) -> bool:
    return not any(entry and entry.is_left_out for entry in (change.old, change.new))
