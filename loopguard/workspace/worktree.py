"""A job's own git worktree, on the branch `loopguard/NAME`.

The branch gets the agent's work and nothing else. The user's uncommitted edits are copied in and stay uncommitted, as
do the files of `setup` and of the check, so that the branch merges into a checkout in which the user has worked on.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from loopguard.core.programs import RunProgram
from loopguard.core.secrets import is_secret_file
from loopguard.errors import UsageError
from loopguard.workspace.generated import is_generated
from loopguard.workspace.git import Git, GitError, under_dot_git
from loopguard.workspace.repository import OWN_BRANCHES

LARGEST_COMMITTED = 50 << 20  # of a new file; code hosts refuse much more
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1"}
_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
_NEW = "??"


@dataclass
class _Notes:
    """What is remembered of a worktree between runs. Paths are relative to its top."""

    is_complete: bool = True  # false while it is being made, when it can hold no work
    start: str = ""  # the user's commit
    copied: dict[str, str] = field(default_factory=dict)  # the user's uncommitted edits, with a digest of each
    given: dict[str, str] = field(default_factory=dict)  # all that differs from the branch and is not the agent's
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)
    borrowed: dict[str, str] = field(default_factory=dict)  # untracked files that the job names, as they were copied


class Worktree:
    """Makes the worktree or finds it again, and commits the work in it. Its methods may raise `GitError`."""

    def __init__(self, run_program: RunProgram, checkout: Path, name: str, path: Path, notes_file: Path) -> None:
        if not under_dot_git(checkout):
            raise UsageError("--worktree needs a git repository, and this folder is in none. Leave it out, or git init")
        self._run_program = run_program
        self._notes_file = notes_file
        self._notes = _read_notes(notes_file)
        try:
            where = Git(run_program, checkout).text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")
        except GitError as error:
            raise UsageError(f"--worktree cannot use this repository: {error}. Put that right") from None
        self._user_top = Path(where[0])
        self._user_git = Git(run_program, self._user_top, _VARIABLES)
        self._git = Git(run_program, path, _VARIABLES)
        self.branch = branch_for(name)
        self.path = path
        self.folder = path.joinpath(*where[1:])  # the job's, which may lie below the top
        self.own_files: Sequence[Path] = ()  # loopguard's, which are never committed
        self.left_out: list[str] = []  # new files of the agent's that are too large or too secret to commit

    @property
    def never_committed(self) -> list[Path]:
        """What the agent's own commits should pass over: the files of `setup`, of `borrow` and of the check."""
        notes = self._notes
        of_check = [name for name in notes.given if name not in notes.copied]
        return [self.path / name for name in (*notes.setup_files, *notes.borrowed, *of_check)]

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
            goes_on = not self._commit_leftovers() or not self._is_merged(head)
            if not goes_on:
                self._start_from(head)
        self.folder.mkdir(parents=True, exist_ok=True)
        return goes_on

    def needs_setup(self, command: str) -> bool:
        """Whether this command has yet to succeed on these files."""
        return self._notes.setup != command

    def after_setup(self, command: str | None) -> None:
        """Take what has appeared for the files of `setup`. `command` is None if it failed."""
        notes = self._notes
        known = {*notes.given, *self.left_out}
        made = [name for name, status in self._changes().items() if status == _NEW and name not in known]
        notes.setup, notes.setup_files = command, sorted({*notes.setup_files, *made})
        self.accept_as_given()

    def lacking(self, pathspecs: Sequence[str]) -> list[str]:
        """The user's files that are neither tracked, ignored nor in the worktree, from the job's folder."""
        checkout = self._user_top / self.folder.relative_to(self.path)
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)
        names = Git(self._run_program, checkout).fields(*listing, fine=(0, 128))  # 128: outside the repository
        return [name for name in names if not is_generated(name) and not os.path.lexists(self.folder / name)]

    def borrow(self, words: Iterable[str]) -> list[str]:
        """Copy in the untracked files that the words name, such as a prompt or a script. Return those that are secret.

        Earlier copies are renewed, unless the agent has changed them.
        """
        borrowed, secret = self._notes.borrowed, []
        earlier = [str(self.path / name) for name in borrowed]
        for word in dict.fromkeys([*words, *earlier]):
            target = Path(os.path.normpath(self.folder / word))
            if not target.is_relative_to(self.path):
                continue
            name = str(target.relative_to(self.path))
            source = self._user_top / name
            is_missing = not os.path.lexists(target)
            if not os.path.isfile(source) or is_generated(name) or not (is_missing or name in borrowed):
                continue
            if name not in borrowed and self._user_git.text("ls-files", "--", name):  # the branch has deleted it
                continue
            if is_secret_file(name):
                secret.append(word)
            elif source.stat().st_size <= LARGEST_COMMITTED and (is_missing or borrowed[name] == _digest(target)):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)
                borrowed[name] = _digest(target)
        self._save()
        return secret

    def accept_as_given(self) -> None:
        """Take the files as they are for nobody's work. One is committed only if the agent changes it."""
        names = [name for name in self._changes() if name not in self.left_out]
        self._notes.given = {name: _digest(self.path / name) for name in names}
        self._save()

    def stage(self) -> None:
        """Mark what has changed since `accept_as_given` for the next commit. Nothing else may be running in here."""
        self._return_to_branch()
        given, work, unchanged = self._notes.given, [], []
        self.left_out = []
        for name, status in self._changes().items():
            path = self.path / name
            if name in given and given[name] == _digest(path):
                if status[0] not in " ?":
                    unchanged.append(name)
            elif status == _NEW and not _is_fit_to_commit(path):
                self.left_out.append(name)
            elif status[1] != " ":
                work.append(name)
        if unchanged:  # the agent's `git add -A` took them in
            self._git.fields("reset", "--quiet", *_PATHS_ON_STDIN, paths=unchanged)
        if work:
            self._git.fields("add", "--all", "--force", *_PATHS_ON_STDIN, paths=work)
        self._leave_out_users_edits()

    def commit(self, message: str) -> None:
        """Commit what is staged, if anything is. No hook runs, and nothing asks for a passphrase."""
        if not self._git.text("diff-index", "--cached", "--name-only", "HEAD", "--"):
            return
        identity = {name: value for name, value in os.environ.items() if re.match("GIT_(AUTHOR|COMMITTER)_", name)}
        git = Git(self._run_program, self.path, identity)
        settings = ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
        if not git.text("var", "GIT_COMMITTER_IDENT", fine=(0, 128)):
            settings += ["-c", "user.name=loopguard", "-c", "user.email=loopguard@localhost"]
        git.text(*settings, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--file=-", stdin=message)

    def counterpart(self, path: Path) -> Path:
        """The place in the worktree of a path in the user's checkout. Any other path stays as it is."""
        return self.path / path.relative_to(self._user_top) if path.is_relative_to(self._user_top) else path

    def git_folder(self) -> str:
        """The repository that the worktree shares with the user's checkout."""
        return os.path.realpath(self._user_top / self._user_git.text("rev-parse", "--git-common-dir"))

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
        edits = {name: _digest(self._user_top / name) for name in _status(self._user_git, "no")}
        is_as_copied = all(_digest(self.path / name) == digest for name, digest in edits.items())
        if head == notes.start == self._git.text("rev-parse", "HEAD") and edits == notes.copied and is_as_copied:
            return  # a job that cron starts each minute must not run `setup` each time
        for name in notes.copied:
            _remove_file(self.path / name)
        for name in [name for name, digest in notes.borrowed.items() if digest == _digest(self.path / name)]:
            _remove_file(self.path / name)  # the user may have deleted it, or may track it now
            del notes.borrowed[name]
        self._git.text("reset", "--quiet", "--hard", head)
        for name in edits:
            _remove_file(self.path / name)
        for name in edits:
            _copy_file(self._user_top / name, self.path / name)
        notes.start, notes.copied, notes.setup = head, edits, None
        self.accept_as_given()

    def _leave_out_users_edits(self) -> None:
        """Take back those that the agent only committed. They would conflict with the user's later versions."""
        untouched = [name for name, digest in self._notes.copied.items() if digest == _digest(self.path / name)]
        if untouched and (base := self._git.text("merge-base", "HEAD", self._commit_of("HEAD"), fine=(0, 1, 128))):
            self._git.fields("reset", "--quiet", base, *_PATHS_ON_STDIN, paths=untouched)

    def _return_to_branch(self) -> None:
        """An agent may have switched to a branch of its own. That branch stays, and its files come along."""
        git_folder, head = self._git.text("rev-parse", "--absolute-git-dir", "--symbolic-full-name", "HEAD").split("\n")
        if any(os.path.exists(f"{git_folder}/{name}") for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
            raise GitError("a merge or a rebase is unfinished")
        with suppress(FileNotFoundError):
            os.unlink(f"{git_folder}/index.lock")  # of a git that was killed with its cycle
        ref = f"refs/heads/{self.branch}"
        if head != ref:
            if not self.has_branch() or not self._git.text("rev-list", "--max-count=1", ref, "^HEAD"):
                self._git.text("update-ref", ref, "HEAD")
            self._git.text("symbolic-ref", "HEAD", ref)

    def _changes(self) -> dict[str, str]:
        """What differs from the branch, but for what is never committed."""
        own, of_setup = {str(path) for path in self.own_files}, {*self._notes.setup_files, *self._notes.borrowed}
        is_cache = cache(lambda name: is_generated(f"{self.path}/{name}"))
        changes = {}
        for name, status in _status(self._git, "all").items():
            is_no_work = status == _NEW and (name in of_setup or any(map(is_cache, _with_folders(name))))
            if not is_no_work and f"{self.path}/{name}" not in own:
                changes[name] = status
        return changes

    def _save(self) -> None:
        draft = self._notes_file.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self._notes)))
        draft.replace(self._notes_file)


def branch_for(name: str) -> str:
    """The branch of the job of that name."""
    return OWN_BRANCHES + (re.sub(r"[^\w-]+", "-", name).strip("-") or "job")


def _read_notes(path: Path) -> _Notes:
    try:
        return _Notes(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return _Notes()


def _status(git: Git, untracked: str) -> dict[str, str]:
    lines = git.fields("status", "--porcelain", "-z", "--no-renames", f"--untracked-files={untracked}")
    return {line[3:]: line[:2] for line in lines}


def _with_folders(name: str) -> Iterable[str]:
    """`a`, `a/b` and `a/b/c` for `a/b/c`."""
    parts = name.split("/")
    return ("/".join(parts[:count]) for count in range(1, len(parts) + 1))


def _is_fit_to_commit(path: Path) -> bool:
    is_repository = path.is_dir() and not path.is_symlink()  # git would commit a pointer that leads nowhere
    return not is_repository and not is_secret_file(path.name) and path.lstat().st_size <= LARGEST_COMMITTED


def _digest(path: Path) -> str:
    try:
        if path.is_symlink():
            return f"link {os.readlink(path)}"
        status = path.stat()
        if not path.is_file() or status.st_size > LARGEST_COMMITTED:
            return f"{status.st_size} {status.st_mtime_ns}"
        with path.open("rb") as file:
            return f"{status.st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except OSError:
        return "missing"


def _remove_file(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()


def _copy_file(source: Path, target: Path) -> None:
    if source.is_symlink() or source.is_file():
        if target.is_dir():  # the user has put a file in a folder's place
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
