"""One run's checkpoints in their order, and what the run changed between them.

The list is a file in the run's folder, a JSON object a line, only ever appended to. A line with `drop` takes an earlier
one back. Fields may be added, with a default.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from loopguard.core.programs import RunProgram
from loopguard.workspace.objects import Change, encode_commit
from loopguard.workspace.store import Store

LIST_NAME = "checkpoints.jsonl"
STORE_NAME = "checkpoints.git"
# Who made the changes that led to a checkpoint. The last two hold only the files that were about to be replaced.
ChangedBy = Literal["user", "run", "restore", "revert"]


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
    changed_after_crash: Sequence[str] = ()  # so late that it was probably the user's doing
    own_files: Sequence[str] = ()  # by the user: loopguard's own files in the folder, which no checkpoint holds
    inner_heads: Sequence[Sequence[str]] = ()  # by the user: each submodule's or nested repository's path and commit
    released: bool = False  # made by 0.1.0: no ignored files, no modes, and the content as git's filters left it

    @property
    def is_whole(self) -> bool:
        """Whether it holds the whole folder."""
        return self.by in ("user", "run")


class Timeline:
    """The checkpoints of the run that has the folder `run`, which is `JOB/runs/NUMBER.ID`."""

    def __init__(self, run: Path, store: Store) -> None:
        self.run = run
        self.store = store
        self.run_id = run.name.split(".")[1]
        self.refs = f"refs/loopguard/{self.run_id}"
        self.checkpoints: dict[str, Checkpoint] = {}
        self._list = str(run / LIST_NAME)
        self.reload()

    @classmethod
    def of(cls, run: Path, run_program: RunProgram, *, saves: bool = True) -> "Timeline":
        """A run's timeline, with its job's store."""
        return cls(run, Store(run.parent.parent / STORE_NAME, run_program, saves=saves))

    def reload(self) -> None:
        """Read the list."""
        self.checkpoints = {}
        with suppress(FileNotFoundError), open(self._list, "rb") as file:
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
        is_only_copy = checkpoint.by != "run"  # of what is about to be changed, which is worth the wait for the disk
        if is_only_copy:
            self.store.sync()
        self.store.set_ref(self.ref(checkpoint), checkpoint.commit)
        self._append({key: value for key, value in checkpoint._asdict().items() if value}, synced=is_only_copy)
        self.checkpoints[name] = checkpoint
        return checkpoint

    def drop(self, checkpoint: Checkpoint) -> None:
        """Forget a checkpoint. Its objects stay until the store is tidied."""
        self._append({"drop": checkpoint.name}, synced=False)
        (self.store.path / self.ref(checkpoint)).unlink(missing_ok=True)
        del self.checkpoints[checkpoint.name]

    def spans(self, since: Checkpoint) -> Iterator[tuple[Checkpoint, Checkpoint]]:
        """The first and the last checkpoint of each stretch in which only the run, or only the user, made changes."""
        whole = self.whole
        later = whole[whole.index(since) + 1 :]
        start = since
        for end, following in zip(later, [*later[1:], None], strict=False):
            if following is None or any(each.by == "user" or each.changed_after_crash for each in (end, following)):
                yield start, end
                start = end

    def changed_by_run(self, since: Checkpoint, *, with_after_crash: bool = False) -> dict[str, Change]:
        """Each path that the run changed after a checkpoint, with its first such change."""
        changes: dict[str, Change] = {}
        for start, end in self.spans(since):
            if end.by == "run":
                spared = set() if with_after_crash else set(end.changed_after_crash)
                for change in self.store.compare(start.tree, end.tree):
                    if change.path not in spared:
                        changes.setdefault(change.path, change)
        return changes

    def _apply(self, row: dict[str, object]) -> None:
        if "drop" in row:
            del self.checkpoints[str(row["drop"])]
        else:
            checkpoint = Checkpoint(**{key: row[key] for key in Checkpoint._fields if key in row})  # type: ignore[arg-type]
            self.checkpoints[checkpoint.name] = checkpoint

    def _append(self, row: dict[str, object], *, synced: bool) -> None:
        with open(self._list, "ab", buffering=0) as file:
            line = b"\n" + json.dumps(row).encode()  # the line end comes first, in case the last line is torn
            while line:
                line = line[file.write(line) :]
            if synced:
                os.fsync(file.fileno())
