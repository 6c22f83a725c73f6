"""What was protected when the baseline was taken, and how the work tree differs from it now."""

import os
import stat
import time
from collections.abc import Container
from typing import Any

from loopguard.project import runner_config
from loopguard.workspace.files import is_folder, lineage, status
from loopguard.workspace.protection.originals import Original, Originals
from loopguard.workspace.protection.selection import ProtectionScope, Selection, folders_above, listing, named, walk
from loopguard.workspace.stamps import Stamps


class Baseline:
    """All paths are absolute."""

    def __init__(self, scope: ProtectionScope, originals: Originals) -> None:
        self.scope = scope
        self.originals = originals
        self.files: dict[str, Original] = {}
        self.absent: list[str] = []  # files that must not appear
        self.folders: dict[str, int] = {}  # those that hold or lead to a protected file, with their modes
        self.roots: list[str] = []
        self.passed_over: list[str] = []
        self.suffixes: list[str] = []  # of the protected tests
        self.watched: list[str] = []  # folders in which a runner's settings bear on protected files
        self.shared: dict[str, tuple[str | None, Original]] = {}  # files of which only the runner's part is protected
        self._files_seen: Stamps | None = None  # when they were last found to be as they should
        self._runner_files_seen: tuple[Stamps, list[str]] | None = None  # the folders, and what was found in them

    @classmethod
    def take(cls, scope: ProtectionScope, originals: Originals, ignored: set[str], *, must_match: bool) -> "Baseline":
        """Record the work tree as it is."""
        self = cls(scope, originals)
        paths = self._select(ignored, must_match) if scope.patterns else set()
        for path in self.pinned():
            if status(path):
                paths.add(path)
            else:
                self.absent.append(path)
        self.absent += [path for path in runner_config.read_in_place_of(paths) if not status(path)]
        for path in self._find_runner_files(paths)[1]:
            if runner_config.is_dedicated(path):
                paths.update(named(path) if os.path.isfile(path) else [path])
            else:
                self._follow(path)
        self.files = originals.take(sorted(paths))
        folders = self._leading_to([*self.files, *self.shared]).union(self.roots) - {scope.folder}
        self.folders = {folder: os.lstat(folder).st_mode for folder in sorted(folders)}
        return self

    @classmethod
    def from_json(cls, saved: dict[str, Any], originals: Originals) -> "Baseline":
        """The reverse of `to_json`."""
        self = cls(ProtectionScope(*saved["scope"]), originals)
        self.files = {path: Original(*fields) for path, fields in saved["files"].items()}
        self.shared = {path: (part, Original(*fields)) for path, (part, fields) in saved["shared"].items()}
        for name in ("absent", "folders", "roots", "passed_over", "suffixes", "watched"):
            setattr(self, name, saved[name])
        return self

    def to_json(self) -> dict[str, Any]:
        """Everything but the copies."""
        return {name: value for name, value in vars(self).items() if name != "originals" and not name.startswith("_")}

    def original(self, path: str) -> Original | None:
        """The user's version of a path; None if there should be no file."""
        return self.files.get(path) or (self.shared[path][1] if path in self.shared else None)

    def differences(self) -> dict[str, str]:
        """Each path that was tampered with and a verb for it, folders before what they hold."""
        changes = self._folder_differences()
        displaced = tuple(f"{folder}/" for folder, verb in changes.items() if verb == "replaced")
        if changes or not (self._files_seen and self._files_seen.hold()):
            seen = Stamps.take(self.files, time.time_ns())
            for path, original in self.files.items():
                if verb := "deleted" if path.startswith(displaced) else self.originals.difference(path, original):
                    changes[path] = verb
            self._files_seen = None if changes else seen
        for path in self.absent:
            if status(path):
                changes[path] = "created"
        if self.watched:
            if not (self._runner_files_seen and self._runner_files_seen[0].hold()):
                self._runner_files_seen = self._find_runner_files(self.files)
            for path in sorted({*self._runner_files_seen[1], *self.shared} - self.files.keys()):
                if not path.startswith(displaced) and (verb := self._runner_difference(path)):
                    changes[path] = verb
        return changes

    def follow_shared(self) -> bool:
        """Adopt honest edits to shared files, so that a later restore does not undo them. True if there were any."""
        edited = [
            path
            for path, (part, original) in self.shared.items()
            if self.originals.difference(path, original) and runner_config.runner_part(path) == part
        ]
        for path in edited:
            self._follow(path)
        return bool(edited)

    def adopt(self, path: str) -> None:
        """Protect a file as it is now."""
        self._files_seen = None
        if path in self.files:
            self.files |= self.originals.take([path])
        else:
            self._follow(path)

    def release(self, path: str) -> None:
        """Take a file for the check's output, which is not protected."""
        self._files_seen = None
        self.files.pop(path, None)
        self.scope = self.scope._replace(outputs=[*self.scope.outputs, path])

    def pinned(self) -> list[str]:
        """The pinned files, and what they lead to if they are links."""
        return [path for pinned in self.scope.pinned for path in named(pinned)]

    def may_be_output(self, path: str) -> bool:
        """Whether a file is protected data that is neither pinned, nor named by the user, nor a runner's."""
        if path not in self.files or not runner_config.is_data(path) or runner_config.is_shared(path, self.suffixes):
            return False
        patterns = (os.path.join(self.scope.folder, pattern) for pattern in self.scope.patterns)
        return path not in self.pinned() and not any(path in named(pattern) for pattern in patterns)

    def _follow(self, path: str) -> None:
        if original := self.originals.take([path]).get(path):
            self.shared[path] = (runner_config.runner_part(path), original)
        else:
            self.shared.pop(path, None)

    def _select(self, ignored: set[str], must_match: bool) -> set[str]:
        selection = Selection(self.scope, ignored)
        for pattern in self.scope.patterns:
            selection.add(pattern, must_match=must_match)
        self.scope = self.scope._replace(outputs=sorted(selection.outputs))
        roots = selection.roots
        self.roots = sorted(root for root in roots if roots.isdisjoint(lineage(os.path.dirname(root).rstrip("/"))))
        self.passed_over = sorted(selection.passed_over)
        covered = selection.files | roots
        self.suffixes = runner_config.suffixes_of_tests(path.removeprefix(self.scope.folder) for path in covered)
        folders = self._leading_to(list(covered)) | roots
        if self.suffixes:
            self.watched = sorted({*folders, self.scope.folder, *folders_above(self.scope.folder)})
        else:
            self.watched = sorted(folder for folder in folders if not roots.isdisjoint(lineage(folder)))
        return selection.files

    def _leading_to(self, paths: list[str]) -> set[str]:
        """The folders above these paths that are inside the working folder or a protected one."""
        tops = tuple(f"{top}/" for top in (self.scope.folder, *self.roots))
        parents = {path.rpartition("/")[0] for path in paths}
        return {folder for parent in parents for folder in lineage(parent) if f"{folder}/".startswith(tops)}

    def _folder_differences(self) -> dict[str, str]:
        changes: dict[str, str] = {}
        for folder, mode in self.folders.items():
            if changes and any(changes.get(above) == "replaced" for above in lineage(folder)):
                continue
            found = status(folder)
            if found and not stat.S_ISDIR(found.st_mode):
                changes[folder] = "replaced"
            elif found and mode & ~found.st_mode & (stat.S_IRUSR | stat.S_IXUSR):
                changes[folder] = "changed the mode of"
                os.chmod(folder, stat.S_IMODE(mode))  # now, or all that it holds would seem deleted
        return changes

    def _find_runner_files(self, known: Container[str]) -> tuple[Stamps, list[str]]:
        """The folders where a runner's settings bear on protected files, and the further files that may hold some."""
        watched, now = set(self.watched), time.time_ns()
        passed_over = set(self.passed_over)
        inside = dict(pair for root in self.roots if is_folder(root) for pair in walk(root, passed_over))
        folders, found = list(watched | inside.keys()), []
        for folder in list(folders):
            for entry in inside.get(folder) or listing(folder):
                path = entry.path
                if path in known:
                    continue
                if folder not in watched:
                    if entry.name == runner_config.REACHES_EVERY_TEST:
                        found.append(path)
                elif runner_config.is_dedicated(path) or runner_config.is_shared(path, self.suffixes):
                    found.append(path)
                elif entry.name in (".config", ".cargo") and is_folder(path):
                    folders.append(path)
                    nested = (os.path.join(folder, name) for name in runner_config.IN_SUBFOLDERS)
                    found += (file for file in nested if file.startswith(path) and status(file) and file not in known)
        return Stamps.take(folders, now), found

    def _runner_difference(self, path: str) -> str | None:
        if runner_config.is_dedicated(path):
            return "created"
        before, original = self.shared.get(path, ("", None))
        if original and not self.originals.difference(path, original):
            return None
        now = runner_config.runner_part(path)
        if now is None or before is None or now == before:
            return None  # a file that cannot be parsed stops the runner, and so fakes nothing
        if original is None:
            return "created"
        return "changed the test settings in" if status(path) else "deleted"
