"""A job's own git worktree, on the branch `loopguard/NAME`.

The branch gets the agent's work and nothing else. git says what is uncommitted, and the snapshot of those paths from
when the agent last got the folder says which of that is the agent's. So the user's edits, which are copied in, stay
uncommitted, as do the files of `setup` and of the check, and the branch merges into a checkout that has moved on.
"""

import fcntl
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from loopguard.core.text.secrets import is_secret_file
from loopguard.errors import UsageError
from loopguard.project.files import is_build_folder, is_generated
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace import checkouts, locks
from loopguard.workspace.checkouts import Entries
from loopguard.workspace.files import lineage, load_json, remove, save_json
from loopguard.workspace.merging import BranchStanding, standing
from loopguard.workspace.objects import Entry
from loopguard.workspace.repository import OWN_BRANCHES, ignored_by
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.store import STORE_NAME, Store
from loopguard.workspace.users_secrets import UsersSecrets

LARGEST_COMMITTED = 50 << 20  # of a new file; code hosts refuse much more
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1"}
_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
_NEW = "??"


@dataclass
class _Notes:
    """What is remembered of a worktree between runs. Paths are relative to its top."""

    is_complete: bool = True  # false while it is being made, when it can hold no work
    is_being_reset: bool = False  # to the user's files. What differs from the branch meanwhile is no work
    start: str = ""  # the user's commit
    users_edits: Entries = field(default_factory=dict)  # as they were copied
    named: Entries = field(default_factory=dict)  # untracked files that the job names, as they were copied
    no_work: Entries = field(default_factory=dict)  # what was uncommitted when the agent last got the folder
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)  # and other output. A folder stands for all that is in it
    accepted: list[str | None] = field(default_factory=list)  # a commit that needs no check of its own, and that check

    @classmethod
    def load(cls, file: Path) -> "_Notes":
        stored = load_json(file) or {}
        stored.pop("submodules", None)  # of an earlier version
        for key in ("users_edits", "named", "no_work"):
            stored[key] = {name: _stored_entry(value) for name, value in stored.get(key, {}).items()}
        return cls(**stored)


class Worktree:
    """Makes the worktree or finds it again, and commits the work in it. Its methods may raise `GitError`."""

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
        self._notes_file = job_folder / "worktree.json"
        self._notes = _Notes.load(self._notes_file)
        self._files = NamedFiles(Store(job_folder / STORE_NAME, git, saves=False))
        try:
            where = git.at(checkout).text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")
        except GitError as error:
            raise UsageError(f"--worktree cannot use this repository: {error}. Put that right") from None
        self.user_top = Path(where[0])
        self._user_git = git.at(self.user_top, _VARIABLES)
        self._git = git.at(path, _VARIABLES)
        self._secrets = UsersSecrets(git, self.user_top, known_secrets)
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
        return sorted(self._changed_since(self._notes.users_edits).intersection(self._notes.users_edits))

    @property
    def uncommitted_inputs(self) -> list[str]:
        """What the worktree has and the branch lacks, but for the files of `setup` and of the check."""
        named = self._changed_since(self._notes.named).intersection(self._notes.named)
        return sorted({*self.left_out, *self._unchanged(self._notes.users_edits), *named})

    @property
    def named_files(self) -> tuple[set[str], set[str]]:
        """The user's untracked files that the agent has changed: those that the user has not, and those of both."""
        named = self._notes.named
        users = checkouts.entries(self._git, self._files, self.user_top, named)
        changed = {name for name, now in self._entries(named).items() if now and now not in (named[name], users[name])}
        by_both = {name for name in changed if users[name] != named[name]}
        return changed - by_both, by_both

    def standing(self) -> BranchStanding | None:
        return standing(self._git, self.user_top, self.branch)

    def has_branch(self) -> bool:
        """Whether an earlier run's branch is still there."""
        return bool(self._commit_of(f"refs/heads/{self.branch}"))

    def open(self) -> bool:
        """Start from the user's files as they are now, unless there is work to go on with. Say whether there is."""
        head = self._commit_of("HEAD")
        if not head:
            raise UsageError("--worktree needs a commit to start from, and this repository has none. Make one first")
        with self._alone():
            if not (self._notes.is_complete and (self.path / ".git").exists()):
                self._create(head)
            goes_on = not self._notes.is_being_reset and not (self.commit_leftovers() and self._is_merged())
            if not goes_on:
                self._start_from(head)
            self._fill_submodules()
        self.folder.mkdir(parents=True, exist_ok=True)
        return goes_on

    def empty_submodules(self) -> list[str]:
        """The submodules that have no files in the worktree."""
        return [name for name, is_filled in checkouts.submodules(self._git, self.path).items() if not is_filled]

    def needs_setup(self, command: str) -> bool:
        """Whether this command has yet to succeed on these files."""
        return self._notes.setup != command

    @contextmanager
    def setting_up(self, command: str) -> Iterator[None]:
        """Take what appears meanwhile for the files of `setup`, which has succeeded unless this raises."""
        notes, before = self._notes, self._outside_branch()
        notes.setup = None
        try:
            yield
            notes.setup = command
        finally:
            notes.setup_files = sorted((self._outside_branch() - before).union(notes.setup_files))
            self.mark_as_no_work()

    def missing_files(self, pathspecs: Sequence[str]) -> list[str]:
        """The user's files that are neither tracked, ignored nor in the worktree, from the job's folder."""
        checkout = self.user_top / self.folder.relative_to(self.path)
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)
        names = self._git.at(checkout).fields(*listing, fine=(0, 128))  # 128: outside the repository
        is_cache = _cache_test(checkout)
        return [name for name in names if not is_cache(name) and not os.path.lexists(self.folder / name)]

    def copy_in(self, words: Iterable[str]) -> list[str]:
        """Copy in the untracked files that the words name, such as a prompt or a script. Return those that are secret.

        Earlier copies are renewed, unless the agent has changed them.
        """
        named, secret = self._notes.named, []
        places = {word: Path(os.path.normpath(self.folder / word)) for word in words}
        names = [str(place.relative_to(self.path)) for place in places.values() if place.is_relative_to(self.path)]
        copied = []
        for name in {*self._unchanged(named), *(name for name in names if not os.path.lexists(self.path / name))}:
            source = self.user_top / name
            if not os.path.isfile(source) or is_generated(name) or source.stat().st_size > LARGEST_COMMITTED:
                continue
            if name not in named and self._user_git.text("ls-files", "--", name):  # the branch has deleted it
                continue
            if is_secret_file(name):
                secret.append(os.path.relpath(self.path / name, self.folder))
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, self.path / name)
                copied.append(name)
        named |= self._entries(copied)
        self._save()
        return sorted(secret)

    def note_edits_taken(self, users_file: Path) -> None:
        """The copy of an untracked file has got the user's later edits, so a merge may put it in that file's place."""
        names = {os.path.relpath(users_file, self.user_top)}.intersection(self._notes.named)
        self._notes.named |= checkouts.entries(self._git, self._files, self.user_top, names)
        self._save()

    def pass_over(self, names: Iterable[str]) -> None:
        """Take these for output, like the files of `setup`: never committed unless tracked, and no loss if removed."""
        self._notes.setup_files = sorted({*self._notes.setup_files, *names})
        self._save()

    def ignored(self) -> set[str]:
        """What git ignores, but for caches and output. A folder stands for all that is in it."""
        listing = checkouts.status(self._git, "all", "--ignored=matching")
        is_never_committed = self._never_committed_test()
        names = (name for name, status in listing.items() if status == "!!" and not is_never_committed(name))
        return {name for name in names if not is_build_folder(str(self.path / name))}

    def mark_as_no_work(self) -> None:
        """Take the files as they are for nobody's work. One is committed only if the agent changes it."""
        self._notes.no_work = self._entries(self._uncommitted().keys() - self.left_out)
        self._save()

    def stage(self) -> None:
        """Mark what has changed since `mark_as_no_work` for the next commit. Nothing else may be running in here."""
        self._return_to_branch()
        uncommitted, is_never_committed = self._uncommitted(), self._never_committed_test()
        new = {name for name, status in uncommitted.items() if status[0] in "A?"}
        work = self._changed_since(self._notes.no_work, uncommitted).intersection(uncommitted)
        work -= {name for name in new if is_never_committed(name)}
        unfit = self._users_ignored(work & new) | {name for name in work if self._is_unfit(name, uncommitted[name])}
        work -= unfit
        self.left_out = sorted(unfit)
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
        others = {*self._notes.users_edits, *self._notes.setup_files, *self.left_out}
        changed = {name for name, status in checkouts.status(self._git, "no").items() if status[1] != " "}
        if names := [name for name in changed - others if not checkouts.is_repository(self.path / name)]:
            self._git.fields("update-index", "--remove", "-z", "--stdin", paths=names)

    def staged(self, commit: str = "HEAD", *options: str) -> list[str]:
        return self._git.fields("diff-index", "--cached", "-z", "--name-only", *options, commit, "--")

    def commit(self, message: str) -> None:
        """Commit what is staged, if anything is."""
        if self.staged():
            checkouts.commit(self._git, self.path, message)

    def is_accepted(self, *commit_and_check: str | None) -> bool:
        return list(commit_and_check) == self._notes.accepted

    def accept(self, *commit_and_check: str | None) -> None:
        """Remember that a commit passed on its own, or that a person took it as it is."""
        self._notes.accepted = list(commit_and_check)
        self._save()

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
        checkouts.copy_edits([name for name in self._notes.named if not (top / name).exists()], self.user_top, top)
        if after_merge:
            checkouts.copy_edits(self.named_files[0], self.path, top)

    def uncommitted_work(self) -> list[str]:
        """What nothing else has a copy of, but for what `setup` or the check can make again."""
        if not (self.path / ".git").exists():
            return os.listdir(self.path) if self.path.exists() else []
        uncommitted = self._uncommitted()
        names = self._changed_since(self._notes.no_work, uncommitted).intersection(uncommitted)
        on_no_branch = self._git.text("rev-list", "--abbrev-commit", "HEAD", "--not", "--branches").split()
        return [
            *sorted(names.union(self.ignored(), *self.named_files)),
            *(f"commit {commit}" for commit in on_no_branch),
        ]

    def discard(self) -> None:
        """Remove it and its branch."""
        with self._alone():
            for path in (self.path, checkouts.beside(self.path)):
                checkouts.remove_worktree(self._user_git, path)
        if self.has_branch():
            self._user_git.text("branch", "-D", self.branch)
        remove(self._notes_file)

    def commit_restored(self, message: str) -> None:
        """Commit what a restore has changed. An earlier version of one of the check's files is still the check's."""
        self._notes.no_work |= self._entries(self._checks_files())
        self.stage()
        self.commit(message)
        self.mark_as_no_work()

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

    def _checks_files(self) -> list[str]:
        return [name for name in self._notes.no_work if name not in self._notes.users_edits]

    def _entries(self, names: Iterable[str]) -> Entries:
        return checkouts.entries(self._git, self._files, self.path, names)

    def _changed_since(self, before: Entries, others: Iterable[str] = ()) -> set[str]:
        """Those of its paths that are different now, any others that it lacks, and the folders that hold them."""
        now = self._entries({*before, *others})
        return {above for name, _ in now.items() - before.items() for above in lineage(name)}

    def _unchanged(self, before: Entries) -> set[str]:
        return before.keys() - self._changed_since(before)

    def _commit_of(self, revision: str) -> str:
        return self._user_git.text("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", fine=(0, 1))

    def _create(self, head: str) -> None:
        if not self._notes.is_complete:
            shutil.rmtree(self.path, ignore_errors=True)
        if not self.path.exists():  # git remembers a worktree whose folder was deleted
            checkouts.remove_worktree(self._user_git, self.path)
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

    def commit_leftovers(self) -> bool:
        """Commit what a crash or a person left. Say whether that worked: if not, the first check will tell why."""
        try:
            self.stage()
            self.commit("Keep the work that was left uncommitted")
        except GitError:
            return False
        return True

    def _is_merged(self) -> bool:
        found = self.standing()
        return found is None or found.is_merged or found.tip == self._notes.start

    def _start_from(self, head: str) -> None:
        notes = self._notes
        edited = checkouts.status(self._user_git, "no")
        edits = checkouts.entries(self._git, self._files, self.user_top, edited, untracked="no")
        is_as_copied = edits == notes.users_edits and not self._changed_since(edits)
        is_same_commit = head == notes.start == self._git.text("rev-parse", "HEAD")
        if is_same_commit and is_as_copied and not notes.is_being_reset:
            return  # a job that cron starts each minute must not run `setup` each time
        uncommitted = self._uncommitted()
        work = self._changed_since(notes.no_work, uncommitted)
        notes.is_being_reset = True
        self._save()
        for path in (self.path / name for name in checkouts.submodules(self._git, self.path).keys() - work):
            if checkouts.is_repository(path) and not checkouts.has_unpushed_commits(self._git.at(path)):
                shutil.rmtree(path)
        for name in self._unchanged(notes.users_edits).intersection(uncommitted) | self._unchanged(notes.named):
            checkouts.remove_file(self.path / name)  # the user may have deleted it, or may track it now
            notes.named.pop(name, None)
        self._git.text("reset", "--quiet", "--hard", "--no-recurse-submodules", head)
        checkouts.copy_edits(edited, self.user_top, self.path)
        self._fill_submodules()
        notes.start, notes.users_edits, notes.setup, notes.is_being_reset = head, edits, None, False
        self.mark_as_no_work()

    def _fill_submodules(self) -> None:
        if names := checkouts.clone_submodules(self._git, self.user_top, self.path):
            self._notes.no_work |= self._entries(names)
            self._save()

    def _is_unfit(self, name: str, status: str) -> bool:
        """Whether a change stays off the branch. No commit there could carry the work inside a submodule."""
        path = self.path / name
        if checkouts.is_repository(path):
            git = self._git.at(path)
            is_stray = status == _NEW or (status[0] == "A" and (path / ".git").is_dir())  # its pointer leads nowhere
            return is_stray or bool(checkouts.status(git, "normal")) or checkouts.has_unpushed_commits(git)
        if os.path.isfile(path) and not os.access(path, os.R_OK):
            return True
        is_new = status[0] in "A?" and os.path.lexists(path)
        return is_new and (path.lstat().st_size > LARGEST_COMMITTED or self._secrets.are_in(path))

    def _take_back_users_files(self) -> None:
        """Undo what the agent's commits took in of the user's. A merge would stop at it, or write over their file."""
        self.taken_back = []
        base = self._git.text("merge-base", "HEAD", self._commit_of("HEAD"), fine=(0, 1, 128))
        if not base:
            return
        added = self.staged(base, "--diff-filter=A")
        names = self._users_ignored(added).union(filter(self._setup_test(), added))
        if untouched := self._unchanged(self._notes.users_edits):
            names |= untouched.intersection(self.staged(base))
        if names:
            self._git.fields("reset", "--quiet", base, *_PATHS_ON_STDIN, paths=names)
            self.taken_back = sorted(names.intersection(self.staged("HEAD")))

    def _users_ignored(self, names: Iterable[str]) -> set[str]:
        """Those at which the user has an ignored file. `git merge` writes over such a file without a word."""
        present = [name for name in names if os.path.lexists(self.user_top / name)]
        return ignored_by(self._git.at(self.user_top), present) if present else set()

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

    def _uncommitted(self, *options: str) -> dict[str, str]:
        """What differs from the branch, but for untracked files that are never committed."""
        is_never_committed, changes = self._never_committed_test(), checkouts.status(self._git, "all", *options)
        return {name: status for name, status in changes.items() if not (status == _NEW and is_never_committed(name))}

    def _outside_branch(self) -> set[str]:
        """With what git ignores, since the agent may rewrite `.gitignore`."""
        return set(self._uncommitted("--ignored=matching"))

    def _save(self) -> None:
        save_json(self._notes_file, asdict(self._notes))


def _cache_test(top: Path) -> Callable[[str], bool]:
    """A test of whether a path from `top` is a cache or a folder of dependencies, or lies in one."""
    is_cache = cache(lambda name: is_generated(f"{top}/{name}"))
    return lambda name: any(map(is_cache, lineage(name)))


def _stored_entry(value: str | tuple[int, str] | None) -> Entry | None:
    if not isinstance(value, str):
        return Entry(*value) if value else None
    # An earlier version wrote `missing`, or `KIND IS_EXECUTABLE ID`. What else it wrote equals no entry.
    if fields := re.fullmatch(r"(\d+) (\d+) (\w+)", value):
        kind = int(fields[1])
        return Entry(kind | int(fields[2]) if stat.S_ISREG(kind) else kind, fields[3])
    return None if value == "missing" else Entry(0, value)
