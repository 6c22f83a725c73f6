"""Where the folder changes hands: between the user, the agent and the check.

A snapshot is taken at each change, so what differs from the one before is the doing of whoever had the folder.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from loopguard.core.events import CHANGES_SHOWN, Asked, Checked, CycleEnded, Regressed
from loopguard.gate import Copies
from loopguard.project.git import GitError
from loopguard.supervisor import plan_file
from loopguard.supervisor.baseline import Baseline
from loopguard.supervisor.checkpointing import Checkpointer, as_left_record
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.last_check import make_last_check
from loopguard.supervisor.parked_work import ParkedWork
from loopguard.supervisor.plan_file import CheckoutPlan
from loopguard.supervisor.protecting import ProtectedPaths
from loopguard.workspace import locks
from loopguard.workspace.snapshot import SavedRecord
from loopguard.workspace.staging import ignoring


class Workspace:
    """The user has the folder until `take_over`, and again after `hand_back`."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._task = context.task
        self._recorder = context.recorder
        self._state = context.state
        self.checkpointer = checkpointer = Checkpointer(context)
        self._store = store = checkpointer.store
        self.copies: Copies | None = None  # for the gate, from when the run first has the folder
        self.for_reviews = SavedRecord(store, store.job, "review")  # the earlier folders that reviews compare with
        self._as_left = as_left_record(store)
        self._protected = ProtectedPaths(context, checkpointer)
        self.tests = Baseline(context, checkpointer, self._protected)
        self._parked_work = ParkedWork(context, checkpointer)
        self._checkout_plan = CheckoutPlan(context)
        self._first_commit: str | None = None
        self._is_ours = False
        self._has_unsaved_check = False
        self._work: Checked | None = None  # what the latest cycle changed, until its check
        context.recorder.mask_secrets_from(checkpointer.secrets_in_subfolders)

    def take_over(self) -> None:
        """Save the files as the user has them, unless the run has them already."""
        if self._is_ours:
            return
        self._is_ours = True
        task, checkpoints = self._task, self.checkpointer.checkpoints
        plan_file.refresh(self._recorder, task.folder, user_had_it=True)
        if self._checkout_plan.take_over():  # only now, since after a crash the first reading is of the agent's edits
            plan_file.refresh(self._recorder, task.folder, user_had_it=True)
        self.checkpointer.save_users_work()
        whole = checkpoints.history.whole
        self._first_commit = self._first_commit or (whole[0].head if whole else checkpoints.last_head.commit)
        self._context.wakeups.raise_if_interrupted()
        plan = plan_file.files(task.folder, task.settings.plan)
        free_to_change = [*checkpoints.own_files, *map(os.path.realpath, plan)]
        self._protected.take_over(free_to_change)
        if not self._recorder.run.once:
            as_left = self._as_left.load()
            self._parked_work.take_over(as_left.get("folder"))
            self.tests.take_over(as_left, free_to_change)
            self._as_left.forget()
        if self.copies is None and task.settings.gate.enabled:
            self.copies = Copies(os.path.realpath(task.folder), checkpoints.unsaved, self._context.git)

    def hand_back(self) -> None:
        """From now on, what changes is the user's doing."""
        self._save_checks_work()
        if not (self._recorder.run.once or self._as_left.load()):
            self._save_as_left()
        self._checkout_plan.hand_back()
        self._protected.hand_back()
        self.tests.hand_back()
        self._is_ours = False
        self._store.release()

    def close(self) -> None:
        """The run ends. Once the work is done, no later run compares with the folder from before it."""
        state = self._state
        if state.tests and state.done_by and not state.questions.unanswered:
            self.tests.forget()
            self._parked_work.forget()
            self.for_reviews.forget()
        if os.path.isdir(self._task.folder):
            self.hand_back()
            self.checkpointer.tell_of_lost_files()
        self._store.release()

    def _save_as_left(self) -> None:
        """Parked work needs the content too, to carry the user's edits into the folder from before an item."""
        needs_content, tested = self._parked_work.has_earlier_folder, self.tests.latest
        folder = self.checkpointer.files_now() if needs_content else self.checkpointer.latest_saved
        with suppress(GitError, OSError):
            if needs_content or tested or self.tests.folder:
                self._as_left.save(folder=folder, tested=tested and vars(tested), only_to_compare=not needs_content)
        if not self._as_left.load().get("folder"):  # the user's edits must not be taken for an item's
            self._parked_work.forget()

    def before_cycle(self) -> None:
        """The agent gets the folder."""
        self.take_over()
        self._has_unsaved_check |= self._parked_work.before_cycle()  # in case the cycle does not start
        locks.note_before_cycle(str(self._task.folder), self._recorder.run.path)
        if not self._state.needs_review:
            self.tests.latest = None
        self._protected.before_cycle()
        self._store.release()

    def end_cycle(self, ended: CycleEnded) -> None:
        """Undo any tampering, and record the cycle's end."""
        self._protected.after_cycle()
        self._recorder.record(locks.settle(ended, str(self._task.folder), self._recorder.run.path))

    def save_cycle(self) -> None:
        """Save the cycle's work."""
        taken, scanner = self.checkpointer.save_cycle(), self.checkpointer.checkpoints.scanner
        paths = [change.path for change in taken.work] if taken and taken.work is not None else None
        sees_all = scanner is not None and scanner.sees_all_work
        self._work = Checked(
            changed=len(paths) if paths or (paths is not None and sees_all) else None,
            commits=len(taken.commits) if taken else 0,
            worked=self._holds_work(paths),
        )
        self._read_plan()

    def check(self, run_checks: Callable[[Checked], Checked] | None) -> Checked:
        """Run the checks, if there are any, with what is known of the files. What a check writes is not work."""
        self.take_over()
        checked, self._work = self._work or self._work_of_an_earlier_process(), None
        latest = self.checkpointer.checkpoints.latest
        checked = checked._replace(tree=latest.visible_tree if latest else None)
        if run_checks:
            self._has_unsaved_check = True  # if it is interrupted, `hand_back` saves its work
            checked = self._guarded(run_checks, checked)
            self._save_checks_work()
            self._read_plan()
        if objection := self._parked_work.unresolved():
            checked = checked._replace(done=False, objection=objection)
        return self.tests.after_check(checked)

    def check_users_tests(self, run_check: Callable[[], Checked]) -> Asked | None:
        """The run looks done. Return the question, if it is so only with the agent's versions of the tests."""
        self.take_over()
        if self._state.tests or self._recorder.run.once:  # these files have had their last check
            return None

        def run_in_trial() -> Checked:
            self._has_unsaved_check = True
            return run_check()

        asked = make_last_check(self._context, self.checkpointer, self.tests, run_in_trial)
        if self._has_unsaved_check:
            self._protected.after_check()  # the trial has put back only what lies in the folder
            self._save_checks_work()
        return asked

    def variables(self) -> dict[str, str]:
        """What keeps `failures.md`, and what a worktree's branch must not hold, out of the agent's `git add -A`."""
        task = self._task
        paths = [task.failures_file] if task.failures_file and os.path.exists(task.failures_file) else []
        if task.worktree:
            paths += task.worktree.origins.never_committed
        elif not paths:
            return {}
        list_file = self._recorder.run.exchange / "git-excludes"
        return ignoring(paths, task.folder, list_file, self._context.git, and_unfit_files=task.worktree is not None)

    def deal_with_regression(self) -> None:
        """After a cycle that made things worse, record what it changed. With `revert`, put the best cycle back."""
        state, checkpointer = self._state, self.checkpointer
        cycle, best = state.cycle, state.progress.best_cycle
        if cycle is None or not cycle.is_worse or cycle.checked is not state.checked or self._recorder.run.once:
            return
        changes = checkpointer.changes_since(best)
        # A person who is asked must see the files that the question is about, and an interrupted cycle is to go on.
        is_reverted = state.caps.on_regress == "revert" and cycle.is_counted and not cycle.was_interrupted
        if is_reverted:
            is_reverted = checkpointer.revert_to(best)
            self._has_unsaved_check = self._protected.after_revert()
            self._save_checks_work()
        if changes is not None:
            self._recorder.record(Regressed(best, len(changes), tuple(changes[:CHANGES_SHOWN]), is_reverted))
        if is_reverted:
            self._read_plan()

    def take_out_parked_work(self) -> None:
        """Clear the folder of the work on items that have been set aside."""
        self.take_over()
        for item in self._state.parking.to_take_out:
            taken = self._parked_work.take_out(item)
            if taken.is_clean:
                self._protected.after_revert()
                self._read_plan()
            if self._parked_work.take_back_ticks() or taken.is_clean:
                self.checkpointer.save_without_parked_work()
            self._recorder.record(taken)

    def _save_checks_work(self) -> None:
        if self._has_unsaved_check:
            self.checkpointer.save_checks_work()
            self._has_unsaved_check = False

    def _guarded(self, run_checks: Callable[[Checked], Checked], seen: Checked) -> Checked:
        """Run the checks. They run the agent's code too, so one that changes protected paths counts for nothing."""
        self._store.release()
        try:
            checked = run_checks(seen)
        finally:
            why_void = self._protected.after_check()
        if self._state.cycle is None:
            self.tests.after_first_check()
        if why_void:
            return seen._replace(done=None if checked.done is None else False, objection=why_void, tree=None)
        return checked

    def _read_plan(self) -> None:
        if os.path.isdir(self._task.folder):
            plan_file.refresh(self._recorder, self._task.folder, user_had_it=False)
            if not self._state.parking.to_take_out:
                self._has_unsaved_check |= self._parked_work.take_back_ticks()

    def _holds_work(self, paths: list[str] | None) -> bool:
        """Whether a cycle's changes go beyond its plan. Where they cannot be seen, they may."""
        plan = self._task.settings.plan
        if plan is None:
            return False
        if paths is None:
            return True
        return plan_file.holds_work(self._context, paths, self._first_commit)

    def _work_of_an_earlier_process(self) -> Checked:
        cycle = self._state.cycle
        if cycle is None or cycle.checked:
            return Checked()
        paths = [change[2:] for change in cycle.checkpoint.changes] if cycle.checkpoint else None
        saved = self.checkpointer.history.checkpoints.get(str(cycle.number))
        was_cut_off = cycle.ended is not None and cycle.ended.exit_code is None
        if not paths and (was_cut_off or (saved and saved.changed_after_crash)):  # such a checkpoint lists nothing
            paths = None
        return Checked(worked=self._holds_work(paths))
