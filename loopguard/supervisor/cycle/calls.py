"""Decides, for each tool call that waits at a hook or in the relay, whether and when it may run."""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from loopguard.agents.hooks.calls import HeldHook, RequestHook, ToolCall
from loopguard.core import events, guards
from loopguard.core.guards import Cut
from loopguard.core.repeat.fingerprint import action_digest, summarize_call
from loopguard.supervisor.commands import CommandRunner
from loopguard.supervisor.cycle.guard import FOR_A_PERSON
from loopguard.supervisor.cycle.turns import Turns
from loopguard.supervisor.person.asking import Asker
from loopguard.supervisor.recorder import Recorder
from loopguard.suspension import running_time

if TYPE_CHECKING:
    from loopguard.gate import Hold
    from loopguard.relay.calls import WithheldCall

_LONGEST_CATCH_UP = 10.0  # seconds; a request that never shows is the meter's to report
_WHILE_TAKING_TURNS = 0.05  # seconds between two looks
_SCRIPT = "script"  # the agent of a call from `loopguard ask`, which is no step


Call: TypeAlias = "ToolCall | WithheldCall"  # it waits at an agent's hook, or in the relay


class _Queued(NamedTuple):
    call: "Call | RequestHook"
    hold: "Hold | None"
    since: float


class CallQueue:
    """The calls of one cycle, taken in order. One that is never answered stays held until its agent is dead."""

    def __init__(self, recorder: Recorder, asker: Asker, commands: CommandRunner, turns: Turns) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._asker = asker
        self._commands = commands
        self._turns = turns
        self._queue: deque[_Queued] = deque()

    @property
    def is_busy(self) -> bool:
        """Whether the agent is waiting for loopguard."""
        return bool(self._queue)

    @property
    def next_poll(self) -> float:
        """The seconds until `serve` is due."""
        if self._asker.is_asking:
            return self._asker.next_poll
        if self._turns.is_waiting:
            return _WHILE_TAKING_TURNS
        return 1.0 if self._queue else float("inf")

    def readers(self) -> list[int]:
        """Where a person's reply may come."""
        return self._asker.readers()

    def add(self, call: "Call | RequestHook", hold: "Hold | None" = None) -> None:
        """Queue a call, with the gate's verdict on it, or a request."""
        self._queue.append(_Queued(call, hold, running_time()))

    def add_together(self, calls: list[tuple[Call, "Hold | None"]]) -> None:
        """Queue calls of which none runs unless all are answered. Questions come first, so no approval is wasted."""
        approved = self._state.questions.approved
        for call, hold in sorted(calls, key=lambda pair: pair[1] is None or pair[1].command in approved):
            self.add(call, hold)

    def serve(self) -> Cut | None:
        """Answer the calls that can be answered. Return a reason to end the cycle instead, if there is one."""
        while self._queue:
            call, hold, since = self._queue[0]
            if call.held and not self._asker.is_asking:
                if self._must_catch_up(call, hold) and running_time() - since < _LONGEST_CATCH_UP:
                    return None
                if isinstance(call, HeldHook) and call.agent != _SCRIPT:
                    if self._turns.must_wait(call):
                        return None
                    if cut := self._turns.no_room(call):
                        return cut
            if isinstance(call, RequestHook):
                call.release()
            elif self._asker.is_asking:
                if not (replied := self._asker.poll()):
                    can_be_held = not call.abandoned and self._commands.spare_life > 0
                    return None if can_be_held and not self._asker.has_given_up else FOR_A_PERSON
                self._obey(replied, call)
            elif call.held and (cut := self._too_many_steps(call) or self._release_or_ask(call, hold)):
                return cut
            if not self._asker.is_asking:
                self._queue.popleft()
        return None

    def stop_asking(self) -> None:
        """Take a question back, and let the cycle's time run on."""
        if self._asker.is_asking:
            self._asker.end()
            self._commands.keeper.release_clock()

    def _must_catch_up(self, call: "Call | RequestHook", hold: "Hold | None") -> bool:
        """Whether the request or the outputs just before the call may decide it, or would be lost in a kill."""
        if call.caught_up:
            return False
        if isinstance(call, RequestHook) or hold or self._too_many_steps(call):
            return True
        may_repeat = self._state.repeats.depends_on_outputs(action_digest(call.tool, call.args))
        return may_repeat or guards.is_near_a_cap(self._state, self._recorder.moment())

    def _too_many_steps(self, call: Call) -> Cut | None:
        return None if call.agent == _SCRIPT else guards.next_step_is_too_many(self._state)

    def _release_or_ask(self, call: Call, hold: "Hold | None") -> Cut | None:
        if hold and hold.is_refusal:
            call.refuse(f"loopguard did not run this call: {hold.why}.")
            return None
        if hold is None or hold.command in self._state.questions.approved:
            self._release(call, hold.command if hold else None)
            return None
        asked = events.Asked(hold.kind, hold.why, "call", hold.command)
        self._recorder.record(asked)
        if self._state.questions.current != asked or not self._asker.begin():
            return FOR_A_PERSON
        self._commands.keeper.hold_clock()
        return None

    def _obey(self, replied: events.Replied, call: Call) -> None:
        asked = self._state.questions.current
        assert asked is not None
        self.stop_asking()
        self._asker.record(replied._replace(live=call.held))
        if replied.reply != "approve":
            verdict = "said no. Do not try it another way" if replied.reply == "deny" else "answered instead"
            words = f": {replied.text}" if replied.text else "."
            call.refuse(f"This call did not run. A person {verdict}{words}")
        elif call.held:
            self._release(call, asked.command)

    def _release(self, call: Call, approved: str | None) -> None:
        if approved is not None:
            self._recorder.record(events.ApprovalUsed(approved))
            self._recorder.sync()  # before it runs: no crash may make one approval serve twice
        is_step = call.agent != _SCRIPT
        call.release(self._state.repeats.warning(action_digest(call.tool, call.args)) if is_step else None)
        self._recorder.record(events.Calling(summarize_call(call.tool, call.args), is_step))
