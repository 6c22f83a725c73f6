"""A run's checkpoints: the snapshots of its folder in their order, each with whose changes led to it.

The list is a file in the run's folder, a JSON object a line, only ever appended to. A line with `drop` takes an earlier
one back. After a line with `thin`, the checkpoints so far have the content of only the files that it lists. Fields may
be added, with a default.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loopguard.paths import is_within, sync_to_disk
from loopguard.project.files import is_generated
from loopguard.project.git import Git, GitError
from loopguard.workspace.files import home, is_home
from loopguard.workspace.objects import Change, encode_commit
from loopguard.workspace.repository import Head, Repository, head_of
from loopguard.workspace.scanner import OwnFiles, Scanner
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store

LIST_NAME = "checkpoints.jsonl"
MADE_BY_RUNS = "made-by-runs"  # in the store: the ids of the content that first appeared while a run had the folder
_COMMITS_NAMED = 50
# Who made the changes that led to a checkpoint. The last two hold only the files that were about to be replaced.
ChangedBy = Literal["user", "run", "check", "restore", "revert"]


class Checkpoint(NamedTuple):
    """The job's folder at one moment."""

    name: str  # `0`, `3`, `before-4`, `after-3`, `before-restore-1`
    by: ChangedBy
    folder: str
    tree: str
    visible_tree: str  # without what git ignores
    commit: str = ""  # of `tree`, in the store
    head: str | None = None  # the user's commit
    checked_out: str | None = None  # the user's branch, or their commit in words
    commits: Sequence[str] = ()  # the agent's since the previous checkpoint: `ID SUBJECT`
    paths: Sequence[str] = ()  # by a restore or a revert: what it was about to change
    is_selective: bool = False  # by a restore of chosen files
    changed_after_crash: Sequence[str] = ()  # by the cycle that a crash cut off, or by the user since
    own_files: Sequence[str] = ()  # by the user: loopguard's own files in the folder, which no checkpoint holds
    inner_heads: Sequence[Sequence[str]] = ()  # by the user: each submodule's or nested repository's path and commit
    released: bool = False  # by the first release: no ignored files, no modes, and the content as git's filters left it

    @property
    def is_whole(self) -> bool:
        """Whether it holds the whole folder."""
        return self.by in ("user", "run", "check")

    @property
    def may_hold_users_edits(self) -> bool:
        return self.by == "user" or bool(self.changed_after_crash)


class History:
    """The checkpoints of the run that has the folder `run`, which is `JOB/runs/NUMBER.ID`."""

    def __init__(self, run: Path, store: Store) -> None:
        self.run = run
        self.store = store
        self.run_id = run.name.split(".")[1]
        self.refs = f"refs/loopguard/{self.run_id}"
        self.reload()

    @classmethod
    def of(cls, run: Path, git: Git) -> "History":
        """The history of a run that has begun, with its job's store."""
        return cls(run, Store(run.parent.parent, git))

    def reload(self) -> None:
        self.checkpoints: dict[str, Checkpoint] = {}
        self.thinned: set[str] = set()  # the names of whole checkpoints whose content was given up
        self.only_copies: list[list[str]] = []  # the path and id of each version of theirs that was kept
        with suppress(FileNotFoundError), open(self.run / LIST_NAME, "rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):  # blank, or torn by a crash
                    self._apply(json.loads(line))

    @property
    def whole(self) -> list[Checkpoint]:
        """The checkpoints of the whole folder, oldest first."""
        return [checkpoint for checkpoint in self.checkpoints.values() if checkpoint.is_whole]

    @property
    def restores(self) -> list[Checkpoint]:
        """What each restore replaced, oldest first."""
        return [checkpoint for checkpoint in self.checkpoints.values() if checkpoint.by == "restore"]

    @property
    def last(self) -> Checkpoint | None:
        """The latest checkpoint of the whole folder."""
        return next((checkpoint for checkpoint in reversed(self.checkpoints.values()) if checkpoint.is_whole), None)

    def snapshot(self, checkpoint: Checkpoint) -> Snapshot:
        return Snapshot(self.store, checkpoint.folder, checkpoint.tree, checkpoint.visible_tree)

    def diff(self, old: Checkpoint, new: Checkpoint) -> list[Change]:
        return self.snapshot(old).diff(self.snapshot(new))

    def ref(self, checkpoint: Checkpoint) -> str:
        """Its name for git, in the store."""
        return f"{self.refs}/{checkpoint.name}"

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        """Write a checkpoint down, once its objects are on disk. A name that is taken gets a number."""
        name = checkpoint.name
        if name in self.checkpoints:
            name = next(free for number in count(2) if (free := f"{name}.{number}") not in self.checkpoints)
        checkpoint = checkpoint._replace(name=name, commit=self.store.add("commit", encode_commit(checkpoint.tree)))
        self.store.flush()
        is_only_copy = checkpoint.by not in ("run", "check")  # of what is about to change: worth waiting for the disk
        if is_only_copy:
            self.store.sync()
        ref = self.store.path / self.ref(checkpoint)
        ref.parent.mkdir(parents=True, exist_ok=True)
        ref.write_text(f"{checkpoint.commit}\n")
        self._append({key: value for key, value in checkpoint._asdict().items() if value}, synced=is_only_copy)
        return self.checkpoints[name]

    def drop(self, checkpoints: list[Checkpoint]) -> None:
        """Forget checkpoints. Their objects stay until the store is tidied."""
        for checkpoint in checkpoints:
            self._append({"drop": checkpoint.name}, synced=False)
            (self.store.path / self.ref(checkpoint)).unlink(missing_ok=True)

    def thin(self, only_copies: list[list[str]]) -> None:
        """Give up the content of the whole checkpoints, but for these versions. What they held can still be told."""
        self._append({"thin": only_copies}, synced=True)

    def after(self, checkpoint: Checkpoint) -> list[Checkpoint]:
        """The later checkpoints of the whole folder."""
        whole = self.whole
        return whole[whole.index(checkpoint) + 1 :]

    def spans(self, since: Checkpoint) -> Iterator[tuple[Checkpoint, Checkpoint]]:
        """The first and the last checkpoint of each stretch in which only the run, or only the user, made changes."""
        start, later = since, self.after(since)
        for end, following in zip(later, [*later[1:], None], strict=False):
            if following is None or end.may_hold_users_edits or following.may_hold_users_edits:
                yield start, end
                start = end

    def _apply(self, row: dict[str, Any]) -> None:
        if "drop" in row:
            del self.checkpoints[row["drop"]]
        elif "thin" in row:
            self.thinned, self.only_copies = {checkpoint.name for checkpoint in self.whole}, row["thin"]
        else:
            self.checkpoints[row["name"]] = Checkpoint(**{key: row[key] for key in Checkpoint._fields if key in row})

    def _append(self, row: dict[str, Any], *, synced: bool) -> None:
        with open(self.run / LIST_NAME, "ab") as file:
            file.write(b"\n" + json.dumps(row).encode())  # the line end comes first, in case the last line is torn
            if synced:
                file.flush()
                sync_to_disk(file.fileno())
        self._apply(row)


class HandOver(NamedTuple):
    """What was found when the folder changed hands."""

    snapshot: Snapshot
    checkpoint: Checkpoint | None  # None: nothing had changed, or nothing is saved
    changes: list[Change] | None  # since this process's previous snapshot; None at its first
    work: list[Change] | None  # the files among them that git does not ignore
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
    """Adds to the history of a live run. The folder's path holds no link. `stay_responsive` is the scanner's."""

    def __init__(
        self, folder: str, history: History, own: OwnFiles, stay_responsive: Callable[[], None] = lambda: None
    ) -> None:
        self.history = history
        self.scanner: Scanner | None = None  # None until the first snapshot, and after one that failed
        self.latest: Snapshot | None = None
        self.last_head = Head()  # when the user or the agent last had the folder
        earlier = (os.path.join(folder, path) for each in history.checkpoints.values() for path in each.own_files)
        self._home_inside = [home()] if is_within(home(), folder) and not is_home(folder) else []
        self._own = own._replace(paths=own.paths.union(earlier, self._home_inside))
        self._folder = folder
        self._stay_responsive = stay_responsive
        self._told: set[str] = set()
        self._without_copy: list[str] | None = None  # absolute paths, as of when the user last had the folder

    @property
    def own_files(self) -> list[str]:
        """The absolute paths of what loopguard itself writes, and of a home in the folder. No snapshot holds them."""
        outputs = self.scanner.outputs if self.scanner else ()
        return sorted(self._own.paths.union(f"{self._folder}/{path}" for path in outputs))

    def take(self, name: str, by: ChangedBy, *, if_changed: bool = False, after_crash: bool = False) -> HandOver:
        """Save the folder. Raises `OSError`, `GitError` or `TooManyFiles`, after which it can be tried again.

        `after_crash`: the user may have had the folder since the run did.
        """
        history, store = self.history, self.history.store
        previous, scanner = self.latest, self.scanner
        self.latest = self.scanner = None  # until this succeeds, they may name objects that were never written
        if previous and store.saves and not store.holds(previous.tree):  # somebody has deleted the store
            scanner = None
        store.new_blobs.clear()
        scanner = scanner or self.new_scanner(store)
        snapshot = scanner.take()
        changes = previous.diff(snapshot) if previous else None
        head_before, commits, checkpoint = self.last_head, [], None
        if by != "check":
            self.last_head = head_of(scanner.repository)
        if by == "run" and previous and scanner.repository:
            with suppress(GitError):
                commits = scanner.repository.new_commits(head_before, self.last_head, self._own_inside(scanner))
        last = history.last
        is_same = last is not None and last.name not in history.thinned and history.snapshot(last) == snapshot
        if store.saves and not (if_changed and is_same):
            unclear = history.snapshot(last).diff(snapshot) if last and after_crash else []
            checkpoint = history.add(
                Checkpoint(
                    name,
                    by,
                    self._folder,
                    snapshot.tree,
                    snapshot.visible_tree,
                    head=self.last_head.commit,
                    checked_out=self.last_head.checked_out,
                    commits=commits[-_COMMITS_NAMED:],
                    own_files=self._own_inside(scanner) if by == "user" else (),
                    inner_heads=self._inner_heads(scanner) if by == "user" else (),
                    changed_after_crash=[change.path for change in unclear if change.new],
                )
            )
            if by != "user" and changes:
                self._note_made_by_run(changes)
        self.latest, self.scanner = snapshot, scanner
        if by == "user":
            inside = scanner.left_out | scanner.repositories
            self._without_copy = sorted([*map(snapshot.on_disk, inside), *self._home_inside])
        left_out = sorted(scanner.left_out - self._told)
        self._told.update(left_out)
        work = previous.visible_changes(snapshot) if previous else None
        return HandOver(snapshot, checkpoint, changes, work, commits, left_out)

    def new_scanner(self, store: Store) -> Scanner:
        return Scanner(self._folder, store, self._own, self._stay_responsive)

    def checked_out(self) -> str | None:
        """What is checked out in the folder now, in words."""
        git = self.history.store.plain_git
        return head_of(self.scanner.repository if self.scanner else Repository.around(self._folder, git)).checked_out

    def unsaved(self, path: str) -> list[str] | None:
        """What lies at or under an absolute path, was there before the run, and has no copy.

        The list is empty if all is saved or can be generated again. None: checkpoints do not cover the path.
        """
        path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
        if self._without_copy is None or not self.history.store.saves or not is_within(path, self._folder):
            return None
        found = []
        for unsaved in self._without_copy:
            if is_within(unsaved, path):
                found.append(unsaved)
            elif is_within(path, unsaved) and not is_generated(os.path.relpath(path, self._folder)):
                found.append(path)
        return [each for each in found if os.path.lexists(each)]

    def _note_made_by_run(self, changes: list[Change]) -> None:
        """To a later run, these files will look like the user's. Pruning must know that they are not."""
        store = self.history.store
        if made := {new.id for _, _, new in changes if new}.intersection(store.new_blobs):
            with open(store.path / MADE_BY_RUNS, "a", encoding="ascii") as file:
                file.write("".join(f"\n{id_}" for id_ in made))

    def _inner_heads(self, scanner: Scanner) -> list[tuple[str, str]]:
        heads = []
        for path in sorted(scanner.repositories - {".git"}):
            git = self.history.store.plain_git.at(self._folder, {"GIT_DIR": path})
            with suppress(GitError):
                heads.append((os.path.dirname(path), git.text("rev-parse", "--verify", "HEAD")))
        return heads

    def _own_inside(self, scanner: Scanner) -> list[str]:
        inside = (os.path.relpath(path, self._folder) for path in self._own.paths if is_within(path, self._folder))
        return sorted({*inside, *scanner.outputs})
