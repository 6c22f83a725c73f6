"""Where the index of a folder gets its answers: what git tracks and ignores, and the content of files."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from loopguard.workspace.contents import Found, save_files
from loopguard.workspace.git import GitError
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import Repository, ignored_by
from loopguard.workspace.store import Store

# Up to these, a project is copied whole. Beyond, its committed files are read from its own repository when needed.
MOST_FILES_COPIED = 1000
MOST_BYTES_COPIED = 16 << 20


class GitSources:
    """Git is a help here and never a need: where it fails, more is copied and less is shown."""

    def __init__(self, folder: str, repository: Repository | None, store: Store, pulse: Callable[[], None]) -> None:
        self.tracked: dict[str, str] = {}
        self.borrowed: dict[str, str] = {}  # the ids of files that only the user's repository holds
        self.has_guessed = False  # that something is ignored
        self._folder = folder
        self._repository = repository
        self._store = store
        self._pulse = pulse
        self._is_first = True
        if repository:
            with suppress(GitError):
                self.tracked = repository.tracked()

    def ignored(self, paths: list[str]) -> set[str]:
        """The paths that git ignores. Outside a repository, the folder's own `.gitignore` still counts."""
        if self._repository:
            with suppress(GitError):
                return ignored_by(self._repository.git, paths)
        if not os.path.exists(os.path.join(self._folder, ".gitignore")):
            return set()
        try:
            return ignored_by(self._store.git(self._folder, GIT_WORK_TREE=self._folder), paths)
        except GitError:
            self.has_guessed = True
            return set(paths)

    def save(self, files: list[Found]) -> dict[str, Entry]:
        """An entry for each file."""
        entries = self._borrow(files) if self._is_first else {}
        self._is_first = False
        rest = [file for file in files if file.path not in entries]
        return entries | save_files(self._store, self._folder, rest, self._pulse)

    def copy_borrowed(self) -> None:
        """The user's repository is gone: copy the files that it held from the folder, if they are still there."""
        files = []
        for path in self.borrowed:
            with suppress(OSError):
                files.append(Found(path, os.lstat(f"{self._folder}/{path}")))
        save_files(self._store, self._folder, sorted(files, key=lambda file: file.status.st_size), self._pulse)
        self.borrowed = {}

    def _borrow(self, files: list[Found]) -> dict[str, Entry]:
        is_small = len(files) <= MOST_FILES_COPIED and sum(found.st_size for _, found in files) <= MOST_BYTES_COPIED
        if is_small or self._repository is None:
            return {}
        with suppress(GitError):
            if commit := self._repository.head().commit:
                self.borrowed = self._repository.committed(self.tracked, commit, self._store)
        ids = self.borrowed
        return {
            path: Entry(found.st_mode, ids[path])
            for path, found in files
            if path in ids and stat.S_ISREG(found.st_mode)
        }
