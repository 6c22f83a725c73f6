"""Turn the user's `protect` patterns into the files that they cover."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopguard.core.programs import RunProgram
from loopguard.errors import UsageError
from loopguard.paths import is_within
from loopguard.project.files import GENERATED_FOLDERS, is_generated, is_generated_file, is_marked
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.project.runner_config import is_data, looks_like_test
from loopguard.workspace.files import is_folder, is_home, lineage, status

_MOST_LINKED_FOLDERS = 1000  # searched for tests behind one link


class ProtectionScope(NamedTuple):
    """What was asked for."""

    folder: str
    patterns: list[str]
    pinned: list[str]
    excluded: list[str]
    first_check: Sequence[float] = (0, 0)  # when it began and ended. It ran none of the agent's code
    outputs: Sequence[str] = ()  # the files that the check is known to write


class Selection:
    """The protected files and folders, as absolute paths with no link above them."""

    def __init__(self, scope: ProtectionScope, ignored: set[str]) -> None:
        self.files: set[str] = set()
        self.roots: set[str] = set()  # folders protected as a whole
        self.passed_over = set(scope.excluded)  # ignored paths among them
        self.outputs = set(scope.outputs)
        self._excluded = frozenset(scope.excluded)  # a pattern may match these, and does not cover them
        self._folder = scope.folder
        self._ignored = ignored
        self._first_check = scope.first_check

    def add(self, pattern: str, *, must_match: bool) -> None:
        """Cover a file, a folder or a glob."""
        path = os.path.join(self._folder, os.path.expanduser(pattern))
        if pattern.strip() and os.path.lexists(path):
            matches = named(path)
        else:
            found = list(self._glob(pattern))
            # What git ignores is covered only by a pattern that can mean nothing else.
            matches = [path for path in found if not self._is_ignored(path) and not self._is_output(path)] or found
        if must_match and not matches:
            raise UsageError(
                f"protect: {pattern!r} matches nothing in {self._folder}. "
                "Name a file, a folder or a glob such as 'tests/**/*.py', relative to that folder, or remove the entry."
            )
        for match in matches:
            if match in self._excluded:
                continue
            if is_folder(match):
                self._add_folder(match)
            else:
                self._add_file(match, is_link=os.path.islink(match))

    def _add_folder(self, root: str) -> None:
        if root in self.roots:
            return
        self.roots.add(root)
        if not self._is_ignored(root):
            self.passed_over.update(path for path in self._ignored if path.startswith(root + "/"))
        for _, entries in walk(root, self.passed_over):
            for entry in entries:
                if (entry.is_symlink() or entry.is_file()) and self._is_the_users(entry.path):
                    self._add_file(entry.path, is_link=entry.is_symlink())

    def _add_file(self, path: str, *, is_link: bool) -> None:
        self.files.add(path)
        if is_link:
            self._add_target(path)

    def _add_target(self, link: str) -> None:
        """What a link leads to can be edited through it. A linked folder may be the code under test, or all of it."""
        target = os.path.realpath(link)
        if is_generated(target) or not self.passed_over.isdisjoint(lineage(target)):
            return
        if os.path.isfile(target):
            if self._is_the_users(target):
                self.files.add(target)
        elif is_folder(target) and not is_within(link, target):
            if looks_like_test(os.path.basename(target)):
                self._add_folder(target)
                return
            for _, entries in islice(walk(target, self.passed_over), _MOST_LINKED_FOLDERS):
                tests = (entry for entry in entries if entry.is_file() and looks_like_test(entry.path[len(target) :]))
                self.files.update(entry.path for entry in tests if self._is_the_users(entry.path))

    def _is_the_users(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return path not in self.passed_over and not is_generated_file(name) and not self._is_output(path)

    def _glob(self, pattern: str) -> Iterator[str]:
        if not re.search(r"[*?[]", pattern):
            return
        if "/" not in pattern.rstrip("/"):
            pattern = f"**/{pattern}"
        parts = Path(os.path.expanduser(pattern)).parts
        fixed = next(index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
        base = Path(self._folder, *parts[:fixed])
        try:
            matches = list(base.glob("/".join(parts[fixed:])))
        except ValueError as error:
            raise UsageError(
                f"protect: {pattern!r} is no valid glob. Write '**' between slashes: 'a/**/*.py'."
            ) from error
        for match in matches:
            inside = match.relative_to(base).parts
            if GENERATED_FOLDERS.isdisjoint(inside) and ".git" not in inside and not is_generated_file(match.name):
                path = named(str(match))[0]
                if path in self._excluded or self.passed_over.isdisjoint(lineage(path)):
                    yield path

    def _is_output(self, path: str) -> bool:
        """Whether the user's own check wrote the file, as it will again: a report, a log, a scratch database."""
        began, ended = self._first_check
        found = status(path) if is_data(path) else None
        if found and stat.S_ISREG(found.st_mode) and began < found.st_mtime < ended:
            self.outputs.add(path)
        return path in self.outputs

    def _is_ignored(self, path: str) -> bool:
        return not self._ignored.isdisjoint(lineage(path))


def ignored_paths(folder: str, patterns: Sequence[str], scratch: Path, run_program: RunProgram) -> set[str]:
    """Untracked paths that git ignores. Outside a repository, an empty one at `scratch` lets git read `.gitignore`."""
    are_plain = all(re.fullmatch(r"\w[\w/-]*", pattern) and is_folder(f"{folder}/{pattern}") for pattern in patterns)
    try:
        git = Git(run_program, folder)
        if not under_dot_git(folder):
            if not os.path.exists(os.path.join(folder, ".gitignore")):
                return set()
            git.text("init", "--quiet", "--bare", "--template=", str(scratch))
            git = Git(run_program, folder, {"GIT_DIR": str(scratch), "GIT_WORK_TREE": folder})
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--")
        paths = git.fields(*listing, *(patterns if are_plain else ()))
    except GitError:
        return set()  # which protects more, never less
    return {os.path.normpath(os.path.join(folder, path)) for path in paths}


def folders_above(folder: str) -> Iterator[str]:
    """Where else a runner looks for its settings: up to the repository's top, and short of home and shared folders."""
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder = os.path.dirname(folder)
        found = status(folder)
        if not found or found.st_mode & stat.S_ISVTX or is_home(folder):
            return
        yield folder


def named(path: str) -> list[str]:
    """A path that the user named and, if it is a link, what it leads to."""
    path = path.rstrip("/") or "/"
    target = os.path.realpath(path)
    if not os.path.islink(path):
        return [target]
    link = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return [link, target] if os.path.exists(target) else [link]


def walk(root: str, passed_over: set[str]) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `root` down with its entries, keeping out of links, caches and repositories' own data."""
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        entries = [entry for entry in listing(folder) if entry.name != ".git"]
        if folder != root and is_marked({entry.name for entry in entries}.__contains__):
            continue
        yield folder, entries
        waiting += (
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False)
            and entry.name not in GENERATED_FOLDERS
            and entry.path not in passed_over
        )


def listing(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries; none if it is gone or closed."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
