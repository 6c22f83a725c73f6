"""A job's own git worktree, on the branch `loopguard/NAME`: making it, renewing it and removing it."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from loopguard.errors import UsageError
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace import checkouts
from loopguard.workspace.merging import BranchStanding, standing
from loopguard.workspace.origins import Notes, Origins
from loopguard.workspace.repository import OWN_BRANCHES
from loopguard.workspace.staging import Staging
from loopguard.workspace.users_secrets import UsersSecrets

_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1"}


class Worktree:
    """Makes the worktree or finds it again. Its methods may raise `GitError`."""

    def __init__(
        self,
        git: Git,
        checkout: Path,
        name: str,
        path: Path,
        job_folder: Path,
        known_secrets: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        if not under_dot_git(checkout):
            raise UsageError("--worktree needs a git repository, and this folder is in none. Leave it out, or git init")
        try:
            where = git.at(checkout).text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")
        except GitError as error:
            raise UsageError(f"--worktree cannot use this repository: {error}. Put that right") from None
        self.user_top = Path(where[0])
        self._user_git = git.at(self.user_top, _VARIABLES)
        self._git = git.at(path, _VARIABLES)
        self.branch = OWN_BRANCHES + (re.sub(r"[^\w-]+", "-", name).strip("-") or "job")
        self.path = path
        self.folder = path.joinpath(*where[1:])  # the job's, which may lie below the top
        self.origins = Origins(self._git, self._user_git, path, self.folder, self.user_top, job_folder)
        self.staging = Staging(self._git, self.branch, self.origins, UsersSecrets(git, self.user_top, known_secrets))

    def standing(self) -> BranchStanding | None:
        return standing(self._git, self.user_top, self.branch)

    def has_branch(self) -> bool:
        """Whether an earlier run's branch is still there."""
        return bool(checkouts.commit_of(self._user_git, f"refs/heads/{self.branch}"))

    def open(self) -> bool:
        """Start from the user's files as they are now, unless there is work to go on with. Say whether there is."""
        head = checkouts.commit_of(self._user_git, "HEAD")
        if not head:
            raise UsageError("--worktree needs a commit to start from, and this repository has none. Make one first")
        with self._alone():
            if not (self.origins.notes.is_complete and (self.path / ".git").exists()):
                self._create(head)
            goes_on = not self.origins.notes.is_being_reset and not (
                self.staging.commit_leftovers() and self._is_merged()
            )
            if not goes_on:
                self._start_from(head)
            self._fill_submodules()
        self.folder.mkdir(parents=True, exist_ok=True)
        return goes_on

    def empty_submodules(self) -> list[str]:
        """The submodules that have no files in the worktree."""
        return [name for name, is_filled in checkouts.submodules(self._git, self.path).items() if not is_filled]

    def is_accepted(self, *commit_and_check: str | None) -> bool:
        return list(commit_and_check) == self.origins.notes.accepted

    def accept(self, *commit_and_check: str | None) -> None:
        """Remember that a commit passed on its own, or that a person took it as it is."""
        self.origins.notes.accepted = list(commit_and_check)
        self.origins.save()

    @contextmanager
    def fresh_copy(self, commit: str) -> Iterator[Path]:
        """Another checkout, of a commit alone, for a while."""
        top = checkouts.beside(self.path)
        checkouts.remove_worktree(self._user_git, top)  # a crash may have left one
        try:
            with self._alone():
                self._user_git.text("worktree", "add", "--quiet", "--detach", str(top), commit)
            yield top
        finally:
            checkouts.remove_worktree(self._user_git, top)

    def add_users_files(self, top: Path, *, after_merge: bool = False) -> None:
        """Give a fresh copy the user's submodules, and the untracked files that the job names, such as its check."""
        checkouts.clone_submodules(self._git, self.user_top, top)
        checkouts.copy_edits(
            [name for name in self.origins.notes.named if not (top / name).exists()], self.user_top, top
        )
        if after_merge:
            checkouts.copy_edits(self.origins.named_files[0], self.path, top)

    def uncommitted_work(self) -> list[str]:
        """What nothing else has a copy of, but for what `setup` or the check can make again."""
        if not (self.path / ".git").exists():
            return os.listdir(self.path) if self.path.exists() else []
        uncommitted = self.origins.uncommitted()
        names = self.origins.changed_since(self.origins.notes.no_work, uncommitted).intersection(uncommitted)
        on_no_branch = self._git.text("rev-list", "--abbrev-commit", "HEAD", "--not", "--branches").split()
        return [
            *sorted(names.union(self.origins.ignored(), *self.origins.named_files)),
            *(f"commit {commit}" for commit in on_no_branch),
        ]

    def discard(self) -> None:
        """Remove it and its branch."""
        with self._alone():
            for path in (self.path, checkouts.beside(self.path)):
                checkouts.remove_worktree(self._user_git, path)
        if self.has_branch():
            self._user_git.text("branch", "-D", self.branch)
        self.origins.forget()

    def counterpart(self, path: Path) -> Path:
        """The place in the worktree of a path in the user's checkout. Any other path stays as it is."""
        return self.path / path.relative_to(self.user_top) if path.is_relative_to(self.user_top) else path

    def git_folder(self) -> str:
        """The repository that the worktree shares with the user's checkout."""
        return os.path.realpath(self.user_top / self._user_git.text("rev-parse", "--git-common-dir"))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """git fails on a worktree that another job is half-way through."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path.parent / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _create(self, head: str) -> None:
        if not self.origins.notes.is_complete:
            shutil.rmtree(self.path, ignore_errors=True)
        if not self.path.exists():  # git remembers a worktree whose folder was deleted
            checkouts.remove_worktree(self._user_git, self.path)
        elif any(self.path.iterdir()):
            raise UsageError(f"{self.path} is no longer a worktree, and may hold work. Move it away or delete it")
        self.origins.notes = Notes(is_complete=False)
        self.origins.save()
        where = [str(self.path), self.branch] if self.has_branch() else ["-b", self.branch, str(self.path), head]
        try:
            self._user_git.text("worktree", "add", "--quiet", *where)
        except GitError as error:
            raise UsageError(f"cannot work on {self.branch}: {error}. Another --name gives another branch") from None
        self.origins.notes.is_complete = True
        self.origins.save()

    def _is_merged(self) -> bool:
        found = self.standing()
        return found is None or found.is_merged or found.tip == self.origins.notes.start

    def _start_from(self, head: str) -> None:
        notes = self.origins.notes
        edited = checkouts.status(self._user_git, "no")
        edits = self.origins.users_edits(edited)
        is_as_copied = edits == notes.users_edits and not self.origins.changed_since(edits)
        is_same_commit = head == notes.start == self._git.text("rev-parse", "HEAD")
        if is_same_commit and is_as_copied and not notes.is_being_reset:
            return  # a job that cron starts each minute must not run `setup` each time
        uncommitted = self.origins.uncommitted()
        work = self.origins.changed_since(notes.no_work, uncommitted)
        notes.is_being_reset = True
        self.origins.save()
        for path in (self.path / name for name in checkouts.submodules(self._git, self.path).keys() - work):
            if checkouts.is_repository(path) and not checkouts.has_unpushed_commits(self._git.at(path)):
                shutil.rmtree(path)
        for name in self.origins.unchanged(notes.users_edits).intersection(uncommitted) | self.origins.unchanged(
            notes.named
        ):
            checkouts.remove_file(self.path / name)  # the user may have deleted it, or may track it now
            notes.named.pop(name, None)
        self._git.text("reset", "--quiet", "--hard", "--no-recurse-submodules", head)
        checkouts.copy_edits(edited, self.user_top, self.path)
        self._fill_submodules()
        notes.start, notes.users_edits, notes.setup, notes.is_being_reset = head, edits, None, False
        self.origins.mark_as_no_work()

    def _fill_submodules(self) -> None:
        if names := checkouts.clone_submodules(self._git, self.user_top, self.path):
            self.origins.notes.no_work |= self.origins.entries(names)
            self.origins.save()
