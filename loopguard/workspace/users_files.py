"""The user's own versions of the files that a scope covers, and how the folder differs from them.

The user's versions are one snapshot. It takes in what changes while the user has the folder, what the first check
writes, and honest edits to a file that the runner shares, such as a new dependency in pyproject.toml.
"""

import os
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.errors import UsageError
from loopguard.project import runner_config
from loopguard.project.tests import is_source_code
from loopguard.workspace.files import is_folder, load_json, remove, save_json
from loopguard.workspace.kept import Changes, Kept
from loopguard.workspace.objects import Change
from loopguard.workspace.put import put
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.selection import FileScope, Selection, named, select
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.store import Store

_RIGHTS = stat.S_IRUSR | stat.S_IXUSR  # the other bits vary with the umask whenever git rewrites a file


class CheckWrites:
    """What is known of the covered files that a job's check writes. It holds for all the job's runs."""

    def __init__(self, job: Path) -> None:
        self._file = job / "check-writes.json"

    def allowed(self) -> set[str]:
        """The check's output: data that it wrote at a baseline, and whatever a person has approved."""
        return {path for path, is_allowed in self._read().items() if is_allowed}

    def denied(self) -> set[str]:
        return {path for path, is_allowed in self._read().items() if not is_allowed}

    def remember(self, paths: Iterable[str], *, is_allowed: bool) -> None:
        if answers := dict.fromkeys(paths, is_allowed):
            save_json(self._file, self._read() | answers)

    def _read(self) -> dict[str, bool]:
        return load_json(self._file) or {}


class UsersFiles:
    """`place` is the folder of the run or of the job, where they are saved under the name of the scope's key."""

    def __init__(
        self, place: Path, scope: FileScope, selection: Selection, versions: Snapshot, as_left: Snapshot | None = None
    ) -> None:
        self.scope = scope
        self.selection = selection
        self.versions = versions
        self._as_left = as_left  # the files as the run handed them back, while the user has them
        self._store = versions.store
        self._record = SavedRecord(self._store, place, scope.key)
        self._writes = CheckWrites(self._store.job)
        self._named_files = NamedFiles(self._store)

    @classmethod
    def begin(cls, place: Path, scope: FileScope, store: Store) -> "UsersFiles":
        """Take the files as they are for the user's."""
        files = cls(place, scope, select(scope, store), Snapshot.of(store, {}))
        files.versions = files.look()
        files._require_readable()
        files.save()
        return files

    @classmethod
    def load(cls, place: Path, key: str, store: Store) -> "UsersFiles | None":
        if not (saved := SavedRecord(store, place, key).load()):
            return None
        scope, selection = FileScope(**saved["scope"]), Selection(**saved["selection"])
        return cls(place, scope, selection, saved["versions"], saved["as_left"])

    def is_for(self, scope: FileScope) -> bool:
        return (self.scope.folder, self.scope.patterns) == (scope.folder, scope.patterns)

    def require_matches(self) -> None:
        if unmatched := self.selection.unmatched:
            raise UsageError(
                f"{self.scope.key}: {unmatched[0]!r} matches nothing in {self.scope.folder}. "
                "Name a file, a folder or a glob such as 'tests/**/*.py', relative to that folder, or remove the entry."
            )

    def _require_readable(self) -> None:
        """Of a file that cannot be read there is no copy to put back."""
        with self._explained("read the files"):
            for path, entry in self.versions.files().items():
                if entry.is_left_out and os.path.isfile(path):
                    open(path, "rb").close()

    def save(self) -> None:
        with self._explained("record the files"):
            scope, selection = self.scope._asdict(), self.selection._asdict()
            self._record.save(scope=scope, selection=selection, versions=self.versions, as_left=self._as_left)

    # Changes of hands

    def search_again(self) -> None:
        """Find the files that have come to match."""
        self.selection = select(self.scope, self._store, known=filter(self.versions.get, self.selection.files))

    def hand_back(self) -> None:
        """What changes from now on is the user's doing. If that cannot be recorded, it is as after a crash."""
        with suppress(UsageError):
            self.search_again()
            self._as_left = self.look()
            self.save()

    def take_over(self, scope: FileScope, but_for: Container[str] = ()) -> bool:
        """Take in what the user has changed. Return False after a crash, when that cannot be told."""
        self.scope = scope
        self.search_again()
        if as_left := self._as_left:
            self.adopt(change.path for change in as_left.changed_files(self.look()) if change.path not in but_for)
        self._require_readable()
        self._as_left = None
        self.save()
        return as_left is not None

    def after_first_check(self) -> None:
        """That check ran only the user's code, so the data that it wrote is its output, and the rest is the user's.

        A write that a person has denied is not: the code that made it may still be there, from an earlier run.
        """
        self.search_again()
        denied = self._writes.denied()
        written = [change for change in self.versions.diff(self.look()) if change.path not in denied]
        self.adopt(change.path for change in written)
        data = (change.path for change in written if change.letter and self._is_plain_data(change.path))
        self._writes.remember(data, is_allowed=True)

    def adopt(self, paths: Iterable[str]) -> None:
        """Take the present versions of these paths for the user's."""
        if paths := list(paths):
            now = self.look()
            self.versions = self.versions.with_changes({path: now.get(path) for path in paths})
            self.save()

    # Differences

    def look(self) -> Snapshot:
        """The covered files as they are now."""
        with self._explained("read the files"):
            return self._named_files.take(self.selection.paths() - self._unguarded())

    def changes(self, *, by_check: bool = False) -> Changes:
        """What was done to the user's versions, a folder before what it holds.

        An added test is no change. Nor are output and honest edits, which join the user's versions here.
        """
        now, whole = self.look(), set(self.selection.files)
        outputs = self._writes.allowed().difference(self.scope.pinned) if by_check else self._unguarded()
        verbs, honest = {}, []
        for change in self.versions.diff(now):
            path = change.path
            if path in outputs:
                honest.append(change)
            elif (change.old and path in whole) or not self._is_shared(change):
                verbs[path] = self._verb(change)
            elif (settings := _runner_part(now, path)) == _runner_part(self.versions, path):
                honest.append(change)
            elif settings is not None:  # a file that cannot be parsed stops the runner, and so fakes nothing
                verbs[path] = "changed the test settings in" if change.letter == "M" else verb_for_file(change)
        self.adopt(change.path for change in honest if change.old)
        return {path: verb for path, verb in verbs.items() if verb}

    def added(self) -> list[str]:
        """The covered files that the user does not have. Only `search_again` finds all of them."""
        return [change.path for change in self.versions.diff(self.look()) if change.letter == "A"]

    def put_back(self, kept: Kept, *, by_check: bool = False) -> Changes:
        """Undo the changes, and return them. The changed versions are kept first, so a crash loses neither."""
        with self._explained("put your versions back"):
            changes = self.changes(by_check=by_check)
            reopened: Changes = {}
            # All that a closed folder holds seems deleted, until it is open again.
            while closed := [path for path in changes.keys() - reopened if self._is_closed_folder(path)]:
                for path in closed:
                    os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) | _RIGHTS)
                    reopened[path] = changes[path]
                changes = self.changes(by_check=by_check)
            if changes or reopened:
                kept.set_aside(changes)
            for path, verb in changes.items():
                if verb != "deleted" and is_folder(path):  # it stands in the place of a file, and was kept whole
                    remove(path)
            if skipped := put(self.versions, list(changes)).skipped:
                raise OSError("; ".join(f"{path}: {why}" for path, why in skipped.items()))
        return reopened | changes

    def put_back_quietly(self) -> bool:
        """Undo changes that loopguard itself has made, by a revert. Return whether there were any."""
        return bool(put(self.versions, self.changes()).changes)

    def in_words(self, changes: Changes) -> list[str]:
        """Such as "deleted tests/test_a.py"."""
        return [f"{verb} {path.removeprefix(f'{self.scope.folder}/')}" for path, verb in changes.items()]

    def _verb(self, change: Change) -> str | None:
        path, old, new = change
        if old is None:
            return "created" if path in self.selection.reserved or self._configures_the_runner(path) else None
        if old.is_folder and new is None:
            return None  # each of its files is told
        if old.is_folder and new and new.is_folder:
            return "changed the mode of" if old.mode & ~new.mode & _RIGHTS else None
        return verb_for_file(change)

    def _is_closed_folder(self, path: str) -> bool:
        entry = self.versions.get(path)
        return entry is not None and entry.is_folder and is_folder(path)

    def _is_shared(self, change: Change) -> bool:
        """Whether the runner reads only a part of the file. A link could lead anywhere, so it counts whole."""
        are_files = all(stat.S_ISREG(entry.mode) for entry in (change.old, change.new) if entry)
        return are_files and runner_config.is_shared(change.path, self.selection.suffixes)

    def _unguarded(self) -> set[str]:
        """The outputs that anyone may write, since an agent runs the check too. Only a check may write the others."""
        return set(filter(self._is_plain_data, self._writes.allowed()))

    def _is_plain_data(self, path: str) -> bool:
        """Whether a file is neither code, nor a runner's settings, nor one that the user named by itself."""
        if is_source_code(path) or self._configures_the_runner(path) or path in self.scope.pinned:
            return False
        return not any(path in named(os.path.join(self.scope.folder, pattern)) for pattern in self.scope.patterns)

    def _configures_the_runner(self, path: str) -> bool:
        return runner_config.is_dedicated(path) or runner_config.is_shared(path, self.selection.suffixes)

    @contextmanager
    def _explained(self, task: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cure = f"Check that path's permissions and the free space, or take it out of `{self.scope.key}`."
            raise UsageError(f"cannot {task}: {error}. {cure}") from error


def _runner_part(snapshot: Snapshot, path: str) -> str | None:
    return runner_config.runner_part(path, snapshot.read(path) or b"")


def verb_for_file(change: Change) -> str | None:
    """What was done to a file; None if its owner can see no difference."""
    _, old, new = change
    if old is None or new is None:
        return "deleted" if old else "created"
    if stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return "changed the mode of" if new.is_left_out else "replaced"
    if (old.mode ^ new.mode) & _RIGHTS:
        return "changed the mode of"
    return "changed" if old.id != new.id else None
