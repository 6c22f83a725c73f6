"""Decides, for each tool call that waits at the hook, whether and when it may run."""

import time
from collections import Counter, deque
from functools import cached_property
from typing import TYPE_CHECKING

from loopguard.agents import ToolCall
from loopguard.core import events, guards
from loopguard.core.fingerprint import action_digest, summarize_call
from loopguard.core.guards import Cut
from loopguard.supervisor.session import Session

if TYPE_CHECKING:
    from loopguard.gate import Gate, Hold
    from loopguard.supervisor.asking import Asking

_LONGEST_CATCH_UP = 10.0  # seconds; a request that never shows is the meter's to report
_FOR_A_PERSON = Cut("human", "a call needed a person")
_SCRIPT = "script"  # the agent of a call from `loopguard ask`


class Doorman:
    """The calls of one cycle, taken in order. One that is never answered stays held until its agent is dead."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._queue: deque[tuple[ToolCall, Hold | None, float]] = deque()
        self._asking: Asking | None = None
        self._let_through = 0
        self._approved: Counter[str] = Counter()  # so that the later report of an approved call is not held again

    @property
    def is_busy(self) -> bool:
        """Whether the agent is waiting for loopguard."""
        return bool(self._queue)

    @property
    def next_look(self) -> float:
        """The seconds until `serve` is due."""
        return self._asking.next_look if self._asking else 1.0 if self._queue else float("inf")

    def readers(self) -> list[int]:
        """The terminal, while a question is on it."""
        return [self._asking.fileno()] if self._asking else []

    def admit(self, call: ToolCall) -> None:
        """Queue a call."""
        self._queue.append((call, self._judge(call.tool, call.args, call.cwd or None), time.monotonic()))

    def serve(self) -> Cut | None:
        """Answer the calls that can be answered. Return a reason to end the cycle instead, if there is one."""
        while self._queue:
            call, hold, since = self._queue[0]
            if self._asking:
                if not self._hear(self._asking, call):
                    return _FOR_A_PERSON if self._asking.is_over or call.abandoned else None
            elif call.held:
                if self._must_catch_up(call, hold) and time.monotonic() - since < _LONGEST_CATCH_UP:
                    return None
                if cut := self._too_many(call) or self._decide(call, hold):
                    return cut
            if not self._asking:
                self._queue.popleft()
        return None

    def review(self, action: events.Action) -> Cut | None:
        """Judge a call that ran without passing the hook."""
        hold = None if action.gated else self._judge(action.tool, action.args, None)
        if hold is None or self._session.state.questions.open:
            return None
        if self._approved[hold.command]:
            self._approved[hold.command] -= 1
            return None
        if hold.command in self._session.state.questions.approved:
            self._session.recorder.record(events.ApprovalUsed(hold.command))
            return None
        self._session.recorder.record(events.Asked(hold.kind, f"{hold.why}; it has already run", "ran", hold.command))
        return _FOR_A_PERSON

    def close(self) -> None:
        """Take an unanswered question off the terminal. It stays open in the journal."""
        if self._asking:
            self._asking.close()
            self._asking = None
            self._session.runner.keeper.release_clock()

    def _must_catch_up(self, call: ToolCall, hold: "Hold | None") -> bool:
        """Whether the request or the outputs just before the call may decide it, or would be lost in a kill."""
        if call.caught_up:
            return False
        if hold or self._too_many(call):
            return True
        state = self._session.state
        seen = state.repeats is not None and state.repeats.has_seen(action_digest(call.tool, call.args))
        return seen or guards.is_near_a_cap(state, self._session.recorder.moment())

    def _too_many(self, call: ToolCall) -> Cut | None:
        return None if call.agent == _SCRIPT else guards.too_many_steps(self._session.state, self._let_through + 1)

    def _decide(self, call: ToolCall, hold: "Hold | None") -> Cut | None:
        session = self._session
        if hold is None or hold.command in session.state.questions.approved:
            self._release(call, hold.command if hold else None)
            return None
        from loopguard.supervisor.asking import Asking

        asked = events.Asked(hold.kind, hold.why, "call", hold.command)
        session.recorder.record(asked)
        self._asking = Asking.begin(session, asked)
        if self._asking is None:
            return _FOR_A_PERSON
        session.runner.keeper.hold_clock()
        return None

    def _hear(self, asking: "Asking", call: ToolCall) -> bool:
        """Act on the person's reply, and say whether there was one."""
        replied, asked = asking.reply(), self._session.state.questions.current
        if replied is None or asked is None:
            return False
        self.close()
        self._session.recorder.record(replied._replace(live=call.held))
        if replied.reply != "approve":
            verdict = "said no. Do not try it another way" if replied.reply == "deny" else "answered instead"
            call.refuse(f"This call did not run. A person {verdict}{': ' + replied.text if replied.text else '.'}")
        elif call.held:
            self._release(call, asked.command)
        return True

    def _release(self, call: ToolCall, approved: str | None) -> None:
        recorder, repeats = self._session.recorder, self._session.state.repeats
        if approved is not None:
            recorder.record(events.ApprovalUsed(approved))
            recorder.sync()  # before it runs: no crash may make one approval serve twice
            self._approved[approved] += 1
        self._let_through += call.agent != _SCRIPT
        warns = repeats is not None and call.agent != _SCRIPT
        call.release(repeats.warning(action_digest(call.tool, call.args)) if repeats and warns else None)
        recorder.record(events.Calling(summarize_call(call.tool, call.args)))

    def _judge(self, tool: str, args: object, cwd: str | None) -> "Hold | None":
        return self._gate.judge(tool, args, cwd) if self._session.settings.gate.enabled else None

    @cached_property
    def _gate(self) -> "Gate":
        from loopguard.gate import Gate

        rules = self._session.settings.gate
        return Gate(self._session.folder, ask=rules.ask, allow=rules.allow, protected=self._session.out_of_bounds)
