"""Watches the command while it runs: feeds the guard what it does, and ends it when the guard says so."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from loopguard.agents.hooks.calls import RequestHook, ToolCall
from loopguard.agents.watch import Agents, Lingering
from loopguard.contain import Exit
from loopguard.core import events, guards
from loopguard.core.guards import Cut, Moment
from loopguard.core.text.words import duration
from loopguard.relay.relay import Relay
from loopguard.supervisor import relaying
from loopguard.supervisor.commands import CommandRunner, Watcher
from loopguard.supervisor.cycle.calls import Call, CallQueue
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.cycle.output import Output
from loopguard.supervisor.cycle.result import ResultFinder
from loopguard.supervisor.recorder import Recorder
from loopguard.suspension import running_time

if TYPE_CHECKING:
    from loopguard.gate import Hold, Process
    from loopguard.relay.calls import WithheldCalls

_SHORT_GRACE = 1.0  # for a command that may spend or act while it is given time
_FIRST_INSPECTION, _BETWEEN_INSPECTIONS = 0.5, 2.0
_SHORTEST_WAIT, _LONGEST_WAIT = 60.0, 600.0  # for a background task; the second is where there is no timeout


class CycleWatcher(Watcher):
    """One cycle, from its start until its tree is gone."""

    merges_streams = False

    def __init__(
        self,
        recorder: Recorder,
        commands: CommandRunner,
        agents: Agents,
        relay: Relay,
        guard: CycleGuard,
        calls: CallQueue,
        output: Output,
        results: ResultFinder,
        grace: float,
    ) -> None:
        self.lingering: Lingering | None = None  # the last agent that was ended for it
        self.results = results
        self._recorder = recorder
        self._commands = commands
        self._agents = agents
        self._relay = relay
        self._guard = guard
        self._calls = calls
        self._output = output
        self._grace = grace
        self._is_ending = False
        self._last_activity = running_time()
        self._inspect_at = self._last_activity + _FIRST_INSPECTION

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece of the command's output."""
        self._last_activity = running_time()
        self._output.take(stream, data)
        self._agents.feed(stream, data)

    def accepts(self, stream: int) -> bool:
        """A slow reader slows the command, as in any pipeline."""
        return self._output.accepts(stream)

    def reader_left(self, stream: int) -> bool:
        """Whether the command should find this stream closed."""
        return self._output.reader_left(stream)

    def readers(self) -> list[int]:
        """The agents' hooks and files, the relay, and a person's reply."""
        return [self._agents.fileno(), *self._relay.readers(), *self._calls.readers()]

    def poll(self) -> float:
        """Take in what the agents did, and act on it."""
        now = running_time()
        self._take_all(self._relay.merge(self._agents.poll(now, self._patience)))
        self.results.watch_file()
        if now >= self._inspect_at:
            self._inspect_at = now + _BETWEEN_INSPECTIONS
            self._recorder.check_disk()
            self._take_all(self._agents.inspect(self._commands.keeper.processes()))
        if self._recorder.fault:
            self._guard.cut_short(Cut("error", str(self._recorder.fault)))
        if self._commands.is_interrupted:
            self._calls.stop_asking()
        elif self._guard.cut is None:
            self._guard.cut_short(self._calls.serve() or relaying.admit(self._relay, self._recorder))
        until_idle, until_expiry = self._check_idleness(now), self._check_expiry()
        self._end_if_cut()
        polls = (self._agents.interval, self._relay.next_poll, self._calls.next_poll)
        return min(*polls, self._inspect_at - now, until_idle, until_expiry)

    def disk_is_short(self, words: str) -> None:
        """Cut the cycle short, so that it is recorded like any other."""
        self._guard.cut_short(Cut("disk", words))

    def finish(self, outcome: Exit) -> None:
        """Take in what was still on its way when the tree died."""
        self._calls.stop_asking()
        self._guard.end(by_itself=outcome.cause is None)
        last_events = self._agents.end_cycle(killed=outcome.cause is not None)
        for event in self._relay.finish(last_events, succeeded=outcome.code == 0):
            self._guard.take(self._on_our_clock(event))

    def _take_all(
        self, items: Iterable["events.AgentEvent | ToolCall | RequestHook | WithheldCalls | Lingering"]
    ) -> None:
        self._recorder.conversations = self._agents.conversations
        for item in items:
            self._last_activity = running_time()
            if isinstance(item, ToolCall):
                self._calls.add(item, self._hold_for(item))
                self._guard.expect_request()
            elif isinstance(item, RequestHook):
                self._calls.add(item)
                self._guard.expect_request()
            elif not isinstance(item, tuple):  # the relay's, whose class is loaded only once it is at work
                self._calls.add_together([(call, self._hold_for(call)) for call in item.calls])
            elif isinstance(item, Lingering):
                self.lingering = item
                self._commands.keeper.end_process(item.pid)
            else:
                self._guard.take(self._on_our_clock(item))
                if isinstance(item, events.AgentSeen) and self._agents.is_next_round and self.results.question():
                    self._guard.cut_short(Cut("human", "it asked for a person, so its next agent did not start"))
                if self._is_ending and isinstance(item, events.Usage) and _is_new_spending(item):
                    self._commands.keeper.end(0)  # It made another paid request after SIGTERM: skip the grace.
            self._end_if_cut()

    def _patience(self, final_message: str | None) -> float:
        """How long an agent may wait for its background tasks. Nothing tells a long job from a server but time."""
        result = self.results.in_text(final_message or "").result
        if result and result["status"] != "continue":
            return 0.0
        timeout = self._recorder.state.caps.timeout
        if timeout is None:
            return _LONGEST_WAIT
        return min(max(timeout / 3, _SHORTEST_WAIT), timeout * 0.75)

    def _hold_for(self, call: Call) -> "Hold | None":
        return self._guard.hold_for(call.tool, call.args, call.cwd or None, self._own_processes)

    def _own_processes(self) -> Sequence["Process"]:
        from loopguard.supervisor.cycle.own_processes import own_processes  # loads psutil and the gate

        return own_processes(self._commands.keeper.processes())

    def _on_our_clock(self, event: events.AgentEvent) -> events.AgentEvent:
        if isinstance(event, events.Refused | events.QuotaUsed) and event.reset_at is not None:
            return event._replace(reset_at=self._recorder.clock.from_wall(event.reset_at))
        return event

    def _check_idleness(self, now: float) -> float:
        """Cut a cycle that has been silent for too long. Return the seconds until it may have been."""
        idle = self._recorder.state.caps.idle
        if idle is None or self._guard.cut:
            return float("inf")
        if self._calls.is_busy or not (self.accepts(1) and self.accepts(2)):
            self._last_activity = now  # it is waiting for loopguard, or for loopguard's reader
        if now - self._last_activity >= idle:
            self._guard.cut_short(Cut("idle", f"it was silent for {duration(idle)}"))
        return self._last_activity + idle - now

    def _check_expiry(self) -> float:
        """The calendar runs on while the keeper's clock stands: through Ctrl-Z, a question, or the machine's sleep."""
        for left, cut in guards.time_left(self._recorder.state, Moment(self._recorder.clock.at())):
            if cut.cause == "expired":
                if left > 0:
                    return left
                self._guard.cut_short(cut)
        return float("inf")

    def _end_if_cut(self) -> None:
        cut = self._guard.cut
        if cut is None or self._is_ending:
            return
        self._is_ending = True
        self._agents.hold()
        self._calls.stop_asking()
        self._commands.keeper.end(self._grace if cut.cause in ("idle", "expired") else min(self._grace, _SHORT_GRACE))


def _is_new_spending(usage: events.Usage) -> bool:
    """The relay sends nothing once the cycle is being ended, so its usage is of a request from before."""
    return not usage.correction and usage.source != "relay"
