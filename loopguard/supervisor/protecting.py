"""Holds the protected paths and the caps file to the user's versions, and turns a change into a question."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from loopguard.core.events import Asked, Replied
from loopguard.core.state import RunState
from loopguard.core.words import first_few
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.store.places import RunFolder
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.workspace import released
from loopguard.workspace.kept import Kept, changes_kept_in
from loopguard.workspace.selection import FileScope, named
from loopguard.workspace.store import Store
from loopguard.workspace.users_files import CheckWrites, UsersFiles

_KEY = "protect"
_OF_A_CHECK = "check-"  # starts the name of a folder with the versions that were written while a check ran


class ProtectedPaths:
    def __init__(self, context: RunContext, checkpointer: Checkpointer) -> None:
        self._context = context
        self._store = checkpointer.store
        self._checkpoints = checkpointer.checkpoints
        self._branch_before: str | None = None
        self.files: UsersFiles | None = None  # while the run has the folder

    def take_over(self, excluded: list[str]) -> None:
        """Take in what the user has changed. `--once` with no caps file and no `protect` has nothing to protect."""
        task, run = self._context.task, self._context.run
        if run.once and task.loaded.file is None and not task.settings.protect:
            return
        scope = FileScope(
            _KEY, os.path.realpath(task.folder), list(task.settings.protect), self._caps_files(), excluded
        )
        files = _saved_files(run, self._store)
        # After a crash, a person has been asked about any difference before the run gets this far.
        if not (files and files.is_for(scope) and files.take_over(scope)):
            files = UsersFiles.begin(run.path, scope, self._store)
        self.files = files

    def hand_back(self) -> None:
        files, self.files, self._branch_before = self.files, None, None
        if files and files.scope.patterns and not self._context.run.once:
            files.hand_back()

    def before_cycle(self) -> None:
        if self.files:
            self.files.require_matches()
            self._branch_before = self._checkpoints.last_head.checked_out or self._checkpoints.checked_out()

    def after_revert(self) -> bool:
        """The cycle that was put back may be older than the user's versions. Return whether any had to come back."""
        return self.files is not None and self.files.put_back_quietly()

    def after_cycle(self) -> None:
        """Undo any tampering, and ask about it."""
        files, cycle = self.files, self._context.state.cycles
        if files is None or not _is_changed(files) or self._asks_about_other_branch(files):
            return
        kept = Kept.new(self._context.run.kept / f"cycle-{cycle}", files.scope.folder)
        self._ask(files.in_words(files.put_back(kept)), kept, f"during cycle {cycle}")

    def after_check(self) -> str | None:
        """A check runs the agent's code too, so its changes are undone as well. Return why it is void, if it is."""
        files, run, state = self.files, self._context.run, self._context.state
        if files and state.cycle is None:
            files.after_first_check()
        if files is None or not _is_changed(files, by_check=True):
            return None
        if self._asks_about_other_branch(files):
            return "the branch changed while it ran"
        asked_about = written_by_checks(run, _OF_A_CHECK) | _paths_in(asked.kept for asked in state.questions.open)
        name = f"{_OF_A_CHECK}{state.cycles}" if state.cycle else "first-check"
        kept = Kept.new(run.kept / name, files.scope.folder)
        changes = files.put_back(kept, by_check=True)
        # A run asks about each file once, and not before the agent has had a cycle in which to mend its code.
        if state.cycle and not asked_about.issuperset(changes):
            self._ask(files.in_words(changes), kept, f"while the check ran after cycle {state.cycles}")
        return f"something that it runs has {first_few(files.in_words(changes))}, which is protected"

    def _caps_files(self) -> list[str]:
        task = self._context.task
        # /dev/null and a shell's <(...) are no files that an agent could change.
        paths = [path for path in task.loaded.candidates if path.is_file() or not path.exists()]
        if task.worktree:  # nothing is put back in the user's checkout
            paths = list(map(task.worktree.counterpart, paths))
        return [each for path in paths for each in named(str(path))]

    def _asks_about_other_branch(self, files: UsersFiles) -> bool:
        before = self._branch_before
        if before is None or (now := self._checkpoints.checked_out()) in (before, None):
            return False
        circumstance = f"cycle {self._context.state.cycles} began on {before} and ended on {now}"
        if asked := _about_unclear_changes(files, self._context.run, circumstance):
            self._context.record(asked)
        return asked is not None

    def _ask(self, changes: list[str], kept: Kept, when: str) -> None:
        text = (
            f"protected paths changed {when}, which is void: {first_few(changes)}. "
            "Your versions are back in place, and the changed ones are kept"
        )
        self._context.record(Asked("decision", text, "tampering", kept=str(kept.path)))


def after_crash(run: RunFolder, cycle: int, store: Store) -> Asked | None:
    """The question for a cycle or a check that loopguard did not see to its end."""
    files = _saved_files(run, store)
    return _about_unclear_changes(files, run, f"loopguard died during cycle {cycle}") if files else None


def obey(run: RunFolder, state: RunState, asked: Asked, replied: Replied, git: Git) -> None:
    """Do to the files what a person's reply says."""
    if asked.cause not in ("tampering", "unclear_change"):
        return
    assert state.started is not None
    files = _saved_files(run, Store(run.job.path, git, state.started.folder))
    folder = files.scope.folder if files else os.path.realpath(state.started.folder)
    is_approved = replied.reply == "approve"
    # The kept versions are the agent's after tampering, and the earlier ones after a trial that a crash cut off.
    if asked.kept and is_approved == (asked.cause == "tampering"):
        try:
            Kept(Path(asked.kept), folder).bring_back()
        except OSError as error:
            cure = "Check that path's permissions and the free space"
            raise UsageError(f"cannot bring the kept versions back: {error}. {cure}") from error
    if asked.cause == "tampering":
        writes = CheckWrites(run.job.path)
        written = _paths_in([asked.kept]) & written_by_checks(run, _OF_A_CHECK)
        writes.remember(written - writes.allowed(), is_allowed=is_approved)
    elif files and is_approved:
        changes = files.changes()
        files.adopt(changes)
        if not changes.keys().isdisjoint(files.scope.pinned):
            unconfirmed_caps.forget(run.job)
    elif files:
        files.put_back(Kept.new(run.kept / f"cycle-{state.cycles}", folder))


def written_by_checks(run: RunFolder, prefix: str) -> set[str]:
    """The paths that the run's checks were seen to change, going by the kept folders whose names start so."""
    return _paths_in(map(str, run.kept.glob(f"{prefix}*")))


def _paths_in(kept_folders: Iterable[str | None]) -> set[str]:
    return {path for folder in kept_folders if folder for path in changes_kept_in(Path(folder))}


def _saved_files(run: RunFolder, store: Store) -> UsersFiles | None:
    released.migrate_protected(run.path, store)
    return UsersFiles.load(run.path, _KEY, store)


def _is_changed(files: UsersFiles, *, by_check: bool = False) -> bool:
    """A working folder that is gone is a fault of its own, and not ours to bring back."""
    return os.path.isdir(files.scope.folder) and bool(files.changes(by_check=by_check))


def _about_unclear_changes(files: UsersFiles, run: RunFolder, circumstance: str) -> Asked | None:
    """The question where protected paths differ and the user may have changed them. Nothing is touched."""
    changes = files.changes()
    if not changes:
        return None
    if not changes.keys().isdisjoint(files.scope.pinned):
        unconfirmed_caps.remember(run.job, _caps_text(files))
    text = (
        f"{circumstance}, and protected paths are not as they were before it: {first_few(files.in_words(changes))}. "
        "loopguard cannot tell whose doing that is, so it has touched nothing"
    )
    return Asked("decision", text, "unclear_change")


def _caps_text(files: UsersFiles) -> bytes:
    """The user's version of the caps file that is read; nothing if there was none."""
    for path in files.scope.pinned:
        if (entry := files.versions.get(path)) and stat.S_ISREG(entry.mode):
            return files.versions.read(path) or b""
    return b""
