"""Protected paths: notice tampering, keep the agent's versions, and put the user's back.

A restore keeps the agent's versions before it touches a file, so one that is killed half-way loses neither.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from loopguard.core.programs import RunProgram
from loopguard.workspace.files import copy, explained, is_folder, load_json, remove, save_json, status
from loopguard.workspace.protection.baseline import Baseline
from loopguard.workspace.protection.check_writes import NewLines, is_output, is_reformatted
from loopguard.workspace.protection.originals import Originals
from loopguard.workspace.protection.selection import ProtectionScope, ignored_paths

_BASELINE = "baseline.json"
_CHANGES = ".loopguard-changes.json"  # beside the agent's versions


class Tampering(NamedTuple):
    """What the agent did to protected paths."""

    changes: tuple[str, ...]  # such as "deleted tests/test_a.py"
    kept: Path  # where the agent's versions are
    may_be_checks: bool  # every change is one that a check may make, and an agent runs the check too


class Protection:
    """A baseline of the protected paths, with copies in a store outside the work tree."""

    def __init__(self, baseline: Baseline, store: Path) -> None:
        self._baseline = baseline
        self._store = store

    @classmethod
    def record(
        cls,
        folder: Path,
        patterns: Sequence[str],
        pinned: Sequence[Path],
        store: Path,
        run_program: RunProgram,
        ignore: Sequence[Path] = (),
        first_check: Sequence[float] = (0, 0),
        *,
        must_match: bool = True,
    ) -> "Protection":
        """Take the baseline now, in the place of any earlier one.

        `pinned` files may be neither changed, deleted nor created. `ignore` is for loopguard's own files, should a
        pattern cover them. `first_check` is when the run's first check began and ended, which shows what it writes.
        """
        root = os.path.realpath(folder)
        excluded = [os.path.realpath(folder / path) for path in (store.absolute(), *ignore)]
        scope = ProtectionScope(
            root, list(patterns), [os.path.join(root, path) for path in pinned], excluded, first_check
        )
        if earlier := cls.load(store):
            scope = scope._replace(outputs=earlier._baseline.scope.outputs)
        with _explained("record the protected paths"):
            store.mkdir(mode=0o700, parents=True, exist_ok=True)
            baseline = _take(scope, store, run_program, must_match=must_match)
            self = cls(baseline, store)
            self._save()
        return self

    @classmethod
    def load(cls, store: Path) -> "Protection | None":
        """The baseline last recorded in the store, if there is a readable one."""
        try:
            return cls(Baseline.from_json(load_json(store / _BASELINE), Originals(store / "copies")), store)
        except (KeyError, TypeError, ValueError, AttributeError):
            return None

    def changes(self) -> tuple[str, ...]:
        """What differs from the baseline, such as "deleted tests/test_a.py". Nothing is put back."""
        with _explained("compare the protected paths"):
            return self._in_words(self._baseline.differences())

    def is_intact(self) -> bool:
        """Whether nothing was tampered with. If so, honest edits to shared files join the baseline."""
        if self.changes():
            return False
        with _explained("record the protected paths"):
            if self._baseline.follow_shared():
                self._save()
        return True

    def pinned_before(self) -> bytes | None:
        """If a pinned file has changed: what the first of them held at the baseline, or nothing if none was there."""
        baseline = self._baseline
        if baseline.differences().keys().isdisjoint(baseline.pinned()):
            return None
        originals = (baseline.files.get(path) for path in baseline.pinned())
        first = next((original for original in originals if original and stat.S_ISREG(original.mode)), None)
        with _explained("read the earlier caps file"):
            return b"".join(baseline.originals.read(first)) if first else b""

    def adopt_checks_work(self, new_lines: NewLines) -> tuple[str, ...]:
        """Accept the output and the formatting of the check that has just run, and return them in words."""
        baseline, written = self._baseline, {}
        with _explained("record the protected paths"):
            for path, verb in baseline.differences().items():
                if self._is_reformatted(path):
                    baseline.adopt(path)
                elif baseline.may_be_output(path) and is_output(path, baseline.scope.folder, new_lines):
                    baseline.release(path)
                else:
                    continue
                written[path] = verb
            if written:
                self._save()
        return self._in_words(written)

    def restore(self, keep: Path) -> Tampering | None:
        """Undo any tampering, after copying the agent's versions to `keep`."""
        with _explained("restore the protected paths"):
            if self.is_intact():
                return None
            changes = self._baseline.differences()
            # A working folder that is gone is a fault of its own, and not ours to bring back.
            if not os.path.isdir(self._baseline.scope.folder):
                return None
            may_be_checks = all(verb == "changed" and self._may_be_checks(path) for path, verb in changes.items())
            self._set_aside(changes, keep)
            for path in self._without_kept_folders(changes):
                self._baseline.originals.put(path, self._baseline.original(path))
            if self._baseline.follow_shared():
                self._save()
        return Tampering(self._in_words(changes), keep, may_be_checks)

    def accept(self, keep: Path, run_program: RunProgram, *, by_check: bool = False) -> None:
        """Put the versions and deletions in `keep` back into the work tree, and make that the baseline.

        With `by_check`, the check may write those data files from now on.
        """
        baseline = self._baseline
        changes: dict[str, str] = load_json(keep / _CHANGES) or {}
        displaced = tuple(f"{path}/" for path, verb in changes.items() if verb == "replaced")
        with _explained("put the approved changes back"):
            since = baseline.differences()
            for path in self._without_kept_folders(changes):
                if path.startswith(displaced):
                    continue
                overwritten = self._kept_at(keep / ".overwritten", path)
                if status(path) and (path in since or is_folder(path)) and not status(overwritten):
                    copy(path, overwritten)  # the user's own work since the stop
                if status(kept := self._kept_at(keep, path)):
                    copy(kept, path)
                else:
                    remove(path)
                if by_check and baseline.may_be_output(path):
                    baseline.release(path)
        self.take_as_they_are(run_program)

    def take_as_they_are(self, run_program: RunProgram) -> None:
        """Make the present files the baseline."""
        with _explained("record the protected paths"):
            self._baseline = _take(self._baseline.scope, self._store, run_program, must_match=False)
            self._save()

    def _set_aside(self, changes: dict[str, str], keep: Path) -> None:
        if (keep / _CHANGES).exists():  # an earlier question's versions must not be approved with this one's
            keep.rename(next(name for n in count(1) if not (name := Path(f"{keep}.{n}")).exists()))
        for path in self._without_kept_folders(changes):
            if changes[path] != "deleted":
                copy(path, self._kept_at(keep, path))
        save_json(keep / _CHANGES, changes)

    def _without_kept_folders(self, changes: dict[str, str]) -> list[str]:
        """The changed paths, but for folders that are still there: only their mode was changed, and that is undone."""
        return [path for path, verb in changes.items() if path not in self._baseline.folders or verb == "replaced"]

    def _may_be_checks(self, path: str) -> bool:
        return self._baseline.may_be_output(path) or self._is_reformatted(path)

    def _is_reformatted(self, path: str) -> bool:
        baseline = self._baseline
        original = baseline.original(path)
        if original is None or path in baseline.pinned():
            return False
        return is_reformatted(path, original, baseline.originals)

    def _in_words(self, changes: dict[str, str]) -> tuple[str, ...]:
        return tuple(f"{verb} {self._shown(path)}" for path, verb in changes.items())

    def _save(self) -> None:
        baseline = self._baseline
        save_json(self._store / _BASELINE, baseline.to_json())
        baseline.originals.keep_only([*baseline.files.values(), *(file for _, file in baseline.shared.values())])

    def _shown(self, path: str) -> str:
        return path.removeprefix(self._baseline.scope.folder + "/")

    def _kept_at(self, keep: Path, path: str) -> Path:
        shown = self._shown(path)
        return keep / (f".outside{shown}" if os.path.isabs(shown) else shown)


def _take(scope: ProtectionScope, store: Path, run_program: RunProgram, *, must_match: bool) -> Baseline:
    ignored = ignored_paths(scope.folder, scope.patterns, store / "empty.git", run_program) if scope.patterns else set()
    return Baseline.take(scope, Originals(store / "copies"), ignored, must_match=must_match)


def holds_only_copy(keep: Path, folder: Path) -> bool:
    """Whether a version that was set aside in `keep` differs from what is at its place in the folder now."""
    import filecmp

    for kept in keep.rglob("*"):
        if kept.is_file() and kept.name != _CHANGES:
            place = str(kept.relative_to(keep)).removeprefix(".overwritten/")
            present = Path(place.removeprefix(".outside")) if place.startswith(".outside/") else folder / place
            if not present.is_file() or not filecmp.cmp(kept, present, shallow=False):
                return True
    return False


def _explained(task: str) -> AbstractContextManager[None]:
    return explained(task, "protect")
