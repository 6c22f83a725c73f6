"""Taking the checkpoints of a live run."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from loopguard.core.text.secrets import is_secret_file
from loopguard.project.generated import is_generated
from loopguard.project.git import Git, GitError
from loopguard.workspace.contents import Contents
from loopguard.workspace.files import home, is_home, is_within, status
from loopguard.workspace.folder_index import FolderIndex, OwnFiles, SeenChange
from loopguard.workspace.repository import Head, Repository
from loopguard.workspace.stamps import changed_at
from loopguard.workspace.timeline import ChangedBy, Checkpoint, Timeline

_COMMITS_NAMED = 50


class Look(NamedTuple):
    """The outcome of one look at the folder."""

    checkpoint: Checkpoint | None  # None: nothing had changed, or nothing is saved
    changes: list[SeenChange] | None  # since this process's previous look; None at its first
    commits: list[str]  # the new ones on any branch
    left_out: list[str]  # those that have not been told before


def why_no_checkpoints(folder: str) -> str | None:
    """The cause and the cure, if none can be kept of this folder."""
    if is_home(folder):
        return (
            f"no checkpoints are kept, since {folder} is or holds your home folder. Run the job in a project's folder"
        )
    if not shutil.which("git"):
        return "no checkpoints are kept, since git is not on PATH. Install git"
    return None


class Checkpoints:
    """Follows the job's folder, whose path holds no link. `stay_responsive` is called often, and may raise."""

    def __init__(
        self, folder: str, timeline: Timeline, own: OwnFiles, stay_responsive: Callable[[], None] = lambda: None
    ) -> None:
        self.timeline = timeline
        self.repository = Repository.around(folder, timeline.store.run_program)
        self.last_head = Head()  # at the last look
        self._folder = folder
        earlier = (os.path.join(folder, path) for each in timeline.checkpoints.values() for path in each.own_files)
        self._own = own._replace(paths=own.paths.union(earlier, [home()]))
        self._stay_responsive = stay_responsive
        self._index: FolderIndex | None = None
        self._contents: Contents | None = None
        self._told: set[str] = set()
        self._without_copy: set[str] | None = None  # of what was there when the user last had the folder

    @property
    def tree_id(self) -> str | None:
        """An id of the content at the last look, without what git ignores. Equal trees have equal ids."""
        return self._index.visible_tree if self._index else None

    @property
    def ignored(self) -> set[str]:
        """The files and folders that git ignores, or has at some time in this process."""
        return self._index.ignored if self._index else set()

    @property
    def outputs(self) -> set[str]:
        """The files in the folder that loopguard's own output goes to."""
        return self._index.outputs if self._index else set()

    @property
    def env_files(self) -> list[str]:
        """The `.env` files at any depth, as absolute paths."""
        paths = self._index.env_files if self._index else ()
        return [f"{self._folder}/{path}" for path in paths if is_secret_file(path)]

    @property
    def sees_all_work(self) -> bool:
        """Whether a look that finds no change means that there was none."""
        if self._index is None or self._contents is None or self._contents.is_unsure_of_ignored:
            return False
        return self._index.uncrawled <= self._index.ignored

    def take(self, name: str, by: ChangedBy, *, if_changed: bool = False, run_until: float | None = None) -> Look:
        """Save the folder. Raises `OSError`, `GitError` or `TooManyFiles`, after which it can be tried again.

        After a crash, `run_until` is the latest time at which the run can have changed a file.
        """
        is_first, head_before = self._index is None, self.last_head
        index, seen = self._look()
        try:
            self.last_head = head = self.head()
            commits = self._new_commits(head_before, head, index) if by == "run" and not is_first else []
            last, checkpoint = self.timeline.last, None
            is_same = last is not None and (last.tree, last.visible_tree) == (index.tree, index.visible_tree)
            if self.timeline.store.saves and not (if_changed and is_same):
                checkpoint = Checkpoint(
                    name,
                    by,
                    self._folder,
                    index.tree,
                    index.visible_tree,
                    head=head.commit,
                    checked_out=head.checked_out,
                    commits=commits[-_COMMITS_NAMED:],
                    own_files=self._own_files(index) if by == "user" else (),
                    inner_heads=self._inner_heads(index) if by == "user" else (),
                    changed_after_crash=self._changed_after(run_until, last, index) if last and run_until else (),
                )
                checkpoint = self.timeline.add(checkpoint)
        except BaseException:
            self._index = None  # it may name objects that were never written
            raise
        if by == "user":
            self._without_copy = index.left_out | index.repositories
            if is_within(home(), self._folder):
                self._without_copy.add(os.path.relpath(home(), self._folder))
        left_out = sorted(index.left_out - self._told)
        self._told.update(left_out)
        return Look(checkpoint, None if is_first else seen, commits, left_out)

    def head(self) -> Head:
        """Where the user's repository stands now."""
        if self.repository:
            with suppress(GitError):
                return self.repository.head()
        return Head()

    def unsaved(self, path: str) -> list[str] | None:
        """What lies at or under an absolute path, was there before the run, and has no copy.

        The list is empty if all is saved or can be generated again. None: checkpoints do not cover the path.
        """
        path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
        if self._without_copy is None or not self.timeline.store.saves or not is_within(path, self._folder):
            return None
        found = []
        for unsaved in (os.path.join(self._folder, relative) for relative in sorted(self._without_copy)):
            if is_within(unsaved, path):
                found.append(unsaved)
            elif is_within(path, unsaved) and not is_generated(os.path.relpath(path, self._folder)):
                found.append(path)
        return [each for each in found if os.path.lexists(each)]

    def _look(self) -> tuple[FolderIndex, list[SeenChange]]:
        store = self.timeline.store
        index, self._index = self._index, None
        if index is None or self._contents is None:
            store.create()
            self._contents = Contents(self._folder, self.repository, store, self._stay_responsive)
            index = FolderIndex(self._folder, store, self._contents, self._own, self._stay_responsive)
        else:
            self._contents.copy_if_repository_is_gone()
        seen = index.look()
        store.flush()
        self._index = index
        return index, seen

    def _new_commits(self, before: Head, now: Head, index: FolderIndex) -> list[str]:
        if self.repository is None:
            return []
        try:
            return self.repository.new_commits(before, now, self._own_files(index))
        except GitError:
            return []

    def _inner_heads(self, index: FolderIndex) -> list[tuple[str, str]]:
        heads = []
        for path in sorted(index.repositories - {".git"}):
            git = Git(self.timeline.store.run_program, self._folder, {"GIT_DIR": path})
            with suppress(GitError):
                heads.append((os.path.dirname(path), git.text("rev-parse", "--verify", "HEAD")))
        return heads

    def _own_files(self, index: FolderIndex) -> list[str]:
        inside = (os.path.relpath(path, self._folder) for path in self._own.paths if is_within(path, self._folder))
        return sorted({*inside, *index.outputs})

    def _changed_after(self, moment: float, last: Checkpoint, index: FolderIndex) -> list[str]:
        paths = (change.path for change in self.timeline.store.compare(last.tree, index.tree))
        return [path for path in paths if (found := status(f"{self._folder}/{path}")) and changed_at(found) > moment]
