"""A job's own git worktree, on the branch `loopguard/NAME`.

The branch gets the agent's work and nothing else. The user's uncommitted edits are copied in and stay uncommitted, as
do the files of `setup` and of the check, so that the branch merges into a checkout in which the user has worked on.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from loopguard.core.text.secrets import is_secret_file
from loopguard.errors import UsageError
from loopguard.project.files import is_generated
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace import checkouts, locks
from loopguard.workspace.files import lineage, load_json, save_json
from loopguard.workspace.repository import OWN_BRANCHES, ignored_by

LARGEST_COMMITTED = 50 << 20  # of a new file; code hosts refuse much more
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1"}
_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
_NEW, _IGNORED = "??", "!!"


@dataclass
class _Notes:
    """What is remembered of a worktree between runs. Paths are relative to its top."""

    is_complete: bool = True  # false while it is being made, when it can hold no work
    is_being_reset: bool = False  # to the user's files. What differs from the branch meanwhile is no work
    start: str = ""  # the user's commit
    users_edits: dict[str, str] = field(default_factory=dict)  # the user's uncommitted edits, with a digest of each
    no_work: dict[str, str] = field(default_factory=dict)  # all that differs from the branch and is not the agent's
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)  # an ignored folder stands as `name/`
    named: dict[str, str] = field(default_factory=dict)  # untracked files that the job names, as they were copied
    submodules: dict[str, str] = field(default_factory=dict)  # as they were cloned from the user's


class Worktree:
    """Makes the worktree or finds it again, and commits the work in it. Its methods may raise `GitError`."""

    def __init__(self, git: Git, checkout: Path, name: str, path: Path, job_folder: Path) -> None:
        if not under_dot_git(checkout):
            raise UsageError("--worktree needs a git repository, and this folder is in none. Leave it out, or git init")
        self._notes_file = job_folder / "worktree.json"
        self._notes = _Notes(**load_json(self._notes_file) or {})
        try:
            where = git.at(checkout).text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")
        except GitError as error:
            raise UsageError(f"--worktree cannot use this repository: {error}. Put that right") from None
        self._user_top = Path(where[0])
        self._user_git = git.at(self._user_top, _VARIABLES)
        self._git = git.at(path, _VARIABLES)
        self.branch = OWN_BRANCHES + (re.sub(r"[^\w-]+", "-", name).strip("-") or "job")
        self.path = path
        self.folder = path.joinpath(*where[1:])  # the job's, which may lie below the top
        self.left_out: list[str] = []  # the agent's files that are not fit to commit
        self.taken_back: list[str] = []  # files that the agent's own commits hold, and that the next commit takes out

    @property
    def never_committed(self) -> list[Path]:
        """What the agent's own commits should pass over: the files of `setup`, of `copy_in` and of the check."""
        names = (*self._notes.setup_files, *self._notes.named, *self._checks_files())
        return [self.path / name for name in names]

    @property
    def edited_by_both(self) -> list[str]:
        """The files with uncommitted edits of the user's that the agent has changed too."""
        return sorted(self._notes.users_edits.keys() - self._unchanged(self._notes.users_edits))

    def has_branch(self) -> bool:
        """Whether an earlier run's branch is still there."""
        return bool(self._commit_of(f"refs/heads/{self.branch}"))

    def open(self) -> bool:
        """Start from the user's files as they are now, unless there is work to go on with. Say whether there is."""
        head = self._commit_of("HEAD")
        if not head:
            raise UsageError("--worktree needs a commit to start from, and this repository has none. Make one first")
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path.parent / "lock").open("ab") as lock:  # git fails on a worktree that another is half-way through
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self._notes.is_complete and (self.path / ".git").exists()):
                self._create(head)
            goes_on = not self._notes.is_being_reset and not (self._commit_leftovers() and self._is_merged(head))
            if not goes_on:
                self._start_from(head)
            self._fill_submodules()
        self.folder.mkdir(parents=True, exist_ok=True)
        return goes_on

    def empty_submodules(self) -> list[str]:
        """The submodules that have no files in the worktree."""
        return checkouts.empty_submodules(self._git, self.path)

    def needs_setup(self, command: str) -> bool:
        """Whether this command has yet to succeed on these files."""
        return self._notes.setup != command

    def ignored_files(self) -> set[str]:
        """What git ignores in the worktree. A folder stands as `name/`."""
        listing = checkouts.status(self._git, "normal", "--ignored=matching")
        return {name for name, status in listing.items() if status == _IGNORED}

    def after_setup(self, command: str | None, ignored_before: set[str]) -> None:
        """Take what has appeared for the files of `setup`. `command` is None if it failed."""
        notes = self._notes
        known = {*notes.no_work, *self.left_out}
        made = [name for name, status in self._changes().items() if status == _NEW and name not in known]
        made += self.ignored_files() - ignored_before  # the agent may rewrite `.gitignore`
        notes.setup, notes.setup_files = command, sorted({*notes.setup_files, *made})
        self.mark_as_no_work()

    def missing_files(self, pathspecs: Sequence[str]) -> list[str]:
        """The user's files that are neither tracked, ignored nor in the worktree, from the job's folder."""
        checkout = self._user_top / self.folder.relative_to(self.path)
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)
        names = self._git.at(checkout).fields(*listing, fine=(0, 128))  # 128: outside the repository
        is_cache = _cache_test(checkout)
        return [name for name in names if not is_cache(name) and not os.path.lexists(self.folder / name)]

    def copy_in(self, words: Iterable[str]) -> list[str]:
        """Copy in the untracked files that the words name, such as a prompt or a script. Return those that are secret.

        Earlier copies are renewed, unless the agent has changed them.
        """
        named, secret = self._notes.named, []
        earlier = [str(self.path / name) for name in named]
        for word in dict.fromkeys([*words, *earlier]):
            target = Path(os.path.normpath(self.folder / word))
            if not target.is_relative_to(self.path):
                continue
            name = str(target.relative_to(self.path))
            source = self._user_top / name
            is_missing = not os.path.lexists(target)
            if not os.path.isfile(source) or is_generated(name) or not (is_missing or name in named):
                continue
            if name not in named and self._user_git.text("ls-files", "--", name):  # the branch has deleted it
                continue
            if is_secret_file(name):
                secret.append(word)
            elif source.stat().st_size <= LARGEST_COMMITTED and (is_missing or named[name] == self._digest(target)):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)
                named[name] = self._digest(target)
        self._save()
        return secret

    def mark_as_no_work(self) -> None:
        """Take the files as they are for nobody's work. One is committed only if the agent changes it."""
        names = [name for name in self._changes() if name not in self.left_out]
        self._notes.no_work = {name: self._digest(self.path / name) for name in names}
        self._save()

    def stage(self) -> None:
        """Mark what has changed since `mark_as_no_work` for the next commit. Nothing else may be running in here."""
        self._return_to_branch()
        no_work, edited, deleted, unchanged = self._notes.no_work, [], [], []
        self.left_out = self._unstage_unfit_files()
        changes = self._changes()
        in_users_way = self._users_ignored([name for name, status in changes.items() if status == _NEW])
        for name, status in changes.items():
            path = self.path / name
            if name in no_work and no_work[name] == self._digest(path):
                if status[0] not in " ?":
                    unchanged.append(name)
            elif name in in_users_way or self._is_unfit(path, status):
                self.left_out.append(name)
            elif status[1] == "D":
                deleted.append(name)
            elif status[1] != " ":
                edited.append(name)
        if unchanged:  # the agent's `git add -A` took them in
            self._git.fields("reset", "--quiet", *_PATHS_ON_STDIN, paths=unchanged)
        # Not `git add`, which refuses all paths if one lies outside a sparse checkout or has a name such as `.GIT`.
        if deleted:
            self._git.fields("update-index", "--force-remove", "-z", "--stdin", paths=deleted)
        if edited:
            self._git.fields("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=edited)
        self._take_back_users_files()
        self.left_out = sorted(set(self.left_out))

    def commit(self, message: str) -> None:
        """Commit what is staged, if anything is. No hook runs, and nothing asks for a passphrase."""
        if not self._git.text("diff-index", "--cached", "--name-only", "HEAD", "--"):
            return
        identity = {name: value for name, value in os.environ.items() if re.match("GIT_(AUTHOR|COMMITTER)_", name)}
        git = self._git.at(self.path, identity)
        settings = ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
        if not git.text("var", "GIT_COMMITTER_IDENT", fine=(0, 128)):
            settings += ["-c", "user.name=loopguard", "-c", "user.email=loopguard@localhost"]
        git.text(*settings, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--file=-", stdin=message)

    def commit_restored(self, message: str) -> None:
        """Commit what a restore has changed. An earlier version of one of the check's files is still the check's."""
        self._notes.no_work |= {name: self._digest(self.path / name) for name in self._checks_files()}
        self.stage()
        self.commit(message)
        self.mark_as_no_work()

    def counterpart(self, path: Path) -> Path:
        """The place in the worktree of a path in the user's checkout. Any other path stays as it is."""
        return self.path / path.relative_to(self._user_top) if path.is_relative_to(self._user_top) else path

    def git_folder(self) -> str:
        """The repository that the worktree shares with the user's checkout."""
        return os.path.realpath(self._user_top / self._user_git.text("rev-parse", "--git-common-dir"))

    def _checks_files(self) -> list[str]:
        return [name for name in self._notes.no_work if name not in self._notes.users_edits]

    def _unchanged(self, digests: dict[str, str]) -> list[str]:
        """Those of the files that still have these digests in the worktree."""
        return [name for name, digest in digests.items() if digest == self._digest(self.path / name)]

    def _commit_of(self, revision: str) -> str:
        return self._user_git.text("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", fine=(0, 1))

    def _create(self, head: str) -> None:
        if not self._notes.is_complete:
            shutil.rmtree(self.path, ignore_errors=True)
        if not self.path.exists():  # git remembers a worktree whose folder was deleted
            self._user_git.text("worktree", "remove", "--force", "--force", str(self.path), fine=(0, 128))
        elif any(self.path.iterdir()):
            raise UsageError(f"{self.path} is no longer a worktree, and may hold work. Move it away or delete it")
        self._notes = _Notes(is_complete=False)
        self._save()
        where = [str(self.path), self.branch] if self.has_branch() else ["-b", self.branch, str(self.path), head]
        try:
            self._user_git.text("worktree", "add", "--quiet", *where)
        except GitError as error:
            raise UsageError(f"cannot work on {self.branch}: {error}. Another --name gives another branch") from None
        self._notes.is_complete = True
        self._save()

    def _commit_leftovers(self) -> bool:
        """Commit what a crash or a person left. Say whether that worked: if not, the first check will tell why."""
        try:
            self.stage()
            self.commit("Keep the work that was left uncommitted")
        except GitError:
            return False
        return True

    def _is_merged(self, head: str) -> bool:
        """Whether the user's commit holds all of the branch's work, also by a squash or a rebase."""
        tip = self._commit_of(f"refs/heads/{self.branch}")
        if tip == self._notes.start or not self._user_git.text("rev-list", "--max-count=1", tip, f"^{head}"):
            return True
        merged = self._user_git.text("merge-tree", "--write-tree", head, tip, fine=(0, 1, 128, 129))  # git 2.38
        return merged == self._user_git.text("rev-parse", f"{head}^{{tree}}")

    def _start_from(self, head: str) -> None:
        notes = self._notes
        edits = {name: self._digest(self._user_top / name) for name in checkouts.status(self._user_git, "no")}
        is_as_copied = edits == notes.users_edits and self._unchanged(edits) == list(edits)
        is_same_commit = head == notes.start == self._git.text("rev-parse", "HEAD")
        if is_same_commit and is_as_copied and not notes.is_being_reset:
            return  # a job that cron starts each minute must not run `setup` each time
        notes.is_being_reset, notes.users_edits = True, notes.users_edits | edits
        self._save()
        for name in notes.users_edits:
            checkouts.remove_file(self.path / name)
        for name in self._unchanged(notes.named):
            checkouts.remove_file(self.path / name)  # the user may have deleted it, or may track it now
            del notes.named[name]
        for name in self._unchanged(notes.submodules):
            if not checkouts.has_unpushed_commits(self._git.at(self.path / name)):
                shutil.rmtree(self.path / name)
                del notes.submodules[name]
        self._git.text("reset", "--quiet", "--hard", "--no-recurse-submodules", head)
        checkouts.copy_edits(edits, self._user_top, self.path)
        self._fill_submodules()
        notes.start, notes.users_edits, notes.setup, notes.is_being_reset = head, edits, None, False
        self.mark_as_no_work()

    def _fill_submodules(self) -> None:
        if names := checkouts.clone_submodules(self._git, self._user_top, self.path):
            digests = {name: self._digest(self.path / name) for name in names}
            self._notes.submodules |= digests
            self._notes.no_work |= digests
            self._save()

    def _is_unfit(self, path: Path, status: str) -> bool:
        """Whether a change stays off the branch. No commit there could carry the work inside a submodule."""
        if os.path.isfile(path) and not os.access(path, os.R_OK):
            return True
        if status == _NEW:
            return not _is_fit_to_commit(path)
        if status[1] != "M" or not checkouts.is_repository(path):
            return False
        git = self._git.at(path)
        return bool(checkouts.status(git, "normal")) or checkouts.has_unpushed_commits(git)

    def _digest(self, path: Path) -> str:
        return checkouts.digest(self._git, path, with_untracked=path.is_relative_to(self.path))

    def _unstage_unfit_files(self) -> list[str]:
        """Undo the agent's `git add` of new files that are never committed. Return those that are its own work."""
        added = self._staged("HEAD", "--diff-filter=A")
        passed_over = set(filter(self._never_committed_test(), added))
        unfit = self._users_ignored([name for name in added if name not in passed_over])
        for name in set(added) - passed_over:
            path = self.path / name
            is_submodule = (path / ".git").is_file()
            if os.path.lexists(path) and not is_submodule and not _is_fit_to_commit(path):
                unfit.add(name)
        if passed_over or unfit:
            self._git.fields("reset", "--quiet", *_PATHS_ON_STDIN, paths=passed_over | unfit)
        return list(unfit)

    def _take_back_users_files(self) -> None:
        """Undo what the agent's commits took in of the user's. A merge would stop at it, or write over their file."""
        self.taken_back = []
        base = self._git.text("merge-base", "HEAD", self._commit_of("HEAD"), fine=(0, 1, 128))
        if not base:
            return
        added = self._staged(base, "--diff-filter=A")
        names = self._users_ignored(added).union(filter(self._setup_test(), added))
        if untouched := set(self._unchanged(self._notes.users_edits)):
            names |= untouched.intersection(self._staged(base))
        if names:
            self._git.fields("reset", "--quiet", base, *_PATHS_ON_STDIN, paths=names)
            self.taken_back = sorted(names.intersection(self._staged("HEAD")))

    def _staged(self, commit: str, *options: str) -> list[str]:
        return self._git.fields("diff-index", "--cached", "-z", "--name-only", *options, commit, "--")

    def _users_ignored(self, names: list[str]) -> set[str]:
        """Those at which the user has an ignored file. `git merge` writes over such a file without a word."""
        present = [name for name in names if os.path.lexists(self._user_top / name)]
        return ignored_by(self._git.at(self._user_top), present) if present else set()

    def _setup_test(self) -> Callable[[str], bool]:
        """A test of whether a file came from `setup`."""
        made = {name.rstrip("/") for name in self._notes.setup_files}
        return lambda name: not made.isdisjoint(lineage(name))

    def _never_committed_test(self) -> Callable[[str], bool]:
        """A test of whether a new file is a cache, or came from `setup` or from `copy_in`."""
        is_from_setup, is_cache = self._setup_test(), _cache_test(self.path)
        return lambda name: name in self._notes.named or is_from_setup(name) or is_cache(name)

    def _return_to_branch(self) -> None:
        """An agent may have switched to a branch of its own. That branch stays, and its files come along."""
        git_folder, head = self._git.text("rev-parse", "--absolute-git-dir", "--symbolic-full-name", "HEAD").split("\n")
        if any(os.path.exists(f"{git_folder}/{name}") for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
            raise GitError("a merge or a rebase is unfinished")
        if not locks.free_index(self.path, git_folder):
            raise GitError("another git command is at work in it")
        ref = f"refs/heads/{self.branch}"
        if head != ref:
            if not self.has_branch() or not self._git.text("rev-list", "--max-count=1", ref, "^HEAD"):
                self._git.text("update-ref", ref, "HEAD")
            self._git.text("symbolic-ref", "HEAD", ref)

    def _changes(self) -> dict[str, str]:
        """What differs from the branch, but for what is never committed."""
        is_never_committed, changes = self._never_committed_test(), checkouts.status(self._git, "all")
        return {name: status for name, status in changes.items() if not (status == _NEW and is_never_committed(name))}

    def _save(self) -> None:
        save_json(self._notes_file, asdict(self._notes))


def _cache_test(top: Path) -> Callable[[str], bool]:
    """A test of whether a path from `top` is a cache or a folder of dependencies, or lies in one."""
    is_cache = cache(lambda name: is_generated(f"{top}/{name}"))
    return lambda name: any(map(is_cache, lineage(name)))


def _is_fit_to_commit(path: Path) -> bool:
    is_repository = path.is_dir() and not path.is_symlink()  # git would commit a pointer that leads nowhere
    return not is_repository and not is_secret_file(path.name) and path.lstat().st_size <= LARGEST_COMMITTED
