"""The user's files as the loop sees them: who has them now, what a cycle changed, and what it may not change."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from loopguard.core import guards
from loopguard.core.events import CHANGES_SHOWN, Checked, CycleEnded, Regressed
from loopguard.core.programs import RunProgram
from loopguard.gate import Copies
from loopguard.project.git import Git
from loopguard.supervisor import plan_file
from loopguard.supervisor.protecting import ProtectedPaths
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups
from loopguard.workspace import locks

if TYPE_CHECKING:
    from loopguard.supervisor.checkpointing import Checkpointer
    from loopguard.supervisor.keep_passing import KeepPassing
    from loopguard.workspace.checkpoints import Checkpoints, Look

_FILE_CLOCK_LAG = 0.02  # files are stamped by a clock that moves by the tick
_UPKEEP_INTERVAL = 0.05
_TIME_TO_SAVE = 2.0  # after a signal or the deadline, for the work of the cycle that it ended


class Workspace:
    """The folder passes between the user and the run: `take_over` and `hand_back` mark that."""

    def __init__(
        self, task: Task, recorder: Recorder, run_program: RunProgram, wakeups: Wakeups, upkeep: Callable[[], object]
    ) -> None:
        self._upkeep = upkeep
        self._task = task
        self._recorder = recorder
        self._state = recorder.state
        self._run_program = run_program
        self._wakeups = wakeups
        self.copies: Copies | None = None  # for the gate, from when the run first has the folder
        self._checkpointer: Checkpointer | None = None
        self._protected = ProtectedPaths(task, recorder, run_program, self._checked_out)
        self._keep_passing: KeepPassing | None = None
        self._is_ours = False
        self._last_check = (0.0, 0.0)  # from and to, in the time of files
        self._has_unsaved_check = False
        self._work: Checked | None = None  # what the latest cycle changed, until its check
        self._next_upkeep = 0.0
        self._give_up_at: float | None = None

    def take_over(self) -> None:
        """Save the files as the user has them, unless the run has them already."""
        if self._is_ours:
            return
        self._is_ours = True
        run = self._recorder.run
        if self._task.settings.keep_passing or (not run.once and run.job.users_tests.exists()):
            from loopguard.supervisor.keep_passing import KeepPassing

            self._keep_passing = KeepPassing(self._task, self._recorder, self._run_program)
            self._keep_passing.take_over()
        plan_file.refresh(self._recorder, self._task.folder, user_had_it=True)
        if self._checkpointer is None and not self._recorder.run.once:
            self._checkpointer = self._new_checkpointer()
        if self._checkpointer:
            self._checkpointer.save_users_work()
            self._wakeups.raise_if_interrupted()
        if self.copies is None and self._task.settings.gate.enabled:
            self.copies = Copies(os.path.realpath(self._task.folder), self._unsaved, Git(self._run_program))

    def hand_back(self) -> None:
        """From now on, what changes is the user's doing."""
        if self._is_ours and self._checkpointer and self._has_unsaved_check:
            self._checkpointer.save_checks_work()
        if self._is_ours and self._keep_passing:
            self._keep_passing.hand_back()
        self._is_ours = self._has_unsaved_check = False
        self._protected.drop_baseline()

    def close(self) -> None:
        """The run ends."""
        if not os.path.isdir(self._task.folder):
            return
        self.hand_back()
        if self._checkpointer:
            self._checkpointer.tell_of_lost_files()

    def before_cycle(self) -> None:
        """Make ready to tell what the cycle does."""
        self.take_over()
        locks.note_before_cycle(str(self._task.folder), self._recorder.run.path)
        self._protect(must_match=True)

    def end_cycle(self, ended: CycleEnded) -> None:
        """Undo any tampering, and record the cycle's end."""
        self._has_unsaved_check = False
        self._protected.after_cycle(check_follows=self._state.caps.has_check and not self._wakeups.is_interrupted)
        self._recorder.record(locks.settle(ended, str(self._task.folder), self._recorder.run.path))

    def save_cycle(self) -> None:
        """Save the cycle's work."""
        look = self._checkpointer.save_cycle() if self._checkpointer and os.path.isdir(self._task.folder) else None
        paths = self._paths_changed(look)
        sees_all = self._checkpoints is not None and self._checkpoints.sees_all_work
        self._work = Checked(
            changed=len(paths) if paths or (paths is not None and sees_all) else None,
            commits=len(look.commits) if look else 0,
            worked=self._holds_work(paths),
        )
        self._read_plan()

    def check(self, run_checks: Callable[[Checked], Checked] | None) -> Checked:
        """Run the checks, if there are any, with what is known of the files. What a check writes is not work."""
        self.take_over()
        checked, self._work = self._work or self._work_of_an_earlier_process(), None
        checked = checked._replace(tree=self._checkpoints.tree_id if self._checkpoints else None)
        if run_checks:
            checked = self._guarded(run_checks, checked)
            self._read_plan()
        return checked

    def check_users_tests(self, run_check: Callable[[], Checked]) -> None:
        """The run looks done. Ask a person if it is so only with the agent's versions of the tests."""
        self.take_over()
        if self._keep_passing:
            self._keep_passing.confirm(run_check, cache(self._new_lines))

    def variables(self) -> dict[str, str]:
        """What keeps `failures.md`, and what a worktree's branch must not hold, out of the agent's `git add -A`."""
        task = self._task
        paths = [task.failures_file] if task.failures_file and os.path.exists(task.failures_file) else []
        if task.worktree:
            paths += task.worktree.never_committed
        elif not paths:
            return {}
        from loopguard.workspace.excludes import ignoring

        list_file = self._recorder.run.exchange / "git-excludes"
        return ignoring(
            paths, task.folder, list_file, Git(self._run_program), and_unfit_files=task.worktree is not None
        )

    def deal_with_regression(self) -> None:
        """After a cycle that made things worse, record what it changed. With `revert`, put the best cycle back."""
        state, checkpointer = self._state, self._checkpointer
        cycle, best = state.cycle, state.progress.best_cycle
        if cycle is None or not cycle.is_worse or cycle.checked is not state.checked or checkpointer is None:
            return
        changes = checkpointer.changes_since(best)
        # A person who is asked must see the files that the question is about, and an interrupted cycle is to go on.
        is_reverted = state.caps.on_regress == "revert" and cycle.is_counted and not cycle.was_interrupted
        if is_reverted:
            is_reverted = checkpointer.revert_to(best)
            self._protected.drop_baseline()  # a shared file such as pyproject.toml may have gone back too
        if changes is not None:
            self._recorder.record(Regressed(best, len(changes), tuple(changes[:CHANGES_SHOWN]), is_reverted))
        if is_reverted:
            self._read_plan()

    @property
    def _checkpoints(self) -> "Checkpoints | None":
        return self._checkpointer.checkpoints if self._checkpointer else None

    def _unsaved(self, path: str) -> list[str] | None:
        return self._checkpoints.unsaved(path) if self._checkpoints else None

    def _new_checkpointer(self) -> "Checkpointer":
        from loopguard.supervisor.checkpointing import Checkpointer
        from loopguard.workspace.folder_index import OwnFiles

        paths = frozenset(map(os.path.realpath, self._task.own_files))
        return Checkpointer(
            self._task, self._recorder, OwnFiles(paths, _output_files()), self._run_program, self._stay_responsive
        )

    def _protect(self, *, must_match: bool) -> None:
        task, checkpoints = self._task, self._checkpoints
        if not self._protected.has_baseline:
            outputs = [task.folder / path for path in checkpoints.outputs] if checkpoints else []
            own_files = [*task.own_files, *outputs, *plan_file.files(task.folder, task.settings.plan)]
            self._protected.take_baseline(own_files, must_match=must_match)
        if self._protected.has_baseline:
            self._protected.branch_before = (checkpoints and checkpoints.last_head.checked_out) or self._checked_out()

    def _checked_out(self) -> str | None:
        if self._checkpoints:
            return self._checkpoints.head().checked_out
        from loopguard.workspace.repository import checked_out_in

        return checked_out_in(os.path.realpath(self._task.folder), self._run_program)

    def _guarded(self, run_checks: Callable[[Checked], Checked], seen: Checked) -> Checked:
        """Run the checks. They run the agent's code too, so one that changes protected paths counts for nothing."""
        state, protected = self._state, self._protected
        follows_tampering = any(asked.cause == "tampering" for asked, _ in state.questions.undelivered)
        runs_agents_code = state.cycle is not None or follows_tampering
        is_resumed = runs_agents_code and not protected.has_baseline
        if is_resumed:
            self._protect(must_match=False)  # the user may have approved a deletion, and the work may be done
        began, self._has_unsaved_check = time.time() - _FILE_CLOCK_LAG, True
        try:
            checked = run_checks(seen)
        finally:
            self._last_check = (began, time.time())
            why_void = protected.after_check(cache(self._new_lines))
        if is_resumed:
            protected.drop_baseline()
        if not runs_agents_code:
            protected.first_check = self._last_check
            if self._keep_passing:
                self._keep_passing.after_first_check(self._last_check)
        if self._judges_by_changes:
            time.sleep(_FILE_CLOCK_LAG)  # so that no write of the check's has the time of the cycle's start
        if why_void:
            return seen._replace(done=None if checked.done is None else False, objection=why_void, tree=None)
        return checked

    def _new_lines(self) -> dict[str, str]:
        return self._checkpointer.new_lines() if self._checkpointer else {}

    @property
    def _judges_by_changes(self) -> bool:
        """Whether a verdict rests on what a cycle changed: an agent's idleness, or a plan's ticks."""
        return bool(self._state.metered_by or self._state.plan)

    def _read_plan(self) -> None:
        if os.path.isdir(self._task.folder):
            plan_file.refresh(self._recorder, self._task.folder, user_had_it=False)

    def _holds_work(self, paths: list[str] | None) -> bool:
        """Whether a cycle's changes go beyond its plan. Where they cannot be seen, they may."""
        plan = self._task.settings.plan
        if plan is None:
            return False
        if paths is None:
            return True
        return not plan_file.is_bookkeeping(paths, self._task.folder, plan)

    def _work_of_an_earlier_process(self) -> Checked:
        cycle = self._state.cycle
        if cycle is None or cycle.checked:
            return Checked()
        paths = [change[2:] for change in cycle.checkpoint.changes] if cycle.checkpoint else None
        if not paths and cycle.ended and cycle.ended.exit_code is None:  # a checkpoint after a crash lists nothing
            paths = None
        return Checked(worked=self._holds_work(paths))

    def _paths_changed(self, look: "Look | None") -> list[str] | None:
        checkpoints, cycle = self._checkpoints, self._state.cycle
        if look is None or look.changes is None or checkpoints is None or cycle is None:
            return None
        began, ended = self._last_check
        if not self._judges_by_changes:
            ended -= _FILE_CLOCK_LAG
        return [seen.change.path for seen in look.changes if not seen.is_ignored and not began < seen.at < ended]

    def _stay_responsive(self) -> None:
        """Keep a long look from being deaf to signals and to the run's deadline."""
        if (now := time.monotonic()) < self._next_upkeep:
            return
        self._next_upkeep = now + _UPKEEP_INTERVAL
        self._wakeups.sleep(0)
        self._upkeep()
        if self._wakeups.is_interrupted:
            self._give_up_at = self._give_up_at or now + _TIME_TO_SAVE
            if now >= self._give_up_at or len(self._wakeups.interruptions) > 1 or self._state.cycle is None:
                self._wakeups.raise_if_interrupted()
        moment = guards.Moment(self._recorder.clock.at(), self._recorder.clock.worked())
        if any(left < -_TIME_TO_SAVE for left, _ in guards.time_left(self._state, moment)):
            raise TimeoutError("the run's time was up")


def _output_files() -> frozenset[tuple[int, int]]:
    """The device and inode of the files that loopguard's own stdout and stderr lead to, as under nohup."""
    found = []
    for descriptor in (1, 2):
        with suppress(OSError):
            found.append(os.fstat(descriptor))
    return frozenset((each.st_dev, each.st_ino) for each in found if stat.S_ISREG(each.st_mode))
