"""Takes a run's checkpoints, and tells the journal and the user of them. A fault here is a warning, never a stop."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from loopguard.core.changes import first_few
from loopguard.core.events import CHANGES_SHOWN, Checkpointed, Notice
from loopguard.core.programs import RunProgram
from loopguard.core.text.words import plural, size
from loopguard.project.git import GitError
from loopguard.settings.environment import secrets_in_files
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task
from loopguard.workspace import contents, pruning, released
from loopguard.workspace.checkpoints import Checkpoints, Look, why_no_checkpoints
from loopguard.workspace.folder_index import MOST_UNTRACKED, OwnFiles, TooManyFiles
from loopguard.workspace.lost import lost_event
from loopguard.workspace.objects import Change
from loopguard.workspace.restore import revert
from loopguard.workspace.timeline import ChangedBy, Checkpoint, Timeline

_NOTEWORTHY_GROWTH = 100 << 20


class Checkpointer:
    """With `checkpoint` off it saves nothing, and only finds out what a real agent's cycles change."""

    def __init__(
        self,
        task: Task,
        recorder: Recorder,
        own: OwnFiles,
        run_program: RunProgram,
        stay_responsive: Callable[[], None],
    ) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._folder = os.path.realpath(task.folder)
        self._saves = task.settings.checkpoint
        self._timeline = Timeline.of(recorder.run.path, run_program, saves=self._saves)
        self._size_at_start: int | None = None
        self._size_after_making_room = 0
        self._has_told_size = False
        self._may_have_lost_files = self._state.cycle is not None  # an earlier process may have
        self.checkpoints: Checkpoints | None = None
        if obstacle := why_no_checkpoints(self._folder):
            self._warn(obstacle)
            return
        self.checkpoints = Checkpoints(self._folder, self._timeline, own, stay_responsive)
        recorder.mask_secrets_from(self._secrets_in_subfolders)
        if self._saves:
            with self._faults_as_warnings("the checkpoints of the earlier version cannot be read"):
                released.migrate(self._timeline, self._folder)

    def save_users_work(self) -> None:
        """Save the baseline. After a stop or a wait, save the user's own changes, which are not the next cycle's."""
        state = self._state
        is_baseline = state.cycle is None and not self._timeline.checkpoints
        look = self._take("0" if is_baseline else f"before-{state.cycles + 1}", "user", if_changed=True)
        if look and look.checkpoint and is_baseline:
            self._recorder.record(
                Checkpointed(0, self._timeline.ref(look.checkpoint), (), str(self._timeline.store.path))
            )
        elif look and look.checkpoint:
            text = f"the changes made since the last cycle are saved as checkpoint {look.checkpoint.name}"
            self._recorder.record(Notice(text))

    def save_cycle(self) -> Look | None:
        """Save the latest cycle's work."""
        number = self._state.cycles
        look = self._take(str(number), "run")
        if look and look.checkpoint:
            seen = sorted(look.changes or (), key=lambda each: (each.is_ignored, each.change.path))
            changes = _in_words([each.change for each in seen])
            ref, store = self._timeline.ref(look.checkpoint), str(self._timeline.store.path)
            self._recorder.record(Checkpointed(number, ref, changes, store))
        return look

    def save_checks_work(self) -> None:
        """Save what the run has written since its last cycle, so that it is not taken for the user's."""
        if self._timeline.checkpoints:
            self._take(f"after-{self._state.cycles}", "run", if_changed=True)

    def tell_of_lost_files(self) -> None:
        """Record which of the user's untracked files and uncommitted edits are gone."""
        if not (self._may_have_lost_files and self._timeline.checkpoints):
            return
        with self._faults_as_warnings("it is not known whether files of yours are gone"):
            event = lost_event(self._timeline)
            if event != self._state.lost:
                self._recorder.record(event)

    def changes_since(self, cycle: int) -> list[str] | None:
        """The files that differ between a cycle and the last checkpoint, as "M path". None if that is not known."""
        old, new = self._state_after(cycle), self._timeline.last
        if old and new:
            with self._faults_as_warnings(f"the changes since cycle {cycle} are not known"):
                changes = self._timeline.store.compare(old.visible_tree, new.visible_tree)
                return [f"{change.letter} {change.path}" for change in changes if change.letter]
        return None

    def new_lines(self) -> dict[str, str]:
        """The lines that the run has added to each file, as far as that is known."""
        from loopguard.workspace.diffs import new_lines

        with self._faults_as_warnings("the run's changes are not known"):
            return new_lines(self._timeline)
        return {}

    def revert_to(self, cycle: int) -> bool:
        """Undo what the run has changed since a cycle. Return whether all of it was undone."""
        failure = f"checkpoint {cycle} was not put back"
        target = self._state_after(cycle)
        if target is None or self.checkpoints is None:
            self._warn(f"{failure}: it was not saved")
            return False
        then, now = target.checked_out, self.checkpoints.head().checked_out
        if then != now and not _is_detached(then, now):
            self._warn(f"{failure}: it was taken on {then}, and the folder is now on {now}")
            return False
        self.save_checks_work()
        with self._faults_as_warnings(failure):
            skipped = revert(self._timeline, target, self.checkpoints.ignored).skipped
            self.save_checks_work()
            if skipped:
                self._warn(f"{failure} whole: {first_few([f'{path} ({why})' for path, why in skipped.items()])}")
            return not skipped
        return False

    def _secrets_in_subfolders(self) -> dict[str, str]:
        """Such as those of `api/.env`. Only the checkpoints know of these files without a search."""
        paths = self.checkpoints.env_files if self.checkpoints else []
        return secrets_in_files(map(Path, paths))

    def _state_after(self, cycle: int) -> Checkpoint | None:
        """A cycle's checkpoint or, where the ratchet would undo the user's later edits with it, the user's own."""
        checkpoint, whole = self._timeline.checkpoints.get(str(cycle)), self._timeline.whole
        if checkpoint is None or self._state.caps.on_regress != "revert":
            return checkpoint
        return next((later for later in reversed(whole[whole.index(checkpoint) :]) if later.by == "user"), checkpoint)

    def _take(self, name: str, by: ChangedBy, *, if_changed: bool = False) -> Look | None:
        if self.checkpoints is None or not (self._saves or self._state.metered_by or self._state.plan):
            return None
        with self._faults_as_warnings("no checkpoint was saved"):
            try:
                look = self.checkpoints.take(name, by, if_changed=if_changed)
            except TooManyFiles:
                self.checkpoints = None
                self._warn(
                    f"no checkpoints are kept, since {self._folder} has more than {MOST_UNTRACKED:,} entries. "
                    "Run the job in a project's folder"
                )
                return None
            if self._size_at_start is None:
                self._size_at_start = self._timeline.store.size
            self._may_have_lost_files |= any(seen.change.old for seen in look.changes or ())
            if look.left_out and self._saves:
                files = first_few(look.left_out)
                self._recorder.record(Notice(f"left out of the checkpoints as too large or unreadable: {files}"))
            if look.checkpoint:
                with self._faults_as_warnings("old checkpoints were not dropped"):
                    self._keep_within_bounds()
            return look
        return None

    def _keep_within_bounds(self) -> None:
        timeline, store, run = self._timeline, self._timeline.store, self._recorder.run
        spared = {str(self._state.progress.best_cycle)}
        pruning.drop_old_cycles(timeline, spared)
        if not self._has_told_size and store.size - (self._size_at_start or 0) > _NOTEWORTHY_GROWTH:
            self._has_told_size = True
            text = f"checkpoints now take {size(store.size)} in {store.path}. Old ones are dropped to stay under "
            self._recorder.record(Notice(text + size(contents.LARGEST_STORE)))
        needs_room = pruning.is_crowded(store) and store.size > self._size_after_making_room + _NOTEWORTHY_GROWTH
        if not needs_room and store.pack_count <= pruning.MOST_PACKS:
            return
        earlier = [Timeline(other.path, store) for other in run.job.runs() if other != run and not other.once]
        if not needs_room:
            pruning.tidy(store, [*earlier, timeline])
            return
        if dropped := pruning.make_room(timeline, earlier, spared):
            self._recorder.record(Notice(f"dropped {plural(dropped, 'old checkpoint')} to make room"))
        self._size_after_making_room = store.size  # if all that is left must stay, trying again at once is of no use

    def _warn(self, text: str) -> None:
        if self._saves:
            self._recorder.record(Notice(f"warning: {text}", urgent=True))

    @contextmanager
    def _faults_as_warnings(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            self._warn(f"{consequence}: {error}")


def _in_words(changes: list[Change]) -> tuple[str, ...]:
    return tuple([f"{change.letter} {change.path}" for change in changes if change.letter][:CHANGES_SHOWN])


def _is_detached(*labels: str | None) -> bool:
    return all(label and label.startswith("commit ") for label in labels)
