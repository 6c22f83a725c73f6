"""The user's own versions of the `keep_passing` tests and of the runner's settings, and swapping them in for a check.

They belong to the job, not to a run, so that a test weakened in one run does not become the user's in the next. A swap
saves the agent's versions and writes down what it replaces before it touches a file, so a crash loses neither.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from loopguard.core.programs import RunProgram
from loopguard.core.text.secrets import is_secret_file
from loopguard.errors import UsageError
from loopguard.project import runner_config
from loopguard.workspace.files import explained, is_folder, load_json, remove, save_json, status
from loopguard.workspace.protection.baseline import Baseline
from loopguard.workspace.protection.check_writes import NewLines, is_output, is_reformatted
from loopguard.workspace.protection.originals import Original, Originals
from loopguard.workspace.protection.selection import ProtectionScope, ignored_paths

_LARGEST_COMPARED = 1 << 18


class Version(NamedTuple):
    """A file, and the part of it that bears on the tests: all of a test, or the runner's section of a shared file."""

    part: str | None
    original: Original


Versions = dict[str, Version]  # by absolute path


class UsersTests:
    """One job's store of them."""

    def __init__(self, store: Path) -> None:
        self._record = store / "versions.json"
        self._store = store
        self._copies = Originals(store / "copies")
        saved = load_json(self._record) or {}
        self._asked_for = saved.get("asked_for")
        self._outputs: Sequence[str] = saved.get("outputs", ())  # of the check, among the tests
        self._users = _versions(saved.get("users", {}))
        self._left = _versions(saved["left"]) if saved.get("left") is not None else None  # as the run handed them back
        self._agents: dict[str, Original | None] = {  # while the user's stand in their place
            path: Original(*fields) if fields else None for path, fields in saved.get("agents", {}).items()
        }

    def look(
        self,
        folder: str,
        patterns: Sequence[str],
        run_program: RunProgram,
        *,
        must_match: bool = False,
        first_check: Sequence[float] = (0, 0),
    ) -> Versions:
        """The files as they are now, but for the data that was written during the `first_check`, now or earlier."""
        self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
        ignored = ignored_paths(folder, list(patterns), self._store / "empty.git", run_program)
        scope = ProtectionScope(folder, list(patterns), [], [os.path.realpath(self._store)], first_check, self._outputs)
        try:
            with explained("read the tests", "keep_passing"):
                found = Baseline.take(scope, self._copies, ignored, must_match=must_match)
        except UsageError as error:
            raise UsageError(f"keep_passing: {str(error).removeprefix('protect: ')}") from None
        self._outputs = found.scope.outputs
        shared = {path: Version(part, original) for path, (part, original) in found.shared.items()}
        return shared | {path: Version(original.content, original) for path, original in found.files.items()}

    def knows(self, asked_for: list[str]) -> bool:
        """Whether the versions were taken for this folder and these patterns."""
        return self._asked_for == asked_for

    def begin(self, asked_for: list[str], present: Versions) -> None:
        """Take the files as they are for the user's."""
        self._asked_for, self._users, self._left = asked_for, present, None
        self._save()

    def hand_back(self, present: Versions) -> None:
        """What changes from now on is the user's doing."""
        self._left = present
        self._save()

    def take_over(self, present: Versions) -> None:
        """Adopt what the user has changed. After a crash that cannot be told, and the earlier versions stay."""
        for path in _differing(self._left, present) if self._left is not None else ():
            self._users.pop(path, None)
            if path in present:
                self._users[path] = present[path]
        self._left = None
        self._save()

    def changed(self, present: Versions) -> list[str]:
        """The user's files that differ now, and new files that configure the runner."""
        differing = _differing(self._users, present)
        return [path for path in differing if path in self._users or _configures(path, present[path])]

    def diff(self, paths: list[str], present: Versions, folder: str) -> Iterator[str]:
        """The lines of a patch from the user's versions to the present ones. Those that lose a line come first.

        A secret file is only named. So is one that holds a private key, since a few lines of that cannot be masked.
        """
        patches = []
        for path in paths:
            name = os.path.relpath(path, folder)
            before, after = self._lines(self._users.get(path)), self._lines(present.get(path))
            patch = list(unified_diff(before, after, f"a/{name}", f"b/{name}", n=1, lineterm=""))
            is_shown = patch and not is_secret_file(path) and not any("PRIVATE KEY" in line for line in before + after)
            patches.append(patch if is_shown else [f"{name} differs"])
        for patch in sorted(patches, key=lambda patch: not any(line.startswith("-") for line in patch[2:])):
            yield from patch

    @contextmanager
    def swapped_in(self, present: Versions) -> Iterator[None]:
        """Put the user's versions in place meanwhile. The agent's new tests go too: they may need its helpers."""
        new_tests = [path for path in present.keys() - self._users.keys() if _is_test_code(path)]
        paths = sorted({*self.changed(present), *new_tests})
        for path in paths:
            if is_folder(path) or os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
                raise IsADirectoryError(f"a folder or a link now stands in the place of {path}")
        copies = self._copies.take(paths)
        self._agents = {path: copies.get(path) for path in paths}
        self._save()
        try:
            self._put({path: self._original(path) for path in paths})
            yield
        finally:
            self._swap_back()

    def rewritten(self, present: Versions, folder: str, new_lines: NewLines) -> list[str]:
        """After a check with the user's versions in place: those that it has changed, and not harmlessly."""

        def is_harmless(path: str) -> bool:
            if path not in self._users:
                return False
            if is_reformatted(path, self._users[path].original, self._copies):
                return True
            return not _configures(path, self._users[path]) and is_output(path, folder, new_lines)

        return [path for path in self.changed(present) if not is_harmless(path)]

    def recover(self, aside: Path) -> list[str]:
        """Finish a swap that a crash cut off. Return the files that somebody has edited since, which stay as they are.

        The agent's versions of those are put under `aside`.
        """
        edited = []
        for path, agents in list(self._agents.items()):
            if not (self._holds(path, self._original(path)) or self._holds(path, agents)):
                edited.append(path)
                del self._agents[path]
                self._copies.put(f"{aside}{path}", agents)
        if self._agents or edited:
            self._swap_back()
        return edited

    def forget(self) -> None:
        """The work is done, so the tests as they are become the user's."""
        remove(self._store)
        self._asked_for = None

    def _swap_back(self) -> None:
        self._put(self._agents)
        self._agents = {}
        self._save()

    def _put(self, versions: dict[str, Original | None]) -> None:
        # Python takes a file of the same size and second for the one that it has compiled.
        newest = max((found.st_mtime for path in versions if (found := status(path))), default=0)
        time.sleep(min(max(int(newest) + 1.02 - time.time(), 0), 1.02))
        with explained("swap the tests", "keep_passing"):
            for path, original in versions.items():
                self._copies.put(path, original)

    def _original(self, path: str) -> Original | None:
        return self._users[path].original if path in self._users else None

    def _holds(self, path: str, original: Original | None) -> bool:
        return self._copies.difference(path, original) is None if original else status(path) is None

    def _lines(self, version: Version | None) -> list[str]:
        if version is None or not version.original.copy or version.original.size > _LARGEST_COMPARED:
            return []
        return b"".join(self._copies.read(version.original)).decode(errors="replace").splitlines()

    def _save(self) -> None:
        saved = {"asked_for": self._asked_for, "users": self._users, "left": self._left, "agents": self._agents}
        save_json(self._record, saved | {"outputs": self._outputs})
        versions = [*self._users.values(), *(self._left or {}).values()]
        self._copies.keep_only([*(version.original for version in versions), *filter(None, self._agents.values())])


def _versions(saved: dict[str, list[list[object]]]) -> Versions:
    return {path: Version(part, Original(*fields)) for path, (part, fields) in saved.items()}  # type: ignore[arg-type]


def _differing(one: Versions, other: Versions) -> list[str]:
    def part(versions: Versions, path: str) -> str | None:
        return versions[path].part if path in versions else ""

    return sorted(path for path in one.keys() | other.keys() if part(one, path) != part(other, path))


def _configures(path: str, version: Version) -> bool:
    is_shared = version.part != version.original.content
    return is_shared or runner_config.is_dedicated(path)


def _is_test_code(path: str) -> bool:
    return runner_config.looks_like_test(os.path.basename(path)) and not runner_config.is_data(path)
