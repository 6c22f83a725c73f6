"""Decides whether and when each held call may go on: by the gate, the caps and, where it must, a person."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, takewhile

from loopguard.agents.recognition import recognise
from loopguard.agents.source import AgentSource
from loopguard.core import events, guards
from loopguard.core.calls import Caller, HeldCall
from loopguard.core.events import OTHER_JOBS
from loopguard.core.guards import Cut
from loopguard.core.money import MAIN
from loopguard.core.repeat.fingerprint import action_digest, summarize_call
from loopguard.gate import Hold, Process
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.guard import FOR_A_PERSON, CycleGuard
from loopguard.supervisor.person import news
from loopguard.supervisor.person.asking import Asker
from loopguard.suspension import running_time

_LONGEST_CATCH_UP = 10.0  # seconds; a request that never shows is the meter's to report
_LONGEST_WAIT_FOR_ROOM = 90.0  # seconds; the conversation at work may itself be waiting for the one that is held

_FOR_NOW = (
    "This call did not run: it needs a person, and has been put to one. You will be told when they agree. "
    "Go on with your work without it. Do not ask about it, and do not try to get its effect in another way."
)

# Seconds between two looks.
_WHILE_CATCHING_UP = 0.005
_WHILE_WAITING_FOR_ROOM = 0.05
_WHILE_BUSY = 1.0


@dataclass
class _Entry:
    call: HeldCall
    judged_at: float | None = None  # when it was put to the gate, which waits until the call is complete
    hold: Hold | None = None
    wants_room_since: float | None = None


class CallQueue:
    """The held calls of one cycle, taken in order. One that is never answered stays held until its agent is dead."""

    def __init__(self, context: RunContext, asker: Asker, guard: CycleGuard, agents: AgentSource) -> None:
        self._context = context
        self._recorder = context.recorder
        self._state = context.state
        self._commands = context.commands
        self._asker = asker
        self._guard = guard
        self._agents = agents
        self._queue: list[_Entry] = []
        self._has_waited_in_vain = False  # for room

    @property
    def is_busy(self) -> bool:
        """Whether the agent is waiting for loopguard."""
        return bool(self._queue)

    @property
    def next_poll(self) -> float:
        """The seconds until `serve` is due."""
        if any(call.is_waiting and not (call.is_counted and call.is_complete) for call in self._calls):
            return _WHILE_CATCHING_UP
        if self._asker.is_asking:
            return self._asker.next_poll
        if not self._queue:
            return float("inf")
        return _WHILE_BUSY if self._queue[0].wants_room_since is None else _WHILE_WAITING_FOR_ROOM

    def readers(self) -> list[int]:
        """Where a person's reply may come."""
        return self._asker.readers()

    def add(self, calls: Sequence[HeldCall]) -> None:
        """Queue the calls of a poll, if any, and note how far that poll has brought each that waits."""
        self._queue += map(_Entry, calls)
        for call in self._calls:
            call.refresh()
        self._note_conversations()

    def judge(self) -> None:
        """Put the new calls to the gate. Call it once the events that came before them are recorded."""
        first = sum(entry.judged_at is not None for entry in self._queue)
        new = list(takewhile(lambda entry: entry.call.is_complete, self._queue[first:]))
        for entry in new:
            call = entry.call
            if not call.is_request:
                entry.hold = self._guard.hold_for(call.tool, call.args, call.cwd or None, self._own_processes)
            entry.judged_at = running_time()
            if call.reply is None and not call.is_optional:  # the relay holds the next request itself
                self._guard.expect_request()
        self._queue[first : first + len(new)] = self._questions_first(new)

    def serve(self) -> Cut | None:
        """Answer the calls that can be answered. Return a reason to end the cycle instead, if there is one."""
        while self._queue and (judged_at := self._queue[0].judged_at) is not None:
            entry = self._queue[0]
            call = entry.call
            if call.is_waiting and not self._asker.is_asking:
                if self._must_catch_up(call, entry.hold) and running_time() - judged_at < _LONGEST_CATCH_UP:
                    return None
                if call.caller and self._must_wait_for_room(entry, call.caller):
                    return None
                cut = self._no_room(call)
                if cut and cut.cause == OTHER_JOBS and running_time() - judged_at < _LONGEST_WAIT_FOR_ROOM:
                    return None  # after that the cycle is cut, which frees its own reserve for them
                if cut and call.is_optional:
                    call.refuse(cut.detail)
                elif cut := cut or self._too_many_steps(call) or self._allow_or_ask(call, entry.hold):
                    return cut
            elif self._asker.is_asking:
                if not (replied := self._asker.poll()):
                    can_be_held = not call.has_hung_up() and self._commands.spare_life > 0
                    return None if can_be_held and not self._asker.has_given_up else FOR_A_PERSON
                if cut := self._obey(replied, call):
                    return cut
            if not self._asker.is_asking:
                del self._queue[0]
        return None

    def stop_asking(self) -> None:
        """Take a question back, and let the cycle's time run on."""
        if self._asker.is_asking:
            self._asker.end()
            self._commands.keeper.release_clock()

    @property
    def _calls(self) -> list[HeldCall]:
        return [entry.call for entry in self._queue]

    def _own_processes(self) -> list[Process]:
        return _own_processes(self._commands.keeper.processes())

    def _questions_first(self, entries: list[_Entry]) -> list[_Entry]:
        """No call of a reply runs unless all are answered, so an approval must not be used up before a question."""
        approved = self._state.questions.approved
        ordered: list[_Entry] = []
        for reply, group in groupby(entries, lambda entry: entry.call.reply):
            if reply is None:
                ordered += group
            else:
                ordered += sorted(group, key=lambda entry: entry.hold is None or entry.hold.command in approved)
        return ordered

    def _must_catch_up(self, call: HeldCall, hold: Hold | None) -> bool:
        """Whether the request or the outputs just before the call may decide it, or would be lost in a kill."""
        if call.is_counted:
            return False
        if (call.is_request and not call.is_optional) or hold or self._too_many_steps(call):
            return True
        may_repeat = self._state.repeats.depends_on_outputs(action_digest(call.tool, call.args))
        return may_repeat or guards.is_near_a_cap(self._state, self._recorder.moment())

    def _too_many_steps(self, call: HeldCall) -> Cut | None:
        return guards.next_step_is_too_many(self._state) if call.is_step else None

    # Near a cap, parallel conversations make their requests one at a time.

    def _note_conversations(self) -> None:
        self._recorder.conversations = self._agents.conversations(self._calls)

    def _must_wait_for_room(self, entry: _Entry, caller: Caller) -> bool:
        """Whether its next request must wait until the other conversations have stopped at a hook of their own."""
        self._note_conversations()
        now = self._recorder.conversations
        since, entry.wants_room_since = entry.wants_room_since or running_time(), None
        if caller.next_to_ask is None or self._has_waited_in_vain:
            return False
        if not (now.can_wait and now.at_work and entry.call.is_counted):
            return False
        if guards.may_run_together(self._state, self._recorder.moment(), self._at_work_after(entry.call, caller)):
            return False
        if running_time() - since > _LONGEST_WAIT_FOR_ROOM:
            self._has_waited_in_vain = True
            return False
        entry.wants_room_since = since
        return True

    def _no_room(self, call: HeldCall) -> Cut | None:
        """Why the request that follows the call does not fit under the caps, even with no other beside it."""
        if call.caller is None or call.caller.next_to_ask is None:
            return None
        moment = self._recorder.moment()
        if moment.conversations.are_queued or call.is_request:
            return guards.no_room(self._state, moment, self._at_work_after(call, call.caller))
        # The cycle's guard has judged the one conversation, and has left only the wait for other jobs.
        cut = guards.no_room(self._state, moment, moment.conversations.all)
        return cut if cut and cut.cause == OTHER_JOBS else None

    def _at_work_after(self, call: HeldCall, caller: Caller) -> list[str]:
        """The conversations that will be at work once the call is allowed."""
        names, its_own = list(self._recorder.conversations.at_work), caller.next_to_ask or MAIN
        if call.is_counted or its_own not in names:
            names.append(its_own)
        if caller.parent is not None and caller.parent not in names:
            names.append(caller.parent)
        return names

    # The answer.

    def _allow_or_ask(self, call: HeldCall, hold: Hold | None) -> Cut | None:
        if call.is_request:
            call.allow()
            return None
        if hold and hold.is_refusal:
            call.refuse(f"loopguard did not run this call: {hold.why}.")
            return None
        if hold is None or hold.command in self._state.questions.approved:
            self._allow(call, hold.command if hold else None)
            return None
        asked = events.Asked(hold.kind, hold.why, "call", hold.command)
        questions = self._state.questions
        is_new = questions.number_of(asked) is None
        self._recorder.record(asked)
        if number := questions.number_of(asked):
            call.refuse(_FOR_NOW)
            if is_new:
                news.announce(self._context, questions.deferred[number])
            return None
        if questions.current != asked or not self._asker.begin():
            return FOR_A_PERSON
        self._commands.keeper.hold_clock()
        return None

    def _obey(self, replied: events.Replied, call: HeldCall) -> Cut | None:
        """Other jobs may have used up the day while the call waited. The reply is then kept for the next cycle."""
        asked = self._state.questions.current
        assert asked is not None
        self.stop_asking()
        if call.reply is None:
            self._recorder.declare_next_request()
            self._guard.expect_request()
        cut = self._guard.cut or self._no_room(call)
        self._asker.record(replied._replace(live=call.is_waiting and not cut))
        if cut:
            return cut
        if replied.reply != "approve":
            verdict = "said no. Do not try it another way" if replied.reply == "deny" else "answered instead"
            words = f": {replied.text}" if replied.text else "."
            call.refuse(f"This call did not run. A person {verdict}{words}")
        elif call.is_waiting:
            self._allow(call, asked.command)
        return None

    def _allow(self, call: HeldCall, approved: str | None) -> None:
        if approved is not None:
            self._recorder.record(events.ApprovalUsed(approved))
            self._recorder.sync()  # before it runs: no crash may make one approval serve twice
        call.allow(self._state.repeats.warning(action_digest(call.tool, call.args)) if call.is_step else None)
        self._recorder.record(events.Calling(summarize_call(call.tool, call.args), call.is_step))


def _own_processes(tree: list[tuple[int, list[str]]]) -> list[Process]:
    """The processes that the gate keeps a kill by name from reaching.

    They are the cycle's command, the agents in its `tree`, loopguard, and all that stands between them.
    What the agent has started, such as a server, is its own to end.
    """
    import psutil

    in_tree = {pid for pid, _ in tree}
    supervisor = psutil.Process()
    outside = {process.pid for process in supervisor.parents()}
    needed: dict[int, psutil.Process] = {}
    for pid in [pid for index, (pid, argv) in enumerate(tree) if index == 0 or recognise(argv)]:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            needed |= {each.pid: each for each in (process, *process.parents()) if each.pid not in outside}
    found = []
    for pid, process in (needed | {supervisor.pid: supervisor}).items():
        with suppress(psutil.Error):
            role = "the agent itself" if pid in in_tree else "loopguard"
            found.append(Process(role, process.name(), " ".join(process.cmdline())))
    return found
