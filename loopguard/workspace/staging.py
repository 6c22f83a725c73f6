"""Commits the agent's work in a worktree, and nothing else.

The user's edits, which are copied in, stay uncommitted, as do the files of `setup` and of the check. So the branch
merges into a checkout that has moved on.
"""

import os
from collections.abc import Iterable

from loopguard.project.git import Git, GitError
from loopguard.workspace import checkouts, locks
from loopguard.workspace.origins import LARGEST_COMMITTED, NEW, Origins
from loopguard.workspace.repository import ignored_by
from loopguard.workspace.users_secrets import UsersSecrets

_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")


class Staging:
    """`git` runs in the worktree. Its methods may raise `GitError`."""

    def __init__(self, git: Git, branch: str, origins: Origins, secrets: UsersSecrets) -> None:
        self._git = git
        self._branch = branch
        self._origins = origins
        self._path, self._user_top = origins.path, origins.user_top
        self._secrets = secrets
        self.taken_back: list[str] = []  # files that the agent's own commits hold, and that the next commit takes out

    def stage(self) -> None:
        """Mark what has changed since `mark_as_no_work` for the next commit. Nothing else may be running in here."""
        self._return_to_branch()
        uncommitted, is_never_committed = self._origins.uncommitted(), self._origins.never_committed_test()
        new = {name for name, status in uncommitted.items() if status[0] in "A?"}
        work = self._origins.changed_since(self._origins.notes.no_work, uncommitted).intersection(uncommitted)
        work -= {name for name in new if is_never_committed(name)}
        unfit = self._users_ignored(work & new) | {name for name in work if self._is_unfit(name, uncommitted[name])}
        work -= unfit
        self._origins.left_out = sorted(unfit)
        if swept_up := [name for name in uncommitted.keys() - work if uncommitted[name][0] not in " ?"]:
            self._git.fields("reset", "--quiet", *_PATHS_ON_STDIN, paths=swept_up)  # by the agent's `git add -A`
        # Not `git add`, which refuses all paths if one lies outside a sparse checkout or has a name such as `.GIT`.
        if deleted := [name for name in work if uncommitted[name][1] == "D"]:
            self._git.fields("update-index", "--force-remove", "-z", "--stdin", paths=deleted)
        if edited := [name for name in work if uncommitted[name][1] not in " D"]:
            self._git.fields("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=edited)
        self._take_back_users_files()

    def stage_regenerated(self) -> None:
        """After `stage` and a check, add the tracked files that the check rewrote. The branch must match them."""
        others = {*self._origins.notes.users_edits, *self._origins.notes.setup_files, *self._origins.left_out}
        changed = {name for name, status in checkouts.status(self._git, "no").items() if status[1] != " "}
        if names := [name for name in changed - others if not checkouts.is_repository(self._path / name)]:
            self._git.fields("update-index", "--remove", "-z", "--stdin", paths=names)

    def staged(self, commit: str = "HEAD", *options: str) -> list[str]:
        return self._git.fields("diff-index", "--cached", "-z", "--name-only", *options, commit, "--")

    def commit(self, message: str) -> None:
        """Commit what is staged, if anything is."""
        if self.staged():
            checkouts.commit(self._git, self._path, message)

    def commit_leftovers(self) -> bool:
        """Commit what a crash or a person left. Say whether that worked: if not, the first check will tell why."""
        try:
            self.stage()
            self.commit("Keep the work that was left uncommitted")
        except GitError:
            return False
        return True

    def commit_restored(self, message: str) -> None:
        """Commit what a restore has changed. An earlier version of one of the check's files is still the check's."""
        self._origins.notes.no_work |= self._origins.entries(self._origins.checks_files())
        self.stage()
        self.commit(message)
        self._origins.mark_as_no_work()

    def _is_unfit(self, name: str, status: str) -> bool:
        """Whether a change stays off the branch. No commit there could carry the work inside a submodule."""
        path = self._path / name
        if checkouts.is_repository(path):
            git = self._git.at(path)
            is_stray = status == NEW or (status[0] == "A" and (path / ".git").is_dir())  # its pointer leads nowhere
            return is_stray or bool(checkouts.status(git, "normal")) or checkouts.has_unpushed_commits(git)
        if os.path.isfile(path) and not os.access(path, os.R_OK):
            return True
        is_new = status[0] in "A?" and os.path.lexists(path)
        return is_new and (path.lstat().st_size > LARGEST_COMMITTED or self._secrets.are_in(path))

    def _take_back_users_files(self) -> None:
        """Undo what the agent's commits took in of the user's. A merge would stop at it, or write over their file."""
        self.taken_back = []
        base = self._git.text(
            "merge-base", "HEAD", checkouts.commit_of(self._git.at(self._user_top), "HEAD"), fine=(0, 1, 128)
        )
        if not base:
            return
        added = self.staged(base, "--diff-filter=A")
        names = self._users_ignored(added).union(filter(self._origins.setup_test(), added))
        if untouched := self._origins.unchanged(self._origins.notes.users_edits):
            names |= untouched.intersection(self.staged(base))
        if names:
            self._git.fields("reset", "--quiet", base, *_PATHS_ON_STDIN, paths=names)
            self.taken_back = sorted(names.intersection(self.staged("HEAD")))

    def _users_ignored(self, names: Iterable[str]) -> set[str]:
        """Those at which the user has an ignored file. `git merge` writes over such a file without a word."""
        present = [name for name in names if os.path.lexists(self._user_top / name)]
        return ignored_by(self._git.at(self._user_top), present) if present else set()

    def _return_to_branch(self) -> None:
        """An agent may have switched to a branch of its own. That branch stays, and its files come along."""
        git_folder, head = self._git.text("rev-parse", "--absolute-git-dir", "--symbolic-full-name", "HEAD").split("\n")
        if any(os.path.exists(f"{git_folder}/{name}") for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
            raise GitError("a merge or a rebase is unfinished")
        if not locks.free_index(self._path, git_folder):
            raise GitError("another git command is at work in it")
        ref = f"refs/heads/{self._branch}"
        if head != ref:
            if not checkouts.commit_of(self._git, ref) or not self._git.text("rev-list", "--max-count=1", ref, "^HEAD"):
                self._git.text("update-ref", ref, "HEAD")
            self._git.text("symbolic-ref", "HEAD", ref)
