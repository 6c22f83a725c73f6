"""Takes a snapshot whenever the folder changes hands, and tells the journal and the user of it.

A fault here is a warning, never a stop.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.core.events import CHANGES_SHOWN, Asked, Checkpointed, DependenciesAdded, Notice
from loopguard.core.state import RunState
from loopguard.core.words import first_few, with_reasons
from loopguard.paths import is_within
from loopguard.project.git import Git, GitError
from loopguard.project.packages import is_manifest
from loopguard.settings.environment import secrets_in_files
from loopguard.store.places import RunFolder
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.pruning import Pruner
from loopguard.supervisor.recorder import Recorder
from loopguard.workspace import released
from loopguard.workspace.diffs import new_dependencies
from loopguard.workspace.files import is_home
from loopguard.workspace.history import ChangedBy, Checkpoint, Checkpoints, HandOver, History, why_no_checkpoints
from loopguard.workspace.objects import Entry
from loopguard.workspace.restore import Restored, lost_event, revert
from loopguard.workspace.scanner import MOST_UNTRACKED, NamedFiles, OwnFiles, TooManyFiles
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.store import Store
from loopguard.workspace.trial import FolderTrial

_UPKEEP_INTERVAL = 0.05
_TIME_TO_SAVE = 2.0  # after a signal or the deadline, for the work of the cycle that it ended


class Checkpointer:
    """With `checkpoint` off it saves nothing, and only finds out what a real agent's cycles change."""

    def __init__(self, context: RunContext) -> None:
        task, run = context.task, context.run
        self._context = context
        self._state = context.state
        self._folder = os.path.realpath(task.folder)
        self._saves = task.settings.checkpoint and not run.once
        self.store = Store(run.job.path, context.git, task.checkout)  # it saves, whatever the settings
        unsaved = Store(run.job.path, context.git, task.checkout, saves=False)
        self.history = History(run.path, self.store if self._saves else unsaved)
        own = OwnFiles.with_outputs(map(os.path.realpath, task.own_files))
        self.checkpoints = Checkpoints(self._folder, self.history, own, self._stay_responsive)
        self._obstacle = None if run.once else why_no_checkpoints(self._folder)
        self._follows_folder = not (run.once or self._obstacle)
        self.written_by_check: list[str] = []  # by the latest one, as far as that was seen
        self._may_have_lost_files = self._state.cycle is not None  # an earlier process may have
        self._pruner = Pruner(self.history)
        self._next_upkeep = 0.0
        self._give_up_at: float | None = None

    @property
    def latest_saved(self) -> Snapshot | None:
        """The folder at the last change of hands, if checkpoints are kept."""
        return self.checkpoints.latest if self._saves else None

    def files_now(self) -> Snapshot | None:
        """The folder between two changes of hands, with its content also under `--no-checkpoint`."""
        if self.latest_saved or is_home(self._folder):
            return self.latest_saved
        return self.checkpoints.new_scanner(self.store).take_if_possible()

    @contextmanager
    def trial(self, name: str, swap: dict[str, Entry | None]) -> Iterator[Snapshot | None]:
        """Yield the folder as it is, and put it back so afterwards. Meanwhile the absolute paths are as in `swap`."""
        store, context = self.store, self._context
        scanner = None if is_home(self._folder) else self.checkpoints.new_scanner(store)
        whole = scanner.take_if_possible() if scanner else None
        trial = FolderTrial(
            name,
            self._folder,
            swapped=sorted(swap),
            versions=Snapshot.of(store, swap),
            replaced=NamedFiles(store).take(swap),
            whole=whole and whole.with_none_ignored,
            outputs=[f"{self._folder}/{path}" for path in self.written_by_check],
            own_files=self.checkpoints.own_files,
        )
        with trial.running(scanner, context.run.kept, context.warn):
            yield whole

    def secrets_in_subfolders(self) -> dict[str, str]:
        """Such as those of `api/.env`. Only the scanner knows of these files without a search."""
        scanner = self.checkpoints.scanner
        return secrets_in_files(Path(self._folder, path) for path in scanner.env_files) if scanner else {}

    def save_users_work(self) -> None:
        """Save the baseline. After a stop or a wait, save the user's own changes, which are not the next cycle's."""
        state, history = self._state, self.history
        if self._obstacle:
            self._warn(self._obstacle)
            self._obstacle = None
        if self._saves and self._follows_folder:
            with self._faults_as_warnings("the checkpoints of the earlier version cannot be read"):
                released.migrate(history, self._folder)
        is_baseline = state.cycle is None and not history.checkpoints
        taken = self._take("0" if is_baseline else f"before-{state.cycles + 1}", "user", if_changed=True)
        if taken and taken.checkpoint and is_baseline:
            self._context.record(Checkpointed(0, history.ref(taken.checkpoint), (), str(self.store.path)))
        elif taken and taken.checkpoint:
            text = f"the changes made since the last cycle are saved as checkpoint {taken.checkpoint.name}"
            self._context.record(Notice(text))

    def save_without_parked_work(self) -> None:
        """It counts as the user's change, so that no revert brings that work back."""
        self._take(f"before-{self._state.cycles + 1}", "user", if_changed=True)

    def save_cycle(self) -> HandOver | None:
        """Save the latest cycle's work."""
        number = self._state.cycles
        taken = self._take(str(number), "run")
        if taken and taken.checkpoint:
            files = [change for change in taken.changes or () if change.letter]
            work = {change.path for change in taken.work or ()}
            files.sort(key=lambda change: change.path not in work)
            shown = tuple(f"{change.letter} {change.path}" for change in files[:CHANGES_SHOWN])
            self._context.record(Checkpointed(number, self.history.ref(taken.checkpoint), shown, str(self.store.path)))
        return taken

    def save_checks_work(self) -> None:
        """Save what the check has written, so that it is taken neither for the agent's work nor for the user's."""
        if self.history.checkpoints or not self._saves:
            taken = self._take(f"after-{self._state.cycles}", "check", if_changed=True)
            self.written_by_check = [change.path for change in taken.changes or ()] if taken else []

    def tell_of_lost_files(self) -> None:
        """Record which of the user's untracked files and uncommitted edits are gone."""
        if not (self._may_have_lost_files and self.history.checkpoints):
            return
        with self._faults_as_warnings("it is not known whether files of yours are gone"):
            event = lost_event(self.history)
            if event != self._state.lost:
                self._context.record(event)

    def changes_since(self, cycle: int) -> list[str] | None:
        """The files that differ between a cycle and the latest one, as "M path". None if that is not known."""
        history = self.history
        old, new = self._state_after(cycle), history.checkpoints.get(str(self._state.cycles), history.last)
        if old and new:
            with self._faults_as_warnings(f"the changes since cycle {cycle} are not known"):
                changes = history.snapshot(old).visible.changed_files(history.snapshot(new).visible)
                return [f"{change.letter} {change.path}" for change in changes]
        return None

    def revert_to(self, cycle: int) -> bool:
        """Undo what the run has changed since a cycle. Return whether all of it was undone."""
        failure = f"checkpoint {cycle} was not put back"
        target = self._state_after(cycle)
        if target is None or not self._follows_folder:
            self._warn(f"{failure}: it was not saved")
            return False
        then, now = target.checked_out, self.checkpoints.checked_out()
        if then != now and not _is_detached(then, now):
            self._warn(f"{failure}: it was taken on {then}, and the folder is now on {now}")
            return False
        with self._faults_as_warnings(failure):
            reverted = revert(self.history, target)
            self._tell_of_revert(reverted)
            self.save_checks_work()
            if reverted.skipped:
                self._warn(f"{failure} whole: {with_reasons(reverted.skipped)}")
            return not reverted.skipped
        return False

    def _tell_of_revert(self, reverted: Restored) -> None:
        """A file that the user wrote during the cycle looks like the agent's, so each that is removed is named."""
        removed = [change.path for change in reverted.changes if change.letter == "D"]
        if removed and reverted.saved:
            way_back = f"loopguard restore {reverted.saved.name} --run {self.history.run_id} -- PATH"
            self._context.record(Notice(f"the revert removed {first_few(removed)}. If one was yours: {way_back}"))
        if reverted.unclear:
            text = f"the revert left {first_few(reverted.unclear)}, which you may have changed after a crash"
            self._context.record(Notice(text))
        if reverted.left_alone:
            text = f"the revert left {first_few(reverted.left_alone)}, as each belongs with a file that git ignores"
            self._context.record(Notice(text))

    def _state_after(self, cycle: int) -> Checkpoint | None:
        """A cycle's checkpoint or, where a revert would undo the user's later edits with it, the user's own."""
        checkpoint = self.history.checkpoints.get(str(cycle))
        if checkpoint is None or self._state.caps.on_regress != "revert":
            return checkpoint
        return next((later for later in reversed(self.history.after(checkpoint)) if later.by == "user"), checkpoint)

    def _take(self, name: str, by: ChangedBy, *, if_changed: bool = False) -> HandOver | None:
        is_needed = self._saves or self._state.metered_by or self._state.plan
        if not (self._follows_folder and is_needed and os.path.isdir(self._folder)):
            return None
        with self._faults_as_warnings("no checkpoint was saved"):
            try:
                taken = self.checkpoints.take(name, by, if_changed=if_changed)
            except TooManyFiles:
                self._follows_folder = False
                self._warn(
                    f"no checkpoints are kept, since {self._folder} has more than {MOST_UNTRACKED:,} entries. "
                    "Run the job in a project's folder"
                )
                return None
            self._may_have_lost_files |= any(change.old for change in taken.changes or ())
            if taken.left_out and self._saves:
                files = first_few(taken.left_out)
                self._context.record(Notice(f"left out of the checkpoints as too large or unreadable: {files}"))
            if taken.checkpoint:
                self._tell_of_dependencies(taken)
                with self._faults_as_warnings("old checkpoints were not dropped"), suppress(BlockingIOError):
                    spared = {str(self._state.progress.best_cycle), str(self._state.cycles)}
                    for text in self._pruner.prune(spared, has_grown=taken.changes != []):
                        self._context.record(Notice(text))
            self.history.store.forget_trees([taken.snapshot.tree, taken.snapshot.visible_tree])
            return taken
        return None

    def _tell_of_dependencies(self, taken: HandOver) -> None:
        if taken.changes is None or any(is_manifest(change.path) for change in taken.changes):
            with self._faults_as_warnings("it is not known whether dependencies were added"):
                added = new_dependencies(self.history.snapshot(self.history.whole[0]), taken.snapshot)
                if added != self._state.dependencies:
                    self._context.record(DependenciesAdded(added))

    def _stay_responsive(self) -> None:
        """Keep a long scan from being deaf to signals and to the run's deadline."""
        wakeups = self._context.wakeups
        if (now := time.monotonic()) < self._next_upkeep:
            return
        self._next_upkeep = now + _UPKEEP_INTERVAL
        wakeups.wait(0)
        if wakeups.is_interrupted:
            self._give_up_at = self._give_up_at or now + _TIME_TO_SAVE
            if now >= self._give_up_at or len(wakeups.interruptions) > 1 or self._state.cycle is None:
                wakeups.raise_if_interrupted()
        if self._context.time_left() < -_TIME_TO_SAVE:
            raise TimeoutError("the run's time was up")

    def _warn(self, text: str) -> None:
        if self._saves:
            self._context.warn(text, urgent=True)

    @contextmanager
    def _faults_as_warnings(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            self._warn(f"{consequence}: {error}")


def as_left_record(store: Store) -> SavedRecord:
    """How the job last handed the folder back. It is there while the user has the folder."""
    return SavedRecord(store, store.job, "as-left")


def note_restore(store: Store, restored: Restored) -> None:
    """A restore may bring back tests that the agent had weakened. They must not pass for the user's own edits."""
    record = as_left_record(store)
    if restored.saved and (as_left := record.load()):
        paths = [f"{restored.saved.folder}/{change.path}" for change in restored.changes]
        record.update(restored=[*as_left.get("restored", ()), *paths])


def finish_cut_off_trial(run: RunFolder, store: Store, warn: Callable[[str], object]) -> Asked | None:
    released.migrate_users_tests(store)
    if (trial := FolderTrial.cut_off(store)) is None:
        return None
    is_in_worktree = is_within(trial.folder, os.path.realpath(run.job.worktree))
    return trial.finish_after_crash(run.kept, warn, is_in_worktree=is_in_worktree)


def save_cut_off_cycle(state: RunState, history: History) -> Checkpointed | None:
    """After a crash, save the work of a last cycle that has no checkpoint. The user may have added to it since."""
    assert state.started is not None
    released.migrate(history, os.path.realpath(state.started.folder))
    if state.cycle is None or history.last is None or str(state.cycles) in history.checkpoints:
        return None
    taken = Checkpoints(history.last.folder, history, OwnFiles()).take(str(state.cycles), "run", after_crash=True)
    assert taken.checkpoint is not None
    return Checkpointed(state.cycles, history.ref(taken.checkpoint), (), str(history.store.path))


def catch_up_after_crash(recorder: Recorder, git: Git) -> None:
    """Save what the last cycle left, and name what the run has lost. It had no card, and with `--fresh` gets none."""
    state, run = recorder.state, recorder.run
    if not (state.cycle and state.cycle.checkpoint is None and state.checkpoints):
        return
    with suppress(GitError, OSError, TooManyFiles):  # the next checkpoint will meet the same fault, and tell it
        history = History.of(run.path, git)
        if checkpointed := save_cut_off_cycle(state, history):
            recorder.record(checkpointed)
        lost = lost_event(history)
        if lost == state.lost:
            return
        recorder.record(lost)
        if count := lost.saved_count + lost.edits_count:
            text = (
                f"warning: run {run.id} has deleted work of yours: {first_few(lost.saved + lost.edits, count)}. "
                f"`loopguard restore lost --run {run.id}` brings it back"
            )
            recorder.record(Notice(text, urgent=True))


def _is_detached(*labels: str | None) -> bool:
    return all(label and label.startswith("commit ") for label in labels)
