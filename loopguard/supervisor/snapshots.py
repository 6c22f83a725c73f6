"""Saves the work tree after each cycle, and finds out whether the cycle changed it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.core.cycle import Cycle
from loopguard.core.events import Checkpointed, Notice
from loopguard.store.places import RunFolder
from loopguard.supervisor.session import Session

if TYPE_CHECKING:
    from loopguard.checks.checkpoints import WorkTree

CYCLES_KEPT = 100  # besides the baseline and the best


def work_tree(folder: Path, run: RunFolder, ignore: list[Path]) -> "WorkTree | None":
    """The git work tree around the folder, if there is one."""
    from loopguard.checks.checkpoints import WorkTree

    return WorkTree.find(folder, run.path / "snapshots", ignore)


class Snapshots:
    """The checkpoints of one run."""

    def __init__(self, session: Session, ignore: list[Path]) -> None:
        self._session = session
        self._ignore = ignore
        self._run = session.recorder.run
        self._tree = None if self._run.once else work_tree(session.folder, self._run, ignore)
        self._has_looked = session.state.cycle is not None

    def before_cycles(self) -> None:
        """Save the baseline. On resuming, only look, so that the user's own changes are not the next cycle's."""
        self._look(None if self._session.state.cycle else 0)

    def after(self, cycle: Cycle) -> int | None:
        """Save a cycle's work. Return how many files it changed, where that can be known."""
        if self._tree is None:
            refused = cycle.refusal is not None and cycle.refusal.cause == "permission"
            return int(self._touched_since(cycle.started_at)) if refused else None
        changed = self._look(cycle.number)
        old, state = cycle.number - CYCLES_KEPT, self._session.state
        if old > 0 and old != state.progress.best_cycle and self._session.settings.checkpoint:
            self._tree.drop(f"{self._run.refs}/{old}")
        return changed

    def debris(self) -> tuple[str, ...]:
        """What a cycle left in the repository that will hinder the next."""
        lock = self._tree.stale_lock() if self._tree else None
        return (lock,) if lock else ()

    def _look(self, number: int | None) -> int | None:
        session = self._session
        saves = session.settings.checkpoint and number is not None
        if self._tree is None or not (session.settings.checkpoint or session.state.metered_by):
            self._has_looked = False
            return None
        snapshot = self._tree.snapshot(f"{self._run.refs}/{number}" if saves else None)
        if snapshot.fault:
            session.wakeups.raise_if_interrupted()  # Ctrl-C reaches git too
            session.recorder.record(Notice(f"warning: no checkpoint was saved: {snapshot.fault}"))
        if snapshot.left_out and saves:
            session.recorder.record(Notice(f"left out of the checkpoints as too large: {', '.join(snapshot.left_out)}"))
        if snapshot.ref and number is not None:
            session.recorder.record(Checkpointed(number, snapshot.ref, snapshot.changes))
        had_looked, self._has_looked = self._has_looked, not snapshot.fault
        return snapshot.changed if had_looked and self._has_looked else None

    def _touched_since(self, at: float) -> bool:
        """Outside git, the files' times must tell."""
        for folder, subfolders, files in os.walk(self._session.folder):
            subfolders[:] = [name for name in subfolders if Path(folder, name) not in self._ignore]
            for path in (folder, *(os.path.join(folder, name) for name in files)):
                if os.path.lexists(path) and os.lstat(path).st_mtime >= at:
                    return True
        return False
