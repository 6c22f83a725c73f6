"""Saves the work tree after each cycle, and finds out whether the cycle changed it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.core.cycle import Cycle
from loopguard.core.events import Checkpointed, Notice
from loopguard.store.places import RunFolder
from loopguard.supervisor.protecting import first_few
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups

if TYPE_CHECKING:
    from loopguard.checks.checkpoints import Snapshot, WorkTree

CYCLES_KEPT = 100  # besides the baseline and the best
_STORE = "snapshots"


def work_tree(folder: Path, run: RunFolder, ignore: list[Path]) -> "WorkTree | None":
    """The git work tree around the folder, if there is one."""
    from loopguard.checks.checkpoints import WorkTree

    return WorkTree.find(folder, run.path / _STORE, ignore)


def remove_run(run: RunFolder, folder: Path) -> None:
    """Delete a run and its checkpoints."""
    if (run.path / _STORE).exists() and (tree := work_tree(folder, run, [])):
        tree.prune(run.refs)
    run.remove()


class Snapshots:
    """The checkpoints of one run."""

    def __init__(self, task: Task, recorder: Recorder, wakeups: Wakeups) -> None:
        self._task = task
        self._recorder = recorder
        self._state = recorder.state
        self._wakeups = wakeups
        self._run = recorder.run
        self._tree = None if self._run.once else work_tree(task.folder, self._run, task.own_files)
        self._has_looked = self._state.cycle is not None

    def before_cycles(self) -> None:
        """Save the baseline. After a stop or a wait, save the user's own changes, which are not the next cycle's."""
        if self._state.cycle is None:
            self._save(0)
            return
        snapshot = self._look(f"before-{self._state.cycles + 1}", if_changed=True)
        if snapshot and snapshot.ref:
            self._recorder.record(Notice(f"the changes made since the last cycle are saved as {snapshot.ref}"))

    def after(self, cycle: Cycle) -> int | None:
        """Save a cycle's work. Return how many files it changed, where that can be known."""
        if self._tree is None:
            refused = cycle.refusal is not None and cycle.refusal.cause == "permission"
            return int(self._touched_since(cycle.started_at)) if refused else None
        changed = self._save(cycle.number)
        old, state = cycle.number - CYCLES_KEPT, self._state
        if old > 0 and old != state.progress.best_cycle and self._task.settings.checkpoint:
            self._tree.drop(f"{self._run.refs}/{old}", f"{self._run.refs}/before-{old}")
        return changed

    def leftovers(self) -> tuple[str, ...]:
        """What a cycle left in the repository that will hinder the next."""
        lock = self._tree.stale_lock() if self._tree else None
        return (lock,) if lock else ()

    def _save(self, number: int) -> int | None:
        had_looked = self._has_looked
        snapshot = self._look(str(number))
        if snapshot and snapshot.ref:
            self._recorder.record(Checkpointed(number, snapshot.ref, snapshot.changes))
        return snapshot.changed if snapshot and had_looked else None

    def _look(self, name: str, *, if_changed: bool = False) -> "Snapshot | None":
        saves = self._task.settings.checkpoint
        self._has_looked = False
        if self._tree is None or not (saves or self._state.metered_by):
            return None
        snapshot = self._tree.snapshot(f"{self._run.refs}/{name}" if saves else None, if_changed=if_changed)
        if snapshot.fault:
            self._wakeups.raise_if_interrupted()  # Ctrl-C reaches git too
            self._recorder.record(Notice(f"warning: no checkpoint was saved: {snapshot.fault}"))
            return None
        if snapshot.left_out and saves:
            files = first_few(snapshot.left_out)
            self._recorder.record(Notice(f"left out of the checkpoints as too large or unreadable: {files}"))
        self._has_looked = True
        return snapshot

    def _touched_since(self, at: float) -> bool:
        """Outside git, the files' times must tell."""
        for folder, subfolders, files in os.walk(self._task.folder):
            subfolders[:] = [name for name in subfolders if Path(folder, name) not in self._task.own_files]
            for path in (folder, *(os.path.join(folder, name) for name in files)):
                if os.path.lexists(path) and os.lstat(path).st_mtime >= at:
                    return True
        return False
