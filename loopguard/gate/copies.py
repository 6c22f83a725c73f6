"""What was there before a run, and which of that a checkpoint or git holds.

The snapshot of the user's files answers this wherever it reaches. Where it does not, the names that were there are
listed before the first cycle: in a folder with too many files to save, and in the whole project if there are no
checkpoints. A snapshot would read every file there; this reads only folders. What could not be listed
counts as the user's.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from loopguard.gate.calls import Held
from loopguard.paths import nearest_git
from loopguard.project.files import is_build_folder, is_generated
from loopguard.project.git import Git
from loopguard.project.tests import folder_of_tests

_MOST_LISTED = 100_000
_TIME_TO_LIST = 1.0
_MOST_REPOSITORIES = 10  # whose commits are noted. In any other, every commit counts as the user's
_GIT_TIME = 20.0
_NOT_INSTALLED = 127

# The paths at or under a path that are in the snapshot of the user's files without their content. None: no snapshot
# covers the path.
Unsaved = Callable[[str], Sequence[str] | None]


class Copies:
    """What the gate knows of one run's files. Build it before the first cycle. Paths are absolute and hold no link."""

    def __init__(self, project: str, unsaved: Unsaved, git: Git) -> None:
        self.unsaved = unsaved
        self.moved: dict[str, str] = {}  # where calls have moved something without a copy, and from where
        self.stashed: set[str] = set()  # what has no copy, and may now be nowhere but in a stash of this run
        self.committed: set[str] | None = None  # the files that git held at the first call, if no snapshot does
        self._project = project
        self._git = git.at("/")  # each command names its folder, which may not exist
        self._names: dict[str, dict[str, int]] = {}  # in each folder that was listed, with their inodes
        not_saved = unsaved(project)
        self._list([project] if not_saved is None else not_saved)
        for folder in Path(project).parents:  # an agent may make a clone or a worktree beside the project
            with suppress(OSError):
                self._names[str(folder)] = dict.fromkeys(os.listdir(folder), 0)
        nested = [os.path.dirname(path) for path in not_saved or () if os.path.basename(path) == ".git"]
        nested += [folder for folder, names in self._names.items() if ".git" in names]
        repositories = list(dict.fromkeys(filter(None, [repository_of(project), *nested])))
        self._tips = self._tips_of(repositories[:_MOST_REPOSITORIES])

    def git(self, folder: str, *words: str, stdin: str = "") -> str:
        """What git prints. It is empty where git refuses, as it then would the call itself."""
        finished = self._git.run("-C", folder, *words, stdin=stdin.encode(), timeout=_GIT_TIME)
        if finished.fault and finished.code != _NOT_INSTALLED:
            raise Held(f"the gate could not tell what it destroys: git {finished.fault}", "decision")
        return "" if finished.code else os.fsdecode(finished.stdout)

    def was_there(self, path: str) -> bool:
        """False if the path is known to be new."""
        folder, name = os.path.split(path)
        while name and folder not in self._names:
            folder, name = os.path.split(folder)
        return not name or name in self._names[folder]

    def origin(self, file: str) -> str | None:
        """Where a file was before the run, also if a program has moved it unseen. None for a new one."""
        if self.was_there(file):
            return file
        with suppress(OSError):
            if (origin := self._by_inode.get(os.lstat(file).st_ino)) and not os.path.lexists(origin):
                return None if self.can_be_rebuilt(origin) else origin  # a cache comes and goes, and frees its inode
        return None

    @cached_property
    def _by_inode(self) -> dict[int, str]:
        return {inode: f"{folder}/{name}" for folder, names in self._names.items() for name, inode in names.items()}

    def can_be_rebuilt(self, path: str) -> bool:
        """Whether the path is a cache or build output of the project, or lies in one."""
        while path.startswith(f"{self._project}/"):
            if self._is_output(path):
                return True
            path = os.path.dirname(path)
        return False

    def has_old_commit(self, folder: str, *revisions: str) -> bool:
        """Whether any of the commits that `git rev-list` gives for these was there before the run."""
        count = self.git(folder, "rev-list", "--count", *revisions, "--").strip()
        if count in ("", "0"):
            return False
        if self._has_unknown_history(folder):
            return True
        but_the_old = "".join(f"^{tip}\n" for tips in self._tips.values() for tip in tips)
        words = ("rev-list", "--count", "--ignore-missing", "--stdin", *revisions, "--")
        return self.git(folder, *words, stdin=but_the_old).strip() != count

    def is_old_stash(self, folder: str, commit: str) -> bool:
        return self._has_unknown_history(folder) or any(commit in tips for tips in self._tips.values())

    def note_first_call(self) -> None:
        """Without checkpoints, ask git what it holds. Later, the agent's own edit would look like the user's."""
        if self.committed is not None:
            return
        self.committed = set()
        if self.unsaved(self._project) is None and (top := repository_of(self._project)):
            with suppress(Held):  # a slow git is no reason to hold a call that destroys nothing
                status = self.git(self._project, "status", "--porcelain", "-zb", "-unormal", "--no-renames", "--", ".")
                if status:  # it has the branch's line, unless git has failed
                    uncommitted = {_path_in(top, line) for line in status.split("\0")[1:-1]}
                    self.committed = self.tracked_files(self._project) - uncommitted
                    self.stashed.update(filter(self.origin, uncommitted))  # a script may stash them unseen

    def edited_files(self, folder: str, *pathspecs: str, options: Sequence[str] = ("-uno",)) -> list[str]:
        """The tracked files that differ from their last commit, or what other `options` of `git status` give."""
        top = self.git(folder, "rev-parse", "--show-toplevel").rstrip("\n")
        status = self.git(folder, "status", "--porcelain", "-z", *options, "--no-renames", "--", *pathspecs)
        return [_path_in(top, line) for line in status.split("\0") if line]

    def tracked_files(self, folder: str) -> set[str]:
        return {os.path.join(folder, name) for name in self.git(folder, "ls-files", "-z").split("\0") if name}

    def _is_output(self, path: str) -> bool:
        if is_generated(path):
            return True
        is_build = is_build_folder(path) and os.path.isdir(path)
        return is_build and not folder_of_tests(PurePosixPath(os.path.relpath(path, self._project)))

    def _has_unknown_history(self, folder: str) -> bool:
        """Whether the folder's repository was there before the run, and its commits could not be noted."""
        top = repository_of(folder)
        if top is None:  # a bare one
            return self.was_there(folder)
        return top not in self._tips and self.unsaved(f"{top}/.git") != [] and self.was_there(f"{top}/.git")

    def _tips_of(self, repositories: list[str]) -> dict[str, list[str]]:
        """The commits that a ref or a reflog names, where git tells them. Each entry of the stash is one."""
        listing = ("rev-list", "--no-walk=unsorted", "--all", "--reflog")
        answers = {top: self._git.run("-C", top, *listing, timeout=_GIT_TIME) for top in repositories}
        return {top: answer.stdout.decode().split() for top, answer in answers.items() if answer.code == 0}

    def _list(self, roots: Iterable[str]) -> None:
        """List the folders nearest the top first, until a bound is reached."""
        folders, room, deadline = deque(roots), _MOST_LISTED, time.monotonic() + _TIME_TO_LIST
        while folders and room > 0 and time.monotonic() < deadline:
            folder = folders.popleft()
            if os.path.basename(folder) == ".git" or (folder != self._project and self._is_output(folder)):
                continue
            with suppress(OSError), os.scandir(folder) as found:
                entries = list(found)
                self._names[folder] = {entry.name: entry.inode() for entry in entries}
                folders += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
                room -= len(entries)


def repository_of(folder: str) -> str | None:
    dot_git = nearest_git(Path(folder))
    return str(dot_git.parent) if dot_git else None


def _path_in(repository: str, status_line: str) -> str:
    """The path that a line of `git status --porcelain` names."""
    return os.path.join(repository, status_line[3:].rstrip("/"))
