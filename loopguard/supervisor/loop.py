"""The loop itself: check, judge, wait or run a cycle, and again."""

import os
from functools import partial

from loopguard.core import events, guards, handover, stops
from loopguard.core.events import Parked, RunEnded, Waiting
from loopguard.core.judge import judge
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError
from loopguard.supervisor import protecting
from loopguard.supervisor.branch import BranchWork
from loopguard.supervisor.checking import check
from loopguard.supervisor.commands import keeper_fault
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.runner import CycleRunner
from loopguard.supervisor.person import news
from loopguard.supervisor.person.asking import Asker
from loopguard.supervisor.reviewing import Reviewer
from loopguard.supervisor.wakeups import Interrupted
from loopguard.supervisor.workspace import Workspace


class Loop:
    """Carries a run from where its journal stands to its next end. Every verdict is the core's."""

    def __init__(
        self, context: RunContext, cycles: CycleRunner, workspace: Workspace, branch: BranchWork | None, asker: Asker
    ) -> None:
        self._context = context
        self._task = context.task
        self._recorder = context.recorder
        self._state = context.state
        self._commands = context.commands
        self._wakeups = context.wakeups
        self._cycles = cycles
        self._workspace = workspace
        self._branch = branch
        self._asker = asker
        self._reviewer = Reviewer(context, cycles, workspace)

    def run(self) -> RunEnded:
        if why := guards.unenforceable(self._state):
            return stops.unenforceable(why)
        while True:
            self._take_out_parked_work()
            if self._state.needs_check:
                self._check()
            self._recorder.raise_if_faulty()
            if self._must_take_out_work:
                continue
            self._recorder.declare_next_request()
            verdict = judge(self._state, self._recorder.moment())
            if isinstance(verdict, RunEnded) and verdict.reason == "done":
                if asked := self._workspace.check_users_tests(self._check_once_more):
                    self._recorder.record(asked)
                verdict = judge(self._state, self._recorder.moment())
            if isinstance(verdict, RunEnded) and verdict.reason == "done" and self._branch:
                self._branch.confirm(self._cycles.sources)
                verdict = judge(self._state, self._recorder.moment())
            if words := self._commands.shortage():
                return self._end_on_a_short_disk(words, verdict)
            if isinstance(verdict, Parked):
                news.park(self._context, verdict)
            elif isinstance(verdict, RunEnded):
                if verdict.reason != "human" or not self._ask_a_person():
                    return verdict
            elif self._wakeups.stop_after_cycle:
                return self._wakeups.stop_after_cycle
            elif verdict:
                self._wait(verdict)
            elif ended := self._cycle():
                return ended

    @property
    def _must_take_out_work(self) -> bool:
        """A cycle's check, and a question about its files, must first see them as the cycle left them."""
        state = self._state
        is_checked = state.cycle is None or state.cycle.checked is not None
        return bool(state.parking.to_take_out) and is_checked and not state.questions.open

    def _take_out_parked_work(self) -> None:
        if self._must_take_out_work:
            self._require_folder()
            self._workspace.take_out_parked_work()

    def _check(self) -> None:
        state = self._state
        self._require_folder()
        run_checks = None
        if state.caps.progress or state.caps.done:
            run_checks = partial(
                check,
                self._context,
                self._cycles.sources,
                state.evidence,
                cycle=state.cycles,
                take_names=self._workspace.tests.take_names,
            )
        if self._branch:
            self._branch.before_check()
        checked = self._workspace.check(run_checks)
        words = self._commands.shortage()
        if words and run_checks and not state.evidence.passes(checked):  # it may have failed for lack of space
            raise Interrupted(stops.out_of_disk(words))
        self._recorder.record(self._branch.with_work_elsewhere(checked) if self._branch else checked)
        if self._branch:
            self._branch.after_check()
            if state.cycle is None and state.evidence.passed_last is False and not (words or checked.killed):
                self._branch.refuse_a_lacking_worktree(self._cycles.sources)
        if not words:
            self._workspace.deal_with_regression()

    def _end_on_a_short_disk(self, words: str, verdict: RunEnded | Waiting | Parked | None) -> RunEnded:
        if isinstance(verdict, RunEnded) and verdict.reason == "done":
            self._context.warn(words, urgent=True)
            return verdict
        return stops.out_of_disk(words)

    def _check_once_more(self) -> events.Checked:
        """Run `done`, or else `progress`, and judge it alone, with no comparison to earlier checks."""
        caps, trial = self._state.caps, Evidence()
        trial.start(caps._replace(done=caps.done or caps.progress, progress=None, target=None), was_stopped=False)
        return check(
            self._context,
            self._cycles.sources,
            trial,
            events.Checked(),
            self._state.cycles or 1,
            self._workspace.tests.take_names,
            dispensable=self._workspace.tests.stages_without_tests,
        )

    def _cycle(self) -> RunEnded | None:
        recorder = self._recorder
        self._require_folder()
        try:
            self._cycles.prompt.refresh()
        except UsageError as error:
            if self._state.cycle is None:
                raise
            recorder.record(events.Asked("missing", str(error), "prompt"))
            return None
        is_review = self._state.needs_review
        if not is_review:
            self._summarize()
        self._workspace.take_over()
        if self._must_take_out_work:  # a person has just skipped an item
            return None
        self._reviewer.note_start_of_work()
        self._workspace.before_cycle()
        ended, outcome = self._reviewer.run() if is_review else self._cycles.run()
        self._workspace.end_cycle(ended)
        words = self._commands.shortage()
        if words:
            recorder.check_disk()
        if is_review:
            self._reviewer.follow_verdict()
            if self._branch:
                self._branch.after_review()
        else:
            self._workspace.save_cycle()  # also on a short disk: it leaves some of the space free
        self._wakeups.raise_if_interrupted()
        if words and (recorder.fault or self._state.caps.once):
            return stops.out_of_disk(words)
        recorder.raise_if_faulty()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            self._require_folder()
            message, _, cure = (outcome.detail or "").rpartition(". ")
            return RunEnded("cannot_run", outcome.code, message or cure, f"{cure}." if message else "")
        return None

    def _wait(self, waiting: Waiting) -> None:
        """Sleep on the calendar's time, which a suspended machine does not stop."""
        clock, wakeups = self._recorder.clock, self._wakeups
        self._workspace.hand_back()
        clock.hold()
        self._recorder.record(waiting)
        until = clock.at() + min(waiting.seconds, self._context.time_to_expiry())
        while (left := until - clock.at()) > 0 and not wakeups.stop_after_cycle:
            wakeups.raise_if_interrupted()
            wakeups.wait(left)
        clock.release()

    def _ask_a_person(self) -> bool:
        """Put the open question to a person, and say whether the run can go on."""
        asked = self._state.questions.current
        if asked is None or asked.cause == "refused" or self._state.caps.once:
            return False
        if asked.cause != "result" and not self._task.waits_without_terminal:
            return False
        self._workspace.hand_back()
        replied = self._asker.ask_and_wait(self._can_go_on)
        if replied:
            protecting.obey(self._recorder.run, self._state, asked, replied, self._context.git)
            self._asker.record(replied)
        return replied is not None or self._can_go_on() or self._state.questions.current != asked

    def _can_go_on(self) -> bool:
        """A reply to a deferred question, or `loopguard skip`, may have given the run something to do."""
        return self._must_take_out_work or not isinstance(judge(self._state, self._recorder.moment()), RunEnded)

    def _summarize(self) -> None:
        settings = self._task.settings.context
        if not (settings.enabled and settings.summarize and (older := handover.to_summarize(self._state))):
            return
        last, text = older
        path = self._recorder.run.path / "to-summarize"
        path.write_text(text, errors="replace")
        if summary := self._cycles.summarize(settings.summarize, path):
            self._context.record(events.Summarized(last, summary))
        else:
            self._context.warn("context.summarize failed or printed nothing; summing up by rule")

    def _require_folder(self) -> None:
        if not os.path.isdir(self._task.folder):
            raise UsageError(f"the working folder {self._task.folder} is gone. Put it back")
