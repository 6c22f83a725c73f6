"""Watches the command while it runs: records what it does, and ends it when a cap or the gate says so."""

import time
from collections.abc import Iterable

from loopguard.agents import Agents, Lingering, ToolCall
from loopguard.contain import Exit
from loopguard.core import events, guards
from loopguard.core.fingerprint import fingerprint
from loopguard.core.guards import Cut
from loopguard.core.words import duration
from loopguard.supervisor.calls import Doorman
from loopguard.supervisor.output import Output
from loopguard.supervisor.runner import Watcher
from loopguard.supervisor.session import Session

_SHORT_GRACE = 1.0  # for a command that may spend or act while it is given time
_FIRST_INSPECTION, _INSPECTIONS = 0.5, 2.0
_SPENDING_CUTS = ("cost", "daily_cost", "cycle_cost", "cycle_tokens")


class CycleWatcher(Watcher):
    """One cycle, from its start until its tree is gone."""

    merges_streams = False

    def __init__(self, session: Session, agents: Agents, output: Output) -> None:
        self.cut: Cut | None = None
        self.ended_lingerer = False
        self._session = session
        self._agents = agents
        self._output = output
        self._doorman = Doorman(session)
        self._is_over = False
        self._request_follows = True
        self._stirred_at = time.monotonic()
        self._inspect_at = self._stirred_at + _FIRST_INSPECTION

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece of the command's output."""
        self._stirred_at = time.monotonic()
        self._output.take(stream, data)
        self._agents.feed(stream, data)

    def accepts(self, stream: int) -> bool:
        """A slow reader slows the command, as in any pipeline."""
        return self._session.console.accepts(stream)

    def reader_left(self, stream: int) -> bool:
        """`--once -- yes | head` ends as it does under `timeout`. A loop works on, and has its log."""
        return self._session.state.caps.once and self._session.console.reader_left(stream)

    def readers(self) -> list[int]:
        """The agents' hooks and files, and the terminal."""
        return [self._agents.fileno(), *self._doorman.readers()]

    def look(self) -> float:
        """Take in what the agents did, and act on it."""
        session, now = self._session, time.monotonic()
        self._take_all(self._agents.poll(now))
        if now >= self._inspect_at:
            self._inspect_at = now + _INSPECTIONS
            session.recorder.mind_the_disk()
            self._take_all(self._agents.inspect(session.runner.keeper.processes()))
        if session.recorder.fault:
            self._end(Cut("error", str(session.recorder.fault)))
        if session.wakeups.interruptions:
            self._doorman.close()
        elif self.cut is None:
            self._end(self._doorman.serve())
        due = (self._agents.interval, self._inspect_at - now, self._mind_idleness(now), session.do_chores())
        return min(*due, self._doorman.next_look)

    def finish(self, outcome: Exit) -> None:
        """Take in what was still on its way when the tree died. A cap that was passed there counts too."""
        self._doorman.close()
        self._is_over = True
        if outcome.cause is None and self.cut and self.cut.cause in (*_SPENDING_CUTS, "idle"):
            self.cut = None  # it ended by itself before the kill, so what was foreseen did not happen
        self._take_all(self._agents.end_cycle(killed=outcome.cause is not None))
        self._judge()

    def _take_all(self, items: Iterable[events.AgentEvent | ToolCall | Lingering]) -> None:
        for item in items:
            self._stirred_at = time.monotonic()
            if isinstance(item, ToolCall):
                self._doorman.admit(item)
                self._request_follows = True
            elif isinstance(item, Lingering):
                self.ended_lingerer = True
                self._session.runner.keeper.end_process(item.pid)
            else:
                self._record(item)
            self._judge()

    def _record(self, event: events.AgentEvent) -> None:
        recorder = self._session.recorder
        if isinstance(event, events.Action):
            recorder.record(fingerprint(event, self._session.settings.repeat.allow))
            self._end(self._doorman.review(event))
            return
        if isinstance(event, events.Refused) and event.reset_at is not None:
            event = event._replace(reset_at=recorder.clock.from_wall(event.reset_at))
        recorder.concurrency = self._agents.concurrency
        recorder.record(event)
        if isinstance(event, events.AgentSeen) and event.billing is None:  # a wrapper starts its next agent
            self._request_follows = True
        if isinstance(event, events.Usage) and not event.correction:
            self._request_follows = not event.closing
            if self.cut and not self._is_over:
                self._session.runner.keeper.end(0)  # it uses its grace to spend

    def _judge(self) -> None:
        if self.cut is None:
            follows = self._request_follows and not self._is_over
            self._end(guards.cut_now(self._session.state, self._session.recorder.moment(), request_follows=follows))

    def _mind_idleness(self, now: float) -> float:
        idle = self._session.state.caps.idle
        if idle is None or self.cut:
            return float("inf")
        if self._doorman.is_busy or not (self.accepts(1) and self.accepts(2)):
            self._stirred_at = now  # it is waiting for loopguard, or for loopguard's reader
        if now - self._stirred_at >= idle:
            self._end(Cut("idle", f"it was silent for {duration(idle)}"))
        return self._stirred_at + idle - now

    def _end(self, cut: Cut | None) -> None:
        if cut is None or self.cut:
            return
        self.cut = cut
        self._agents.hold()
        self._doorman.close()
        grace = self._session.settings.grace
        self._session.runner.keeper.end(grace if cut.cause == "idle" else min(grace, _SHORT_GRACE))
