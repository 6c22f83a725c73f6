"""Turn the user's `protect` patterns into the files that they cover."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import translate
from pathlib import Path

from loopguard.checks.files import is_folder, status
from loopguard.checks.git import Git, GitError, under_dot_git
from loopguard.checks.litter import LITTER_FILES, LITTER_FOLDERS, SOURCE_CODE
from loopguard.checks.runner_config import is_dedicated
from loopguard.errors import UsageError

_MARKS_OF_LITTER = ("pyvenv.cfg", "CACHEDIR.TAG")  # a virtual environment or a cache, under any name


class Selection:
    """The protected files and folders, as absolute paths with no link above them."""

    def __init__(self, folder: str, excluded: Sequence[str], scratch: Path, last_check: Sequence[float]) -> None:
        self.files: set[str] = set()
        self.roots: set[str] = set()  # folders protected as a whole
        self.passed_over: set[str] = set(excluded)  # ignored paths among them
        self._folder = folder
        self._scratch = scratch
        self._last_check = last_check
        self._is_litter = re.compile("|".join(map(translate, LITTER_FILES))).match
        self._ignored = self._ask_git()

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
            if is_folder(match):
                self._add_folder(match)
            else:
                self.files.add(match)

    def _add_folder(self, root: str) -> None:
        self.roots.add(root)
        if not self._is_ignored(root):
            self.passed_over.update(path for path in self._ignored if path.startswith(root + "/"))
        for _, entries in walk(root, self.passed_over):
            self.files.update(
                entry.path
                for entry in entries
                if (entry.is_symlink() or entry.is_file())
                and entry.path not in self.passed_over
                and not self._is_litter(entry.name)
                and not self._is_output(entry.path)
            )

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
            if LITTER_FOLDERS.isdisjoint(inside) and ".git" not in inside and not self._is_litter(match.name):
                path = named(str(match))[0]
                if self.passed_over.isdisjoint(lineage(path)):
                    yield path

    def _is_output(self, path: str) -> bool:
        """Whether the user's own check wrote the file, as it will again: a report, a log, a scratch database."""
        found, (began, ended) = status(path), self._last_check
        was_written = found is not None and stat.S_ISREG(found.st_mode) and began < found.st_mtime < ended
        return was_written and not re.fullmatch(SOURCE_CODE, path) and not is_dedicated(path)

    def _is_ignored(self, path: str) -> bool:
        return not self._ignored.isdisjoint(lineage(path))

    def _ask_git(self) -> set[str]:
        """Untracked paths that git ignores. Outside a repository, an empty one lets git read `.gitignore`."""
        try:
            if under_dot_git(self._folder):
                git = Git(self._folder)
            elif os.path.exists(os.path.join(self._folder, ".gitignore")):
                Git(self._folder).text("init", "--quiet", "--bare", "--template=", str(self._scratch))
                git = Git(self._folder, {"GIT_DIR": str(self._scratch), "GIT_WORK_TREE": self._folder})
            else:
                return set()
            paths = git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        except GitError:
            return set()  # which protects more, never less
        return {os.path.normpath(os.path.join(self._folder, path)) for path in paths}


def named(path: str) -> list[str]:
    """A path that the user named and, if it is a link, what it leads to."""
    path = path.rstrip("/") or "/"
    target = os.path.realpath(path)
    if not os.path.islink(path):
        return [target]
    link = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return [link, target] if os.path.exists(target) else [link]


def lineage(path: str) -> Iterator[str]:
    """An absolute path, then each folder above it except the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def walk(root: str, passed_over: set[str]) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `root` down with its entries, keeping out of links, litter and repositories' own data."""
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        entries = [entry for entry in listing(folder) if entry.name != ".git"]
        if folder != root and any(entry.name in _MARKS_OF_LITTER for entry in entries):
            continue
        yield folder, entries
        waiting += (
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False)
            and entry.name not in LITTER_FOLDERS
            and entry.path not in passed_over
        )


def listing(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries; none if it is gone or closed."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
