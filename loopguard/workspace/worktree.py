"""A job's own git worktree, on the branch `loopguard/NAME`: making it, renewing it and removing it."""

import fcntl
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.core.words import first_few
from loopguard.errors import UsageError
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace import files
from loopguard.workspace.checkouts import IGNORED, NEW, BranchStanding, Checkout, remove_file
from loopguard.workspace.kept import Kept
from loopguard.workspace.objects import Entry
from loopguard.workspace.origins import Notes, Origins
from loopguard.workspace.repository import OWN_BRANCHES
from loopguard.workspace.staging import Staging

_OR_NONE = "or work in the folder itself with --no-worktree"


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
            raise UsageError(f"a worktree needs a git repository, and this folder is in none. Run git init, {_OR_NONE}")
        try:
            top, prefix = git.at(checkout).text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")
        except GitError as error:
            raise UsageError(f"a worktree cannot use this repository: {error}. Put that right, {_OR_NONE}") from None
        self.branch = OWN_BRANCHES + (re.sub(r"[^\w-]+", "-", name).strip("-") or "job")
        self.path, self.user_top = path, Path(top)
        self.folder = path / prefix  # the job's, which may lie below the top
        self.own, self.users = Checkout(git, path), Checkout(git, self.user_top)
        self.origins = Origins(self.own, self.users, job_folder)
        self.staging = Staging(self.origins, self.branch, known_secrets)
        self._is_new = False  # this process has made the branch
        self._fresh_copy = path.with_name(f"{path.name}.fresh")
        self._owner_setting = f"branch.{self.branch}.loopguardWorktree"  # git deletes this together with the branch

    @property
    def exists(self) -> bool:
        return (self.path / ".git").exists()

    def standing(self) -> BranchStanding | None:
        return None if self._other_owner() else self.users.standing_of(self.branch)

    def has_branch(self) -> bool:
        """Whether an earlier run's branch is still there."""
        return bool(self.users.commit_of(f"refs/heads/{self.branch}")) and not self._other_owner()

    def refuse_another_jobs_branch(self) -> None:
        if owner := self._other_owner():
            raise UsageError(
                f"{self.branch} belongs to another job, with the worktree {owner}. "
                "Merge it from that job's folder, or give this job another --name"
            )

    def start_that_head_lacks(self, standing: BranchStanding) -> str | None:
        """The user's commit from which the work started, if a merge would bring that too."""
        start = self.users.git.text("merge-base", self.origins.notes.start, standing.tip, fine=(0, 1, 128))
        return start if start and self.users.has_commits(start, f"^{standing.head}") else None

    def files_of_the_work(self) -> list[str]:
        """What the branch and the index change of the user's commits, by path from the job's folder."""
        with suppress(GitError):
            if standing := self.standing():
                return [os.path.relpath(self.path / name, self.folder) for name in self.staging.staged(standing.base)]
        return []

    def refuse_an_unfinished_merge(self) -> None:
        if self.staging.is_merging:
            git = shlex.join(["git", "-C", str(self.path)])
            raise UsageError(
                f"a merge is unfinished in {self.path}. Resolve what `{git} status` lists and commit, "
                f"or give it up with `{git} merge --abort`"
            )

    def make_room_for_users_commits(self, standing: BranchStanding) -> None:
        """Take out the copies and the output at which a `git merge` of the user's branch in here would stop."""
        if not self.exists:
            return
        status, notes = self.own.status(), self.origins.notes
        incoming = status.keys() & self.users.changed_between(standing.base, standing.head)
        for name in incoming.difference(self.uncommitted_work()):
            if status[name] == NEW:
                remove_file(self.path / name)
            else:
                self.own.git.text("checkout", "--quiet", "--no-recurse-submodules", "HEAD", "--", name)
            for noted in (notes.users_edits, notes.named, notes.no_work):
                noted.pop(name, None)
        self.origins.save()

    def open(self) -> bool:
        """Start from the user's files as they are now, unless there is work to go on with. Say whether there is."""
        if not (head := self.users.commit_of("HEAD")):
            raise UsageError(
                f"a worktree needs a commit to start from, and this repository has none. Make one, {_OR_NONE}"
            )
        with self._alone():
            self.refuse_another_jobs_branch()
            if self._marked_owner() != self.path.name:
                self.users.git.text("config", self._owner_setting, self.path.name)
            if not self._is_in_place():
                self._create(head)
                goes_on = not self._is_merged()
            elif self.origins.notes.is_being_reset:
                goes_on = False
            else:
                goes_on = not (self.staging.commit_leftovers() and self._is_merged())
            if not goes_on:
                self._start_from(head)
            self.own.fill_submodules(self.users)
        self.folder.mkdir(parents=True, exist_ok=True)
        return goes_on

    @contextmanager
    def fresh_copy(self, commit: str) -> Iterator[Checkout]:
        """Another checkout, of a commit alone, for a while."""
        try:
            with self._alone():
                self._remove(self._fresh_copy)  # a crash may have left one
                self.users.git.text("worktree", "add", "--quiet", "--detach", str(self._fresh_copy), commit)
            copy = Checkout(self.users.git, self._fresh_copy)
            yield copy
            self.origins.note_outputs(copy, set(copy.files_in(copy.listed(IGNORED))))
        finally:
            with self._alone():
                self._remove(self._fresh_copy)

    def add_users_files(self, copy: Checkout) -> None:
        """Give a fresh copy its submodules, and the untracked files that the job names, such as its check."""
        copy.fill_submodules(self.users)
        copy.fill_submodules(self.own, only_pushed=True)  # a commit that the agent has made there reaches nobody else
        self.users.copy_files([name for name in self.origins.notes.named if not (copy.top / name).exists()], copy.top)

    def uncommitted_work(self) -> list[str]:
        """What nothing else has a copy of, but for the files that are never committed."""
        if not self.exists:
            return os.listdir(self.path) if self.path.exists() else []
        origins = self.origins
        names = origins.work_among(origins.look().uncommitted).union(*origins.named_files)
        submodules = filter(None, map(self.own.inner, self.own.submodules()))
        names.update(str(inner.top.relative_to(self.path)) for inner in submodules if inner.has_unpushed_commits())
        on_no_branch = self.own.git.text("rev-list", "--abbrev-commit", "HEAD", "--not", "--branches").split()
        return [*sorted(names), *(f"commit {commit}" for commit in on_no_branch)]

    def save_only_copies(self, all_kept: Path) -> str:
        """Copy out the files that are never committed, unless they can be made again. Return words on them.

        Most are the agent's builds and logs, but nothing tells those from a file that was written by hand.
        """
        if not (names := self.origins.only_copies()):
            return ""
        kept = Kept.new(all_kept / "from-worktree", str(self.path))
        kept.set_aside({f"{self.path}/{name}": "changed" for name in names})
        return f"{kept.path} has a copy of what git did not track: {first_few(names)}"

    def discard(self) -> None:
        """Remove it and its branch."""
        with self._alone():
            self._remove(self.path)
            self._remove(self._fresh_copy)
            if self.has_branch():
                self.users.git.text("branch", "-D", self.branch)
        self.origins.forget()

    def discard_if_unused(self) -> None:
        """The start was refused. Remove what it has made, unless that holds work."""
        with suppress(GitError, OSError):
            if self._is_new and self._is_merged() and not (self.uncommitted_work() or self.origins.only_copies()):
                self.discard()

    def counterpart(self, path: Path) -> Path:
        """The place in the worktree of a path in the user's checkout. Any other path stays as it is."""
        return self.path / path.relative_to(self.user_top) if path.is_relative_to(self.user_top) else path

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """git fails on a worktree that another job is half-way through."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path.parent / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _marked_owner(self) -> str:
        return self.users.git.text("config", self._owner_setting, fine=(0, 1))

    def _other_owner(self) -> str | None:
        """Jobs of one name in different folders would share a branch. It belongs to the one that made it.

        An earlier release left no mark, so a job's worktree that has it checked out counts too. A branch that none
        has, and that is merged, is nobody's.
        """
        ref = f"refs/heads/{self.branch}"
        if (owner := self._marked_owner()) == self.path.name or not self.users.commit_of(ref):
            return None
        holder = Path(self.users.git.text("for-each-ref", "--format=%(worktreepath)", ref))
        if holder.parent == self.path.parent.resolve():
            return None if holder.name == self.path.name else holder.name
        return owner if owner and self.users.has_commits(ref, "^HEAD") else None

    def _remove(self, path: Path) -> None:
        """Delete a worktree with all that it holds, and have git forget it."""
        files.remove(path)  # git would stop at a read-only folder
        self.users.git.text("worktree", "remove", "--force", "--force", str(path), fine=(0, 128))

    def _is_in_place(self) -> bool:
        if not (self.origins.notes.is_complete and self.path.exists() and any(self.path.iterdir())):
            return False
        try:
            self.staging.git_folder()
        except GitError:
            raise UsageError(
                f"{self.path} is no longer a worktree, and may hold work. Move it away or delete it"
            ) from None
        return True

    def _create(self, head: str) -> None:
        self._remove(self.path)  # git remembers a worktree whose folder was deleted
        self.origins.notes = Notes(is_complete=False, start=self.origins.notes.start)
        self.origins.save()
        self._is_new = not self.has_branch()
        where = ["-b", self.branch, str(self.path), head] if self._is_new else [str(self.path), self.branch]
        try:
            self.users.git.text("worktree", "add", "--quiet", *where)
        except GitError as error:
            raise UsageError(f"cannot work on {self.branch}: {error}. Another --name gives another branch") from None
        self.origins.notes.is_complete = True
        self.origins.save()

    def _is_merged(self) -> bool:
        found = self.standing()
        return found is None or found.is_merged or found.tip == self.origins.notes.start

    def _start_from(self, head: str) -> None:
        origins, notes = self.origins, self.origins.notes
        edited = self.users.status("no")
        edits = self.users.entries(edited, untracked="no")
        is_as_copied = edits == notes.users_edits and not origins.changed_since(edits)
        is_same_commit = head == notes.start and head == self.own.commit_of("HEAD")
        if is_same_commit and is_as_copied and not notes.is_being_reset:
            return  # a job that cron starts each minute must not run `setup` each time
        uncommitted = origins.look().uncommitted
        work = origins.changed_since(notes.no_work, uncommitted)
        notes.is_being_reset = True
        origins.save()
        for inner in map(self.own.inner, self.own.submodules().keys() - work):
            if inner and not inner.has_unpushed_commits():
                shutil.rmtree(inner.top)
        copied_edits = origins.unchanged(notes.users_edits).intersection(uncommitted)
        for name in copied_edits | origins.unchanged(notes.named):
            remove_file(self.path / name)  # the user may have deleted it, or may track it now
            notes.named.pop(name, None)
        self.own.git.text("reset", "--quiet", "--hard", "--no-recurse-submodules", head)
        self.users.copy_files(edited, self.path)
        self.own.copy_submodules(self.users)
        notes.start, notes.users_edits, notes.taken = head, edits, {}
        notes.setup, notes.is_being_reset = None, False
        origins.mark_as_no_work(origins.look().uncommitted)


class WatchedCheckout:
    """The user's checkout during a run that should leave it alone. Their edits are copied, in case it does not.

    Its record is in the job's folder, so that the next run can finish a watch that a crash cut off.
    """

    def __init__(self, checkout: Checkout, job_folder: Path) -> None:
        self._checkout = checkout
        self._record = job_folder / "watched-checkout.json"

    def begin(self, run_folder: Path) -> None:
        checkout = self._checkout
        copies = str(Kept.new(run_folder / "your-edits", str(checkout.top)).path)
        listing = checkout.status("normal")
        edited = [name for name, letters in listing.items() if letters != NEW]
        checkout.copy_files(edited, Path(copies))
        head, entries = checkout.commit_of("HEAD"), checkout.entries(listing)
        files.save_json(self._record, {"head": head, "entries": entries, "edited": edited, "copies": copies})

    def finish(self) -> tuple[list[str], list[str], str]:
        """The paths that differ or were committed since `begin`, those whose edits are gone, and where copies are."""
        if not (then := files.load_json(self._record)):
            return [], [], ""
        before = {name: entry and Entry(*entry) for name, entry in then["entries"].items()}
        listing = self._checkout.status("normal")
        now = self._checkout.entries({*listing, *before})
        since = ("diff", "--name-only", "--no-renames", "-z", then["head"], "HEAD", "--")
        committed = set(self._checkout.git.fields(*since, fine=(0, 128)))  # 128: git has pruned that commit
        changed = {name for name, _ in now.items() - before.items()}
        gone = {name for name in changed - committed if listing.get(name, "D")[-1] == "D"}
        discarded = [name for name in then["edited"] if name in gone]
        files.remove(self._record)
        if not discarded:
            files.remove(then["copies"])
        return sorted(changed | (committed - before.keys())), discarded, then["copies"]
