"""Protected paths: notice tampering, keep the agent's versions, and put the user's back.

A restore first keeps the agent's versions, then writes down what it is about to undo, and only then undoes it. One
that is killed half-way is finished by the next, which reports the same changes.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.baseline import Baseline, Scope
from loopguard.checks.files import copy, is_folder, load_json, remove, save_json, status
from loopguard.checks.originals import Originals
from loopguard.errors import UsageError

_BASELINE = "baseline.json"
_UNFINISHED = "unfinished.json"  # in the store while a restore is under way: where it keeps the agent's versions
_CHANGES = ".loopguard-changes.json"  # beside the agent's versions


class Tampering(NamedTuple):
    """What the agent did to protected paths."""

    changes: tuple[str, ...]  # such as "deleted tests/test_a.py"
    kept: Path  # where the agent's versions are


class Protection:
    """A baseline of the protected paths, with copies in a store outside the work tree."""

    def __init__(self, baseline: Baseline, store: Path) -> None:
        self._baseline = baseline
        self._store = store
        self._unfinished: str | None = load_json(store / _UNFINISHED)

    @classmethod
    def record(
        cls,
        folder: Path,
        patterns: Sequence[str],
        pinned: Sequence[Path],
        store: Path,
        ignore: Sequence[Path] = (),
        last_check: Sequence[float] = (0, 0),
    ) -> "Protection":
        """Take the baseline now, in the place of any earlier one.

        `pinned` files may be neither changed, deleted nor created. `ignore` is for loopguard's own files, should a
        pattern cover them. `last_check` is when the latest check began and ended, which shows what it writes.
        """
        root = os.path.realpath(folder)
        excluded = [os.path.realpath(folder / path) for path in (store.absolute(), *ignore)]
        scope = Scope(root, list(patterns), [os.path.join(root, path) for path in pinned], excluded, last_check)
        with _explained("record the protected paths"):
            store.mkdir(mode=0o700, parents=True, exist_ok=True)
            baseline = Baseline.take(scope, Originals(store / "copies"), store / "empty.git", must_match=True)
            remove(store / _UNFINISHED)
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

    def restore(self, keep: Path) -> Tampering | None:
        """Undo any tampering, after copying the agent's versions to `keep`."""
        with _explained("restore the protected paths"):
            changes = self._baseline.differences()
            tampering = None
            # A working folder that is gone is a fault of its own, and not ours to bring back.
            if (changes or self._unfinished) and os.path.isdir(self._baseline.scope.folder):
                tampering = self._undo(changes, keep)
            if self._baseline.follow_shared():
                self._save()
            if tampering:
                remove(self._store / _UNFINISHED)
                self._unfinished = None
            return tampering

    def accept(self, keep: Path) -> None:
        """Put the versions and deletions in `keep` back into the work tree, and make that the baseline."""
        baseline = self._baseline
        changes: dict[str, str] = load_json(keep / _CHANGES) or {}
        displaced = tuple(f"{path}/" for path, verb in changes.items() if verb == "replaced")
        with _explained("put the approved changes back"):
            since = baseline.differences()
            for path, verb in changes.items():
                if path.startswith(displaced) or (path in baseline.folders and verb != "replaced"):
                    continue
                overwritten = self._place(keep / ".overwritten", path)
                if status(path) and (path in since or is_folder(path)) and not status(overwritten):
                    copy(path, overwritten)  # the user's own work since the stop
                if status(kept := self._place(keep, path)):
                    copy(kept, path)
                else:
                    remove(path)
            scratch = self._store / "empty.git"
            self._baseline = Baseline.take(baseline.scope, baseline.originals, scratch, must_match=False)
            self._save()

    def _undo(self, changes: dict[str, str], keep: Path) -> Tampering:
        if self._unfinished:
            keep = Path(self._unfinished)
        elif (keep / _CHANGES).exists():  # an earlier question's versions must not be approved with this one's
            keep.rename(next(name for n in count(1) if not (name := Path(f"{keep}.{n}")).exists()))
        earlier: dict[str, str] = load_json(keep / _CHANGES) or {}
        for path, verb in changes.items():
            is_our_folder = path in self._baseline.folders and verb != "replaced"
            half_removed = path in earlier and is_folder(path)
            if verb != "deleted" and not is_our_folder and not half_removed:
                copy(path, self._place(keep, path))
        self._unfinished = str(keep.absolute())
        save_json(self._store / _UNFINISHED, self._unfinished)
        everything = changes | earlier
        save_json(keep / _CHANGES, everything)
        for path, verb in changes.items():
            self._put_back(path, verb)
        return Tampering(tuple(f"{verb} {self._shown(path)}" for path, verb in everything.items()), keep)

    def _put_back(self, path: str, verb: str) -> None:
        if path in self._baseline.folders and verb != "replaced":
            return
        parent = os.path.dirname(path)
        if (found := status(parent)) and not found.st_mode & stat.S_IWUSR:
            os.chmod(parent, found.st_mode | stat.S_IWUSR)
        if original := self._baseline.original(path):
            self._baseline.originals.put_back(path, original)
        else:
            remove(path)

    def _save(self) -> None:
        baseline = self._baseline
        save_json(self._store / _BASELINE, baseline.to_json())
        baseline.originals.keep_only([*baseline.files.values(), *(file for _, file in baseline.shared.values())])

    def _shown(self, path: str) -> str:
        return path.removeprefix(self._baseline.scope.folder + "/")

    def _place(self, keep: Path, path: str) -> Path:
        shown = self._shown(path)
        return keep / (f".outside{shown}" if os.path.isabs(shown) else shown)


@contextmanager
def _explained(task: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot {task}: {error}. Check that path's permissions and the free space, or take it out of `protect`."
        ) from error
