"""Commits the agent's work in a worktree and nothing else, and keeps the rest out of the agent's own commits.

The user's edits, which are copied in, stay uncommitted, as do the files of `setup` and of the check. So the branch
merges into a checkout that has moved on.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loopguard.core.secrets import is_secret_file, secret_file_patterns, shaped_secrets
from loopguard.project.files import GENERATED_FOLDERS, read_start
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace import locks
from loopguard.workspace.checkouts import IGNORED, NEW, Checkout
from loopguard.workspace.files import home, write_whole
from loopguard.workspace.origins import LARGEST_COMMITTED, Origins
from loopguard.workspace.repository import ignored_by

_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
_UNMISTAKABLE = 12  # characters. A shorter secret may be an ordinary word, so it counts only in a file for secrets
# `git -c` hands its settings down in this. GIT_CONFIG_KEY_0 would not do: Codex can drop names that hold KEY.
_SETTINGS = "GIT_CONFIG_PARAMETERS"


class Staging:
    """Its methods may raise `GitError`."""

    def __init__(self, origins: Origins, branch: str, known_secrets: Callable[[], Iterable[str]]) -> None:
        self._origins = origins
        self._own, self._users, self._git = origins.own, origins.users, origins.own.git
        self._branch = branch
        self._secrets = _UsersSecrets(origins.users, known_secrets)
        self._not_the_checks: set[str] = set()  # ignored files that may hold work, even if the check writes to them
        self.taken_back: set[str] = set()  # the user's files that the agent committed, and a later commit took out

    def stage(self) -> None:
        """Mark what has changed since `mark_as_no_work` for the next commit. Nothing else may be running in here."""
        self._return_to_branch(self.git_folder())
        # `git status` would not look at a file that is marked --assume-unchanged, as `core.ignoreStat` marks them all.
        self._git.text("update-index", "-q", "--unmerged", "--ignore-submodules", "--really-refresh", fine=(0, 1))
        self._origins.follow_forced_files()
        uncommitted, ignored = self._origins.look()
        self._not_the_checks = self._origins.not_as_made(ignored)
        work, self._origins.left_out = self._fit_and_unfit(uncommitted)
        if self._origins.notes.with_secrets:
            self._origins.save()
        if swept_up := [name for name in uncommitted.keys() - work if uncommitted[name][0] not in " ?"]:
            self._git.fields("reset", "--quiet", *_PATHS_ON_STDIN, paths=swept_up)  # by the agent's `git add -A`
        # Not `git add`, which refuses all paths if one lies outside a sparse checkout or has a name such as `.GIT`.
        if deleted := [name for name in work if uncommitted[name][1] == "D"]:
            self._git.fields("update-index", "--force-remove", "-z", "--stdin", paths=deleted)
        if edited := [name for name in work if uncommitted[name][1] not in " D"]:
            self._git.fields("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=edited)
        self._take_back_users_files()

    def commit_checked(self, message_for: Callable[[list[str]], str], *, with_rewritten: bool) -> list[str]:
        """After `stage` and a check, commit the work, perhaps with the tracked files that the check rewrote.

        Whatever else the check has written is its output.
        """
        origins, notes = self._origins, self._origins.notes
        uncommitted, ignored = origins.look()
        origins.note_outputs(self._own, set(self._own.files_in(ignored)) - self._not_the_checks)
        unstaged = {name for name, letters in uncommitted.items() if letters[1] != " "}
        if with_rewritten:
            others = unstaged.difference(notes.users_edits, notes.setup_files, origins.left_out)
            if rewritten := {name for name in others if uncommitted[name] != NEW and not self._own.inner(name)}:
                self._git.fields("update-index", "--remove", "-z", "--stdin", paths=rewritten)
                unstaged -= rewritten
        files = self._commit(message_for)
        origins.mark_as_no_work(unstaged)
        return files

    def staged(self, commit: str = "HEAD", *options: str) -> list[str]:
        """The paths at which the index differs from a commit."""
        return self._git.fields("diff-index", "--cached", "-z", "--name-only", *options, commit, "--")

    def _commit(self, message_for: Callable[[list[str]], str]) -> list[str]:
        """Commit the files that are staged, if any are, and return them."""
        if files := self.staged():
            self._own.commit(message_for(files))
        return files

    def commit_work(self, message_for: Callable[[list[str]], str]) -> list[str]:
        """Stage and commit work that no check follows."""
        self.stage()
        if files := self._commit(message_for):
            self._origins.mark_as_no_work(self._origins.look().uncommitted)
        return files

    def leftovers(self) -> list[str]:
        """The files that `commit_leftovers` would commit. This writes nothing."""
        with suppress(GitError, OSError):
            work, _ = self._fit_and_unfit(self._origins.look().uncommitted)
            return sorted(work)
        return []

    def commit_leftovers(self) -> bool:
        """Commit what a crash or a person left. Say whether that worked: if not, the first check will tell why."""
        try:
            self.commit_work(lambda _: "Keep the work that was left uncommitted")
        except (GitError, OSError):
            return False
        return True

    def commit_restored(self, message: str) -> None:
        """Commit what a restore has changed. An earlier version of one of the check's files is still the check's."""
        self._origins.notes.no_work |= self._own.entries(self._origins.checks_files)
        self._origins.save()
        self.commit_work(lambda _: message)

    def reword(self, commit: str, message: str) -> str:
        """Give a commit another message, if it is the last on the branch and on no other. Return its id afterwards."""
        holders = self._git.text("for-each-ref", "--format=%(objectname) %(HEAD) %(refname)", "--contains", commit)
        if holders != f"{commit} * refs/heads/{self._branch}":
            return commit
        self._own.commit(message, "--amend", "--only")
        return self._own.commit_of("HEAD")

    @property
    def is_merging(self) -> bool:
        """Whether a `git merge` in the worktree has been begun, and not committed."""
        with suppress(GitError, OSError):
            return (self.git_folder() / "MERGE_HEAD").exists()
        return False

    def git_folder(self) -> Path:
        """The worktree's own part of the user's repository. If the agent has deleted the link to it, that is mended.

        Without the link, git would work on any repository further up, or on one that the agent has made.
        """
        link = self._own.top / ".git"
        own_part = locks.worktrees_of(self._users.git_folder).get(os.path.realpath(self._own.top))
        if own_part and not os.path.lexists(link):
            link.write_bytes(b"gitdir: %b\n" % os.fsencode(own_part))
        if own_part is None or link.is_symlink() or not link.is_file():
            raise GitError("it is no longer a worktree of your repository")
        return own_part

    def _fit_and_unfit(self, uncommitted: dict[str, str]) -> tuple[set[str], list[str]]:
        """The agent's changes among these: those to commit, and those to leave out."""
        new = {name for name, status in uncommitted.items() if status[0] in "A?"}
        work = self._origins.work_among(uncommitted)
        is_never_committed = self._origins.never_committed_test()
        work -= {name for name in new if is_never_committed(name)}
        unfit = self._users_ignored(work & new) | {name for name in work if self._is_unfit(name, uncommitted[name])}
        unfit |= self._with_secrets(work - unfit)
        return work - unfit, sorted(unfit)

    def _is_unfit(self, name: str, status: str) -> bool:
        """Whether a change stays off the branch. No commit there could carry the work inside a submodule."""
        path = self._own.top / name
        if inner := self._own.inner(name):
            is_stray = status == NEW or (status[0] == "A" and (path / ".git").is_dir())  # its pointer leads nowhere
            return is_stray or bool(inner.status("normal")) or inner.has_unpushed_commits()
        if os.path.isfile(path) and not os.access(path, os.R_OK):
            return True
        return status[0] in "A?" and os.path.lexists(path) and path.lstat().st_size > LARGEST_COMMITTED

    def _with_secrets(self, names: set[str]) -> set[str]:
        notes = self._origins.notes
        known = self._origins.unchanged(notes.with_secrets)
        found = {name for name in names if name in known or self._secrets.are_in(self._own.top / name)}
        notes.with_secrets = self._own.entries(found)
        return found

    def _take_back_users_files(self) -> None:
        """Undo what the agent's commits took in of the user's. A merge would stop at it, or write over their file."""
        base = self._git.text("merge-base", "HEAD", self._users.commit_of("HEAD"), fine=(0, 1, 128))
        if not base:
            return
        added = self.staged(base, "--diff-filter=A")
        names = self._users_ignored(added).union(filter(self._origins.output_test(), added))
        if untouched := self._origins.unchanged(self._origins.notes.users_edits):
            names |= untouched.intersection(self.staged(base))
        if names:
            self._git.fields("reset", "--quiet", base, *_PATHS_ON_STDIN, paths=names)
            self.taken_back |= names.intersection(self.staged())

    def _users_ignored(self, names: Iterable[str]) -> set[str]:
        """Those at which the user has an ignored file. `git merge` writes over such a file without a word."""
        present = [name for name in names if os.path.lexists(self._users.top / name)]
        return ignored_by(self._git.at(self._users.top), present) if present else set()

    def _return_to_branch(self, git_folder: Path) -> None:
        """An agent may have switched to a branch of its own. That branch stays, and its files come along."""
        head = self._git.text("rev-parse", "--symbolic-full-name", "HEAD")
        if any((git_folder / name).exists() for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
            raise GitError("a merge or a rebase is unfinished")
        lock = git_folder / "index.lock"
        if not locks.remove_if_abandoned(str(lock), [str(self._own.top.resolve()), str(git_folder)]) and lock.exists():
            raise GitError("another git command is at work in it")
        ref = f"refs/heads/{self._branch}"
        if head != ref:
            if not self._own.commit_of(ref) or not self._own.has_commits(ref, "^HEAD"):
                self._git.text("update-ref", ref, "HEAD")
            self._git.text("symbolic-ref", "HEAD", ref)


class _UsersSecrets:
    """Those that are `known`, and those in the files for secrets of the user's checkout and home folder.

    A file's name cannot tell whether it holds one: a test's key is part of the work.
    """

    def __init__(self, checkout: Checkout, known: Callable[[], Iterable[str]]) -> None:
        self._checkout = checkout
        self._known = known

    def are_in(self, path: Path) -> bool:
        """One that the user's own commit holds is no secret."""
        text, is_for_secrets = "" if path.is_symlink() else read_start(path).strip(), is_secret_file(path.name)
        if is_for_secrets and text and text in self._files:
            return True
        found = (value for value in self._values if value in text and (is_for_secrets or len(value) >= _UNMISTAKABLE))
        git = self._checkout.git
        return any(not git.text("grep", "-lF", "-f-", "HEAD", stdin=value, fine=(0, 1)) for value in found)

    @cached_property
    def _files(self) -> set[str]:
        paths = [self._checkout.top / name for name in self._checkout.listed(NEW, IGNORED)]
        paths += [*Path(home()).glob(".*"), *Path(home()).glob(".ssh/*"), *Path(home()).glob(".aws/*")]
        return {read_start(path).strip() for path in paths if is_secret_file(path.name)}

    @cached_property
    def _values(self) -> set[str]:
        shaped = (text[start:end] for text in self._files for start, end in shaped_secrets(text))
        # A key has many lines, and `git grep` takes each for a pattern of its own.
        return {max(value.splitlines(), key=len) for value in (*self._known(), *shaped) if value}


def ignoring(
    paths: Sequence[Path], folder: Path, list_file: Path, git: Git, *, and_unfit_files: bool = False
) -> dict[str, str]:
    """The variables with which git in `folder` ignores the paths, and perhaps secret files and caches, unless tracked.

    git reads one `core.excludesFile`, so `list_file` is written with the user's own patterns too. The repository is not
    written to, and others, such as those that the project's tests make, are not affected.
    """
    by_name = [*secret_file_patterns(), *(f"{name}/" for name in sorted(GENERATED_FOLDERS))] if and_unfit_files else []
    if not (paths or by_name) or not under_dot_git(folder):
        return {}
    try:
        git = git.at(folder)
        top, git_folder = map(Path, git.text("rev-parse", "--show-toplevel", "--absolute-git-dir").split("\n", 1))
        real = (Path(os.path.realpath(path.parent), path.name) for path in paths)
        patterns = [_pattern(path.relative_to(top)) for path in real if path.is_relative_to(top)]
        if not (patterns or by_name):
            return {}
        lines = [*map(os.fsencode, by_name), _users_patterns(git, top), *patterns]
        write_whole(list_file, [line + b"\n" for line in lines])
        config_file = list_file.with_suffix(".config")
        quoted = re.sub(rb'[\\"]', rb"\\\g<0>", os.fsencode(list_file)).replace(b"\n", b"\\n")
        write_whole(config_file, [b'[core]\nexcludesFile = "%b"\n' % quoted])
    except (GitError, OSError):  # where git does not work, it adds nothing either
        return {}
    place = re.sub(rb"[^\w/.-]", b"?", os.fsencode(git_folder)).decode()  # a glob, in the name of a setting
    setting = f"includeIf.gitdir:{place}.path={config_file}".replace("'", "'\\''")
    return {_SETTINGS: f"{os.environ.get(_SETTINGS, '')} '{setting}'".lstrip()}


def _users_patterns(git: Git, top: Path) -> bytes:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    name = git.text("config", "--path", "--default", default, "core.excludesFile")
    with suppress(OSError):
        return (top / name).read_bytes()
    return b""


def _pattern(path: Path) -> bytes:
    return b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)).replace(b"\n", b"?")
