"""The loop itself: check, judge, wait or run a cycle, and again."""

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING

from loopguard.core import events, guards, handover, stops
from loopguard.core.events import RunEnded, Waiting
from loopguard.core.judge import judge
from loopguard.errors import UsageError
from loopguard.supervisor import protecting
from loopguard.supervisor.asking import Asker
from loopguard.supervisor.cycle.runner import CycleRunner
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.runner import CommandRunner, keeper_fault, out_of_disk
from loopguard.supervisor.snapshots import Snapshots
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups

if TYPE_CHECKING:
    from loopguard.checks.protection import Protection
    from loopguard.supervisor.checking import Checker


class Loop:
    """Carries a run from where its journal stands to its next end. Every verdict is the core's."""

    def __init__(
        self,
        task: Task,
        recorder: Recorder,
        commands: CommandRunner,
        cycles: CycleRunner,
        asker: Asker,
        wakeups: Wakeups,
    ) -> None:
        self._task = task
        self._recorder = recorder
        self._state = recorder.state
        self._commands = commands
        self._cycles = cycles
        self._asker = asker
        self._wakeups = wakeups
        self._snapshots = Snapshots(task, recorder, wakeups)
        self._protection: Protection | None = None
        self._last_check = (0.0, 0.0)  # from and to, in the time of files
        self._user_had_the_tree = True

    def run(self) -> RunEnded:
        """Go on until the run must end."""
        if why := guards.unenforceable(self._state):
            return stops.unenforceable(why)
        while True:
            if self._state.needs_check:
                self._check()
            self._recorder.raise_if_faulty()
            verdict = judge(self._state, self._recorder.moment())
            if isinstance(verdict, RunEnded):
                if not self._ask_a_person():
                    return verdict
            elif self._wakeups.stop_after_cycle:
                return self._wakeups.stop_after_cycle
            elif verdict:
                self._wait(verdict)
            elif ended := self._cycle():
                return ended

    def _check(self) -> None:
        state = self._state
        self._require_folder()
        changed = self._snapshots.after(state.cycle) if state.cycle and state.cycle.checked is None else None
        checked = events.Checked(changed=changed)
        if state.caps.progress or state.caps.done:
            began = time.time() - 0.02  # files are stamped by a clock that lags by a tick
            checked = self._checker.check(state.evidence, checked, state.cycles)
            self._last_check = (began, time.time())
        self._recorder.record(checked)

    def _cycle(self) -> RunEnded | None:
        task, recorder = self._task, self._recorder
        self._require_folder()
        if words := self._commands.shortage():
            return out_of_disk(words)
        try:
            self._cycles.prompt.refresh()
        except UsageError as error:
            if self._state.cycle is None:
                raise
            recorder.record(events.Asked("missing", str(error), "prompt"))
            return None
        self._summarize()
        if self._user_had_the_tree:
            self._protection = protecting.take_baseline(task, recorder.run, self._last_check)
            self._snapshots.before_cycles()
            self._user_had_the_tree = False
        ended, outcome = self._cycles.run()
        if asked := protecting.undo_tampering(self._protection, recorder.run, self._state.cycles):
            recorder.record(asked)
        recorder.record(ended._replace(debris=ended.debris + self._snapshots.leftovers()))
        self._wakeups.raise_if_interrupted()
        if words := self._commands.shortage():  # a check or a checkpoint would take more of it
            recorder.check_disk()
            return out_of_disk(words)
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
        clock.hold()
        self._recorder.record(waiting)
        expiry = self._state.first_at + (self._state.caps.expires or float("inf"))
        until = min(clock.at() + waiting.seconds, expiry)
        while (left := until - clock.at()) > 0 and not wakeups.stop_after_cycle:
            wakeups.raise_if_interrupted()
            wakeups.sleep(min(left, self._commands.upkeep()))
        clock.release()
        self._user_had_the_tree = True

    def _ask_a_person(self) -> bool:
        """Put the agent's own question to a person, and say whether a reply came."""
        asked = self._state.questions.current
        if asked is None or asked.cause != "result" or self._state.caps.once:
            return False
        replied = self._asker.ask_and_wait(asked)
        if replied:
            self._recorder.record(replied)
            self._user_had_the_tree = True
        return replied is not None

    def _summarize(self) -> None:
        context, record = self._task.settings.context, self._recorder.record
        if not (context.enabled and context.summarize and (older := handover.to_summarize(self._state))):
            return
        last, text = older
        path = self._recorder.run.path / "to-summarize"
        path.write_text(text, errors="replace")
        if summary := self._checker.summarize(context.summarize, path, self._state.cycles):
            record(events.Summarized(last, summary))
        else:
            record(events.Notice("warning: context.summarize failed or printed nothing; summing up by rule"))

    @cached_property
    def _checker(self) -> "Checker":
        from loopguard.supervisor.checking import Checker

        return Checker(self._task.folder, self._task.settings, self._commands, self._wakeups)

    def _require_folder(self) -> None:
        if not os.path.isdir(self._task.folder):
            raise UsageError(f"the working folder {self._task.folder} is gone. Put it back")
