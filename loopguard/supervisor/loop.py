"""The loop itself: check, judge, wait or run a cycle, and again."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.agents import Agents
from loopguard.core import events, guards, handover, stops
from loopguard.core.events import RunEnded, Waiting
from loopguard.core.judge import judge
from loopguard.errors import UsageError
from loopguard.settings import Loaded
from loopguard.supervisor import protecting
from loopguard.supervisor.prompt import Prompt
from loopguard.supervisor.runner import keeper_fault
from loopguard.supervisor.session import Session
from loopguard.supervisor.snapshots import Snapshots
from loopguard.supervisor.turn import Turns

if TYPE_CHECKING:
    from loopguard.checks.protection import Protection
    from loopguard.supervisor.checking import Checker


class Loop:
    """Carries a run from where its journal stands to its next end. Every verdict is the core's."""

    def __init__(self, session: Session, loaded: Loaded, agents: Agents, prompt: Prompt, own_files: list[Path]) -> None:
        self._session = session
        self._state = session.state
        self._record = session.recorder.record
        self._loaded = loaded
        self._prompt = prompt
        self._own_files = own_files
        self._turns = Turns(session, agents, prompt)
        self._snapshots = Snapshots(session, own_files)
        self._protection: Protection | None = None
        self._last_check = (0.0, 0.0)  # from and to, in the time of files
        self._user_had_the_tree = True

    def run(self) -> RunEnded:
        """Go on until the run must end."""
        session, state = self._session, self._state
        if why := guards.unenforceable(state):
            return stops.unenforceable(why)
        while True:
            if state.checked is None and not state.caps.once:
                self._check()
            session.recorder.raise_if_faulty()
            verdict = judge(state, session.recorder.moment())
            if isinstance(verdict, RunEnded):
                if not self._person_replies():
                    return verdict
            elif session.wakeups.stop_after_cycle:
                return session.wakeups.stop_after_cycle
            elif verdict:
                self._wait(verdict)
            elif ended := self._cycle():
                return ended

    def _check(self) -> None:
        state = self._state
        self._require_folder()
        changed = self._snapshots.after(state.cycle) if state.cycle and state.cycle.checked is None else None
        checked = events.Checked()
        if state.caps.progress or state.caps.done:
            began = time.time() - 0.02  # files are stamped by a clock that lags by a tick
            checked = self._checker().check(state.cycles, must_start=state.cycle is None)
            self._last_check = (began, time.time())
        self._record(checked._replace(changed=changed))

    def _cycle(self) -> RunEnded | None:
        session, run = self._session, self._session.recorder.run
        self._require_folder()
        try:
            self._prompt.refresh()
        except UsageError as error:
            if self._state.cycle is None:
                raise
            self._record(events.Asked("missing", str(error), "prompt"))
            return None
        self._summarize()
        if self._user_had_the_tree:
            self._protection = protecting.take_baseline(
                run, session.folder, self._loaded, self._own_files, self._last_check
            )
            self._snapshots.before_cycles()
            self._user_had_the_tree = False
        ended, outcome = self._turns.take()
        if asked := protecting.undo_tampering(self._protection, run, self._state.cycles):
            self._record(asked)
        self._record(ended._replace(debris=ended.debris + self._snapshots.debris()))
        session.wakeups.raise_if_interrupted()
        session.recorder.raise_if_faulty()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            self._require_folder()
            message, _, cure = (outcome.detail or "").rpartition(". ")
            return RunEnded("cannot_run", outcome.code, message or cure, f"{cure}." if message else "")
        return None

    def _wait(self, waiting: Waiting) -> None:
        """Sleep on the calendar's time, which a suspended machine does not stop."""
        session, clock = self._session, self._session.recorder.clock
        clock.hold()
        self._record(waiting)
        expiry = self._state.first_at + (self._state.caps.expires or float("inf"))
        until = min(clock.at() + waiting.seconds, expiry)
        while (left := until - clock.at()) > 0 and not session.wakeups.stop_after_cycle:
            session.wakeups.raise_if_interrupted()
            session.wakeups.sleep(min(left, session.do_chores()))
        clock.release()
        self._user_had_the_tree = True

    def _person_replies(self) -> bool:
        """Put the agent's own question to the terminal, if somebody is there."""
        asked = self._state.questions.current
        if asked is None or asked.cause != "result" or self._state.caps.once:
            return False
        from loopguard.supervisor.asking import Asking

        asking = Asking.begin(self._session, asked)
        if asking is None:
            return False
        while not (replied := asking.reply()) and not asking.is_over:
            self._session.wakeups.sleep(asking.next_look, [asking.fileno()])
        asking.close()
        self._session.wakeups.raise_if_interrupted()
        if replied:
            self._record(replied)
            self._user_had_the_tree = True
        return replied is not None

    def _summarize(self) -> None:
        context = self._session.settings.context
        if not (context.enabled and context.summarize and (older := handover.to_summarize(self._state))):
            return
        last, text = older
        path = self._session.recorder.run.path / "to-summarize"
        path.write_text(text, errors="replace")
        if summary := self._checker().summarize(context.summarize, path, self._state.cycles):
            self._record(events.Summarized(last, summary))
        else:
            self._record(events.Notice("warning: context.summarize failed or printed nothing; summing up by rule"))

    def _checker(self) -> "Checker":
        from loopguard.supervisor.checking import Checker

        session = self._session
        return Checker(session.folder, session.settings, session.runner, session.wakeups, session.do_chores)

    def _require_folder(self) -> None:
        if not os.path.isdir(self._session.folder):
            raise UsageError(f"the working folder {self._session.folder} is gone. Put it back")
