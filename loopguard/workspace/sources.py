"""Where the index of a folder gets its answers: what git tracks and ignores, and the content of files."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from loopguard.workspace.contents import Found, save_files
from loopguard.workspace.files import status
from loopguard.workspace.git import Git, GitError
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import Repository, ignored_by
from loopguard.workspace.store import Store

# A project of up to this many files is copied whole, but for its large ones. Beyond that, what is committed is read
# from its own repository when needed.
MOST_FILES_COPIED = 1000
_LARGE = 4 << 20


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
        self.asked_at = time.time_ns()
        if repository:
            with suppress(GitError):
                self.tracked = repository.tracked()
                ids = {path: id_ for path, id_ in self.tracked.items() if id_}
                if len(ids) <= MOST_FILES_COPIED:
                    ids = {path: id_ for path, id_ in ids.items() if self._is_large(path)}
                self.borrowed = repository.committed(ids, store) if ids else {}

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

    def has_tracked_files(self, folder: str) -> bool:
        """Whether the repository that is nearest above a folder tracks anything in it."""
        try:
            return bool(Git(self._store.run_program, f"{self._folder}/{folder}").data("ls-files"))
        except GitError:
            return True

    def save(self, files: list[Found]) -> dict[str, Entry]:
        """An entry for each file."""
        return save_files(self._store, self._folder, files, self._pulse)

    def copy_borrowed(self) -> None:
        """The user's repository is gone: copy the files that it held from the folder, if they are still there."""
        files = []
        for path in self.borrowed:
            with suppress(OSError):
                files.append(Found(path, os.lstat(f"{self._folder}/{path}")))
        save_files(self._store, self._folder, sorted(files, key=lambda file: file.status.st_size), self._pulse)
        self.borrowed = {}

    def _is_large(self, path: str) -> bool:
        found = status(f"{self._folder}/{path}")
        return found is not None and found.st_size > _LARGE
